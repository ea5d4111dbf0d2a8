"""What export took for granted about sizes. Each assumption becomes a run-time check.

Ranges and equalities are read from the graph's inputs. Other guards come as Python source, such as
`L['x'].size()[0] % 4 == 0`, which is the one form that a .pt2 file keeps. It is parsed, never run.
"""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import Node

from tensorc.dialects.builder import Builder
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.sources import MAX_SHOWN
from tensorc.frontends.torch import calls, scalars
from tensorc.frontends.torch.symbols import Symbols, expression

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    ast.And: operator.and_,
    ast.BitAnd: operator.and_,
    ast.Or: operator.or_,
    ast.BitOr: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Any] = {
    "min": torch.sym_min,
    "max": torch.sym_max,
    "float": torch.sym_float,
    "int": torch.sym_int,
    "abs": operator.abs,
    "round": round,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "sqrt": torch.sym_sqrt,
}
_CHECKED = "the model was exported assuming that "


class Guard:
    """A condition on the inputs. `sources` maps export's name of each size to our own."""

    def __init__(self, code: str, sources: Mapping[str, str]) -> None:
        self.names: list[str] = []
        self.text = code
        pattern = "|".join(map(re.escape, sorted(sources, key=len, reverse=True)))
        if sources:
            self.text = re.sub(pattern, lambda found: sources[found[0]], code)
            self.names = list(dict.fromkeys(sources[name] for name in re.findall(pattern, code)))
        self._sources = sources
        self._tree = ast.parse(code, mode="eval").body

    def holds(self, b: Builder, sizes: Mapping[str, Dim]) -> Any:
        def evaluate(tree: ast.expr) -> Any:
            match tree:
                case ast.Constant(int() | float() as number):
                    return number
                case ast.Subscript() if ast.unparse(tree) in self._sources:
                    return sizes[self._sources[ast.unparse(tree)]]
                case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                    return fold(_OPERATORS[type(op)], [operand])
                case ast.BinOp(x, op, y) if type(op) in _OPERATORS:
                    return fold(_OPERATORS[type(op)], [x, y])
                case ast.Compare(x, [comparison], [y]) if type(comparison) in _OPERATORS:
                    return fold(_OPERATORS[type(comparison)], [x, y])
                case ast.BoolOp(op, operands):
                    return fold(_OPERATORS[type(op)], operands)
                case ast.Call(ast.Name(name) | ast.Attribute(_, name), [_, *_] as operands):
                    if _unprefixed(name) in _FUNCTIONS:
                        return fold(_FUNCTIONS[_unprefixed(name)], operands)
            raise InvalidOp(
                f"{_CHECKED}{self.text}, which cannot be checked at run time; "
                "export it with contiguous examples, or with static sizes"
            )

        def fold(function: Callable[..., Any], operands: Sequence[ast.expr]) -> Any:
            apply = functools.partial(scalars.apply, b, function)
            values = list(map(evaluate, operands))
            return apply(*values) if len(values) == 1 else functools.reduce(apply, values)

        return evaluate(self._tree)

    def require(self, b: Builder, sizes: Mapping[str, Dim]) -> None:
        shown = self.names[:MAX_SHOWN]
        found = ", ".join(f"{name} = {{}}" for name in shown)
        message = f"{_CHECKED}{self.text}, got {found}"
        scalars.require(b, self.holds(b, sizes), message, *(sizes[name] for name in shown))


def _unprefixed(name: str) -> str:
    return name.lstrip("_").removeprefix("sym_")


def bind_sizes(sizes: Sequence[tuple[Any, Dim]]) -> Symbols:
    """Export's symbols, from pairs of an input's size as it was exported and as it is."""
    symbols = Symbols()
    for exported, actual in sorted(sizes, key=lambda pair: len(str(expression(pair[0])))):
        symbols.learn(exported, actual)
    return symbols


def require_ranges(
    b: Builder, program: ExportedProgram, symbols: Symbols, sizes: Sequence[tuple[Any, Dim]]
) -> None:
    ranges = {str(size): bounds for size, bounds in program.range_constraints.items()}
    for exported, actual in dict.fromkeys((expression(size), dim) for size, dim in sizes):
        expected = symbols.dim(exported)
        if expected is None:
            raise InvalidOp(f"cannot tell the size {exported} from the inputs; make it static")
        message = f"{_CHECKED}{actual} == {expected}, got {{}} and {{}}"
        scalars.require(
            b, scalars.apply(b, operator.eq, expected, actual), message, actual, expected
        )
        for part in dict.fromkeys([exported, *getattr(exported, "free_symbols", ())]):
            bounds, value = ranges.get(str(part)), symbols.dim(part)
            if bounds is None or value is None:
                continue
            for limit, relation, sign in ((bounds.lower, ">=", 1), (bounds.upper, "<=", -1)):
                if limit.is_Integer:
                    message = f"{_CHECKED}{value} {relation} {limit}, got {{}}"
                    b.require_nonnegative(sign * (value - int(limit)), message, value)


def squeezed_sizes(node: Node) -> list[Any]:
    """The sizes that a squeeze looks at. Export records no guard for those that it keeps."""
    if not isinstance(node.target, OpOverload) or calls.op_name(node.target) != "squeeze":
        return []
    given = calls.named_arguments(node)
    shape, axes = given["x"].meta["val"].shape, given.get("dim")
    if axes is None or not shape:
        return list(shape)
    return [shape[axis] for axis in ([axes] if isinstance(axes, int) else axes)]
