"""Compiles a checkpoint in a process of its own, whose memory is gone before the first token."""

import ctypes
import dataclasses
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, BinaryIO

from tensorc.llm.checkpoints import CheckpointError
from tensorc.llm.extras import naming_the_extra
from tensorc.llm.settings import Settings
from tensorc.runtime.errors import CompileError, DeviceError, Error, InputError

_ERRORS = (CheckpointError, CompileError, DeviceError, InputError, Error)
_PR_SET_PDEATHSIG = 1


def compile_into(file: BinaryIO, path: Path, settings: Settings) -> None:
    """Write the artifact to an empty file. `OSError` means that the file would not take it."""
    request = {"file": file.fileno(), "path": str(path), "settings": dataclasses.asdict(settings)}
    outcome = _compile_elsewhere(request)
    if "errno" in outcome:
        raise OSError(outcome["errno"], outcome["message"])
    if "error" in outcome:
        raise _ERRORS[outcome["error"]](outcome["message"])


def _compile_elsewhere(request: dict[str, Any]) -> dict[str, Any]:
    folders = [os.path.abspath(folder) for folder in sys.path]
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            input=json.dumps(request).encode(),
            stdout=subprocess.PIPE,
            pass_fds=[request["file"]],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(folders)},
            # Ctrl-C then reaches only this process, and `run` ends the other.
            start_new_session=True,
            check=False,
        )
    except OSError as problem:
        raise CompileError(f"cannot run the compiler in {sys.executable!r}: {problem}") from None
    if done.returncode:
        is_signal = done.returncode < 0
        cause = signal.strsignal(-done.returncode) if is_signal else f"status {done.returncode}"
        raise CompileError(f"the compiler crashed on {request['path']} ({cause})")
    # Start-up files of the installation may have printed before it.
    return dict(json.loads(done.stdout.splitlines()[-1]))


def serve() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print(f"\n{json.dumps(_compile(json.load(sys.stdin)))}", flush=True)
    # Taking the IR apart would only keep the caller waiting.
    os._exit(0)


def _compile(request: dict[str, Any]) -> dict[str, Any]:
    try:
        with naming_the_extra(), open(request["file"], "wb") as file:
            from tensorc.llm import compiling

            compiling.write(Path(request["path"]), Settings(**request["settings"]), file)
    except Error as problem:
        kind = next(n for n, error in enumerate(_ERRORS) if isinstance(problem, error))
        return {"error": kind, "message": str(problem)}
    except MemoryError:
        return {"error": _ERRORS.index(DeviceError), "message": "there is no memory to compile"}
    except OSError as problem:
        return {"errno": problem.errno, "message": problem.strerror or str(problem)}
    return {}
