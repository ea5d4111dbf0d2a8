"""Export's symbolic sizes, which are SymPy expressions, as `Dim`s."""

import functools
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import torch

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim

_OPERATORS: dict[str, Callable[[Any, Any], Dim]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Min": dims.minimum,
    "Max": dims.maximum,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
}


def expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def is_dynamic(size: Any) -> bool:
    return bool(getattr(expression(size), "free_symbols", None))


def scaled(size: Dim, scale: float) -> Dim | None:
    """`int(size * scale)`, if a fraction gives it for every size."""
    if isinstance(size, int):
        return int(size * scale)
    if not 0 < scale < 2**32 or not dims.is_nonnegative(size):
        return None
    # A scale too far below its fraction has whole products that round down, as 90 * 0.7 does.
    meant = Fraction(scale).limit_denominator(1024)
    if -(2**-52) <= meant / Fraction(scale) - 1 <= 2**-54:
        return size * meant.numerator // meant.denominator
    return None


class Symbols:
    """The values of the symbols that are known at one point of a graph."""

    def __init__(self, outer: "Symbols | None" = None) -> None:
        self._values: dict[str, Dim] = dict(outer._values) if outer else {}

    def learn(self, size: Any, value: Dim) -> None:
        """Note that `size` is `value`, if that defines a new symbol `s` as `a * s + b` does."""
        expr = expression(size)
        unknown = [s for s in getattr(expr, "free_symbols", ()) if s.name not in self._values]
        if len(unknown) == 1:
            slope = expr.coeff(unknown[0])
            rest = expr - slope * unknown[0]
            if slope.is_Integer and slope != 0 and rest.is_Integer:
                self._values[unknown[0].name] = (value - int(rest)) // int(slope)

    def dim(self, size: Any) -> Dim | None:
        """None if `size` holds an unknown symbol, or is more than integer arithmetic."""
        expr = expression(size)
        if isinstance(expr, int) or expr.is_Integer:
            return int(expr)
        if expr.is_Symbol:
            return self._values.get(expr.name)
        if type(expr).__name__ == "TruncToInt":
            factor, rest = expr.args[0].as_coeff_Mul()
            inner = self.dim(rest.args[0]) if type(rest).__name__ == "ToFloat" else None
            return None if inner is None else scaled(inner, float(factor))
        operands: list[Any] = [self.dim(operand) for operand in expr.args]
        if None in operands:
            return None
        name = type(expr).__name__
        if name == "Pow" and isinstance(operands[1], int) and operands[1] >= 0:
            return dims.product([operands[0]] * operands[1])
        combine = _OPERATORS.get(name)
        divides = combine in (operator.floordiv, operator.mod)
        if combine is None or (divides and not dims.is_nonnegative(operands[1])):
            return None
        result: Dim = functools.reduce(combine, operands)
        return result
