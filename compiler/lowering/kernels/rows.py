"""Kernels seen as rows, each of which is reduced and then used on its own."""

from collections.abc import Callable, Sequence

from mlir import ir

from tensorc.dialects import dims, num, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.lowering import elements
from tensorc.lowering.kernels import nests
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.kernel import Kernel, estimate
from tensorc.lowering.kernels.reader import Reader

Probe = Callable[[Callable[[Reader], object]], list[Dim]]
"""Gives the addresses that some code touches, and throws the code away."""


class NotByRows(Exception):
    """A reduction is read in a row other than the one being computed."""


def row_folds(kernel: Kernel) -> list[Fold]:
    """The kernel's reductions, if it has one output and each may be done in any order."""
    folds = [fold for fold in kernel.folds.values() if fold is not None]
    return folds if len(folds) == len(kernel.folds) and len(kernel.outputs) == 1 else []


class Rows:
    """`value` as one row for each element of the folds' results."""

    def __init__(self, kernel: Kernel, folds: Sequence[Fold], value: ir.Value) -> None:
        sizes = [kernel.shapes.type(fold.generic.op.result).size for fold in folds]
        self.rows = sizes[0]
        self._shape = kernel.shape(value)
        size = dims.product(self._shape)
        self.length = size // self.rows
        self.is_consistent = len(set(sizes)) == 1 and self.length * self.rows == size
        self.is_simple = len(folds) == 1 and self.length == 1

    def index(self, row: Dim, position: Dim) -> Shape:
        return nests.in_row(self._shape, self.rows, row, position)


def sole_reduction(kernel: Kernel, probe: Probe) -> "Terms | None":
    """If the kernel has one, of which each result gives one element of the output."""
    folds = row_folds(kernel)
    if len(folds) != 1 or not kernel.reaches_output(folds[0].generic.op.result):
        return None
    return Terms(kernel, probe, folds[0], [])


class Terms:
    """What one reduction folds in a row: `runs` of `length`, along which strides are constant."""

    def __init__(self, kernel: Kernel, probe: Probe, fold: Fold, held: Sequence[ir.Value]) -> None:
        """`held` are the tensors that will not be computed where they are read."""
        self.fold, self._kernel = fold, kernel
        self.result = fold.generic.op.result
        self.wide = types.accumulator(fold.dtype)
        extents = kernel.extents(fold.generic)
        self._shape = tuple(extents[loop] for loop in fold.generic.folded)
        self.count = dims.product(self._shape)
        self._folded, self.kept = nests.Axes(self._shape), nests.Axes(kernel.shape(self.result))

        def touch(reader: Reader) -> None:
            for value in held:
                reader.held[value] = _any_number(kernel.shapes.dtype(value))
            loops = self.loops_at(self.kept.bound(), self._folded.bound())
            reader.evaluate(fold.generic, loops, [fold.term])

        self.addresses = probe(touch)
        self._start = self._folded.inner_start(self.addresses)
        self.runs, self.length = nests.split(self._shape, self._start)

    def is_along_rows(self, lanes: int) -> bool:
        """Whether lanes along the row do better than a lane for each row."""
        gathers = [
            sum(view.last_stride(address) not in (0, 1) for address in self.addresses)
            for view in (self._folded, self.kept)
        ]
        fill = [min(estimate(n), lanes) for n in (self.length, dims.product(self.kept.shape))]
        return (gathers[0] * lanes + 1) * fill[1] < (gathers[1] * lanes + 1) * fill[0]

    def loops(self, row: Dim, run: Dim = 0, position: Dim = 0) -> list[Dim]:
        folded = nests.join(self._shape, self._start, run, position)
        return self.loops_at(dims.delinearize(row, self.kept.shape), folded)

    def folded_index(self, term: Dim) -> Shape:
        return dims.delinearize(term, self._shape)

    def loops_at(self, kept: Shape, folded: Shape) -> list[Dim]:
        loops = self._kernel.loops_at(self.result, kept)
        for loop, digit in zip(self.fold.generic.folded, folded, strict=True):
            loops[loop] = digit
        return loops

    def hold(self, reader: Reader, row: Dim, total: Num) -> None:
        """Let later reads of this row's result find it, from the fold of its terms."""
        element = reader.finish(self.fold, self.loops(row), total)

        def read(index: Shape) -> Num:
            if dims.linearize(index, self.kept.shape) != row:
                raise NotByRows
            return element

        reader.held[self.result] = read


def _any_number(dtype: types.DType) -> Callable[[Shape], Num]:
    return lambda _: num.constant(0, elements.register_type(dtype))
