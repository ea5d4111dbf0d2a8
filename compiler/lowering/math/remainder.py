"""C's `fmod`, exactly, for targets with no libm. NVPTX's own form rounds the quotient."""

from mlir import ir

from tensorc.dialects import num
from tensorc.dialects.num import Num
from tensorc.lowering import emitting
from tensorc.lowering.kernels.lanes import lane_of


def remainder(x: Num, y: Num) -> Num:
    if x.lanes:
        each = [remainder(lane_of(x, lane), lane_of(y, lane)) for lane in range(x.lanes)]
        return num.emit("vector.from_elements", x.value.type, *each)
    is_defined = (abs(x) < float("inf")) & (abs(y) > 0)
    dividend, divisor = is_defined.select(abs(x), 0), is_defined.select(abs(y), 1)
    multiple, steps = _largest_multiple(dividend, divisor)

    def subtract(_: Num, carried: list[Num]) -> list[Num]:
        # Exact, since what is left is always below twice the multiple.
        left, multiple = carried
        return [(left >= multiple).select(left - multiple, left), multiple * 0.5]

    left, _ = emitting.for_range(emitting.word(0), steps, [dividend, multiple], subtract)
    return is_defined.select(left.apply("math.copysign", x), float("nan"))


def _largest_multiple(dividend: Num, divisor: Num) -> list[Num]:
    """The divisor doubled until once more would pass the dividend, and the doublings plus one."""
    initial = [divisor.value, emitting.word(1).value]
    carried = [value.type for value in initial]
    loop = ir.Operation.create("scf.while", carried, initial, regions=2)
    test, body = (region.blocks.append(*carried) for region in loop.regions)
    with ir.InsertionPoint(test):
        goes_on = Num(test.arguments[0]) * 2 <= dividend
        ir.Operation.create("scf.condition", [], [goes_on.value, *test.arguments])
    with ir.InsertionPoint(body):
        multiple, steps = map(Num, body.arguments)
        ir.Operation.create("scf.yield", [], [(multiple * 2).value, (steps + 1).value])
    return list(map(Num, loop.results))
