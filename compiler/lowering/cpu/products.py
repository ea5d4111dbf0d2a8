"""How a CPU goes through a product's depth.

The depth is cut into runs, along each of which the left side has one stride, and into blocks, so
that a panel of the right side stays in the first-level cache. `tiles` emits the code.
"""

from mlir import ir

from tensorc.dialects import dims, types
from tensorc.dialects.dims import Dim
from tensorc.lowering.cpu.kernel import CpuKernel
from tensorc.lowering.kernels import nests
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.frame import Span
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.nests import share_of
from tensorc.lowering.kernels.products import ProductLoops, Side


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


class Product(ProductLoops):
    def __init__(self, kernel: CpuKernel, fold: Fold, left: Side, right: Side) -> None:
        super().__init__(kernel, fold, left, right)
        self._kernel = kernel
        self.width = kernel.target.panel_width(self.dtype)
        self.tile_rows = kernel.target.register_tile[0]
        self.panels = dims.ceil_divide(self.columns, self.width)

        self._run_start = self._find_run()
        self.runs, self.run_length = nests.split(self.shapes[3], self._run_start)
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
        self.is_right_transposed = self._is_right_along_depth()

    @property
    def work(self) -> int:
        """A multiply-add in a tile costs about half of an operation in a map."""
        return estimate(self.batch * self.rows * self.columns * (self.depth + 16)) // 2

    def block(self, number: Dim) -> tuple[Span, Span]:
        """The runs of a depth block, and its steps along each."""
        runs = share_of(number // self._step_blocks, self.block_runs, self.runs)
        return runs, share_of(number % self._step_blocks, self.block_steps, self.run_length)

    def loops(self, batch: Dim, row: Dim, column: Dim, run: Dim = 0, step: Dim = 0) -> list[Dim]:
        digits = list(map(dims.delinearize, (batch, row, column), self.shapes))
        return self.place([*digits, nests.join(self.shapes[3], self._run_start, run, step)])

    def locate(self, side: Side, loops: list[Dim]) -> tuple[ir.Value, Dim] | None:
        """Where a factor lies in memory, if it can be used just as it is stored."""
        generic = self.fold.generic
        operand = generic.operands[side.position]
        if not types.is_tensor(operand.type) or self._kernel.shapes.dtype(operand) != self.dtype:
            return None
        if side.factor != generic.body.arguments[side.position]:
            return None
        return self._kernel.locate(operand, generic.index(side.position, loops))

    def _find_run(self) -> int:
        axes = [nests.Axes(shape) for shape in self.shapes]
        found = self.locate(self.left, self.place([group.index for group in axes]))
        return axes[3].inner_start([found[1]]) if found else len(self.shapes[3]) - 1

    def _left_strides(self) -> tuple[Dim | None, Dim | None]:
        """From row to row and from step to step, where they are constant."""
        axes = nests.Axes((self.batch, self.rows, self.runs, self.run_length))
        batch, row, run, step = axes.index
        found = self.locate(self.left, self.loops(batch, row, 0, run, step))
        return (axes.stride(found[1], 1), axes.stride(found[1], 3)) if found else (None, None)

    def _is_right_along_depth(self) -> bool:
        axes = nests.Axes((self.batch, self.columns, self.runs, self.run_length))
        batch, column, run, step = axes.index
        generic, position = self.fold.generic, self.right.position
        if not types.is_tensor(generic.operands[position].type):
            return False
        index = generic.index(position, self.loops(batch, 0, column, run, step))
        found = self._kernel.locate(generic.operands[position], index)
        return found is not None and axes.stride(found[1], 3) == 1

    def _has_packed_panels(self) -> bool:
        axes = nests.Axes((self.batch, self.panels, self.runs, self.run_length, self.width))
        batch, panel, run, step, lane = axes.index
        found = self.locate(self.right, self.loops(batch, 0, panel * self.width + lane, run, step))
        # With the panel as the tensor's last axis, even the padding of the last one is readable.
        if found is None or self._kernel.shape(found[0])[-1:] != (self.width,):
            return False
        base = found[1] - (run * self.run_length + step) * self.width - lane
        return base % self.width == 0 and all(axes.stride(base, axis) == 0 for axis in (2, 3, 4))
