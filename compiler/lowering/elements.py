"""How elements are held in registers and in memory, and upstream's scalar ops on them.

In registers, float16 and bfloat16 are float32 values that have been rounded, bool is `i1`, and
`index` is `i64`. In memory, the halves are 16 bits and bool is a byte.
"""

from collections.abc import Sequence

from mlir import ir

from tensorc.dialects import num, types
from tensorc.dialects.num import Num, integer
from tensorc.dialects.types import BOOL, F16, F32, DType, is_bfloat16, is_half
from tensorc.lowering.targets import Target

_DIVISIONS = ("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui")


def register_type(dtype: DType) -> ir.Type:
    return types.signless_type(types.accumulator(dtype))


def memory_type(dtype: DType) -> ir.Type:
    return integer(8 * dtype.itemsize) if dtype == BOOL or is_half(dtype) else register_type(dtype)


def from_memory(stored: Num, dtype: DType, target: Target) -> Num:
    if dtype == BOOL:
        return stored.differs(0)
    if dtype == F16 and target.converts_halves:
        return stored.bitcast(types.element_type(F16)).convert("arith.extf", register_type(F32))
    if not is_half(dtype):
        return stored
    bits = stored.convert("arith.extui", integer(32))
    return (bits << 16 if is_bfloat16(dtype) else _widen_f16(bits)).bitcast(register_type(F32))


def to_memory(value: Num, dtype: DType, target: Target) -> Num:
    if dtype == BOOL:
        return value.convert("arith.extui", integer(8))
    if is_half(dtype) and (target.converts_halves if dtype == F16 else target.converts_bfloat16):
        return value.convert("arith.truncf", types.element_type(dtype)).bitcast(integer(16))
    if not is_half(dtype):
        return value
    bits = _narrow_bf16(value) if is_bfloat16(dtype) else _narrow_f16(value)
    return bits.convert("arith.trunci", integer(16))


def rounded(value: Num, dtype: DType, target: Target) -> Num:
    """A float32 result as the nearest value of `dtype`."""
    if not is_half(dtype):
        return value
    return from_memory(to_memory(value, dtype, target), dtype, target)


def _narrow_bf16(value: Num) -> Num:
    bits = value.bitcast(integer(32))
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return value.is_nan().select((bits >> 16) | 0x40, nearest_even)


def _widen_f16(bits: Num) -> Num:
    magnitude = (bits & 0x7FFF) << 13
    scaled = (magnitude.bitcast(register_type(F32)) * 2.0**112).bitcast(integer(32))
    is_finite = magnitude < (0x7C00 << 13)
    return is_finite.select(scaled, magnitude | 0x7F800000) | ((bits & 0x8000) << 16)


def _narrow_f16(value: Num) -> Num:
    size = abs(value)
    bits = size.bitcast(integer(32))
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    # Adding a half leaves float16's subnormal steps in the lowest bits, rounded by the hardware.
    subnormal = (size + 0.5).bitcast(integer(32)) - 0x3F000000
    finite = (size < 2.0**-14).select(subnormal, normal)
    special = value.is_nan().select(bits.like(0x7E00), 0x7C00)
    return (size < 65536).select(finite, special) | ((value.bitcast(integer(32)) >> 16) & 0x8000)


def _round_to_odd(value: Num) -> Num:
    """float64 as a float32 from which a second rounding gives what a single one would."""
    nearest = value.convert("arith.truncf", register_type(F32))
    back = nearest.convert("arith.extf", value.element)
    overshot = (abs(back) > abs(value)).convert("arith.extui", integer(32))
    inexact = back.compare("one", value).convert("arith.extui", integer(32))
    return ((nearest.bitcast(integer(32)) - overshot) | inexact).bitcast(nearest.element)


def combine(name: str, x: Num, y: Num) -> Num:
    """The binary op `name`."""
    if name not in ("arith.maximumf", "arith.minimumf"):
        return x.apply(name, y)
    # LLVM's form also orders the two zeros, which takes twice the instructions on x86.
    wins = y > x if name == "arith.maximumf" else y < x
    return y.is_nan().select(y, wins.select(y, x))


def translate(op: ir.Operation, operands: Sequence[Num], target: Target) -> Num:
    """One arith or math op, on operands in their register form and of any lane count."""
    dtype = types.dtype_of(op.result.type)
    element = register_type(dtype)
    stem = op.name.split(".")[1]
    if stem == "constant":
        return num.constant(op.attributes["value"].value, element)
    first, *_ = operands = num.unify(operands)
    source = types.dtype_of(op.operands[0].type)
    if stem in ("maximumf", "minimumf"):
        return combine(op.name, *operands)
    if stem in _DIVISIONS:
        # Undefined in MLIR, and found in masked-off lanes: neither may trap.
        divisor = operands[1]
        traps = divisor.equals(0)
        if stem.endswith("si"):
            traps |= divisor.equals(-1) & first.equals(1 << (first.bits - 1))
        return first.apply(op.name, traps.select(1, divisor))
    if stem == "bitcast":
        stored = to_memory(first, source, target) if source != BOOL else first
        return from_memory(stored.bitcast(memory_type(dtype)), dtype, target)
    if stem.startswith("index_cast"):
        widening = "arith.extui" if stem.endswith("ui") else "arith.extsi"
        return first.convert("arith.trunci" if element.width < first.bits else widening, element)
    if stem in ("extf", "truncf", "unrealized_conversion_cast"):
        is_double_rounding = source == types.F64 and is_half(dtype)
        result = _round_to_odd(first) if is_double_rounding else first.convert(op.name, element)
    else:
        attributes = {"predicate": op.attributes["predicate"]} if stem.startswith("cmp") else {}
        result = num.emit(op.name, num.shaped(element, first.lanes), *operands, **attributes)
    return result if stem in ("select", "negf", "absf") else rounded(result, dtype, target)
