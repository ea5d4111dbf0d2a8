"""A scan across the lanes of one vector."""

from mlir.dialects import vector

from tensorc.dialects import num
from tensorc.dialects.num import Num
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.frame import lane_of


def scan_in_order(fold: Fold, carry: Num, terms: Num) -> Num:
    """Each lane's total, from the scalar `carry` on, one term after another."""
    if terms.lanes is None:
        return fold.combine(carry, terms)
    totals = [carry]
    for lane in range(terms.lanes):
        totals.append(fold.combine(totals[-1], lane_of(terms, lane)))
    return num.emit("vector.from_elements", terms.value.type, *totals[1:])


def scan_by_doubling(fold: Fold, carry: Num, terms: Num) -> Num:
    """The same in a logarithmic number of vector steps, which would round otherwise."""
    width = terms.lanes or 1
    for step in range((width - 1).bit_length()):
        shift = 1 << step
        order = [*range(shift), *range(width, 2 * width - shift)]
        earlier = Num(vector.shuffle(fold.identity(width).value, terms.value, order))
        terms = fold.combine(earlier, terms)
    return fold.combine(carry, terms)


def last_lane(value: Num) -> Num:
    return lane_of(value, value.lanes - 1) if value.lanes else value
