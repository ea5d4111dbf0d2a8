"""Calls of a grid function: in a traced function, or as a whole program."""

import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

from mlir import ir

from tensorc.dialects import grids, traversal, types
from tensorc.dialects.builder import Builder
from tensorc.dialects.dims import Dim
from tensorc.dialects.model import Argument, Model
from tensorc.dialects.ops.grids import GRID_RANK
from tensorc.frontends import containers
from tensorc.frontends.grids import tracing
from tensorc.frontends.grids.parameters import Fixed, Passed
from tensorc.frontends.grids.tracing import Specialisation
from tensorc.frontends.numpy import frames, operands, session
from tensorc.frontends.numpy.tracers import Array, Tracer
from tensorc.runtime import trees
from tensorc.runtime.signature import Parameter, Signature

_defined: weakref.WeakKeyDictionary[Model, dict[Hashable, tuple[str, Specialisation]]]
_defined = weakref.WeakKeyDictionary()
"""Launches of one specialisation share a function. Keeping it alive keeps its key unique."""


def _call(
    b: Builder,
    function: ir.Operation,
    kernel: Specialisation,
    counts: Sequence[Dim],
    values: Sequence[ir.Value],
) -> dict[int, ir.Value]:
    """Gives the flat content of each array that is written, by its position among `values`."""
    passed = list(map(b.index, counts))
    sizes: list[ir.Value] = []
    for value, x in zip(values, kernel.passed.values(), strict=True):
        sizes += map(b.index, b.shape(value))
        if x.kind == "array":
            value = b.create("tc.reshape", [value], shape=(b.type(value).size,))
            value.set_type(tracing.flat_type(x.dtype))
        passed.append(value)
    written = grids.written(function)
    callee = {"callee": ir.FlatSymbolRefAttr.get(traversal.symbol_name(function))}
    result_types = [passed[position].type for position in written]
    call = ir.Operation.create("func.call", result_types, [*passed, *sizes], callee)
    return {position - GRID_RANK: x for position, x in zip(written, call.results, strict=True)}


def program_of(kernel: Specialisation) -> tuple[Model, list[int]]:
    """An entry point that takes the grid's sizes and what is passed, and returns nothing.

    It writes straight to the caller's arrays, whose positions among those passed come with it.
    """
    model = Model()
    function = tracing.define(model.module, kernel)
    arguments = [Argument(f"grid[{axis}]", types.I64, ()) for axis in range(GRID_RANK)]
    for name, x in kernel.passed.items():
        # A GPU program keeps tensors of rank 0 on the host.
        rank = max(x.rank, 1) if x.kind == "array" else 0
        arguments.append(Argument(name, x.dtype, tuple(f"{name}.shape[{n}]" for n in range(rank))))

    def launch(b: Builder, values: list[ir.Value]) -> tuple[list[ir.Value], Signature]:
        pairs = zip(values[GRID_RANK:], kernel.passed.values(), strict=True)
        passed = [value if x.rank else b.reshape(value, ()) for value, x in pairs]
        _call(b, function, kernel, list(map(b.dim, values[:GRID_RANK])), passed)
        slots = [Parameter(x.name, {"kind": "array", "slot": n}) for n, x in enumerate(arguments)]
        for position in grids.written(function):
            traversal.set_argument_attribute(values[position], grids.IN_PLACE, ir.UnitAttr.get())
        return [], Signature(slots, {"kind": "constant", "value": None})

    with function.location:
        model.define(arguments, launch)
    return model, [position - GRID_RANK for position in grids.written(function)]


def launch_traced(
    body: Callable[..., Any],
    grid: Sequence[Any],
    arguments: Mapping[str, Any],
    constexprs: Collection[str],
    is_checked: bool,
) -> None:
    trace = session.current()
    if tracing.is_in_kernel():
        raise frames.refusal("a kernel cannot launch another; call it with no grid, as a helper")
    with frames.here():
        described = {name: _describe(name, x, name in constexprs) for name, x in arguments.items()}
        kernel = Specialisation(body, described, is_checked)
        function = _function_for(trace.model, kernel)
        values = [operands.operand(arguments[name]) for name in kernel.passed]
        counts = list(map(operands.dim, grid))
        contents = _call(trace.b, function, kernel, counts, list(map(operands.tensor, values)))
        if len({values[position].storage for position in contents}) < len(contents):
            raise frames.refusal("the kernel writes two views of one array; pass that array once")
        for position, content in contents.items():
            array = values[position]
            array.write(trace.b.reshape(content, array.form.shape))


def _describe(name: str, value: Any, is_constexpr: bool) -> Passed | Fixed:
    def known(leaf: Any) -> Any:
        return leaf.python_value(f"the constexpr {name}") if isinstance(leaf, Tracer) else leaf

    if is_constexpr or value is None:
        return Fixed(containers.mapped(known, value))
    form = operands.form_of(value)
    if form is None:
        raise frames.refusal(not_passable(name, value))
    is_scalar = isinstance(value, Array) and value.may_be_scalar
    return Passed("scalar" if is_scalar else form.kind, form.dtype, len(form.shape))


def not_passable(name: str, value: object) -> str:
    return (
        f"{name} is a {type(value).__name__}; pass a kernel arrays and numbers, or annotate the "
        "parameter with tc.constexpr"
    )


def _function_for(model: Model, kernel: Specialisation) -> ir.Operation:
    arguments = kernel.arguments.values()
    parts = (x if isinstance(x, Passed) else trees.fingerprint(x.value) for x in arguments)
    known, key = _defined.setdefault(model, {}), (kernel.body, kernel.is_checked, *parts)
    if key not in known:
        known[key] = traversal.symbol_name(tracing.define(model.module, kernel)), kernel
    named = {traversal.symbol_name(x): x for x in grids.functions(model.module)}
    return named[known[key][0]]
