"""Any sum of products, seen as [batch, rows, depth] by [batch, depth, columns].

Convolution is no exception: its rows are pixels, and its depth runs over taps and channels.
"""

from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import dims, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.lowering.kernels import nests
from tensorc.lowering.kernels.folds import Fold, arguments_of
from tensorc.lowering.kernels.kernel import Kernel


@dataclass(frozen=True)
class Side:
    factor: ir.Value
    """In the generic's body."""
    position: int
    """Of the operand that it comes from."""
    loops: frozenset[int]


def sides_of(fold: Fold) -> tuple[Side, Side] | None:
    """The two factors, if each is computed from one operand alone."""
    generic, sides = fold.generic, []
    axes = nests.Axes((2,) * generic.loop_count)
    for factor in fold.factors:
        sources = list(arguments_of(factor, generic))
        if len(sources) != 1 or not isinstance(sources[0].owner, ir.Block):
            return None
        position = sources[0].arg_number
        index = generic.index(position, axes.index)
        used = [n for n in range(generic.loop_count) if any(axes.stride(x, n) != 0 for x in index)]
        sides.append(Side(factor, position, frozenset(used)))
    return (sides[0], sides[1]) if sides else None


def sole_product(kernel: Kernel) -> tuple[Fold, Side, Side] | None:
    """A kernel's one reduction, if it is a product: the left side, and the one with the columns."""
    folds = list(kernel.folds.values())
    fold = folds[0] if len(folds) == 1 and len(kernel.outputs) == 1 else None
    sides = sides_of(fold) if fold else None
    if fold is None or sides is None:
        return None
    result, extents = fold.generic.op.result, kernel.extents(fold.generic)
    spanned = [loop for loop in fold.generic.result_loops() if extents[loop] != 1]
    owners = [side for side in sides if spanned and spanned[-1] in side.loops]
    if len(owners) != 1 or not kernel.reaches_output(result):
        return None
    return fold, sides[1] if owners[0] is sides[0] else sides[0], owners[0]


class ProductLoops:
    """`shapes` has the extents of the loops that make up the batch, rows, columns and depth."""

    def __init__(self, kernel: Kernel, fold: Fold, left: Side, right: Side) -> None:
        self.fold, self.left, self.right = fold, left, right
        generic = fold.generic
        self.dtype = types.accumulator(fold.dtype)
        kept, extents = generic.result_loops(), kernel.extents(generic)
        batch = [loop for loop in kept if loop in left.loops and loop in right.loops]
        columns = [loop for loop in kept if loop in right.loops and loop not in batch]
        rows = [loop for loop in kept if loop not in right.loops]
        self._groups = (batch, rows, columns, generic.folded)
        self.shapes = [tuple(extents[loop] for loop in group) for group in self._groups]
        self.batch, self.rows, self.columns, self.depth = map(dims.product, self.shapes)

    def place(self, digits: list[Shape]) -> list[Dim]:
        """The generic's loop indices, from an index into each of `shapes`."""
        found: dict[int, Dim] = {}
        for group, index in zip(self._groups, digits, strict=True):
            found.update(zip(group, index, strict=True))
        return [found[loop] for loop in range(len(found))]
