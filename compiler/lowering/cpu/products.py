"""Any sum of products, seen as [batch, rows, depth] by [batch, depth, columns].

Convolution is no exception: its rows are pixels, and its depth runs over taps and channels. The
depth is cut into runs, along each of which the left side has one stride, and into blocks, so that a
panel of the right side stays in the first-level cache. `tiles` emits the code.
"""

from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import dims, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.lowering.cpu import nests
from tensorc.lowering.cpu.folds import Fold, arguments_of
from tensorc.lowering.cpu.frame import Span
from tensorc.lowering.cpu.kernel import Kernel, estimate
from tensorc.lowering.cpu.launch import share_of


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


def even_block(total: Dim, most: int, multiple: int = 1) -> int:
    """A block size of at most about `most` that cuts `total` into near-equal parts."""
    most = max(most // multiple, 1)
    if not isinstance(total, int):
        return most * multiple
    units = max(-(-total // multiple), 1)
    blocks = -(-units // most)
    return -(-units // blocks) * multiple


def _depth_block(length: Dim, longest: int) -> int:
    """A divisor of `length` if there is a large one, which gives tiles a constant trip count."""
    block = even_block(length, longest)
    if isinstance(length, int) and length:
        return next((n for n in range(block, block // 2, -1) if length % n == 0), block)
    return block


class Product:
    def __init__(self, kernel: Kernel, fold: Fold, left: Side, right: Side) -> None:
        self.fold, self._kernel, self.left, self.right = fold, kernel, left, right
        generic = fold.generic
        self.dtype = types.accumulator(fold.dtype)
        self.width = kernel.target.panel_width(self.dtype)
        self.tile_rows = kernel.target.register_tile[0]
        kept, extents = generic.result_loops(), kernel.extents(generic)
        batch = [loop for loop in kept if loop in left.loops and loop in right.loops]
        columns = [loop for loop in kept if loop in right.loops and loop not in batch]
        rows = [loop for loop in kept if loop not in right.loops]
        self._groups = (batch, rows, columns, generic.folded)
        self._shapes = [tuple(extents[loop] for loop in group) for group in self._groups]
        self.batch, self.rows, self.columns, self.depth = map(dims.product, self._shapes)
        self.panels = dims.ceil_divide(self.columns, self.width)

        self._run_start = self._find_run()
        self.runs, self.run_length = nests.split(self._shapes[3], self._run_start)
        # A block is some whole runs, or an even share of one.
        longest = kernel.target.l1_bytes * 3 // 4 // (self.width * self.dtype.itemsize)
        self.block_steps = _depth_block(self.run_length, longest)
        is_whole_run = self.block_steps == self.run_length
        self.block_runs = even_block(self.runs, longest // self.block_steps if is_whole_run else 1)
        self.block_depth = self.block_runs * self.block_steps
        # An empty depth still has one block, which stores the zeros.
        self._step_blocks = dims.maximum(dims.ceil_divide(self.run_length, self.block_steps), 1)
        run_blocks = dims.maximum(dims.ceil_divide(self.runs, self.block_runs), 1)
        self.blocks = run_blocks * self._step_blocks

        down, along = self._left_strides()
        # Each step would touch a cache line of its own, in few of the cache's sets.
        self.is_left_transposed = down == 1 and along != 1 and estimate(self.panels) >= 4
        self.reads_left_in_place = along is not None and not self.is_left_transposed
        self.is_prepacked = self._has_packed_panels()

    @property
    def work(self) -> int:
        """A multiply-add in a tile costs about half of an operation in a map."""
        return estimate(self.batch * self.rows * self.columns * (self.depth + 16)) // 2

    def block(self, number: Dim) -> tuple[Span, Span]:
        """The runs of a depth block, and its steps along each."""
        runs = share_of(number // self._step_blocks, self.block_runs, self.runs)
        return runs, share_of(number % self._step_blocks, self.block_steps, self.run_length)

    def loops(self, batch: Dim, row: Dim, column: Dim, run: Dim = 0, step: Dim = 0) -> list[Dim]:
        digits = list(map(dims.delinearize, (batch, row, column), self._shapes))
        return self._place([*digits, nests.join(self._shapes[3], self._run_start, run, step)])

    def locate(self, side: Side, loops: list[Dim]) -> tuple[ir.Value, Dim] | None:
        """Where a factor lies in memory, if it can be used just as it is stored."""
        generic = self.fold.generic
        operand = generic.operands[side.position]
        if not types.is_tensor(operand.type) or self._kernel.shapes.dtype(operand) != self.dtype:
            return None
        if side.factor != generic.body.arguments[side.position]:
            return None
        return self._kernel.locate(operand, generic.index(side.position, loops))

    def _place(self, digits: list[Shape]) -> list[Dim]:
        found: dict[int, Dim] = {}
        for group, index in zip(self._groups, digits, strict=True):
            found.update(zip(group, index, strict=True))
        return [found[loop] for loop in range(len(found))]

    def _find_run(self) -> int:
        axes = [nests.Axes(shape) for shape in self._shapes]
        found = self.locate(self.left, self._place([group.index for group in axes]))
        return axes[3].inner_start([found[1]]) if found else len(self._shapes[3]) - 1

    def _left_strides(self) -> tuple[Dim | None, Dim | None]:
        """From row to row and from step to step, where they are constant."""
        axes = nests.Axes((self.batch, self.rows, self.runs, self.run_length))
        batch, row, run, step = axes.index
        found = self.locate(self.left, self.loops(batch, row, 0, run, step))
        return (axes.stride(found[1], 1), axes.stride(found[1], 3)) if found else (None, None)

    def _has_packed_panels(self) -> bool:
        axes = nests.Axes((self.batch, self.panels, self.runs, self.run_length, self.width))
        batch, panel, run, step, lane = axes.index
        found = self.locate(self.right, self.loops(batch, 0, panel * self.width + lane, run, step))
        # With the panel as the tensor's last axis, even the padding of the last one is readable.
        if found is None or self._kernel.shape(found[0])[-1:] != (self.width,):
            return False
        base = found[1] - (run * self.run_length + step) * self.width - lane
        return base % self.width == 0 and all(axes.stride(base, axis) == 0 for axis in (2, 3, 4))
