"""Two products with row reductions between them, which is what attention lowers to.

A task takes a block of queries of one head. Its scores and weights live in the thread's scratch, so
the whole score matrix is never stored.
"""

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim, Shape
from tensorc.lowering.cpu import contraction, panels
from tensorc.lowering.cpu.launch import CpuReader, Launcher
from tensorc.lowering.cpu.products import Product, even_block
from tensorc.lowering.cpu.rows import RowProgram
from tensorc.lowering.cpu.tiles import Block, Matrix, multiply
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.nests import share_of
from tensorc.lowering.kernels.products import sides_of

MIN_BLOCK_ROWS = 48
"""Each block reads all keys and values once, so fewer rows would not pay for that."""


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    folds = [fold for fold in kernel.folds.values() if fold is not None]
    if len(folds) < 3 or len(folds) < len(kernel.folds):
        return False
    first, *between, last = folds
    first_sides, last_sides = sides_of(first), sides_of(last)
    if first_sides is None or last_sides is None:
        return False
    scoring, mixing = Product(kernel, first, *first_sides), Product(kernel, last, *last_sides)
    scores, weights = first.generic.op.result, last.generic.inputs[0]
    softmax = RowProgram(launcher, between, weights, given=[scores])
    queries, dtype = scoring.rows, scoring.dtype
    stride = scoring.panels * scoring.width
    fitting = kernel.target.l2_bytes // 2 // (2 * estimate(stride) * dtype.itemsize)
    height = even_block(queries, min(max(fitting, MIN_BLOCK_ROWS), 144), scoring.tile_rows)
    grid = (scoring.batch, dims.ceil_divide(queries, height))
    packed_keys, packed_values = panels.pack(launcher, [scoring, mixing], grid[1])

    def task(reader: CpuReader, number: Dim) -> None:
        frame = reader.frame
        head, block = map(frame.name, dims.delinearize(number, grid), grid)
        rows = share_of(block, height, queries)
        score_block, weight_block = (frame.scratch(height * stride, dtype) for _ in range(2))

        def address(index: Shape) -> Dim:
            position = dims.linearize(index[:-1], kernel.shape(scores)[:-1])
            return (position - head * queries - rows[0]) * stride + index[-1]

        def write_weights(index: Shape) -> None:
            frame.store(weight_block, address(index), reader.read(weights, index))

        def normalize(row: Dim) -> None:
            softmax.emit(reader, head * queries + row, write_weights)

        keys = Block(head, rows, (0, scoring.panels), height)
        multiply(reader, scoring, keys, Matrix(score_block, stride), panels=packed_keys(reader))
        reader.held[scores] = lambda index: frame.load(score_block, address(index))
        frame.loop(queries, normalize, rows)

        values, width = Block(head, rows, (0, mixing.panels), height), mixing.panels * mixing.width
        sums = Matrix(frame.scratch(height * width, dtype), width)
        multiply(reader, mixing, values, sums, Matrix(weight_block, stride), packed_values(reader))
        contraction.write_block(reader, mixing, values, sums)

    launcher.run(dims.product(grid), task, scoring.work + mixing.work)
    return True
