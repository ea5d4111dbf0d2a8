"""Whether layers compute or are traced. Computing loads no MLIR."""

import importlib
import sys
from typing import Any

from tensorc.nn import eager


def tracer() -> Any:
    """The module `traced` during a trace, and otherwise None."""
    session = sys.modules.get("tensorc.frontends.numpy.session")
    # Another thread may be halfway through importing it.
    if not getattr(session, "is_tracing", bool)():
        return None
    return importlib.import_module("tensorc.nn.traced")


def run(name: str, *args: Any) -> Any:
    """The function `name` of `eager`, or its twin in `traced`."""
    function, traced = getattr(eager, name), tracer()
    return function(*args) if traced is None else traced.invoke(function, *args)
