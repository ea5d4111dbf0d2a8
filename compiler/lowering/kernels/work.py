"""How much a kernel has to compute and to move, whichever generator takes it."""

from collections.abc import Iterator

from mlir import ir

from tensorc.dialects import dims, traversal, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.linalg_generic import Generic
from tensorc.lowering.kernels import irregular
from tensorc.lowering.kernels.kernel import Kernel, estimate

_FLOAT_ARITHMETIC = {
    f"arith.{name}f": name.removesuffix("imum")
    for name in ("add", "sub", "mul", "div", "rem", "neg", "maximum", "minimum")
}
_VIEWS = ("tensor.reshape", "tensor.cast", "tensor.extract_slice")


class Work:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._needed: dict[ir.Value, Dim] = {}
        self._irregular = irregular.kind_of(kernel)
        self._generics = list(kernel.generics.values())
        self.flops: Dim = sum(self._trips(g) * len(list(_arithmetic(g))) for g in self._generics)
        """One for each operation on floats, be it an addition or a tanh."""
        inputs = traversal.tensors(kernel.arguments)
        moved = [(x, self._elements_needed(x)) for x in inputs]
        moved += [(output.value, self._size(output.value)) for output in kernel.outputs]
        self.bytes: Dim = sum(count * kernel.shapes.dtype(x).itemsize for x, count in moved)
        """Each element that is read or written, once."""
        self.is_double = any(kernel.shapes.dtype(x) == types.F64 for x, _ in moved)
        self.summary = self._summary()

    def _trips(self, generic: Generic) -> Dim:
        if self._irregular and generic.folded:
            return self._size(generic.inputs[0])
        return dims.product(self.kernel.extents(generic))

    def _size(self, value: ir.Value) -> Dim:
        return dims.product(self.kernel.shape(value))

    def _elements_needed(self, value: ir.Value) -> Dim:
        """Fewer than it has, if it is sliced or gathered from."""
        if value not in self._needed:
            size, counts = self._size(value), [self._elements_used(x, value) for x in value.uses]
            self._needed[value] = size if size in counts else dims.minimum(size, sum(counts))
        return self._needed[value]

    def _elements_used(self, use: ir.OpOperand, value: ir.Value) -> Dim:
        op, generics = use.owner.operation, self.kernel.generics
        if op.name == "tensor.dim" or (op.name == "tensor.insert_slice" and use.operand_number):
            return 0
        if op.name == "tensor.extract" and op.parent in generics:
            return self._trips(generics[op.parent])
        if op.name in _VIEWS:
            return self._elements_needed(op.result)
        return self._size(value)

    def _summary(self) -> str:
        """Such as "product 8x32 over 64, add, tanh"."""
        names = [name for g in self._generics if not g.folded for name in _arithmetic(g)]
        main = _sizes(self.kernel.shape(self.kernel.outputs[0].value))
        if self._irregular:
            main = f"{self._irregular} {main}"
        elif self.kernel.reductions:
            largest = max(self.kernel.reductions, key=lambda g: estimate(self._trips(g)))
            extents, fold = self.kernel.extents(largest), self.kernel.folds[largest.op]
            kept, folded = (
                _sizes(tuple(extents[loop] for loop in loops))
                for loops in (largest.kept, largest.folded)
            )
            main = f"{'product' if fold and fold.factors else 'reduce'} {kept} over {folded}"
        return ", ".join([main, *dict.fromkeys(names)])


def _arithmetic(generic: Generic) -> Iterator[str]:
    for op in traversal.operations(generic.body):
        if op.name in _FLOAT_ARITHMETIC:
            yield _FLOAT_ARITHMETIC[op.name]
        elif op.name.startswith("math.") and isinstance(op.result.type, ir.FloatType):
            yield op.name.removeprefix("math.")


def _sizes(shape: Shape) -> str:
    return "x".join(str(n) if isinstance(n, int) else "?" for n in shape if n != 1) or "1"
