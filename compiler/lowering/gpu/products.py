"""A sum of products as a GPU sees it: the dtype of its operands, and which way each lies."""

from mlir import ir

from tensorc.dialects import dims, traversal, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.lowering.gpu.kernel import dividing
from tensorc.lowering.gpu.launch import GpuReader, Launcher
from tensorc.lowering.gpu.staging import Location, Operand
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.nests import Axes
from tensorc.lowering.kernels.products import ProductLoops, Side, sole_product

_EXACT_CASTS = ("arith.extf", "builtin.unrealized_conversion_cast")
_ROWS, _COLUMNS, _DEPTH = 1, 2, 3


def find_product(launcher: Launcher) -> "Product | None":
    found = sole_product(launcher.kernel)
    return None if found is None or found[0].dtype == types.BOOL else Product(launcher, *found)


class Product(ProductLoops):
    def __init__(self, launcher: Launcher, fold: Fold, left: Side, right: Side) -> None:
        super().__init__(launcher.kernel, fold, left, right)
        self._kernel = kernel = launcher.kernel
        self.sizes = (self.batch, self.rows, self.columns, self.depth)
        sources = [types.dtype_of(_uncast(side.factor).type) for side in (left, right)]
        is_narrow = sources[0] == sources[1] and types.accumulator(sources[0]) == self.dtype
        self.operand_dtype = sources[0] if is_narrow else self.dtype
        output_dtype = kernel.shapes.dtype(kernel.outputs[0].value)
        self.output_lanes = kernel.target.vector_bytes // output_dtype.itemsize

        axes = [Axes(shape) for shape in self.shapes]

        def point() -> list[Dim]:
            return self.place([group.bound() for group in axes])

        def runs_along(group: int, other: int, addresses: list[Dim]) -> bool:
            strides = [[axes[n].last_stride(x) for n in (group, other)] for x in addresses]
            return any(along == 1 and across != 1 for along, across in strides)

        def reads(side: Side) -> list[Dim]:
            return launcher.probe(lambda r: r.evaluate(fold.generic, point(), [side.factor]))

        self.is_left_depth_last = not runs_along(_ROWS, _DEPTH, reads(left))
        self.is_right_depth_last = not runs_along(_COLUMNS, _DEPTH, reads(right))
        lines = (
            self.shapes[_DEPTH if self.is_left_depth_last else _ROWS],
            self.shapes[_DEPTH if self.is_right_depth_last else _COLUMNS],
        )
        lanes = kernel.target.vector_bytes // self.operand_dtype.itemsize
        self.has_odd_lines = any(dividing(lanes, _last_size(shape)) < lanes for shape in lines)
        touched = launcher.probe(lambda r: r.write_total(fold, point(), fold.identity(None)))
        self.is_output_turned = runs_along(_ROWS, _COLUMNS, touched[-1:])

    def loops(self, batch: Dim, row: Dim, column: Dim, depth: Dim = 0) -> list[Dim]:
        return self.place(list(map(dims.delinearize, (batch, row, column, depth), self.shapes)))

    def operands(self, reader: GpuReader, batch: Dim) -> tuple[Operand, Operand]:
        generic = self.fold.generic

        def operand(side: Side, outer: Dim, depth_last: bool) -> Operand:
            def loops(i: Dim, k: Dim) -> list[Dim]:
                row, column = (i, 0) if side is self.left else (0, i)
                return self.loops(batch, row, column, k)

            def read(i: Dim, k: Dim) -> Num:
                return reader.evaluate(generic, loops(i, k), [side.factor])[0]

            return Operand(
                read, lambda i, k: self._locate(side, loops(i, k)), outer, self.depth, depth_last
            )

        return (
            operand(self.left, self.rows, self.is_left_depth_last),
            operand(self.right, self.columns, self.is_right_depth_last),
        )

    def _locate(self, side: Side, loops: list[Dim]) -> Location | None:
        generic = self.fold.generic
        operand = generic.operands[side.position]
        is_unchanged = _uncast(side.factor) == generic.body.arguments[side.position]
        if not (is_unchanged and types.is_tensor(operand.type)):
            return None
        return self._kernel.locate(operand, generic.index(side.position, loops))


def _last_size(shape: Shape) -> Dim:
    return next((size for size in reversed(shape) if size != 1), 1)


def _uncast(value: ir.Value) -> ir.Value:
    while (op := traversal.defining_op(value)) is not None and op.name in _EXACT_CASTS:
        value = op.operands[0]
    return value
