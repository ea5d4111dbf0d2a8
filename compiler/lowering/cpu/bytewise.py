"""What differs in a product whose lanes take a group of steps: of 8-bit integers, or bfloat16s.

Panels of the right side stay 8-bit, and the left side is copied as int16. Where the target has a
multiply-add of pairs, one lane takes a group of two steps of the depth, which lie side by side in a
panel: [depth / 2, width, 2]. Both sides are widened to 16 bits first, so no sum saturates.

A product of uint8s by int8s needs no widening on a target with a dot product of those, or, if the
int8s are clipped, on one that adds their pairs within int16. Its groups have four steps. Bfloat16s
go in pairs where the target has their dot product and the right side is a packed weight.

A block of the depth that begins or ends inside a group takes all of it, with zeros on the left.
"""

from mlir import ir

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num, integer
from tensorc.dialects.ops.contractions import CLIP_LIMIT
from tensorc.lowering import elements
from tensorc.lowering.cpu import dots
from tensorc.lowering.cpu.launch import CpuReader
from tensorc.lowering.cpu.products import Product
from tensorc.lowering.emitting import Pointer
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.kernels.lanes import joined, picked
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
        mixed = picked(joined(lines), order)
        frame.at(copy, (number - first) * group * width).pointer.store(mixed)

    def copy_columns(column: Dim) -> None:
        count = product.panel_depth // group
        frame.loop(count, lambda number: copy_group(column, number), (first, end))

    frame.sweep(product.columns, width, copy_columns, (panel, panel + 1))


def load_right(product: Product, line: Pointer, lanes: int) -> list[Num]:
    """One group of a panel, as wide as the left side, in a vector for each `lanes` columns."""
    widening = "arith.extsi" if product.panel_dtype.kind == "i" else "arith.extui"
    count, byte = lanes * product.group, elements.memory_type(product.panel_dtype)
    starts = range(0, product.width * product.group, count)
    parts = [line.offset(start, byte).load(byte, count) for start in starts]
    if product.is_clipped:
        parts = [
            x.apply("arith.maxsi", -CLIP_LIMIT).apply("arith.minsi", CLIP_LIMIT) for x in parts
        ]
    return [part.convert(widening, _left_type(product)) for part in parts]


def load_left(product: Product, place: Pointer, lanes: int) -> Num:
    """One group of a row, repeated for `lanes` columns."""
    return dots.repeated(place.load(_left_type(product), product.group), lanes)


def multiply_add(target: CpuTarget, left: Num, right: Num, total: Num) -> Num:
    if total.is_float:
        return dots.add_bfloats(target, total, left, right)
    if target.pair_product is None:
        left, right = (x.convert("arith.extsi", total.element) for x in (left, right))
        return left.multiply_add(right, total)
    add = dots.add_bytes if left.bits == 8 else dots.add_words
    return add(target, total, left, right)


def _left_type(product: Product) -> ir.Type:
    return elements.memory_type(product.left_dtype)
