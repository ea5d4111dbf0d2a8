"""Finds and reads language models: safetensors, `.npz` and GGUF.

`locate` and `files` are quick, and are all that a start from the cache needs. The libraries that
parse are imported by `read`.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tensorc.llm.checkpoints import layout
from tensorc.llm.checkpoints.checkpoint import Checkpoint, CheckpointError

__all__ = ["Checkpoint", "CheckpointError", "files", "locate", "read"]

_HUB_SOURCE = re.compile(r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)(/(?P<file>.+))?", re.ASCII)


def locate(source: str | os.PathLike[str]) -> Path:
    """The file of weights, or their index, for a folder, a file, `owner/name` or `owner/name/file`.

    A path comes before a hub id, and what is already downloaded before the network.
    """
    text = os.fspath(source)
    with _explained(text):
        path = Path(os.path.expanduser(text))
        if text and path.exists():
            return layout.entry_file(path)
        on_hub = _HUB_SOURCE.fullmatch(text) if isinstance(source, str) else None
        if not on_hub or on_hub["repository"].endswith((*layout.WEIGHTS, *layout.PICKLES, ".tcx")):
            raise CheckpointError(f"there is no file or folder {text!r}")
        from tensorc.llm.checkpoints import hub

        return hub.download(on_hub["repository"], on_hub["file"])


def files(path: Path) -> tuple[Path, ...]:
    """All that `read` would read."""
    with _explained(path):
        entry = layout.entry_file(path)
        if layout.is_gguf(entry):
            return layout.gguf_parts(entry)
        return tuple(dict.fromkeys([entry, *layout.shards(entry), *layout.companions(entry)]))


def read(path: Path) -> Checkpoint:
    with _explained(path):
        entry = layout.entry_file(path)
        if layout.is_gguf(entry):
            from tensorc.llm.checkpoints.gguf_model import read_gguf

            return read_gguf(files(entry))
        from tensorc.llm.checkpoints.folders import read_folder

        return read_folder(entry, files(entry))


@contextlib.contextmanager
def _explained(source: object) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        reason = problem.strerror or problem
        raise CheckpointError(f"cannot read {problem.filename or source}: {reason}") from None
