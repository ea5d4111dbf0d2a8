"""Reads the body of an `scf.for` as terms. Branches become selects, inner loops closed forms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from mlir import ir

from tensorc.dialects import dims, model, traversal, types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops import OPS
from tensorc.dialects.ops.externs import EXTERN, declaration_of
from tensorc.dialects.records import Param
from tensorc.dialects.shapes import Shapes
from tensorc.dialects.types import BOOL, I64, TensorType
from tensorc.passes import cleanup
from tensorc.passes.checks import unproved_conditions
from tensorc.passes.evolution import terms
from tensorc.passes.evolution.bounds import ROOM, Conditions
from tensorc.passes.evolution.terms import Declined, Loop, Term

MAX_OPS = 2000
"""The analysis gives up on a loop with more ops than this."""

_EQ, _NE, _SLT, _SLE, _SGT, _SGE = range(6)


@dataclass
class Closed:
    """A loop's results, valid where no size is negative and every check is true."""

    results: list[Term]
    sizes: list[Dim]
    checks: list[Term]


@dataclass
class Body:
    loop: Loop
    conditions: Conditions
    starts: list[Term] = field(default_factory=list)
    carries: list[Term] = field(default_factory=list)
    nexts: list[Term] = field(default_factory=list)
    checks: list[Term] = field(default_factory=list)
    """Bools that must be true at every trip. An unknown stands for any other effect."""
    narrowings: dict[Term, bool] = field(default_factory=dict)
    """For each cast, whether it only ever stands for the rounding of an op's result."""
    is_conditional: bool = False
    """Whether some term holds only under `conditions`, or an inner loop's checks."""
    misses_a_size_check: bool = False
    """If so, an op that needs any check is not safe to run outside the loop."""


CloseInner: TypeAlias = Callable[[ir.Operation], Closed]


def decline_foreign_calls(loop: ir.Operation) -> None:
    """A rewrite may run a loop twice, where a closed form fails its check, or at compile time."""
    for op in traversal.walk(loop):
        if op.name == EXTERN:
            raise Declined(f"it calls the foreign function {declaration_of(op).name}")


class Reader:
    """Serves one loop and the loops inside it."""

    def __init__(self, outermost: ir.Operation, shapes: Shapes) -> None:
        self.shapes = shapes
        self._inside = set(traversal.values_in(outermost))
        self._terms: dict[ir.Value, Term] = {}
        self._givens = 0

    def read(self, op: ir.Operation, close_inner: CloseInner) -> Body:
        decline_foreign_calls(op)
        if sum(1 for _ in traversal.walk(op)) > MAX_OPS:
            raise Declined(f"its body has more than the limit of {MAX_OPS} ops")
        if not all(types.is_tensor(result.type) for result in op.results):
            raise Declined("it carries a value that is no tensor")
        body = self._begin(op)
        block = traversal.body(op)
        for position, argument in enumerate(list(block.arguments)[1:]):
            body.starts.append(self.term(op.operands[position + 3]))
            body.carries.append(terms.carry(f"carry{position}", body.starts[-1].type, body.loop))
            self._terms[argument] = body.carries[-1]
        body.nexts = self._read_block(block, body, close_inner)
        return body

    def term(self, value: ir.Value) -> Term:
        if value not in self._terms:
            self._terms[value] = self._outside(value)
        return self._terms[value]

    def _outside(self, value: ir.Value) -> Term:
        node = self.shapes.producer(value, "tc.broadcast", "tc.constant", "tc.from_index")
        if node is not None and (node.inputs or not self.shapes.rank(value)):
            return terms.op(node.name, list(map(self.term, node.inputs)), **node.params)
        is_argument = traversal.defining_op(value) is None
        if is_argument and value.owner.owner.operation.name == "func.func":
            label = model.argument_name(value)
        else:
            label, self._givens = f"v{self._givens}", self._givens + 1
        return terms.given(label, value, self.shapes.type(value))

    def _begin(self, op: ir.Operation) -> Body:
        if not isinstance(op.operands[0].type, ir.IndexType):
            raise Declined("its counter is no index")
        lower, upper, step = (self._known(self.shapes.dim(x)) for x in list(op.operands)[:3])
        [counter] = dims.symbols(self.shapes.dim(traversal.body(op).arguments[0]))
        trips = dims.ceil_divide(dims.maximum(upper, lower) - lower, step)
        if isinstance(trips, int) and trips >= 2**63:
            raise Declined("its trip count does not fit in int64")
        loop = Loop(counter, lower, step, trips)
        conditions = Conditions(loop)
        if step != 1:
            for bound in (lower, upper, step):
                if not isinstance(bound, int) or not isinstance(trips, int):
                    conditions.require_within(bound, ROOM)
        return Body(loop, conditions)

    def _known(self, dim: Dim) -> Dim:
        """`dim`, if it is made of counters and of values from outside."""
        for symbol in dims.symbols(dim):
            value = symbol.origin[0]
            is_counter = traversal.defining_op(value) is None and not types.is_tensor(value.type)
            if value in self._inside and not is_counter:
                raise Declined("an index or a size is computed from data in the loop")
        return dim

    def _read_block(self, block: ir.Block, body: Body, close_inner: CloseInner) -> list[Term]:
        *ops, end = traversal.operations(block)
        for op in ops:
            try:
                results = self._read_op(op, body, close_inner)
            except (Declined, InvalidOp) as problem:
                results = self._give_up(op, str(problem), body)
            self._terms.update(zip(op.results, results, strict=False))
        if not all(types.is_tensor(value.type) for value in end.operands):
            raise Declined("it yields a value that is no tensor")
        return [self.term(value) for value in end.operands]

    def _give_up(self, op: ir.Operation, reason: str, body: Body) -> list[Term]:
        flag = TensorType((), BOOL)
        if not cleanup.is_pure(op):
            body.checks.append(terms.unknown(reason, flag, body.loop, op.location))
        found = [self.shapes.type(x) if types.is_tensor(x.type) else flag for x in op.results]
        return [terms.unknown(reason, type, body.loop, op.location) for type in found]

    def _read_op(self, op: ir.Operation, body: Body, close_inner: CloseInner) -> Sequence[Term]:
        if op.name == "tc.assert":
            try:
                self._read_check(op.operands[0], body)
            except Declined:
                body.misses_a_size_check |= not types.is_tensor(op.operands[0].type)
                raise
            return []
        if op.name == "scf.for":
            return self._read_inner_loop(op, body, close_inner)
        if op.name == "scf.if":
            mask = self._flag(op.operands[0])
            sides = [self._read_block(block, body, close_inner) for block in traversal.blocks(op)]
            return [terms.rounded("tc.select", mask, *pair) for pair in zip(*sides, strict=True)]
        if op.name.startswith("arith.") or op.name in ("tensor.dim", "tc.to_scalar"):
            if any(types.is_tensor(result.type) for result in op.results):
                raise Declined(f"{op.name} is not analysed")
            return []
        if op.name not in OPS:
            raise Declined(f"{op.name} is not analysed")
        return [self._read_tensor_op(op, body)]

    def _read_tensor_op(self, op: ir.Operation, body: Body) -> Term:
        node = self.shapes.node(op)
        if self.shapes.type(node.result) == TensorType((), I64):
            dim = self.shapes.dim(node.result)
            if body.loop.moves(dim) and self._is_known(dim):
                return terms.index(dim)
        if body.misses_a_size_check and unproved_conditions(self.shapes, op):
            raise Declined(f"{node.name} is safe only under a check that stays in the loop")
        params = dict(node.params)
        for name, kind in node.record.params.items():
            if kind is Param.DIMS and node.name == "tc.from_index":
                return self._scalar(params[name][0])
            if kind is Param.DIMS:
                params[name] = tuple(body.conditions.settle(self._known(n)) for n in params[name])
                body.is_conditional |= params[name] != node[name]
        term = terms.op(node.name, list(map(self.term, node.inputs)), False, op.location, **params)
        if any(map(body.loop.moves, term.shape)):
            raise Declined(f"the shape of {node.name} changes from trip to trip")
        if node.name == "tc.cast":
            is_implied = model.IMPLIED_CAST in op.attributes
            body.narrowings[term] = is_implied and body.narrowings.get(term, True)
        return term

    def _is_known(self, dim: Dim) -> bool:
        try:
            self._known(dim)
        except Declined:
            return False
        return True

    def _scalar(self, dim: Dim) -> Term:
        """An index as a term, even where it is a polynomial in scalars of the loop."""
        if self._is_known(dim):
            return terms.index(dim)
        for atom in dims.atoms(dim):
            if isinstance(atom, dims.Compound) and (low_bits := self._low_bits(dim, atom)):
                return low_bits
        total = terms.index(0)
        for monomial, coefficient in dims.terms(dim).items():
            factors = [self._factor(atom) for atom in monomial]
            total = terms.add(total, terms.mul(terms.index(coefficient), *factors))
        return total

    def _low_bits(self, dim: Dim, atom: dims.Compound) -> Term | None:
        """`dim` as a mask, if it is the remainder of the division `atom` by a power of two."""
        modulus = atom.right
        if atom.operator != "//" or not isinstance(modulus, int) or modulus.bit_count() != 1:
            return None
        if dim != atom.left - modulus * atom.expr:
            return None
        return terms.rounded("tc.and", self._scalar(atom.left), terms.index(modulus - 1))

    def _factor(self, atom: dims.Atom) -> Term:
        if isinstance(atom, dims.Symbol) and not self._is_known(atom.expr):
            value, axis = atom.origin
            if axis is None and types.is_tensor(value.type):
                return self.term(value)
        return terms.index(self._known(atom.expr))

    def _read_inner_loop(self, op: ir.Operation, body: Body, close: CloseInner) -> list[Term]:
        try:
            closed = close(op)
        except Declined as problem:
            raise Declined(f"an inner loop stays: {problem}") from None
        if any(body.loop.moves(n) for term in terms.walk(*closed.results) for n in term.shape):
            raise Declined("an inner loop covers a range that changes from trip to trip")
        if body.misses_a_size_check:
            raise Declined("an inner loop follows a check that stays in the loop")
        body.conditions.require(*closed.sizes)
        body.checks += closed.checks
        body.is_conditional |= bool(closed.sizes or closed.checks)
        return closed.results

    def _read_check(self, holds: ir.Value, body: Body) -> None:
        test = traversal.defining_op(holds)
        if test is None or test.name != "arith.cmpi":
            body.checks.append(self._flag(holds))
            return
        predicate, left, right = self._comparison(test)
        if predicate == _NE or right != 0:
            body.checks.append(self._flag(holds))
            return
        larger = traversal.defining_op(test.operands[0])
        if predicate == _SGE and larger is not None and larger.name == "arith.maxsi":
            # Either side will do, and it is understood even where the maximum is too large to be.
            left = next(filter(body.loop.moves, map(self.shapes.dim, larger.operands)), left)
        margins = {_EQ: [left, -left], _SGE: [left], _SGT: [left, left - 1]}
        margins |= {_SLE: [-left], _SLT: [-left - 1]}
        body.conditions.require(*(self._margin(x, body) for x in margins[predicate]))

    def _margin(self, value: Dim, body: Body) -> Dim:
        """A value that is not negative only where `value` is not."""
        atom = next(iter(dims.atoms(self._known(value))), None)
        if isinstance(atom, dims.Compound) and atom.operator == "max" and value == atom.expr:
            value = next(filter(body.loop.moves, (atom.left, atom.right)), value)
        return body.conditions.settle(value)

    def _comparison(self, test: ir.Operation) -> tuple[int, Dim, Dim]:
        predicate = test.attributes["predicate"].value
        if predicate > _SGE or not isinstance(test.operands[0].type, ir.IndexType):
            raise Declined("this arith.cmpi is not analysed")
        return predicate, self.shapes.dim(test.operands[0]), self.shapes.dim(test.operands[1])

    def _flag(self, value: ir.Value) -> Term:
        """A bool of rank 0 or an `i1`, as a term."""
        if types.is_tensor(value.type):
            return self.term(value)
        op = traversal.defining_op(value)
        if op is not None and op.name == "tc.to_scalar":
            return self.term(op.operands[0])
        if op is None or op.name != "arith.cmpi":
            raise Declined("a condition is not analysed")
        predicate, *sides = self._comparison(op)
        if predicate in (_SGT, _SGE):
            sides.reverse()
        name = ["tc.eq", "tc.ne", "tc.lt", "tc.le", "tc.lt", "tc.le"][predicate]
        return terms.rounded(name, *map(self._scalar, sides))
