"""What differs in a product of 8-bit integers with int32 sums.

Panels of the right side stay 8-bit, and the left side is copied as int16. Where the target has a
multiply-add of pairs, one lane takes a group of two steps of the depth, which lie side by side in a
panel: [depth / 2, width, 2]. Both sides are widened to 16 bits first, so no sum saturates.

A block of the depth that begins or ends inside a group takes all of it, with zeros on the left.
"""

from mlir import ir
from mlir.dialects import llvm, vector

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num, integer
from tensorc.lowering.cpu.launch import CpuReader
from tensorc.lowering.cpu.products import Product
from tensorc.lowering.emitting import Pointer
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.targets import CpuTarget


def copy_panel(
    reader: CpuReader, product: Product, batch: Dim, panel: Dim, block: Dim, copy: Memory
) -> None:
    """The groups of one block of the depth. Columns past the last are zeros."""
    frame, width, group = reader.frame, product.width, product.group
    first, end = product.groups(block)

    def line(column: Dim, depth: Dim) -> Num:
        # Past the depth's end any number will do, since it meets a zero.
        inside = frame.name(dims.minimum(depth, product.depth - 1), product.depth)
        run, step = dims.delinearize(inside, (product.runs, product.run_length))
        loops = product.loops(batch, 0, column, run, step)
        [values] = reader.evaluate(product.fold.generic, loops, [product.right.factor])
        narrow = values.convert("arith.trunci", integer(8))
        return frame.filled(narrow, num.constant(0, narrow.element, width))

    def copy_group(column: Dim, number: Dim) -> None:
        lines = [line(column, number * group + step) for step in range(group)]
        order = [step * width + lane for lane in range(width) for step in range(group)]
        mixed = Num(vector.shuffle(lines[0].value, lines[-1].value, order))
        frame.at(copy, (number - first) * group * width).pointer.store(mixed)

    def copy_columns(column: Dim) -> None:
        count = product.panel_depth // group
        frame.loop(count, lambda number: copy_group(column, number), (first, end))

    frame.sweep(product.columns, width, copy_columns, (panel, panel + 1))


def load_right(product: Product, line: Pointer, lanes: int) -> list[Num]:
    """One group of a panel as int16, in a vector for each `lanes` columns."""
    widening = "arith.extsi" if product.panel_dtype.kind == "i" else "arith.extui"
    count, byte = lanes * product.group, integer(8)
    starts = range(0, product.width * product.group, count)
    return [line.offset(n, byte).load(byte, count).convert(widening, integer(16)) for n in starts]


def load_left(product: Product, place: Pointer, lanes: int) -> Num:
    """One group of a row, repeated for `lanes` columns."""
    repeated = place.load(integer(16 * product.group)).spread(lanes)
    return num.emit("vector.bitcast", num.shaped(integer(16), lanes * product.group), repeated)


def multiply_add(target: CpuTarget, left: Num, right: Num, total: Num) -> Num:
    if target.pair_product is None:
        left, right = (x.convert("arith.extsi", total.element) for x in (left, right))
        return left.multiply_add(right, total)
    name = ir.StringAttr.get(target.pair_product)
    return total + Num(
        llvm.call_intrinsic(total.value.type, name, [left.value, right.value], [], [])
    )
