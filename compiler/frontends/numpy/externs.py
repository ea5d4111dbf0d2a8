"""`tc.extern`: a foreign function as a Python callable, on real arrays and on traced ones."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from mlir import ir

from tensorc.dialects import declarations, types
from tensorc.dialects.declarations import Parameter, Role
from tensorc.dialects.diagnostics import CompileError, InvalidOp
from tensorc.dialects.ops.externs import EXTERN, call_on_arrays
from tensorc.dialects.types import DType
from tensorc.frontends.device_code import checked_image
from tensorc.frontends.numpy import dispatch, operands, session
from tensorc.frontends.numpy.tracers import Array
from tensorc.runtime.errors import InputError

Size: TypeAlias = int | str
Extent: TypeAlias = Size | Sequence[Size]


def extern(
    library: str | os.PathLike[str],
    declaration: str,
    *,
    grid: Extent | None = None,
    block: Extent | None = None,
    shared_bytes: Size = 0,
) -> "ForeignFunction":
    """A C function in a shared library, or a CUDA kernel in a PTX or cubin file, as a callable.

    declaration: its prototype, with sizes for the arrays, as in
        "void scale(const float x[n], float y[n], size_t n, float factor)". The caller passes the
        const arrays and the numbers that no input's size gives, and gets the other arrays back.
    grid, block: for a `__global__` kernel, up to three sizes each, such as "(n + 255) // 256".
    shared_bytes: the dynamic shared memory of each of its blocks.
    """
    try:
        is_launched = grid is not None or block is not None or shared_bytes != 0
        sizes = [*_extent("grid", grid), *_extent("block", block)] if is_launched else []
        launch = "; ".join(map(str, [*sizes, shared_bytes])) if is_launched else ""
        return ForeignFunction(library, declaration, launch)
    except InvalidOp as problem:
        raise CompileError(str(problem)) from None


def _extent(name: str, extent: Extent | None) -> list[Any]:
    sizes = list(extent) if isinstance(extent, tuple | list) else [extent]
    if None in sizes or not 1 <= len(sizes) <= 3:
        raise InvalidOp(f"a kernel's {name} needs one to three sizes, got {extent!r}")
    return sizes + [1] * (3 - len(sizes))


class ForeignFunction:
    """Made by `extern`."""

    def __init__(self, library: str | os.PathLike[str], declaration: str, launch: str) -> None:
        self._declared = declarations.parse(declaration, launch)
        self._image: types.Array | None = None
        name = os.fspath(library)
        if not name or not name.isprintable():
            raise InvalidOp(f"{name!r} is no name for a library")
        if self._declared.is_kernel:
            name = self._read_image(Path(name))
        elif isinstance(library, os.PathLike) or os.sep in name:
            name = str(Path(name).absolute())
        text = " ".join(declaration.split())
        self._params = {"library": name, "declaration": text, "launch": launch}

    def _read_image(self, path: Path) -> str:
        """Returns its name among the weights."""
        try:
            image = checked_image(path.read_bytes(), self._declared)
        except OSError as problem:
            raise InvalidOp(f"cannot read {path}: {problem.strerror}") from None
        except InvalidOp as problem:
            raise InvalidOp(f"cannot use {path}: {problem}") from None
        self._image = np.frombuffer(image, np.uint8)
        return f"{path.name}.{hashlib.sha256(image).hexdigest()[:16]}"

    def __repr__(self) -> str:
        return f"<extern {self._usage()} in {self._params['library']}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = self._bind(args, kwargs)
        if session.is_tracing():
            return dispatch.invoke(foreign_call, self, *values)
        return foreign_call(self, *values)

    def _usage(self) -> str:
        return f"{self._declared.name}({', '.join(x.name for x in self._declared.arguments)})"

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        names = [x.name for x in self._declared.arguments]
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            named = f" and {', '.join(kwargs)} by name" if kwargs else ""
            raise TypeError(f"the call is {self._usage()}, got {len(args)} arguments{named}")
        return [*args, *(kwargs[name] for name in names[len(args) :])]

    def _wrong(self, parameter: Parameter, wanted: str, found: object) -> InvalidOp:
        return InvalidOp(f"{parameter.name} of {self._declared.name} must be {wanted}, got {found}")

    def _check_number(self, parameter: Parameter, dtype: DType, rank: int) -> None:
        """An integer serves for any number, but a float never for an integer."""
        kinds = {"b": "b", "f": "biuf"}.get(types.kind(parameter.dtype), "biu")
        if rank or types.kind(dtype) not in kinds:
            found = f"an array of {dtype}" if rank else dtype
            raise self._wrong(parameter, f"one {parameter.dtype}", found)

    def _number(self, parameter: Parameter, value: Any) -> types.Array:
        found = np.asarray(value)
        self._check_number(parameter, types.I64 if type(value) is int else found.dtype, found.ndim)
        try:
            with np.errstate(over="ignore"):
                return np.array(found.item(), parameter.dtype)
        except OverflowError:
            raise self._wrong(parameter, f"one {parameter.dtype}", value) from None

    def _real(self, parameter: Parameter, value: Any) -> types.Array:
        if parameter.is_number:
            return self._number(parameter, value)
        is_writable = isinstance(value, np.ndarray) and value.flags.writeable
        if parameter.role is Role.UPDATED and not is_writable:
            found = "a read-only one" if isinstance(value, np.ndarray) else type(value).__name__
            raise self._wrong(parameter, "a writable array", found)
        if isinstance(value, np.ma.MaskedArray):
            raise self._wrong(parameter, "a plain array", "a masked one")
        array = np.asarray(value)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def _traced(self, parameter: Parameter, value: Any) -> ir.Value:
        if parameter.role is Role.UPDATED and not isinstance(value, Array | np.ndarray):
            raise self._wrong(parameter, "a writable array", operands.form(value))
        if not parameter.is_number:
            return operands.tensor(value)
        if not operands.is_traced(value):
            return session.builder().constant(self._number(parameter, value))
        found = operands.form(value)
        self._check_number(parameter, found.dtype, len(found.shape))
        if parameter.dtype.kind not in "iu":
            return operands.tensor(value, parameter.dtype)
        return operands.fitted(operands.tensor(value), operands.bounds(value), parameter.dtype)

    def _traced_size(self, parameter: Parameter, value: Any) -> Any:
        if not operands.is_traced(value):
            return self._number(parameter, value).item()
        return operands.dim(value)

    def _returned(self, results: Mapping[Parameter, Any]) -> Any:
        found = tuple(results[x] for x in self._declared.having(Role.RESULT))
        return found[0] if len(found) == 1 else found or None


def foreign_call(function: ForeignFunction, /, *values: Any) -> Any:
    declared = function._declared
    given = dict(zip(declared.arguments, values, strict=True))
    try:
        real = {x: function._real(x, value) for x, value in given.items()}
        sizes = tuple(real[x].item() for x in declared.having(Role.SIZE))
        written = call_on_arrays(*map(real.get, declared.operands), sizes=sizes, **function._params)
    except InvalidOp as problem:
        raise InputError(str(problem)) from None
    results = dict(zip(declared.results, written, strict=True))
    for x in declared.having(Role.UPDATED):
        given[x][...] = results[x]
    return function._returned({x: y if y.ndim else y[()] for x, y in results.items()})


@dispatch.implements(foreign_call, folds=False, keeps_order=False)
def _traced_call(function: ForeignFunction, /, *values: Any) -> Any:
    trace, declared = session.current(), function._declared
    given = dict(zip(declared.arguments, values, strict=True))
    inputs = [function._traced(x, given[x]) for x in declared.operands]
    sizes = [function._traced_size(x, given[x]) for x in declared.having(Role.SIZE)]
    if function._image is not None:
        trace.model.weights[function._params["library"]] = function._image
    written = trace.b.create_all(EXTERN, inputs, sizes=sizes, **function._params)
    results = dict(zip(declared.results, written, strict=True))
    for x in declared.having(Role.UPDATED):
        operands.as_array(given[x]).write(results[x])
    return function._returned(
        {
            x: operands.new_array(results[x], True) if x.shape else operands.result(results[x])
            for x in declared.having(Role.RESULT)
        }
    )
