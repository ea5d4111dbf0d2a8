"""Arithmetic on MLIR scalars and vectors that reads like Python.

Ops go to the current insertion point. A Python number takes the other operand's type, and a scalar
beside a vector is broadcast. Operators treat integers as signed; `apply` and `compare` reach the
unsigned forms.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from mlir import ir

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim

_INTEGER_PREDICATES = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
_FLOAT_PREDICATES = ["false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"]
_FLOAT_PREDICATES += ["ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"]


def integer(bits: int) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def i64_attribute(value: int) -> ir.Attribute:
    return ir.IntegerAttr.get(integer(64), value)


def shaped(element: ir.Type, lanes: int | None) -> ir.Type:
    return element if lanes is None else ir.VectorType.get([lanes], element)


def emit(name: str, type: ir.Type, *operands: Num, **attributes: ir.Attribute) -> Num:
    values = [operand.value for operand in operands]
    return Num(ir.Operation.create(name, [type], values, attributes).result)


def constant(number: float, element: ir.Type, lanes: int | None = None) -> Num:
    """A constant, or a splat of one. An integer wraps to the type's width."""
    if isinstance(element, ir.FloatType):
        attribute = ir.FloatAttr.get(element, float(number))
    else:
        half = 1 << (getattr(element, "width", 64) - 1)
        attribute = ir.IntegerAttr.get(element, (int(number) + half) % (2 * half) - half)
    type = shaped(element, lanes)
    if lanes is not None:
        attribute = ir.DenseElementsAttr.get_splat(type, attribute)
    return emit("arith.constant", type, value=attribute)


class Num:
    """One SSA value of scalar or 1-D vector type."""

    __slots__ = ("element", "lanes", "value")

    def __init__(self, value: ir.Value) -> None:
        self.value = value
        type = value.type
        is_vector = isinstance(type, ir.VectorType)
        self.element: ir.Type = type.element_type if is_vector else type
        self.lanes: int | None = type.shape[0] if is_vector else None

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, ir.FloatType)

    @property
    def bits(self) -> int:
        return int(getattr(self.element, "width", 64))

    def like(self, number: float) -> Num:
        return constant(number, self.element, self.lanes)

    def spread(self, lanes: int | None) -> Num:
        """This value in each of `lanes` lanes."""
        if lanes is None or lanes == self.lanes:
            return self
        return emit("vector.broadcast", shaped(self.element, lanes), self)

    def apply(self, name: str, *others: Operand) -> Num:
        """The op `name`, whose operands and result share one type."""
        operands = unify([self, *others])
        return emit(name, operands[0].value.type, *operands)

    def convert(self, name: str, element: ir.Type) -> Num:
        """The cast op `name` to another element type."""
        if element == self.element:
            return self
        return emit(name, shaped(element, self.lanes), self)

    def bitcast(self, element: ir.Type) -> Num:
        return self.convert("arith.bitcast", element)

    def compare(self, predicate: str, other: Operand) -> Num:
        """A comparison by one of the predicates of `arith.cmpf` or `arith.cmpi`."""
        left, right = unify([self, other])
        name = "arith.cmpf" if self.is_float else "arith.cmpi"
        code = (_FLOAT_PREDICATES if self.is_float else _INTEGER_PREDICATES).index(predicate)
        type = shaped(integer(1), left.lanes)
        return emit(name, type, left, right, predicate=i64_attribute(code))

    def select(self, chosen: Operand, otherwise: Operand) -> Num:
        """`chosen` where this mask holds. At least one of the two is a Num."""
        left, right = unify([chosen, otherwise], self.lanes)
        return emit("arith.select", left.value.type, self, left, right)

    def multiply_add(self, factor: Operand, addend: Operand) -> Num:
        """`self * factor + addend`, fused where the target has the instruction."""
        if not self.is_float:
            return self * factor + addend
        return self.apply("llvm.intr.fmuladd", factor, addend)

    def _either(self, stem: str, other: Operand) -> Num:
        return self.apply(f"arith.{stem}{'f' if self.is_float else 'i'}", other)

    def __add__(self, other: Operand) -> Num:
        return self._either("add", other)

    def __sub__(self, other: Operand) -> Num:
        return self._either("sub", other)

    def __mul__(self, other: Operand) -> Num:
        return self._either("mul", other)

    def __truediv__(self, other: Operand) -> Num:
        return self.apply("arith.divf", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Num:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Num:
        return self.like(other) / self

    def __neg__(self) -> Num:
        return self.apply("arith.negf") if self.is_float else 0 - self

    def __abs__(self) -> Num:
        return self.apply("math.absf" if self.is_float else "math.absi")

    def __and__(self, other: Operand) -> Num:
        return self.apply("arith.andi", other)

    def __or__(self, other: Operand) -> Num:
        return self.apply("arith.ori", other)

    def __xor__(self, other: Operand) -> Num:
        return self.apply("arith.xori", other)

    def __invert__(self) -> Num:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Num:
        return self.apply("arith.shli", other)

    def __rshift__(self, other: Operand) -> Num:
        return self.apply("arith.shrsi", other)

    def __lt__(self, other: Operand) -> Num:
        return self.compare("olt" if self.is_float else "slt", other)

    def __le__(self, other: Operand) -> Num:
        return self.compare("ole" if self.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Num:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Num:
        return self.compare("oge" if self.is_float else "sge", other)

    def equals(self, other: Operand) -> Num:
        return self.compare("oeq" if self.is_float else "eq", other)

    def differs(self, other: Operand) -> Num:
        return self.compare("une" if self.is_float else "ne", other)

    def is_nan(self) -> Num:
        return self.compare("uno", self)

    def __bool__(self) -> bool:
        raise TypeError("a Num has no value until run time; use select")


Operand: TypeAlias = Num | float


def unify(operands: Sequence[Operand], lanes: int | None = None) -> list[Num]:
    """The operands as Nums with one lane count."""
    values = [operand for operand in operands if isinstance(operand, Num)]
    lanes = next((value.lanes for value in values if value.lanes), lanes)
    return [
        operand.spread(lanes)
        if isinstance(operand, Num)
        else constant(operand, values[0].element, lanes)
        for operand in operands
    ]


def evaluate(dim: Dim, element: ir.Type, value_of: Callable[[dims.Symbol], Num]) -> Num:
    """Emit the arithmetic that computes `dim`, given its symbols' values."""

    emitted: dict[dims.Atom, Num] = {}

    def factor(atom: dims.Atom) -> Num:
        if atom not in emitted:
            emitted[atom] = compute(atom)
        return emitted[atom]

    def compute(atom: dims.Atom) -> Num:
        if isinstance(atom, dims.Symbol):
            return value_of(atom)
        assert isinstance(atom, dims.Compound)
        left, right = polynomial(atom.left), polynomial(atom.right)
        if atom.operator != "//":
            return left.apply(f"arith.{atom.operator}si", right)
        if not isinstance(atom.right, int):
            right = right.apply("arith.maxsi", 1)
        unsigned = element != ir.IndexType.get() and dims.is_nonnegative(atom.left)
        return left.apply("arith.divui" if unsigned else "arith.floordivsi", right)

    def polynomial(dim: Dim) -> Num:
        total = None
        # Older symbols change less often: adding them first lets their sum leave inner loops.
        for monomial, coefficient in sorted(dims.terms(dim).items(), key=_age):
            factors = [factor(atom) for atom in monomial]
            if coefficient != 1 or not factors:
                factors.insert(0, constant(coefficient, element))
            term = factors[0]
            for value in factors[1:]:
                term = term * value
            total = term if total is None else total + term
        return constant(0, element) if total is None else total

    return polynomial(dim)


def _age(term: tuple[dims.Monomial, int]) -> float:
    return max(map(_serial, term[0]), default=float("inf"))


def _serial(atom: dims.Atom) -> int:
    symbols = [atom] if isinstance(atom, dims.Symbol) else dims.symbols(atom.expr)
    return max(int(symbol.key[2]) for symbol in symbols)
