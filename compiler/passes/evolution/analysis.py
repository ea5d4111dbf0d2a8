"""Solves the carries of one `scf.for`, in the order of their dependences. It never edits IR."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from mlir import ir

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import F64, TensorType
from tensorc.passes.evolution import dense, fills, linearity, terms, widening
from tensorc.passes.evolution.accumulation import find_step
from tensorc.passes.evolution.chains import MAX_ORDER, Chains
from tensorc.passes.evolution.magnitudes import finite_check, sufficient_check
from tensorc.passes.evolution.reader import Closed, Reader
from tensorc.passes.evolution.stacking import Stacker, Window
from tensorc.passes.evolution.systems import Systems, power
from tensorc.passes.evolution.terms import Declined, Term

Recurrences: TypeAlias = Mapping[Term, tuple[Term, Term]]
"""The first value and the next value of each carry of a cycle."""


@dataclass
class Outcome:
    """What is known of one carry: its `sequence` and `result`, or the `problem`."""

    sequence: Term | None = None
    result: Term | None = None
    problem: Declined | None = None


class Analysis:
    """With `strict`, no float carry is solved."""

    def __init__(self, op: ir.Operation, reader: Reader, strict: bool) -> None:
        self.body = reader.read(op, lambda inner: Analysis(inner, reader, strict).closed())
        self.loop, self.conditions = self.body.loop, self.body.conditions
        self.chains = Chains(self.loop, self.conditions)
        self._strict = strict
        self._systems = Systems(self.loop, self.chains)
        self._stacker = Stacker(self.loop, self.loop.trips, self.conditions)
        self._at = functools.cache(self._value_at)
        self.outcomes = {carry: Outcome() for carry in self.body.carries}
        self.first_problem: Declined | None = None
        for cycle in _cycles(dict(zip(self.body.carries, self.body.nexts, strict=True))):
            self._settle(cycle)
        self.checks: list[Term] = []
        """Bools of rank 0 that are true if the loop's own checks pass at every trip."""
        self.obstacle: Declined | None = None
        """Why some effect of the loop cannot be had without running it."""
        for check in self.body.checks:
            try:
                self.checks.append(self._at_every_trip(check))
            except Declined as problem:
                self.obstacle = self.obstacle or problem

    def closed(self) -> Closed:
        """The whole loop as terms, for the analysis of the loop around it."""
        if problem := self.first_problem or self.obstacle:
            raise problem
        results = [outcome.result for outcome in self.outcomes.values() if outcome.result]
        return Closed(results, self.conditions.values, self.checks)

    def evolved(self, term: Term, cycle: Sequence[Term] = ()) -> Term:
        """`term` with each carry outside `cycle` replaced by its sequence."""
        result = self._substituted(term, cycle)
        for node in terms.walk(result):
            if linearity.is_stepwise(node) and any(map(rounds_otherwise, terms.walk(*node.args))):
                raise Declined(f"{node.name} could turn a rounding difference into a step", node)
        return result

    def _substituted(self, term: Term, cycle: Sequence[Term] = ()) -> Term:
        def replace(node: Term) -> Term | None:
            if node.name == "unknown" and node["loop"] == self.loop:
                raise Declined(node["variable"].label, node)
            if node in cycle or not self.loop.varies(node):
                return node
            outcome = self.outcomes.get(node)
            if outcome is not None and outcome.sequence is None:
                raise Declined(f"it depends on {node['variable'].label}")
            return outcome.sequence if outcome else None

        return terms.transform(term, replace)

    def _settle(self, cycle: list[Term]) -> None:
        try:
            if self._strict and any(carry.is_float for carry in cycle):
                raise Declined("strict keeps float loops")
            sequences = self._solve_widened(cycle) or self._solve_cycle(cycle)
            results = [self._at(sequence, self.loop.trips) for sequence in sequences]
        except Declined as problem:
            self.outcomes.update(dict.fromkeys(cycle, Outcome(problem=problem)))
            self.first_problem = self.first_problem or problem
            return
        for carry, sequence, result in zip(cycle, sequences, results, strict=True):
            self.outcomes[carry] = Outcome(sequence, result)
        for carry, sequence in zip(cycle, sequences, strict=True):
            if "system" in sequence.params:
                next = self.body.nexts[self.body.carries.index(carry)]
                with contextlib.suppress(Declined):
                    self._stacker.successors[self._substituted(next)] = sequence

    def _recurrences(self, carries: Sequence[Term]) -> Recurrences:
        positions = [self.body.carries.index(carry) for carry in carries]
        nexts = [self.evolved(self.body.nexts[n], carries) for n in positions]
        if self._strict and any(map(rounds_otherwise, terms.walk(*nexts))):
            raise Declined("strict keeps float loops")
        starts = [self.body.starts[n] for n in positions]
        return dict(zip(carries, zip(starts, nexts, strict=True), strict=True))

    def _solve_widened(self, cycle: list[Term]) -> list[Term] | None:
        """None unless the cycle is linear but for the roundings of ops done in a wider type."""
        body = self.body
        nexts = dict(zip(body.carries, body.nexts, strict=True))
        if any(fills.is_fill(nexts[x], self.loop) for x in cycle):
            return None
        read = _reachable(cycle, nexts)
        group = [*cycle, *(x for x in nexts if x in read and x not in cycle and x.is_float)]
        variables = {carry["variable"] for carry in group}
        roundings = {term for term, is_implied in body.narrowings.items() if is_implied}
        met = roundings.intersection(terms.walk(*map(nexts.__getitem__, group)))
        if not all(x.is_float for x in cycle) or all(variables.isdisjoint(x.free) for x in met):
            return None
        wide = {x: terms.carry("widened", TensorType(x.shape, F64), self.loop) for x in group}
        widen = widening.widener(wide, roundings)
        with contextlib.suppress(Declined):
            recurrences = {
                wide[x]: (widen(start), self.evolved(widen(nexts[x]), list(wide.values())))
                for x in group
                for start in [body.starts[body.carries.index(x)]]
            }
            sequences = list(map(widening.narrowed, self._solve(recurrences), cycle))
            for sequence in sequences:
                self._at(sequence, self.loop.trips)
            return sequences
        return None

    def _solve_cycle(self, cycle: list[Term]) -> list[Term]:
        recurrences = self._recurrences(cycle)
        try:
            sequences = self._solve(recurrences)
            for sequence in sequences:
                self._at(sequence, self.loop.trips)
            return sequences
        except Declined:
            # With the carries that it reads, the cycle may still be one linear recurrence.
            nexts = dict(zip(self.body.carries, self.body.nexts, strict=True))
            read = _reachable(cycle, nexts) - set(cycle)
            if read:
                with contextlib.suppress(Declined):
                    joint = self._recurrences([*cycle, *(x for x in nexts if x in read)])
                    return dense.solve(joint, self.loop)[: len(cycle)]
            raise

    def _solve(self, recurrences: Recurrences) -> list[Term]:
        [(carry, (start, next)), *coupled] = recurrences.items()
        if not coupled:
            if next is carry:
                return [start]
            if carry["variable"] not in next.free:
                return [terms.sequence("delay", [start, next], self.loop)]
            if fills.is_fill(next, self.loop):
                return [self._fill(carry, start, next)]
            if (chain := self._chain(carry, start, next)) is not None:
                return [chain]
        if (masked := self._masked(recurrences)) is not None:
            return masked
        try:
            return self._systems.solve(recurrences)
        except Declined:
            if not coupled and (fold := self._fold(carry, start, next)) is not None:
                return [fold]
        return dense.solve(recurrences, self.loop)

    def _chain(self, carry: Term, start: Term, next: Term) -> Term | None:
        kinds = {"add": self.chains.additive, "mul": self.chains.multiplicative}
        for combiner, chain_of in kinds.items() if carry.dtype.kind != "b" else ():
            step = find_step(carry, next, combiner)
            chain = None if step is None else chain_of(step)
            if chain is not None and len(chain) > MAX_ORDER:
                raise Declined(f"its chain has an order above the limit of {MAX_ORDER}")
            if chain is not None:
                return terms.rec(combiner, [start, *chain], self.loop)
        return None

    def _fold(self, carry: Term, start: Term, next: Term) -> Term | None:
        for combiner in ("add", "mul", "max", "min"):
            step = find_step(carry, next, combiner, terms.rounded)
            if step is not None and combiner == "mul" and carry.is_float:
                raise Declined("a float product in another order could overflow or underflow", next)
            if step is not None:
                return terms.sequence("fold", [start, step], self.loop, combiner=combiner)
        return None

    def _fill(self, carry: Term, start: Term, next: Term) -> Term:
        if next.name != "tc.update":
            stored = terms.carry("stored", next.args[0].type, self.loop)
            inner = terms.transform(next.args[0], {carry: terms.rebuild(next, [stored])}.get)
            return terms.rebuild(next, [self._fill(stored, fills.undo(next, start), inner)])
        fill = fills.find_fill(carry, start, next, self.loop)
        window, content = fill.window, fill.content
        if fill.previous["variable"] in content.free:
            assert window.slope is not None
            self.conditions.require(self.loop.trips - 1)
            position = self.loop.at(window.start, -1)
            first = terms.narrow(start, window.axis, position, window.size)
            [previous] = self._solve({fill.previous: (first, _flat(content))})
            content = terms.transform(content, {fill.previous: previous}.get)
        rank = len(carry.shape)
        params: dict[str, object] = {
            "axis": window.axis,
            "start": window.start,
            "size": window.size,
        }
        params |= {"starts": (0,) * rank, "steps": (1,) * rank}
        if content.name == "tc.update" and content.args[0] is fill.own:
            # The rest of the window need not be copied.
            params |= content.params
            content = content.args[1]
        return terms.sequence("fill", [start, content], self.loop, **params)

    def _masked(self, recurrences: Recurrences) -> list[Term] | None:
        """`x = (a * x + c) & 0xFFFF`: low bits depend on low bits alone, so mask once, last."""
        [(carry, (start, next)), *coupled] = recurrences.items()
        inner = next
        while (operand := _without_mask(inner)) is not None:
            inner = operand
        if coupled or inner is next:
            return None
        # The arithmetic may be in another integer type than the carry.
        entry, first = (terms.op("tc.cast", [x], dtype=inner.dtype) for x in (carry, start))
        free_running = terms.carry("unmasked", entry.type, self.loop)
        inner = terms.transform(inner, {entry: free_running}.get)
        if carry["variable"] in inner.free:
            return None
        [sequence] = self._solve_in_ring(free_running, first, inner)
        value = terms.transform(next, {entry: sequence}.get)
        return [terms.sequence("delay", [start, value], self.loop)]

    def _solve_in_ring(self, carry: Term, start: Term, next: Term) -> list[Term]:
        """Only by rules that use nothing but sums and products of the carry."""
        if (chain := self._chain(carry, start, next)) is not None:
            return [chain]
        try:
            return self._systems.solve({carry: (start, next)})
        except Declined:
            return dense.solve({carry: (start, next)}, self.loop)

    def _at_every_trip(self, check: Term) -> Term:
        if self.loop.varies(check) and not self._strict:
            sufficient = finite_check(self._substituted(check), self.loop, self.chains)
            if sufficient is not None:
                return sufficient
        check = self.evolved(check)
        if not self.loop.varies(check):
            return check
        sufficient = sufficient_check(check, self.loop, self.chains)
        return sufficient or self._stacker.total("min", check)

    def _value_at(self, term: Term, trip: Dim) -> Term:
        """`term` after `trip` trips."""
        if not self.loop.varies(term):
            return term
        match term.name:
            case "trip":
                return terms.index(trip)
            case "linear":
                return self._at(term.args[0], trip)
            case "rec":
                return self._chain_at(term, trip)
            case "delay":
                self.conditions.require(trip - 1)
                return self._at(term.args[1], trip - 1)
            case "fold":
                total = self._stacker_for(trip).total(term["combiner"], term.args[1])
                if term["combiner"] == "add":
                    total = terms.checked(total, total)
                return terms.rounded(f"tc.{term['combiner']}", term.args[0], total)
            case "fill":
                window = Window(self.loop, term["axis"], term["start"], term["size"])
                stack = self._stacker_for(trip).stack(term.args[1])
                return window.write(term.args[0], stack, term["starts"], term["steps"])
        changes = {
            name: tuple(self.loop.at(n, trip) for n in value)
            for name, value in term.params.items()
            if isinstance(value, tuple) and any(isinstance(n, dims.Expr) for n in value)
        }
        return terms.rebuild(term, [self._at(arg, trip) for arg in term.args], **changes)

    def _stacker_for(self, count: Dim) -> Stacker:
        if count == self.loop.trips:
            return self._stacker
        return Stacker(self.loop, count, self.conditions)

    def _chain_at(self, chain: Term, trip: Dim) -> Term:
        count = terms.index(trip)
        if chain["combiner"] == "add":
            binomials = (terms.binomial(count, n, chain.dtype) for n in range(len(chain.args)))
            return terms.add(*map(terms.mul, binomials, chain.args))
        # An exponent must not wrap: C(n, order) stays below n ** order.
        order = len(chain.args) - 1
        if order > 1:
            self.conditions.require(int(2 ** (62 / order)) - trip)
        factors = [
            power({(0, 0): terms.compact(ratio)}, terms.binomial(count, n, count.dtype))
            for n, ratio in enumerate(chain.args[1:], 1)
        ]
        return terms.mul(chain.args[0], *factors)


def _flat(term: Term) -> Term:
    """`term` with outer reshapes moved to its leaves, where they may cancel."""

    @functools.cache
    def reshaped(node: Term, shape: dims.Shape) -> Term:
        if node.name == "tc.reshape":
            return reshaped(node.args[0], shape)
        if not node.is_elementwise:
            return terms.reshape(node, shape)
        return terms.rebuild(node, [reshaped(arg, shape) for arg in node.args])

    return reshaped(term, term.shape)


def _without_mask(term: Term) -> Term | None:
    """`x`, if `term` keeps its low bits and depends on no others."""
    if term.name == "tc.cast" and {term.dtype.kind, term.args[0].dtype.kind} <= {"i", "u"}:
        return term.args[0] if term.args[0].name != "carry" else None
    if term.dtype.kind not in "iu" or term.name not in ("tc.and", "tc.rem"):
        return None
    value, operand = term.args
    if term.name == "tc.and" and terms.constant_of(value) is not None:
        value, operand = operand, value
    constant = terms.constant_of(operand)
    if constant is None or (term.name == "tc.rem" and term.dtype.kind != "u"):
        return None
    modulus = constant + (term.name == "tc.and")
    return value if modulus > 0 and modulus & (modulus - 1) == 0 else None


def rounds_otherwise(term: Term) -> bool:
    """Whether the closed form of `term` may differ from the loop's value in its last bits."""
    is_sum = term.name == "fold" and term["combiner"] == "add"
    is_solved = is_sum or term.name in ("rec", "linear", "checked")
    return terms.is_wide(term) or (term.is_float and is_solved)


def _cycles(nexts: Mapping[Term, Term]) -> Iterator[list[Term]]:
    """The strongly connected carries, each group after those that it reads."""
    reach = {carry: _reachable([carry], nexts) for carry in nexts}
    done: set[Term] = set()
    for carry in sorted(nexts, key=lambda carry: len(reach[carry])):
        if carry not in done:
            cycle = [other for other in nexts if reach[other] == reach[carry]]
            done.update(cycle)
            yield cycle


def _reachable(roots: Sequence[Term], nexts: Mapping[Term, Term]) -> set[Term]:
    """`roots` and the carries that they read, however indirectly."""
    found, pending = set(roots), list(roots)
    while pending:
        free = nexts[pending.pop()].free
        fresh = [c for c in nexts if c not in found and c["variable"] in free]
        found.update(fresh)
        pending += fresh
    return found
