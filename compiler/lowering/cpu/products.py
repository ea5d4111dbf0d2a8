"""How a CPU goes through a product's depth.

The depth is cut into runs, along each of which the left side has one stride, and into blocks, so
that a panel of the right side stays in the first-level cache. `tiles` emits the code.
"""

from typing import NamedTuple

from mlir import ir

from tensorc.dialects import dims, traversal, types
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.contractions import CLIP_LIMIT
from tensorc.dialects.types import F32, I8, I16, I32, U8, DType
from tensorc.lowering.cpu.kernel import CpuKernel
from tensorc.lowering.kernels import nests
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.frame import Span
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.nests import share_of
from tensorc.lowering.kernels.products import ProductLoops, Side

LONGEST_STREAMED_DEPTH = 2048
"""With one tile of rows, no panel is read twice, and a block only keeps a sum's error small."""
STREAMING_ROWS = 8
"""Reading weights from memory takes as long as multiplying them by about so many rows."""
PAGE_BYTES = 4096
"""A core's prefetcher runs ahead only within each page in use."""
CACHE_LINE, PREFETCH_BYTES = 64, 2048
"""How far ahead of a single stream its prefetch instructions reach."""


def even_block(total: Dim, most: int, multiple: int = 1) -> int:
    """A block size of at most about `most` that cuts `total` into near-equal parts."""
    most = max(most // multiple, 1)
    if not isinstance(total, int):
        return most * multiple
    units = max(-(-total // multiple), 1)
    blocks = -(-units // most)
    return -(-units // blocks) * multiple


def largest_divisor(number: int, most: int) -> int:
    return max((n for n in range(1, most + 1) if number % n == 0), default=1)


def _depth_block(length: Dim, longest: int) -> int:
    """A divisor of `length` if there is a large one, which gives tiles a constant trip count."""
    block = even_block(length, longest)
    if isinstance(length, int) and length:
        return next((n for n in range(block, block // 2, -1) if length % n == 0), block)
    return block


class Narrow(NamedTuple):
    """The 8-bit integer or the half that a factor is widened from."""

    source: ir.Value
    dtype: DType
    is_clipped: bool = False

    @staticmethod
    def of(factor: ir.Value) -> "Narrow | None":
        if (half := _operand_of(factor, "arith.extf")) and half.type.width == 16:
            return Narrow(half, types.dtype_of(half.type))
        signed, unsigned = (_operand_of(factor, f"arith.ext{sign}i") for sign in "su")
        narrow = signed or unsigned
        if narrow is None or narrow.type.width != 8:
            return None
        if unsigned:
            return Narrow(_operand_of(narrow, "builtin.unrealized_conversion_cast") or narrow, U8)
        raised = _operand_of(narrow, "arith.minsi", CLIP_LIMIT)
        unclipped = raised and _operand_of(raised, "arith.maxsi", -CLIP_LIMIT)
        return Narrow(unclipped or narrow, I8, unclipped is not None)


def _operand_of(value: ir.Value, name: str, constant: int | None = None) -> ir.Value | None:
    """The first operand of the op that gives `value`, if it has that name and second operand."""
    op = traversal.defining_op(value)
    if op is None or op.name != name:
        return None
    if constant is not None:
        other = traversal.defining_op(op.operands[1])
        is_constant = other is not None and other.name == "arith.constant"
        if other is None or not is_constant or other.attributes["value"].value != constant:
            return None
    return op.operands[0]


class Product(ProductLoops):
    def __init__(self, kernel: CpuKernel, fold: Fold, left: Side, right: Side) -> None:
        super().__init__(kernel, fold, left, right)
        self._kernel = kernel
        self.width = kernel.target.panel_width(self.dtype)
        self.tile_rows = kernel.target.register_tile[0]
        self.panels = dims.ceil_divide(self.columns, self.width)

        self._narrow: dict[Side, Narrow] = {}
        self.left_dtype = self.panel_dtype = self.dtype
        self.group, self.is_clipped, self.is_bytewise = 1, False, False
        self._run_start = self._find_run()
        self.runs, self.run_length = nests.split(self.shapes[3], self._run_start)
        self._choose_dtypes(Narrow.of(left.factor), Narrow.of(right.factor))
        # A left side that stays narrow is found in memory only now, and may have longer runs.
        self._run_start = self._find_run()
        self.runs, self.run_length = nests.split(self.shapes[3], self._run_start)
        self.is_grouped = self.is_bytewise or self.group > 1
        self.panel_depth = dims.ceil_divide(self.depth, self.group) * self.group
        self.is_prepacked = self._has_packed_panels()

        # A block is some whole runs, or an even share of one.
        longest = kernel.target.l1_bytes * 3 // 4 // (self.width * self.left_dtype.itemsize)
        if self.is_prepacked and dims.is_nonnegative(self.tile_rows - self.rows):
            longest = LONGEST_STREAMED_DEPTH
        unit = 1 if self.is_bytewise else self.group
        self.block_steps = _depth_block(self.run_length // unit, longest // unit) * unit
        is_whole_run = self.block_steps == self.run_length
        self.block_runs = even_block(self.runs, longest // self.block_steps if is_whole_run else 1)
        self.block_depth = self.block_runs * self.block_steps
        self.copy_depth = self.block_depth + 2 * (self.group - 1)
        """Enough for a block, and the rest of the groups in which it begins and ends."""
        # An empty depth still has one block, which stores the zeros.
        self._step_blocks = dims.maximum(dims.ceil_divide(self.run_length, self.block_steps), 1)
        run_blocks = dims.maximum(dims.ceil_divide(self.runs, self.block_runs), 1)
        self.blocks = run_blocks * self._step_blocks

        self.streams, self.ahead = self._choose_reading()
        """The parts of a panel's block that a tile reads side by side, and how many elements ahead
        it prefetches."""

        down, along = self._left_strides()
        # Each step would touch a cache line of its own, in few of the cache's sets.
        is_transposed = down == 1 and along != 1 and estimate(self.panels) >= 4
        self.is_left_transposed = is_transposed and not self.is_grouped
        self.is_left_regular = along is not None and not is_transposed
        self.reads_left_in_place = self.is_left_regular and (
            not self.is_grouped or (along == 1 and self._has_whole_groups())
        )
        self.is_right_stored, self.is_right_transposed = self._find_right()

    def _choose_dtypes(self, left: Narrow | None, right: Narrow | None) -> None:
        target = self._kernel.target
        if self.dtype == I32 and left and right:
            self._narrow = {self.left: left, self.right: right}
            self.panel_dtype, self.is_clipped = right.dtype, right.is_clipped
            self.group = target.depth_group(left.dtype, right.dtype, right.is_clipped)
            self.left_dtype, self.is_bytewise = U8 if self.group == 4 else I16, True
            # The ones with which int16s are added up take a register.
            self.tile_rows -= self.group == 4 and target.byte_dot is None
        elif self.dtype == F32 and right and types.is_half(right.dtype):
            # Halves stay so only in packed weights. Any others are widened as they are copied.
            self._narrow = {self.right: right}
            self.group = target.depth_group(left.dtype if left else F32, right.dtype)
            if left and self.group > 1 and self._has_packed_panels():
                self._narrow[self.left], self.left_dtype = left, left.dtype
            else:
                self.group = 1
            if self._has_packed_panels():
                self.panel_dtype = right.dtype

    def _choose_reading(self) -> tuple[int, int]:
        is_bound_by_memory = dims.is_nonnegative(self.tile_rows // 2 - self.rows)
        is_even = self.depth % self.block_steps == 0 and self.block_steps % self.group == 0
        if not (self.is_prepacked and is_bound_by_memory and self.runs == 1 and is_even):
            return 1, 0
        item_bytes, streams = self.panel_dtype.itemsize, self._kernel.target.streams
        has_short_steps = self.group == 1 and self.width * item_bytes < CACHE_LINE
        if has_short_steps or streams == 1:
            return 1, PREFETCH_BYTES // item_bytes
        pages = self.block_steps * self.width * item_bytes // PAGE_BYTES
        return largest_divisor(self.block_steps // self.group, min(pages, streams)), 0

    @property
    def work(self) -> int:
        """A multiply-add in a tile costs about half of an operation in a map."""
        rows = self.rows + STREAMING_ROWS * self.is_prepacked
        return estimate(self.batch * rows * self.columns * (self.depth // self.group + 16)) // 2

    def block(self, number: Dim) -> tuple[Span, Span]:
        """The runs of a depth block, and its steps along each."""
        runs = share_of(number // self._step_blocks, self.block_runs, self.runs)
        return runs, share_of(number % self._step_blocks, self.block_steps, self.run_length)

    def span(self, number: Dim) -> Span:
        """A depth block, counted from the first step of the first run."""
        runs, steps = self.block(number)
        return runs[0] * self.run_length + steps[0], (runs[1] - 1) * self.run_length + steps[1]

    def groups(self, number: Dim) -> Span:
        """Those that a depth block touches."""
        first, end = self.span(number)
        return first // self.group, dims.ceil_divide(end, self.group)

    def block_address(self, number: Dim) -> Dim:
        """Where a depth block begins in a panel."""
        return self.groups(number)[0] * self.group * self.width

    def loops(self, batch: Dim, row: Dim, column: Dim, run: Dim = 0, step: Dim = 0) -> list[Dim]:
        digits = list(map(dims.delinearize, (batch, row, column), self.shapes))
        return self.place([*digits, nests.join(self.shapes[3], self._run_start, run, step)])

    def locate(self, side: Side, loops: list[Dim]) -> tuple[ir.Value, Dim] | None:
        """Where a factor lies in memory, if it can be used just as it is stored."""
        generic = self.fold.generic
        operand = generic.operands[side.position]
        factor, dtype, _ = self._narrow.get(side, Narrow(side.factor, self.dtype))
        if not types.is_tensor(operand.type) or self._kernel.shapes.dtype(operand) != dtype:
            return None
        if factor != generic.body.arguments[side.position]:
            return None
        return self._kernel.locate(operand, generic.index(side.position, loops))

    def _has_whole_groups(self) -> bool:
        is_whole = self.depth % self.group == 0 and self.block_steps % self.group == 0
        return self.left_dtype != I16 and self.runs == 1 and is_whole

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

    def _find_right(self) -> tuple[bool, bool]:
        """Whether it is in memory, and whether along the depth."""
        axes = nests.Axes((self.batch, self.columns, self.runs, self.run_length))
        batch, column, run, step = axes.index
        generic, position = self.fold.generic, self.right.position
        if not types.is_tensor(generic.operands[position].type):
            return True, False
        index = generic.index(position, self.loops(batch, 0, column, run, step))
        found = self._kernel.locate(generic.operands[position], index)
        return found is not None, found is not None and axes.stride(found[1], 3) == 1

    def _has_packed_panels(self) -> bool:
        axes = nests.Axes((self.batch, self.panels, self.runs, self.run_length, self.width))
        batch, panel, run, step, lane = axes.index
        found = self.locate(self.right, self.loops(batch, 0, panel * self.width + lane, run, step))
        # With the panel as the tensor's last axis, even the padding of the last one is readable.
        line = self.width * self.group
        if found is None or self._kernel.shape(found[0])[-1:] != (line,):
            return False
        depth = run * self.run_length + step
        base = found[1] - depth // self.group * line - lane * self.group - depth % self.group
        return base % line == 0 and all(axes.stride(base, axis) == 0 for axis in (2, 3, 4))
