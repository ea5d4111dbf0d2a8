"""Run the trips in which masks are all true and accesses in bounds as a loop of their own.

Before:  scf.for %k = 0 to %n     { tc.load with a mask }
After:   scf.for %k = 0 to %whole { tc.load, proved };  scf.for %k = %whole to %n { as before }

Offsets and the sides of masks are linear in the trip, so `%whole` is a few divisions. Only loops
with no further loop of accesses inside are split, so code at most doubles. A function with masks
and no loop becomes a branch in the same way, since a window with no mask fuses with its users.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import dims, num, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim, Symbol
from tensorc.dialects.num import Num
from tensorc.dialects.ops.grids import SCATTERED
from tensorc.passes.grids.affine import Access, Order
from tensorc.passes.grids.carries import Remark
from tensorc.passes.grids.windows import FAR, clamped, reach

MAX_TRIPS, MAX_STEP = 2**40, 2**20
"""Of the main loop. Their product does not wrap."""


def split(function: ir.Operation, is_checked: bool) -> tuple[set[ir.Operation], list[Remark]]:
    """Gives the accesses that need neither their mask nor a check."""
    proved: set[ir.Operation] = set()
    remarks = []
    loops = [op for op in traversal.walk(function) if op.name in traversal.LOOPS]
    for loop in [op for op in loops if op.name == "scf.for" and not _has_loop_of_accesses(op)]:
        if found := _split_loop(loop, is_checked):
            proved.update(found)
            text = f"masks and bounds checks left the main loop, for {len(found)} of its accesses"
            remarks.append((loop.location, text))
    if not loops:
        proved.update(_branch(function, is_checked))
    return proved, remarks


def _has_loop_of_accesses(loop: ir.Operation) -> bool:
    inner = (op for op in traversal.walk(loop) if op.name in traversal.LOOPS)
    return any(op.name in SCATTERED for other in inner for op in traversal.walk(other))


@dataclass(frozen=True)
class _Line:
    """`start + slope * trip`"""

    start: Dim
    slope: Dim


class _Proof:
    """Collects what must hold at a trip, in terms of values that are known before the first."""

    def __init__(
        self,
        b: Builder,
        is_known: Callable[[Value], bool],
        is_checked: bool,
        counter: dict[dims.Atom, Dim] | None = None,
        trip: Symbol | None = None,
    ) -> None:
        self._b, self._is_known, self._is_checked = b, is_known, is_checked
        self._counter, self._trip = counter or {}, trip or Symbol("trip")
        self.accesses: list[Access] = []
        self._margins: dict[_Line, None] = {}
        self._flags: dict[Value, None] = {}
        self._bases: list[tuple[Access, _Line, list[Dim]]] = []

    def _line(self, dim: Dim) -> _Line | None:
        found = dims.split_linear(dims.substitute(dim, self._counter), self._trip)
        origins = (symbol.origin[0] for part in found or () for symbol in dims.symbols(part))
        return _Line(found[1], found[0]) if found and all(map(self._is_known, origins)) else None

    def try_to_add(self, access: Access) -> None:
        if access.offsets is None or access.mask is None or not (self._is_checked or access.mask):
            return
        flags = [x for x in access.mask if not isinstance(x, Order)]
        margins = [x.margin(access.shape) for x in access.mask if isinstance(x, Order)]
        window = [access.offsets.base, *access.offsets.strides] if self._is_checked else []
        lines = list(filter(None, map(self._line, [*margins, *window])))
        strides = lines[len(margins) + 1 :]
        is_linear = len(lines) == len(margins) + len(window) and all(x.slope == 0 for x in strides)
        if is_linear and all(map(self._is_known, flags)):
            self.accesses.append(access)
            self._flags |= dict.fromkeys(flags)
            self._margins |= dict.fromkeys(lines[: len(margins)])
            if window:
                self._bases.append((access, lines[len(margins)], [x.start for x in strides]))

    def trips(self) -> Num:
        """For how many, from the first on, it all holds."""
        b = self._b
        count = num.constant(MAX_TRIPS, ir.IndexType.get())
        # A margin that has wrapped lies above the range.
        ranges = [(margin, count.like(0), count.like(FAR)) for margin in self._margins]
        for access, base, strides in self._bases:
            down, up = reach(b, strides, access.shape)
            ranges.append((base, -down, Num(b.index(b.shape(access.array)[0] - 1)) - up))
        for line, least, greatest in ranges:
            start = Num(b.index(line.start))
            if line.slope != 0:
                slope = clamped(Num(b.index(line.slope)), -2 * FAR, 2 * FAR)
                room = (slope < 0).select(start - least, greatest - start)
                pace = slope.apply("arith.maxsi", -slope).apply("arith.maxsi", 1)
                fitting = slope.equals(0).select(count, room.apply("arith.floordivsi", pace) + 1)
                count = count.apply("arith.minsi", fitting)
            count = ((start < least) | (start > greatest)).select(0, count)
        for flag in self._flags:
            count = Num(b.to_scalar(flag)).select(count, 0)
        return clamped(count, 0, MAX_TRIPS)


def _accesses(b: Builder, ops: Sequence[ir.Operation]) -> list[Access]:
    """Not those in branches, whose condition may be what keeps them in bounds."""
    return [Access(b, op) for op in ops if op.name in SCATTERED]


def _split_loop(loop: ir.Operation, is_checked: bool) -> list[ir.Operation]:
    b, body = Builder(), traversal.body(loop)
    lower, step = b.dim(loop.operands[0]), b.dim(loop.operands[2])
    if not isinstance(step, int) or step > MAX_STEP:
        return []
    [counter], trip = dims.symbols(b.dim(body.arguments[0])), Symbol("trip", lower=0)
    inside = set(traversal.values_in(loop))
    at_trip: dict[dims.Atom, Dim] = {counter: lower + step * trip.expr}
    proof = _Proof(b, lambda value: value not in inside, is_checked, at_trip, trip)
    for access in _accesses(b, traversal.operations(body)):
        proof.try_to_add(access)
    if not proof.accesses:
        return []
    with ir.InsertionPoint(loop), loop.location:
        first, end = Num(loop.operands[0]), Num(loop.operands[1])
        middle = (first + proof.trips() * step).apply("arith.minsi", end)
        # As a select, so that nothing is proved from the bounds of the two counters.
        middle = (middle < first).select(first, middle)
        main = traversal.clone(loop, {})
    main.operands[1] = loop.operands[0] = middle.value
    for position, result in enumerate(main.results):
        loop.operands[position + 3] = result
    twins = dict(zip(traversal.walk(loop), traversal.walk(main), strict=True))
    return [twins[access.op] for access in proof.accesses]


def _branch(function: ir.Operation, is_checked: bool) -> list[ir.Operation]:
    b, ops = Builder(), traversal.operations(traversal.body(function))[:-1]
    accesses = _accesses(b, ops)
    first = next((x.op for x in accesses if x.shape and x.mask), None)
    if first is None:
        return []
    rest = ops[ops.index(first) :]
    later = {value for op in rest for value in op.results}
    proof = _Proof(b, lambda value: value not in later, is_checked)
    for access in accesses:
        if access.op in rest:
            proof.try_to_add(access)
    if not any(access.mask for access in proof.accesses):
        return []
    with ir.InsertionPoint(first), first.location:
        branch = ir.Operation.create("scf.if", [], [(proof.trips() > 0).value], regions=2)
        ends = [
            ir.Operation.create("scf.yield", ip=ir.InsertionPoint(region.blocks.append()))
            for region in branch.regions
        ]
    mapping: dict[Value, Value] = {}
    with ir.InsertionPoint(ends[0]):
        twins = {op: traversal.clone(op, mapping) for op in rest}
    for op in rest:
        op.move_before(ends[1])
    return [twins[access.op] for access in proof.accesses]
