"""x86's instructions that multiply neighbouring elements and add them up within a lane."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm

from tensorc.dialects import num
from tensorc.dialects.num import Num, integer
from tensorc.lowering.targets import CpuTarget


def repeated(run: Num, lanes: int) -> Num:
    """A short vector, once for each of `lanes`. As one integer it is broadcast from memory."""
    count = run.lanes or 1
    word = num.emit("llvm.bitcast", integer(run.bits * count), run)
    return num.emit("vector.bitcast", num.shaped(run.element, lanes * count), word.spread(lanes))


def add_bytes(target: CpuTarget, total: Num, unsigned: Num, signed: Num) -> Num:
    """Four products a lane. Without `byte_dot`, each pair of them must fit an int16."""
    if target.byte_dot is not None:
        return _call(target.byte_dot, total.value.type, total, unsigned, signed)
    pairs = _add_pairs(target.byte_pair_product, unsigned, signed)
    return add_words(target, total, pairs, pairs.like(1))


def add_words(target: CpuTarget, total: Num, left: Num, right: Num) -> Num:
    """Two products of int16s a lane."""
    return total + _add_pairs(target.pair_product, left, right)


def add_bfloats(target: CpuTarget, total: Num, left: Num, right: Num) -> Num:
    """Two products a lane, of the bits of bfloat16s. Subnormals count as zero."""
    operands = (x.bitcast(ir.BF16Type.get()) for x in (left, right))
    return _call(target.bfloat16_dot, total.value.type, total, *operands)


@dataclass(frozen=True)
class GroupDot:
    """The exact sum of `steps` steps of codes, each times int8s that are not -128."""

    target: CpuTarget
    bits: int
    steps: int
    is_signed: bool

    @property
    def _fits_words(self) -> bool:
        largest = 2 * self.steps * (2**self.bits - 1) * 127
        return self.target.byte_dot is None and not self.is_signed and largest < 2**15

    def zero(self, lanes: int) -> Num:
        if self._fits_words:
            return num.constant(0, integer(16), 2 * lanes)
        return num.constant(0, integer(32), lanes)

    def add(self, total: Num, codes: Num, x: Num) -> Num:
        if self.is_signed:
            codes, x = abs(codes), self._with_sign(x, codes)
        if self._fits_words:
            total = total + _add_pairs(self.target.byte_pair_product, codes, x)
        else:
            total = add_bytes(self.target, total, codes, x)
        return total if self.target.byte_dot else _pinned(total)

    def finish(self, total: Num) -> Num:
        if self._fits_words:
            return _add_pairs(self.target.pair_product, total, total.like(1))
        return total

    def _with_sign(self, x: Num, sign: Num) -> Num:
        if self.target.vector_bytes == 32:
            return _call("llvm.x86.avx2.psign.b", x.value.type, x, sign)
        return (sign < 0).select(-x, x)


def _pinned(total: Num) -> Num:
    """LLVM 22 reassociates a chain of integer sums, and then spills all their terms."""
    return Num(llvm.inline_asm(total.value.type, [total.value], "", "=v,0", has_side_effects=True))


def _add_pairs(instruction: str | None, left: Num, right: Num) -> Num:
    """The products, twice as wide, with neighbours added."""
    sums = num.shaped(integer(2 * left.bits), (left.lanes or 0) // 2)
    return _call(instruction, sums, left, right)


def _call(instruction: str | None, result: ir.Type, *operands: Num) -> Num:
    assert instruction is not None
    name = ir.StringAttr.get(instruction)
    return Num(llvm.call_intrinsic(result, name, [x.value for x in operands], [], []))
