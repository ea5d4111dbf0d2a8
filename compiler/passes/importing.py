"""Bring hand-written upstream IR into the form that the other passes expect.

Before:  %e = tensor.empty();  %z = linalg.fill ins(%zero) outs(%e);  linalg.matmul ... outs(%z)
After:   %z = tc.broadcast (tc.constant 0);  linalg.generic ... outs(%z)

Calls are inlined, named linalg ops become generic, and tensor ops become their tc twins. What is
left and cannot be compiled is reported, all at once.
"""

from collections.abc import Callable, Iterator

from mlir import ir
from mlir.passmanager import PassManager

from tensorc.dialects import composites, dims, grids, limits, nodes, traversal, types
from tensorc.dialects.builder import Builder
from tensorc.dialects.diagnostics import (
    CompileError,
    InvalidOp,
    LocatedError,
    blaming,
    describe_location,
)
from tensorc.dialects.dims import Shape
from tensorc.dialects.model import entry_points
from tensorc.dialects.ops import OPS

_HOST_OPS = {"scf.for", "scf.while", "scf.if", "scf.yield", "scf.condition", "func.return"}
_HOST_OPS |= {"func.call", "linalg.generic", "tensor.dim"}
_BODY_OPS = {"linalg.yield", "linalg.index", "tensor.extract", "builtin.unrealized_conversion_cast"}
_MATH_OPS = {
    f"math.{name}"
    for name in (
        *("absf", "absi", "copysign", "fma", "floor", "ceil", "trunc", "round", "roundeven"),
        *("sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "powf"),
    )
}


def import_upstream(module: ir.Module) -> None:
    functions = entry_points(module)
    if not functions:
        raise CompileError("the module has no public function to compile")
    for function in (*functions, *grids.functions(module)):
        _check_definition(function)
        _inline_calls(function)
    calls = (op for x in functions for op in traversal.walk(x) if op.name == "func.call")
    functions += [x for x in dict.fromkeys(map(traversal.callee, calls)) if x not in functions]
    for function in traversal.functions(module):
        if function not in functions:
            function.erase()
    for function in functions:
        _convert(function)
        grids.verify(function)
        if any(op.name.startswith("linalg.") for op in traversal.walk(function)):
            PassManager.parse("func.func(linalg-generalize-named-ops)").run(function)
    problems = [problem for function in functions for problem in _unsupported(function)]
    if problems:
        raise CompileError("\n".join(dict.fromkeys(problems)))


def _check_definition(function: ir.Operation) -> None:
    if len(function.regions[0].blocks) != 1:
        name = traversal.symbol_name(function)
        raise LocatedError(function.location, f"@{name} needs a body of one block; use scf, not cf")


def _inline_calls(function: ir.Operation) -> None:
    pending = [(op, [function]) for op in traversal.walk(function) if op.name == "func.call"]
    inlined = 0
    while pending:
        call, callers = pending.pop()
        if grids.is_launch(call):
            continue
        callee = traversal.callee(call)
        _check_definition(callee)
        if callee in callers:
            raise LocatedError(call.location, "recursion is not supported; write a loop")
        *ops, end = traversal.operations(traversal.body(callee))
        mapping = dict(zip(traversal.body(callee).arguments, call.operands, strict=True))
        with ir.InsertionPoint(call):
            copies = [traversal.clone(op, mapping) for op in ops]
        copies += [inner for copy in copies for inner in traversal.walk(copy)]
        inlined += len(copies)
        with blaming(call.location):
            limits.check_op_count(inlined)
        pending += [(op, [*callers, callee]) for op in copies if op.name == "func.call"]
        for result, returned in zip(call.results, end.operands, strict=True):
            result.replace_all_uses_with(mapping[returned])
        call.erase()


def _convert(function: ir.Operation) -> None:
    b = Builder()
    for op in list(_host_ops(function)):
        values = [*op.operands, *op.results]
        is_ranked = not any(isinstance(x.type, ir.UnrankedTensorType) for x in values)
        if op.name in _CONVERSIONS and is_ranked and len(op.results) == 1:
            with ir.InsertionPoint(op), op.location, blaming(op.location):
                twin = _CONVERSIONS[op.name](b, op.opview)
                if twin is not None:
                    _replace_checked(b, op.result, twin)
                    b.erase(op)


def _replace_checked(b: Builder, old: ir.Value, new: ir.Value) -> None:
    """Upstream's types may state sizes that `new` has only at run time, or hide ones it has."""
    if new.type != old.type:
        claims = list(zip(types.static_sizes(old.type), b.shape(new), strict=True))
        shape = [found if size is None else size for size, found in claims]
        for size, (_, found) in zip(shape, claims, strict=True):
            b.require_equal(size, found, "a type states a size of {}, got {}")
        new = b.create("tc.reshape", [new], shape=shape)
        new.set_type(old.type)
    old.replace_all_uses_with(new)


def _host_ops(op: ir.Operation) -> Iterator[ir.Operation]:
    """The ops of a function, without those in linalg's bodies."""
    for block in traversal.blocks(op):
        for child in traversal.operations(block):
            yield child
            if child.name.startswith("scf."):
                yield from _host_ops(child)


def _region(b: Builder, op: ir.OpView) -> tuple[Shape, Shape, list[int]]:
    if len(op.strides):
        raise InvalidOp("a slice needs constant strides")
    starts, sizes = b.mixed(op.static_offsets, op.offsets), b.mixed(op.static_sizes, op.sizes)
    return starts, sizes, list(op.static_strides)


def _extract_slice(b: Builder, op: ir.OpView) -> ir.Value:
    starts, sizes, steps = _region(b, op)
    shape = b.mixed(op.result.type.shape, op.sizes)
    return b.reshape(b.slice(op.source, starts, sizes, steps), shape)


def _insert_slice(b: Builder, op: ir.OpView) -> ir.Value:
    starts, sizes, steps = _region(b, op)
    return b.update(op.dest, b.reshape(op.source, sizes), starts, steps)


def _collapse(b: Builder, op: ir.OpView) -> ir.Value:
    shape = b.shape(op.src)
    groups = [[shape[axis.value] for axis in group] for group in op.reassociation]
    return b.reshape(op.src, map(dims.product, groups))


def _constant(b: Builder, op: ir.OpView) -> ir.Value | None:
    if not types.is_tensor(op.result.type):
        return None
    if not isinstance(op.value, ir.DenseElementsAttr):
        raise InvalidOp("a tensor constant must be dense; name a large one with tc.weight")
    if not op.value.is_splat:
        return b.constant(nodes.dense_array(op.value))
    scalar = ir.RankedTensorType.get([], op.result.type.element_type)
    element = nodes.dense_array(ir.DenseElementsAttr.get_splat(scalar, op.value.get_splat_value()))
    return b.broadcast(b.constant(element), b.shape(op.result))


def _fill(b: Builder, op: ir.OpView) -> ir.Value | None:
    number = traversal.defining_op(op.operands[0])
    if number is None or number.name != "arith.constant":
        return None
    return b.full(b.shape(op.operands[1]), number.attributes["value"].value, b.dtype(op.result))


def _dim(b: Builder, op: ir.OpView) -> ir.Value | None:
    size = b.dim(op.result)
    is_origin = [symbol.origin[0] for symbol in dims.symbols(size)] == [op.source]
    return None if is_origin else b.index(size)


def _pad(b: Builder, op: ir.OpView) -> ir.Value:
    [fill] = traversal.terminator(traversal.body(op.operation)).operands
    number = traversal.defining_op(fill)
    if number is None or number.name != "arith.constant":
        raise InvalidOp("tensor.pad needs a constant to fill with; else use tensor.insert_slice")
    low, high = b.mixed(op.static_low, op.low), b.mixed(op.static_high, op.high)
    return b.pad(op.source, low, high, number.attributes["value"].value)


def _select(b: Builder, op: ir.OpView) -> ir.Value | None:
    """Upstream's `canonicalize` makes this of a branch that only yields."""
    if not types.is_tensor(op.result.type):
        return None
    if types.is_tensor(op.condition.type):
        return b.create("tc.select", list(op.operands))
    return b.if_else(op.condition, lambda: [op.true_value], lambda: [op.false_value])[0]


_CONVERSIONS: dict[str, Callable[[Builder, ir.OpView], ir.Value | None]] = {
    "arith.constant": _constant,
    "arith.select": _select,
    "linalg.fill": _fill,
    "linalg.softmax": lambda b, op: composites.softmax(b, op.input, op.dimension.value),
    "tensor.cast": lambda b, op: op.source,
    "tensor.collapse_shape": _collapse,
    "tensor.concat": lambda b, op: b.concat(list(op.inputs), op.dim.value),
    "tensor.dim": _dim,
    "tensor.empty": lambda b, op: b.empty(b.shape(op.result), b.dtype(op.result)),
    "tensor.expand_shape": lambda b, op: b.reshape(
        op.src, b.mixed(op.static_output_shape, op.output_shape)
    ),
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    "tensor.pad": _pad,
}


def _unsupported(function: ir.Operation) -> Iterator[str]:
    def problem(op: ir.Operation, reason: str) -> str:
        return f"{describe_location(op.location)}: error: {reason}"

    for op in (function, *traversal.walk(function)):
        inside = op.parent.name
        if op == function or inside.startswith(("func.", "scf.")) or inside == "linalg.generic":
            if op != function and not _is_supported(op, in_body=inside == "linalg.generic"):
                hint = "use tc ops, linalg on tensors, scf, and arith on scalars"
                yield problem(op, f"{op.name} is not supported here; {hint}")
                continue
            if "unsignedCmp" in op.attributes:
                yield problem(op, "an unsigned scf.for is not supported; use scf.while")
            arguments = [value for block in traversal.blocks(op) for value in block.arguments]
            for value in (*op.results, *arguments):
                try:
                    types.dtype_of(value.type)
                except InvalidOp as complaint:
                    yield problem(op, str(complaint))


def _is_supported(op: ir.Operation, in_body: bool) -> bool:
    if op.name.startswith("arith.") or op.name in _MATH_OPS:
        on_scalars = not any(isinstance(x.type, ir.ShapedType) for x in (*op.operands, *op.results))
        return on_scalars and len(op.results) == 1
    return op.name in _BODY_OPS if in_body else op.name in OPS or op.name in _HOST_OPS
