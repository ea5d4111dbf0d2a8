"""Local rewrites that make a program smaller and never change a result.

Before:  tc.exp (tc.broadcast (tc.reshape (tc.reshape %x)))
After:   tc.broadcast (tc.exp (tc.reshape %x))

Nothing here assumes that floats are finite, or ignores the sign of zero.
"""

import numpy as np
from mlir import ir

from tensorc.dialects import dims, traversal, types
from tensorc.dialects.builder import Builder, Value, broadcast_shapes
from tensorc.dialects.interpreter import evaluate
from tensorc.dialects.model import INLINE_LIMIT
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Kind, Param
from tensorc.dialects.types import BOOL, Array
from tensorc.passes import cleanup
from tensorc.passes.rewriting import Rules

RULES = Rules()

ELEMENTWISE = [name for name, record in OPS.items() if record.kind is Kind.ELEMENTWISE]
COMPUTED = [name for name, record in OPS.items() if record.kind not in (Kind.DATA, Kind.HOST)]


def simplify(function: ir.Operation, rules: Rules = RULES) -> None:
    rules.apply(function)
    while _resolve_known_conditions(function):
        rules.apply(function)
    cleanup.eliminate_dead_code(function)
    cleanup.eliminate_common_subexpressions(function)


def _resolve_known_conditions(function: ir.Operation) -> bool:
    """Drop checks that hold, and inline the taken side of a branch. True if one was inlined."""
    b = Builder()
    inlined = False
    for op in reversed(list(traversal.walk(function))):
        holds = _known_truth(b, op.operands[0]) if op.name in ("tc.assert", "scf.if") else None
        if holds is not None and op.name == "scf.if":
            for taken in op.regions[0 if holds else 1].blocks:
                *ops, end = traversal.operations(taken)
                for inner in ops:
                    inner.move_before(op)
                for result, value in zip(op.results, end.operands, strict=True):
                    result.replace_all_uses_with(value)
            b.erase(op)
            inlined = True
        elif holds:
            b.erase(op)
    return inlined


def _known_truth(b: Builder, condition: Value) -> bool | None:
    op = traversal.defining_op(condition)
    if op is None:
        return None
    if op.name == "tc.to_scalar":
        return _known_truth(b, op.operands[0])
    if op.name == "arith.cmpi" and isinstance(op.operands[0].type, ir.IndexType):
        # The two forms in which `require_sizes` writes a condition: eq and sge.
        margin, predicate = (
            b.dim(op.operands[0]) - b.dim(op.operands[1]),
            op.attributes["predicate"],
        )
        proved = {0: margin == 0, 5: dims.is_nonnegative(margin)}.get(predicate.value)
        return True if proved else None
    constant = b.constant_value(condition)
    return None if constant is None else bool(constant)


def rebuild(b: Builder, node: Node, inputs: list[Value], **changes: object) -> Value:
    return b.create(node.name, inputs, **{**node.params, **changes})


def is_plain_broadcast(b: Builder, node: Node) -> bool:
    """Whether it is known which axes a broadcast stretches."""
    pairs = zip(b.shape(node.inputs[0])[::-1], node["shape"][::-1], strict=False)
    return all(size in (1, target) for size, target in pairs)


def _small_constant(b: Builder, value: Value) -> Array | None:
    splat, size = b.splat(value), b.type(value).size
    if splat is not None and isinstance(size, int) and size <= INLINE_LIMIT:
        return np.broadcast_to(splat, value.type.shape) if value.type.has_static_shape else None
    return b.constant_value(value)


@RULES.on(*COMPUTED)
def skip_empty_work(b: Builder, node: Node) -> Value | None:
    if node.name in ("tc.update", "tc.scatter"):
        return node.inputs[0] if any(0 in b.shape(x) for x in node.inputs) else None
    shape = b.shape(node.result)
    # A slice of nothing either is empty, or follows a check that fails.
    is_void = 0 in shape or (node.name == "tc.slice" and 0 in b.shape(node.inputs[0]))
    return b.empty(shape, b.dtype(node.result)) if is_void else None


@RULES.on(*COMPUTED)
def fold_constants(b: Builder, node: Node) -> Value | None:
    """Results above `INLINE_LIMIT` are left to `tc-fold-weights`."""
    result = b.type(node.result)
    is_static = len(node.inputs) == len(node.op.operands) and isinstance(result.size, int)
    if not is_static or not dims.is_nonnegative(INLINE_LIMIT - result.size):
        return None
    if node.name == "tc.broadcast" and b.splat(node.result) is not None:
        return None
    arrays = []
    for operand in node.inputs:
        arrays.append(_small_constant(b, operand))
        if arrays[-1] is None:
            return None
    array = evaluate(node, arrays)
    if array.size > 1 and array.tobytes() == array.flat[0].tobytes() * array.size:
        return b.full(array.shape, array.flat[0], array.dtype)
    return None if types.is_bfloat16(array.dtype) and array.size > 1 else b.constant(array)


@RULES.on(*(name for name, record in OPS.items() if Param.DIMS in record.params.values()))
def state_known_sizes(b: Builder, node: Node) -> Value | None:
    """A size operand that has become a constant moves into the attribute."""
    sizes = list(node.op.operands)[len(node.inputs) :]
    if not node.record.has_mixed_lists and any(isinstance(b.dim(size), int) for size in sizes):
        return rebuild(b, node, node.inputs)
    return None


@RULES.on("tc.to_scalar")
def compute_index_in_host(b: Builder, node: Node) -> Value | None:
    """Index arithmetic on tensors of rank 0 becomes arithmetic on the indices themselves."""
    [tensor] = node.inputs
    if b.dtype(tensor) == BOOL:
        return None
    dim = b.dim(tensor)
    is_origin = any(symbol.origin[0] == tensor for symbol in dims.symbols(dim))
    return None if is_origin else b.index(dim)


@RULES.on("tc.from_index")
def cancel_index_round_trip(b: Builder, node: Node) -> Value | None:
    inner = b.producer(node.op.operands[0], "tc.to_scalar") if len(node.op.operands) else None
    return inner.inputs[0] if inner else None


@RULES.on("tc.cast", "tc.bitcast", "tc.reshape", "tc.broadcast")
def drop_identity(b: Builder, node: Node) -> Value | None:
    return node.inputs[0] if b.type(node.inputs[0]) == b.type(node.result) else None


def _is_splat(b: Builder, value: Value, number: float) -> bool:
    splat = b.splat(value)
    return splat is not None and splat.tobytes() == np.array(number).astype(splat.dtype).tobytes()


# x + 0.0 turns -0.0 into 0.0, so the neutral element of float addition is -0.0.
_NEUTRAL = {"tc.add": -0.0, "tc.sub": 0, "tc.mul": 1, "tc.div": 1, "tc.or": 0, "tc.and": -1}


@RULES.on(*_NEUTRAL)
def drop_neutral_operand(b: Builder, node: Node) -> Value | None:
    x, y = node.inputs
    if _is_splat(b, y, _NEUTRAL[node.name]):
        return x
    commutes = node.name not in ("tc.sub", "tc.div")
    return y if commutes and _is_splat(b, x, _NEUTRAL[node.name]) else None


@RULES.on("tc.select")
def select_by_constant(b: Builder, node: Node) -> Value | None:
    mask = b.splat(node.inputs[0])
    return None if mask is None else node.inputs[1 if mask else 2]


@RULES.on("tc.attention")
def drop_mask_that_hides_nothing(b: Builder, node: Node) -> Value | None:
    for mask in node.inputs[3:]:
        if _is_splat(b, mask, b.dtype(mask) == BOOL):
            return rebuild(b, node, node.inputs[:3])
    return None


@RULES.on(*ELEMENTWISE)
def compute_before_broadcasting(b: Builder, node: Node) -> Value | None:
    sources = []
    for operand in node.inputs:
        broadcast = b.producer(operand, "tc.broadcast")
        if broadcast is None or not is_plain_broadcast(b, broadcast):
            return None
        sources.append(broadcast.inputs[0])
    shape = b.shape(node.result)
    same_shapes = all(b.shape(operand) == shape for operand in node.inputs)
    if not same_shapes or broadcast_shapes(*map(b.shape, sources)) == shape:
        return None
    return b.broadcast(rebuild(b, node, b.broadcast_together(sources)), shape)


@RULES.on("tc.reshape", "tc.transpose", "tc.slice", "tc.flip", "tc.broadcast")
def rearrange_uniform(b: Builder, node: Node) -> Value | None:
    inner = b.producer(node.inputs[0], "tc.broadcast")
    if inner is None or b.type(inner.inputs[0]).size != 1:
        return None
    return b.broadcast(b.reshape(inner.inputs[0], ()), b.shape(node.result))


@RULES.on("tc.reshape", "tc.broadcast")
def merge_with_same_op(b: Builder, node: Node) -> Value | None:
    inner = b.producer(node.inputs[0], node.name)
    return None if inner is None else rebuild(b, node, inner.inputs)


@RULES.on("tc.broadcast")
def broadcast_that_only_adds_axes(b: Builder, node: Node) -> Value | None:
    [x] = node.inputs
    added = len(node["shape"]) - b.rank(x)
    if node["shape"] == (1,) * added + b.shape(x) and b.splat(x) is None:
        return b.reshape(x, node["shape"])
    return None


@RULES.on("tc.transpose")
def merge_transposes(b: Builder, node: Node) -> Value | None:
    inner = b.producer(node.inputs[0], "tc.transpose")
    if inner is None:
        return None
    return b.transpose(inner.inputs[0], [inner["order"][axis] for axis in node["order"]])


@RULES.on("tc.transpose")
def transpose_of_unit_axes(b: Builder, node: Node) -> Value | None:
    shape = b.shape(node.inputs[0])
    moved = [axis for axis in node["order"] if shape[axis] != 1]
    return b.reshape(node.inputs[0], b.shape(node.result)) if moved == sorted(moved) else None


@RULES.on("tc.transpose")
def transpose_before_broadcasting(b: Builder, node: Node) -> Value | None:
    inner = b.producer(node.inputs[0], "tc.broadcast")
    if inner is None:
        return None
    source = b.shape(inner.inputs[0])
    full_rank = b.reshape(inner.inputs[0], (1,) * (len(node["order"]) - len(source)) + source)
    return b.broadcast(b.transpose(full_rank, node["order"]), b.shape(node.result))


@RULES.on("tc.slice")
def merge_slices(b: Builder, node: Node) -> Value | None:
    inner = b.producer(node.inputs[0], "tc.slice")
    if inner is None:
        return None
    parts = zip(inner["starts"], inner["steps"], node["starts"], strict=True)
    starts = [base + step * start for base, step, start in parts]
    steps = [outer * step for outer, step in zip(inner["steps"], node["steps"], strict=True)]
    return b.slice(inner.inputs[0], starts, node["shape"], steps)


@RULES.on("tc.slice")
def read_what_was_written(b: Builder, node: Node) -> Value | None:
    inner = b.producer(node.inputs[0], "tc.update")
    if inner is None or b.shape(inner.inputs[1]) != node["shape"]:
        return None
    same_place = (inner["starts"], inner["steps"]) == (node["starts"], node["steps"])
    return inner.inputs[1] if same_place else None


@RULES.on("tc.slice", "tc.update")
def region_that_is_everything(b: Builder, node: Node) -> Value | None:
    region = node.result if node.name == "tc.slice" else node.inputs[1]
    return node.inputs[-1] if b.shape(region) == b.shape(node.inputs[0]) else None
