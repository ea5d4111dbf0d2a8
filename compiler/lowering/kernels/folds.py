"""Recognises the reductions whose terms may be combined in any order."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import num, traversal, types
from tensorc.dialects.linalg_generic import Generic
from tensorc.dialects.num import Num
from tensorc.lowering import elements

_IDENTITIES: dict[str, float | None] = {
    **dict.fromkeys(["addf", "addi", "ori", "xori", "maxui"], 0),
    **dict.fromkeys(["mulf", "muli"], 1),
    **dict.fromkeys(["andi", "minui"], -1),
    **dict.fromkeys(["maxsi", "minsi"], None),
    "maximumf": -math.inf,
    "minimumf": math.inf,
}
COMBINERS = [f"arith.{stem}" for stem in _IDENTITIES]
_PRODUCTS = {"arith.addf": "arith.mulf", "arith.addi": "arith.muli"}


@dataclass(frozen=True)
class Fold:
    """A generic whose body is `total = combiner(total, term)`."""

    generic: Generic
    combiner: str
    term: ir.Value
    factors: tuple[ir.Value, ...]
    """The two sides of `term`, in a sum of products."""

    @staticmethod
    def of(generic: Generic) -> Fold | None:
        total = generic.body.arguments[len(generic.operands) - 1]
        last = traversal.defining_op(_uncast(generic.yielded[0]))
        if len(generic.yielded) != 1 or last is None or last.name[6:] not in _IDENTITIES:
            return None
        terms = [operand for operand in last.operands if _uncast(operand) != total]
        if len(terms) != 1 or total in arguments_of(terms[0], generic):
            return None
        product = traversal.defining_op(terms[0])
        is_product = product is not None and product.name == _PRODUCTS.get(last.name)
        factors = tuple(product.operands) if product is not None and is_product else ()
        return Fold(generic, last.name, terms[0], factors)

    @property
    def dtype(self) -> types.DType:
        return types.dtype_of(self.generic.starts[0].type)

    @property
    def loses_precision(self) -> bool:
        return self.combiner == "arith.addf"

    def identity(self, lanes: int | None) -> Num:
        element = elements.register_type(self.dtype)
        number = _IDENTITIES[self.combiner[6:]]
        if number is None:
            number = (1 << (element.width - 1)) - (self.combiner == "arith.minsi")
        return num.constant(number, element, lanes)

    def is_identity(self, value: Num) -> bool:
        op = traversal.defining_op(value.value)
        if op is None or op.name != "arith.constant":
            return False
        return bool(op.attributes["value"] == self.identity(None).value.owner.attributes["value"])

    def combine(self, total: Num, term: Num) -> Num:
        return elements.combine(self.combiner, *num.unify([total, term]))


def arguments_of(value: ir.Value, generic: Generic) -> set[ir.Value]:
    """The body's arguments and loop indices that `value` is computed from."""
    needed = {value}
    for op in reversed(traversal.operations(generic.body)[:-1]):
        if op.results[0] in needed and op.name != "linalg.index":
            needed.remove(op.results[0])
            needed.update(op.operands)
    return {found for found in needed if traversal.is_defined_in(found, generic.op)}


def _uncast(value: ir.Value) -> ir.Value:
    op = traversal.defining_op(value)
    is_cast = op is not None and op.name == "builtin.unrealized_conversion_cast"
    return op.operands[0] if op is not None and is_cast else value
