"""C's `fmod`, exactly, for targets with no libm. NVPTX's own form rounds the quotient."""

from tensorc.dialects.num import Num
from tensorc.lowering import emitting
from tensorc.lowering.kernels.lanes import joined, lane_of


def remainder(x: Num, y: Num) -> Num:
    if x.lanes:
        return joined([remainder(lane_of(x, lane), lane_of(y, lane)) for lane in range(x.lanes)])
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
    return emitting.while_loop(
        [divisor, emitting.word(1)],
        lambda carried: carried[0] * 2 <= dividend,
        lambda carried: [carried[0] * 2, carried[1] + 1],
    )
