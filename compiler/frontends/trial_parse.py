"""Parses MLIR text in a process of its own, and so finds out whether it is safe to parse.

MLIR's parser and verifiers report most faults, but abort on some: an affine map whose symbols are
not declared, a constant whose size overflows. The other process runs this file as a script. It
loads neither NumPy nor tensorc, which would take several times as long as all the rest.
"""

import os
import resource
import signal
import subprocess
import sys


def fatal_fault(text: str, dialect: str) -> str | None:
    """Why parsing `text` would end this process, if it would. `dialect` is IRDL."""
    folders = os.pathsep.join(map(os.path.abspath, sys.path))
    done = subprocess.run(
        [sys.executable, "-P", "-S", __file__],
        input=f"{dialect}\0{text}".encode(),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": folders},
        check=False,
    )
    if not done.returncode:
        return None
    said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if "Assertion" in said:
        return f"its check fails: {said.partition('Assertion ')[2].removesuffix(' failed.')}"
    return said or signal.strsignal(abs(done.returncode))


def _parse_input() -> None:
    # These are what `mlir.ir` and `mlir.dialects.irdl` wrap, and those import NumPy.
    from mlir._mlir_libs import _mlir, _mlirDialectsIRDL

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    dialect, _, text = sys.stdin.buffer.read().decode().partition("\0")
    with _mlir.ir.Context() as context:
        context.enable_multithreading(False)
        _mlirDialectsIRDL.load_dialects(_mlir.ir.Module.parse(dialect))
        try:
            _kept = _mlir.ir.Module.parse(text)
        except _mlir.ir.MLIRError as error:
            # The caller's own parse reports it, and will read it just as this does.
            _kept = error.error_diagnostics[0].message
        os._exit(0)


if __name__ == "__main__":
    _parse_input()
