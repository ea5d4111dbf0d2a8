"""Turn every size condition that cannot be proved into a run-time check.

Before:  %r = tc.add %a, %b : tensor<?xf32>         // two unrelated sizes
After:   tc.assert (dim %a == dim %b);  %r = tc.add %a, %b

This runs first, so that no later rewrite can drop a failure along with its op. From here on, an op
stays inside memory only because of the checks before it.
"""

from mlir import ir

from tensorc.dialects import dims, traversal, types
from tensorc.dialects.builder import Builder
from tensorc.dialects.diagnostics import blaming
from tensorc.dialects.linalg_generic import Generic
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Condition, Needs
from tensorc.dialects.shapes import Shapes, may_be_huge
from tensorc.dialects.types import TensorType


def insert_checks(function: ir.Operation) -> None:
    b = Builder()
    # Each layer of a model repeats the conditions of the first, and one check serves for all.
    checked: set[tuple[ir.Block, dims.Dim, bool]] = set()
    for op in list(traversal.walk(function)):
        with blaming(op.location):
            conditions = unproved_conditions(b, op)
        with ir.InsertionPoint(op), op.location:
            for condition in conditions:
                if (claim := (op.block, condition.value, condition.is_equality)) not in checked:
                    checked.add(claim)
                    b.require_sizes(condition)


def unproved_conditions(shapes: Shapes, op: ir.Operation) -> list[Condition]:
    needs = Needs()
    if op.name in OPS:
        node = shapes.node(op)
        results = shapes.infer(node, needs)
        if needs.conditions and "starts" in node.params:
            _region_does_not_wrap(shapes, node, needs)
        for position, inferred in enumerate(results):
            if not isinstance(inferred, TensorType):
                continue
            stated = shapes.shape(op.results[position])
            needs.same_shape(stated, inferred.shape, "a type states other sizes")
            if all(inferred.shape != shapes.shape(operand) for operand in op.operands):
                _stays_countable(inferred.shape, needs)
    elif op.name == "linalg.generic":
        _operands_cover_loops(shapes, Generic(op), needs)
        _extracts_have_elements(shapes, Generic(op), needs)
    elif op.name == "scf.for":
        step = shapes.dim(op.operands[2])
        needs.nonnegative(step - 1, "a loop's step must be positive, got {}", step)
    elif op.name == "scf.yield":
        parent = op.parent
        receivers = (
            traversal.body(parent).arguments if parent.name == "scf.while" else parent.results
        )
        for value, receiver in zip(op.operands, receivers, strict=True):
            what = "a carried value must keep its shape"
            needs.same_shape(shapes.shape(receiver), shapes.shape(value), what)
    return needs.conditions


def _stays_countable(shape: dims.Shape, needs: Needs) -> None:
    """A tensor that is never stored has no allocation to fail, and its count would just wrap."""
    room: dims.Dim = types.MAX_ELEMENTS
    for size in shape if may_be_huge(shape) else ():
        needs.nonnegative(room - size, "a size of {} gives more than 2**56 elements", size)
        room //= dims.maximum(size, 1)


def _region_does_not_wrap(shapes: Shapes, node: Node, needs: Needs) -> None:
    """The type rule checks a region's last index, which a huge start or count could overflow."""
    counts = shapes.shape(node.inputs[1]) if node.name == "tc.update" else node["shape"]
    axes = zip(node["starts"], counts, node["steps"], shapes.shape(node.inputs[0]), strict=True)
    for start, count, step, size in axes:
        if count != 1 and (may_be_huge([start]) or may_be_huge([count, step])):
            message = "{} elements from index {} do not fit an axis of size {}"
            for margin in (size - 1 - start, (size - 1 - start) // step + 1 - count):
                needs.nonnegative(dims.maximum(margin, -count), message, count, start, size)


def _extracts_have_elements(shapes: Shapes, generic: Generic, needs: Needs) -> None:
    """`tensor.extract` clamps its index, which needs something to clamp it to."""
    is_idle = -dims.product(generic.extents(shapes))
    for op in traversal.operations(generic.body):
        for size in shapes.shape(op.operands[0]) if op.name == "tensor.extract" else ():
            needs.nonnegative(dims.maximum(size - 1, is_idle), "cannot index an empty axis")


def _operands_cover_loops(shapes: Shapes, generic: Generic, needs: Needs) -> None:
    extents = generic.extents(shapes)
    loops: list[dims.Dim] = [dims.Symbol("d", 0, extent - 1).expr for extent in extents]
    for position, operand in enumerate(generic.operands):
        needs.that(
            position < len(generic.inputs) or types.is_tensor(operand.type),
            "linalg must write to tensors",
        )
        index = generic.index(position, loops)
        for digit, size in zip(index, shapes.shape(operand), strict=True):
            if digit in loops:
                needs.same_size(extents[loops.index(digit)], size, "linalg needs equal sizes")
            elif not dims.is_within(digit, size):
                for extreme in _extremes(digit, needs):
                    margin = dims.minimum(extreme, size - 1 - extreme)
                    message = "linalg reads index {} of an axis of size {}"
                    is_idle = -dims.product(extents)
                    needs.nonnegative(dims.maximum(margin, is_idle), message, extreme, size)


def _extremes(digit: dims.Dim, needs: Needs) -> list[dims.Dim]:
    """The least and the greatest value of a linear index."""
    least: dims.Dim = dims.terms(digit).get((), 0)
    greatest = least
    for monomial, slope in dims.terms(digit).items():
        for loop in monomial:
            needs.that(isinstance(loop, dims.Symbol), "cannot prove an indexing map in range")
            assert isinstance(loop, dims.Symbol) and loop.upper is not None
            least += min(slope, 0) * loop.upper
            greatest += max(slope, 0) * loop.upper
    return [least, greatest]
