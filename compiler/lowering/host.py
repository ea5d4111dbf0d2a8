"""Lower a module of kernels and entry points to native functions, and write its manifest.

Before:  func.func @main(%x: tensor<?xf32>) { %y = call @map_0(%x, %size);  return %y }
After:   func.func @tc_entry_0(%context, %tensors) -> i64 { checks;  allocation;  call @k0.map_0 }
"""

import dataclasses

from mlir import ir

from tensorc.dialects import model, traversal, types
from tensorc.dialects.diagnostics import CompileError, LocatedError
from tensorc.dialects.shapes import Shapes
from tensorc.lowering.entry import EntryLowering, Tables
from tensorc.lowering.externs import Externs
from tensorc.lowering.launchers import Launchers
from tensorc.lowering.targets import Target, find_target
from tensorc.runtime.manifest import EntryPoint, Manifest, TensorSpec

MANIFEST = "tc.manifest"
"""A module attribute: the `Manifest`, as JSON."""


def lower_to_native(module: ir.Module, target: Target) -> None:
    sources = traversal.functions(module)
    launchers = Launchers(module, target)
    tables = Tables(launchers, Externs(target, launchers))
    functions, entry_points = model.entry_points(module), []
    with ir.InsertionPoint(module.body):
        for number, function in enumerate(functions):
            entry_points.append(_describe(function, f"tc_entry_{number}"))
            EntryLowering(function, entry_points[-1], tables, target).emit()
    _check_state(entry_points)
    initial_state = _initial_state(functions, entry_points)
    for function in sources:
        function.erase()
    variant = dataclasses.replace(
        target.variant,
        kernels=tables.launchers.device_kernels,
        sites=tables.launchers.sites,
        weights=list(tables.weights.values()),
        checks=list(tables.checks),
        slot_count=tables.slot_count,
        externs=list(tables.externs.listed),
    )
    manifest = Manifest(entry_points, [variant], model.remarks(module), initial_state)
    module.operation.attributes[MANIFEST] = ir.StringAttr.get(manifest.to_json())


def manifest_of(module: ir.Module) -> Manifest:
    try:
        return Manifest.from_json(module.operation.attributes[MANIFEST].value)
    except (ValueError, KeyError, TypeError, AttributeError) as problem:
        raise CompileError(f"{MANIFEST} is malformed: {problem!r}") from None


def target_of(module: ir.Module) -> Target:
    """What a module has been lowered for."""
    [variant] = manifest_of(module).variants
    return find_target(variant.target)


def _describe(function: ir.Operation, symbol: str) -> EntryPoint:
    shapes = Shapes()

    def spec(name: str, value: ir.Value, state: str | None) -> TensorSpec:
        shape = [size if isinstance(size, int) else str(size) for size in shapes.shape(value)]
        found = TensorSpec(name, shapes.dtype(value).name, shape, state)
        if state is not None and (found.static_shape is None or not types.is_tensor(value.type)):
            raise LocatedError(function.location, f"state {state!r} must be a static tensor")
        return found

    block = traversal.body(function)
    arguments = [spec(model.argument_name(x), x, model.argument_state(x)) for x in block.arguments]
    returned = zip(traversal.terminator(block).operands, model.result_states(function), strict=True)
    results = [spec(f"result{n}", x, state) for n, (x, state) in enumerate(returned)]
    name = traversal.symbol_name(function)
    has_loops = any(op.name in traversal.LOOPS for op in traversal.walk(function))
    return EntryPoint(name, symbol, arguments, results, model.signature_of(function), has_loops)


def _initial_state(functions: list[ir.Operation], entries: list[EntryPoint]) -> list[TensorSpec]:
    found: dict[str | None, TensorSpec] = {}
    for function, entry in zip(functions, entries, strict=True):
        for argument, spec in zip(traversal.body(function).arguments, entry.arguments, strict=True):
            if (weight := model.argument_initial(argument)) is None:
                continue
            first = found.setdefault(spec.state, dataclasses.replace(spec, name=weight))
            if first.name != weight:
                raise CompileError(f"state {spec.state!r} starts as {first.name!r} and {weight!r}")
    return list(found.values())


def _check_state(entry_points: list[EntryPoint]) -> None:
    known: dict[str, str] = {}
    for entry in entry_points:
        for specs in (entry.arguments, entry.results):
            stateful = [(spec.state, str(spec)) for spec in specs if spec.state is not None]
            if len(dict(stateful)) < len(stateful):
                raise CompileError(f"@{entry.name} names one state twice")
            for state, type in stateful:
                if known.setdefault(state, type) != type:
                    raise CompileError(f"state {state!r} is both {known[state]} and {type}")
