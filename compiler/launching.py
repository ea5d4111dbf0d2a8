"""`tensorc.kernel`: a user's kernel, and its launches from Python."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np

from tensorc import pipeline
from tensorc.dialects import types
from tensorc.dialects.context import mlir_context
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.ops.grids import GRID_RANK
from tensorc.frontends.grids import launches, tracing
from tensorc.frontends.grids.parameters import Fixed, Passed
from tensorc.frontends.numpy import calls, session
from tensorc.frontends.numpy.tracers import PYTHON_DTYPES
from tensorc.lowering.targets import find_targets
from tensorc.runtime import device_arrays, dlpack, trees
from tensorc.runtime.arrays import as_array, is_array
from tensorc.runtime.device_arrays import DeviceArray
from tensorc.runtime.dlpack import View
from tensorc.runtime.errors import InputError
from tensorc.runtime.program import Program, checked_threads

Body = Callable[..., None]


class constexpr:
    """Annotates a kernel's parameter whose value is compiled in."""


@dataclass(frozen=True)
class _Options:
    is_checked: bool
    target: str = "cpu"
    threads: int | None = None
    emulate: bool = False


@overload
def kernel(body: Body, /) -> Kernel: ...
@overload
def kernel(*, checked: bool = True) -> Callable[[Body], Kernel]: ...
def kernel(body: Body | None = None, /, *, checked: bool = True) -> Any:
    """Mark a function as one program of a grid. `function[grid](...)` then runs them all.

    checked: with False, nothing is checked at run time, and an access out of bounds is undefined.
    """
    options = _Options(bool(checked))
    return functools.partial(Kernel, options=options) if body is None else Kernel(body, options)


class Kernel:
    """Made by `tensorc.kernel`, not directly."""

    def __init__(self, body: Body, options: _Options) -> None:
        if not inspect.isfunction(body):
            raise CompileError(f"tc.kernel marks a function, got {type(body).__name__}")
        self._body, self._options, self._signature = body, options, inspect.signature(body)
        self.__name__, self.__doc__ = body.__name__, body.__doc__
        parameters = self._signature.parameters
        if any(x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD) for x in parameters.values()):
            raise CompileError(f"the kernel {body.__name__} cannot take *args or **kwargs")
        self._constexprs = {name for name, x in parameters.items() if _is_constexpr(x.annotation)}
        self._orders: dict[Hashable, list[tuple[str, int | None]]] = {}
        self._compiled: dict[Hashable, _Compiled] = {}
        self._twins = {options: self}

    def __repr__(self) -> str:
        return f"<kernel {self.__name__} for {self._options.target}>"

    def on(
        self, target: str = "cpu", *, threads: int | None = None, emulate: bool = False
    ) -> Kernel:
        """This kernel, launched as `tensorc.compile` would run a program with these options."""
        options = replace(self._options, target=target, threads=threads, emulate=emulate)
        if options not in self._twins:
            find_targets(target)
            checked_threads(threads)
            self._twins[options] = Kernel(self._body, options)
            self._twins[options]._twins = self._twins
        return self._twins[options]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Inside another kernel, this one is a helper function."""
        if not tracing.is_in_kernel():
            raise InputError(f"a launch needs a grid, as in {self.__name__}[programs](...)")
        return calls.call(self._body, *args, **kwargs)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        """The launch of a grid of one to three sizes."""
        sizes = tuple(grid) if isinstance(grid, tuple | list) else (grid,)
        if not 1 <= len(sizes) <= GRID_RANK:
            raise InputError(f"a grid has one to three sizes, got {len(sizes)}")
        return functools.partial(self._launch, sizes + (1,) * (GRID_RANK - len(sizes)))

    def _launch(self, grid: tuple[Any, ...], /, *args: Any, **kwargs: Any) -> None:
        arguments = self._bind(args, kwargs)
        if session.is_tracing():
            is_checked = self._options.is_checked
            launches.launch_traced(self._body, grid, arguments, self._constexprs, is_checked)
            return
        key: list[Hashable] = []
        values = []
        for name, value in arguments.items():
            if name in self._constexprs or value is None:
                key.append(value if type(value) is int else trees.fingerprint(value))
            else:
                found, description = _passed(name, value)
                values.append(found)
                key.append(description)
        if (compiled := self._compiled.get(tuple(key))) is None:
            compiled = self._compiled[tuple(key)] = self._compile(arguments, key)
        compiled.run(grid, values)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """`inspect` takes longer than a small kernel, so it sees each form of call once."""
        form, parameters = (len(args), *kwargs), self._signature.parameters
        if form not in self._orders:
            positions = dict(zip(kwargs, range(len(args), len(args) + len(kwargs)), strict=True))
            try:
                bound = self._signature.bind(*range(len(args)), **positions)
            except TypeError as problem:
                raise InputError(f"{self.__name__}{self._signature}: {problem}") from None
            self._orders[form] = [(name, bound.arguments.get(name)) for name in parameters]
        given = (*args, *kwargs.values())
        return {
            name: parameters[name].default if position is None else given[position]
            for name, position in self._orders[form]
        }

    def _compile(self, arguments: Mapping[str, Any], key: Sequence[Any]) -> _Compiled:
        described: dict[str, Passed | Fixed] = {}
        for (name, value), part in zip(arguments.items(), key, strict=True):
            if not isinstance(part, tuple):
                described[name] = Fixed(value)
            elif types.is_supported(dtype := np.dtype(part[1].type)):
                described[name] = Passed(part[0], dtype, part[2])
            else:
                raise InputError(f"no kernel takes {name}, which is of {part[1]}")
        options = self._options
        special = tracing.Specialisation(self._body, described, options.is_checked)
        with mlir_context():
            model, written = launches.program_of(special)
            built = pipeline.Options(options.target)
            program = pipeline.build_program(model, built, options.threads, options.emulate)
        return _Compiled(program, special, written)


def _is_constexpr(annotation: object) -> bool:
    is_spelled = isinstance(annotation, str) and annotation.rpartition(".")[2] == "constexpr"
    return annotation is constexpr or is_spelled


def _passed(name: str, value: Any) -> tuple[Any, tuple[str, types.DType, int]]:
    """A run-time argument, with any array of the host's as NumPy's; and the fields of `Passed`."""
    if type(value) is np.ndarray:
        return value, ("array", value.dtype, value.ndim)
    if type(value) in PYTHON_DTYPES:
        return value, ("python", PYTHON_DTYPES[type(value)], 0)
    if isinstance(value, np.generic):
        return value, ("scalar", value.dtype, 0)
    if not is_array(value):
        raise InputError(launches.not_passable(name, value))
    if (view := _device_view(name, value)) is not None:
        return value, ("array", view.dtype, len(view.shape))
    return _passed(name, as_array(value, name))


def _device_view(name: str, value: Any) -> View | None:
    if isinstance(value, DeviceArray):
        return value._view()
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    try:
        is_on_host = int(value.__dlpack_device__()[0]) in dlpack.HOST_DEVICE_TYPES
        return None if is_on_host else dlpack.borrow(value, dlpack.NO_STREAM)
    except (BufferError, RuntimeError, TypeError, ValueError) as problem:
        raise InputError(f"input {name} cannot be read: {problem}") from None


class _Compiled:
    """A program that writes straight to its arguments, which must therefore be its own to write."""

    def __init__(
        self, program: Program, special: tracing.Specialisation, written: list[int]
    ) -> None:
        self._program, self._written = program, written
        self._on_gpu = not program.target.startswith("cpu")
        # A key may hold the address of a constexpr, which no other object may get meanwhile.
        self._special, self._names = special, list(special.passed)
        passed = list(enumerate(special.passed.values()))
        self._arrays = [position for position, x in passed if x.kind == "array"]
        self._of_rank_0 = [position for position, x in passed if x.kind == "array" and not x.rank]

    def run(self, grid: Sequence[Any], values: list[Any]) -> None:
        for position in self._of_rank_0:
            values[position] = values[position].reshape(1)
        stand_ins = []
        for position in self._written:
            self._separate(position, values)
        for position in self._written:
            if (stand_in := self._stand_in(self._names[position], values[position])) is not None:
                stand_ins.append((values[position], stand_in))
                values[position] = stand_in
        self._program(*map(_count, grid), *values)
        for array, stand_in in stand_ins:
            array[...] = stand_in

    def _separate(self, written: int, values: list[Any]) -> None:
        """What is only read keeps the content that it had at the launch."""
        for other in self._arrays:
            if other != written and self._may_overlap(written, other, values):
                if other in self._written:
                    names = f"{self._names[written]} and {self._names[other]}"
                    raise InputError(f"the kernel writes both {names}, which share memory")
                is_on_host = isinstance(values[other], np.ndarray)
                values[other] = (np.array if is_on_host else self._program.to_device)(values[other])

    def _may_overlap(self, written: int, other: int, values: list[Any]) -> bool:
        x, y = values[written], values[other]
        if isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
            return (np.shares_memory if other in self._written else np.may_share_memory)(x, y)
        first, second = (_device_view(self._names[n], values[n]) for n in (written, other))
        return first is not None and second is not None and device_arrays.overlap(first, second)

    def _stand_in(self, name: str, array: Any) -> Any:
        """A copy to write to, if the program would otherwise make one of its own."""
        if isinstance(array, np.ndarray):
            flags = array.flags
            if not flags.writeable:
                raise InputError(f"the kernel writes {name}, so it must be writable")
            if self._on_gpu:
                return self._program.to_device(array)
            is_plain = flags.c_contiguous and flags.aligned and array.dtype.isnative
            return None if is_plain else np.array(array, array.dtype.type, order="C")
        view = _device_view(name, array)
        assert view is not None
        if not view.is_writable or view.strides is not None or view.address % 16:
            raise InputError(
                f"the kernel writes {name}, so it must be writable, contiguous and aligned to 16 "
                "bytes"
            )
        return None


def _count(size: Any) -> int:
    try:
        return operator.index(size)
    except TypeError:
        raise InputError(f"the sizes of a grid are integers, got {size!r}") from None
