"""tensorc compiles NumPy functions, PyTorch modules and ONNX models to one file of native code.

Names resolve on first use, so that importing `tensorc.runtime` loads no MLIR.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorc import llm, nn
    from tensorc.api import compile, trace
    from tensorc.checking import MismatchError, check
    from tensorc.dialects.diagnostics import CompileError
    from tensorc.frontends.entries import Entry
    from tensorc.frontends.numpy import cond, fori_loop, scan, while_loop
    from tensorc.frontends.numpy.externs import extern
    from tensorc.frontends.torch.custom import register_decomposition
    from tensorc.launching import constexpr, kernel

_HOMES = {
    "constexpr": "tensorc.launching",
    "kernel": "tensorc.launching",
    "compile": "tensorc.api",
    "trace": "tensorc.api",
    "Entry": "tensorc.frontends.entries",
    "check": "tensorc.checking",
    "MismatchError": "tensorc.checking",
    "CompileError": "tensorc.runtime.errors",
    "cond": "tensorc.frontends.numpy",
    "extern": "tensorc.frontends.numpy.externs",
    "fori_loop": "tensorc.frontends.numpy",
    "register_decomposition": "tensorc.frontends.torch.custom",
    "scan": "tensorc.frontends.numpy",
    "while_loop": "tensorc.frontends.numpy",
}
_PACKAGES = ("llm", "nn")

__all__ = [
    "CompileError",
    "Entry",
    "MismatchError",
    "check",
    "compile",
    "cond",
    "constexpr",
    "extern",
    "fori_loop",
    "kernel",
    "llm",
    "nn",
    "register_decomposition",
    "scan",
    "trace",
    "while_loop",
]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorc' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
