"""Runs a kernel's body on tracers, and makes a grid function of it."""

import inspect
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mlir import ir

from tensorc.dialects import grids, traversal, types
from tensorc.dialects.builder import Builder
from tensorc.dialects.diagnostics import CompileError, LocatedError
from tensorc.dialects.model import ARGUMENT_NAME, Model
from tensorc.dialects.ops.grids import GRID_RANK, WRITES
from tensorc.dialects.shapes import IS_SIZE
from tensorc.dialects.types import Array, DType
from tensorc.frontends.grids.parameters import ArrayArgument, Fixed, Passed
from tensorc.frontends.numpy import calls, frames, session, tracing
from tensorc.frontends.numpy.frames import Site
from tensorc.frontends.numpy.session import Session
from tensorc.frontends.numpy.tracers import Number, Scalar


@dataclass(frozen=True)
class Specialisation:
    body: Callable[..., Any]
    arguments: Mapping[str, Passed | Fixed]
    """By name, in the order of the parameters."""
    is_checked: bool

    @property
    def passed(self) -> dict[str, Passed]:
        return {name: x for name, x in self.arguments.items() if isinstance(x, Passed)}


class KernelModel(Model):
    """What the tracer builds a kernel in. It has no weights, since a kernel's tensors are small."""

    def __init__(self, function: ir.Operation, module: ir.Module) -> None:
        super().__init__(module)
        self.counts = list(traversal.body(function).arguments)[:GRID_RANK]

    def tensor(self, b: Builder, array: Array, name: str = "constant") -> ir.Value:
        return b.constant(array)


def current_kernel(caller: str) -> KernelModel:
    model = session.current().model if session.is_tracing() else None
    if not isinstance(model, KernelModel):
        raise CompileError(f"{caller} works only inside a function marked @tc.kernel")
    return model


def is_in_kernel() -> bool:
    return session.is_tracing() and isinstance(session.current().model, KernelModel)


def flat_type(dtype: DType) -> ir.Type:
    return ir.RankedTensorType.get([ir.ShapedType.get_dynamic_size()], types.element_type(dtype))


def define(module: ir.Module, kernel: Specialisation) -> ir.Operation:
    """After the grid's sizes it takes what is passed, and then the sizes of each array."""

    def attempt(unrolled: set[Site]) -> ir.Operation:
        function = _declare(module, kernel)
        try:
            with ir.InsertionPoint(traversal.body(function)):
                _trace(function, KernelModel(function, module), kernel, unrolled)
        except BaseException:
            function.erase()
            raise
        return function

    with tracing.definition_of(kernel.body):
        return tracing.with_unrolling(attempt)


def _declare(module: ir.Module, kernel: Specialisation) -> ir.Operation:
    size = (ir.IndexType.get(), {IS_SIZE: ir.UnitAttr.get()})
    arguments = [size] * GRID_RANK
    for name, x in kernel.passed.items():
        type = flat_type(x.dtype) if x.kind == "array" else types.TensorType((), x.dtype).to_mlir()
        arguments.append((type, {ARGUMENT_NAME: ir.StringAttr.get(name)}))
    arguments += [size] * sum(x.rank for x in kernel.passed.values())
    taken = set(map(traversal.symbol_name, traversal.functions(module)))
    # The number keeps it apart from entry points, even those that are yet to come.
    names = (f"{kernel.body.__name__}.{number}" for number in itertools.count())
    name = next(name for name in names if name not in taken)
    argument_types, attributes = zip(*arguments, strict=True)
    with ir.InsertionPoint.at_block_begin(module.body):
        function = traversal.create_function(name, argument_types, attributes, private=True)
    for mark in [grids.GRID] if kernel.is_checked else [grids.GRID, grids.UNCHECKED]:
        function.attributes[mark] = ir.UnitAttr.get()
    return function


def _trace(
    function: ir.Operation, model: KernelModel, kernel: Specialisation, unrolled: set[Site]
) -> None:
    trace = Session(Builder(), model, unrolled)
    arguments = list(traversal.body(function).arguments)
    with tracing.running(trace):
        signature = inspect.signature(kernel.body)
        given = inspect.BoundArguments(signature, _inputs(trace.b, kernel, arguments))
        if calls.call(kernel.body, *given.args, **given.kwargs) is not None:
            raise LocatedError(function.location, "a kernel returns nothing; store its results")
        tracing.check_nothing_escapes(trace)
    tracing.erase_leftovers(trace, [])
    stored = {op.operands[0] for op in traversal.walk(function) if op.name in WRITES}
    traversal.finish_function(function, [x for x in arguments if x in stored])
    if traversal.captured_values(function):
        raise frames.refusal(
            "this kernel uses a traced value of its caller; pass it as an argument"
        )
    grids.verify(function)


def _inputs(b: Builder, kernel: Specialisation, arguments: list[ir.Value]) -> dict[str, Any]:
    values = iter(arguments[GRID_RANK:])
    sizes = iter(arguments[GRID_RANK + len(kernel.passed) :])

    def given(name: str, x: Passed | Fixed) -> Any:
        if isinstance(x, Fixed):
            return x.value
        if x.kind != "array":
            return (Number if x.kind == "python" else Scalar)(next(values))
        shape = tuple(b.dim(next(sizes)) for _ in range(x.rank))
        return ArrayArgument(name, next(values), x.dtype, shape)

    return {name: given(name, x) for name, x in kernel.arguments.items()}
