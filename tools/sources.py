"""What tc-compile compiles: `file.py:name`, and the example inputs that its flags describe."""

import ast
import contextlib
import importlib.util
import inspect
import itertools
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tensorc.dialects.diagnostics import CompileError
from tensorc.frontends.examples import Request
from tensorc.runtime import Error
from tensorc.runtime.arrays import dtype_named
from tensorc.tools.inputs import Array, read_array, read_number, read_value

Fill: TypeAlias = Callable[[Array], None]
"""Gives values to an input of which only the type is stated. Without one, they are zeros."""

_TYPE = re.compile(r"(\w+)\[(.*)\]")
_SIZE = re.compile(r"(?P<size>[0-9]+)|(?P<symbol>[^\W\d]\w*)(?:\s*=\s*(?P<example>[0-9]+))?")
DEFAULT_EXAMPLE_SIZE = 2
"""The least that no frontend takes for a special case, as it might 0 or 1."""


def load_python(path: Path, name: str) -> Any:
    """Run the file as an import would, and take `name` from it. It may hold dots."""
    if not path.is_file():
        raise CompileError(f"cannot read {path}: it is not a file")
    module_name = path.stem if path.stem not in sys.modules else f"_source_{path.stem}"
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None and spec.loader is not None
    found = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    sys.argv = [str(path)]
    with blaming(path):
        spec.loader.exec_module(found)
    for part in name.split("."):
        if not hasattr(found, part):
            raise CompileError(f"{path} defines no {name!r}")
        found = getattr(found, part)
    if inspect.isclass(found):
        raise CompileError(f"{name} is a class; make an instance in {path}, and name that")
    return found


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn what the code in `path` raises into a `CompileError` at its line."""
    try:
        yield
    except Error:
        raise
    except SyntaxError as problem:
        where = f"{problem.filename or path}:{problem.lineno or 1}"
        raise CompileError(f"{where}: error: {problem.msg}") from None
    except (Exception, SystemExit) as problem:
        frames = traceback.extract_tb(problem.__traceback__)
        lines = [f.lineno for f in frames if os.path.abspath(f.filename) == os.path.abspath(path)]
        if not lines:
            raise
        reason = f"{type(problem).__name__}: {problem}"
        raise CompileError(f"{path}:{lines[-1]}: error: {reason}") from None


def request(
    source: Any,
    inputs: Mapping[str, str],
    static: Mapping[str, str],
    dynamic: Sequence[tuple[str, int, str]],
    fill: Fill | None = None,
) -> Request:
    """`static` may map a name to "", to take its value from `inputs`."""
    values, axes = examples(inputs, fill)
    for name, axis, symbol in dynamic:
        axes.setdefault(name, {})[axis] = symbol
    for name, text in static.items():
        if text:
            values[name] = _static_value(name, text)
        elif name not in values or _TYPE.fullmatch(inputs[name]):
            raise CompileError(f"--static {name} needs a value; write --static {name}=VALUE")
    args = [values.pop(name) for name in _leading_parameters(source, values)]
    return Request(args, values, {name: each for name, each in axes.items() if each}, tuple(static))


def examples(
    inputs: Mapping[str, str], fill: Fill | None
) -> tuple[dict[str, Any], dict[int | str, dict[int, str]]]:
    """The value of each input, and the names of its sizes."""
    types = {name: found for name, text in inputs.items() if (found := _TYPE.fullmatch(text))}
    sizes = {name: _sizes(name, found[2]) for name, found in types.items()}
    every_size = itertools.chain(*sizes.values())
    stated = {size["symbol"]: int(size["example"]) for size in every_size if size["example"]}
    values: dict[str, Any] = {}
    axes: dict[int | str, dict[int, str]] = {}
    for name, text in inputs.items():
        if name in types:
            shape = [_example_size(size, stated) for size in sizes[name]]
            values[name] = example(name, types[name][1], shape, fill)
            axes[name] = {n: size["symbol"] for n, size in enumerate(sizes[name]) if size["symbol"]}
        else:
            values[name] = read_value(name, text)
    return values, axes


def _sizes(name: str, text: str) -> list[re.Match[str]]:
    sizes = []
    for word in text.split(",") if text.strip() else []:
        size = _SIZE.fullmatch(word.strip())
        if size is None:
            raise CompileError(f"input {name}: a size is written 8, batch or batch=2, got {word!r}")
        sizes.append(size)
    return sizes


def _example_size(size: re.Match[str], examples: Mapping[str, int]) -> int:
    stated = size["size"] or size["example"]
    return int(stated) if stated else examples.get(size["symbol"], DEFAULT_EXAMPLE_SIZE)


def example(name: str, dtype: str, shape: Sequence[int], fill: Fill | None) -> Array:
    # NumPy's short codes are refused: to it "i8" and "f16" count bytes, where MLIR counts bits.
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)|bfloat16", dtype):
        raise CompileError(f"input {name}: a dtype is written like float32 or int64, got {dtype!r}")
    try:
        array = np.zeros(shape, dtype_named(dtype))
        if fill is not None:
            fill(array)
        return array
    except (ValueError, MemoryError) as problem:
        raise CompileError(f"input {name}: cannot make an example that large: {problem}") from None


def _static_value(name: str, text: str) -> object:
    if text.endswith(".npy"):
        return read_array(name, text)
    with contextlib.suppress(ValueError, TypeError, SyntaxError):
        return ast.literal_eval(text)
    number = read_number(text)
    return text if number is None else number


def _leading_parameters(source: Any, given: Mapping[str, object]) -> list[str]:
    """The given inputs that a call can pass by position, in the order of the parameters."""
    try:
        parameters = inspect.signature(getattr(source, "forward", source)).parameters.values()
    except (TypeError, ValueError):
        return []
    names: list[str] = []
    for parameter in parameters:
        if parameter.kind is parameter.VAR_POSITIONAL:
            numbered = (f"{parameter.name}{n}" for n in itertools.count())
            return [*names, *itertools.takewhile(given.__contains__, numbered)]
        if parameter.kind > parameter.POSITIONAL_OR_KEYWORD or parameter.name not in given:
            break
        names.append(parameter.name)
    return names
