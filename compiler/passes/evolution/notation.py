"""Terms as text, for `--print-tensor-evolution` and for remarks."""

import functools
import re
from collections.abc import Mapping

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.model import argument_name
from tensorc.dialects.traversal import defining_op
from tensorc.passes.evolution import terms
from tensorc.passes.evolution.terms import Term

MAX_LENGTH = 300
"""A longer term is cut short."""

_INFIX = {"tc.add": "+", "tc.sub": "-", "tc.mul": "*", "tc.div": "/"}
_COMBINERS = {"add": "+", "mul": "*", "max": "max", "min": "min"}


def show_dim(dim: Dim) -> str:
    """`dim`, with the user's names for the arguments that it reads."""
    names: dict[dims.Atom, Dim] = {}
    for symbol in dims.symbols(dim):
        value, axis = symbol.origin
        if axis is None and defining_op(value) is None and symbol not in names:
            is_argument = value.owner.owner.operation.name == "func.func"
            name = argument_name(value) if is_argument else symbol.name
            names[symbol] = dims.Symbol(name).expr
    return str(dims.substitute(dim, names))


def show(named: Mapping[str, Term]) -> str:
    """An equation for each of `named`."""
    roots = named.values()

    @functools.cache
    def text(term: Term) -> str:
        full = spell(terms.compact(term))
        return full if len(full) <= MAX_LENGTH else full[:MAX_LENGTH] + "..."

    def operand(term: Term) -> str:
        outside_brackets, changes = text(term), 1
        while changes:
            outside_brackets, changes = re.subn(r"\([^()]*\)|\[[^\]]*\]", "", outside_brackets)
        return f"({text(term)})" if " " in outside_brackets else text(term)

    def spell(term: Term) -> str:
        name, args = term.name.removeprefix("tc."), list(map(text, term.args))
        if term.name in _INFIX:
            return f" {_INFIX[term.name]} ".join(map(operand, term.args))
        match name:
            case "given" | "carry":
                return str(term["variable"].label)
            case "constant" if not term.shape:
                return str(terms.constant_of(term))
            case "constant":
                return "constant"
            case "from_index":
                return show_dim(term["value"][0])
            case "trip":
                return "k"
            case "checked":
                return args[0]
            case "rec" | "fold":
                separator = f", {_COMBINERS[term['combiner']]}, "
                return f"{name}({separator.join(args)})"
            case "binomial" if term["order"] == 1:
                return args[0]
            case "binomial":
                return f"C({args[0]}, {term['order']})"
            case "power" if len(args) == 2:
                return f"power({args[1]}, {args[0]})"
            case "power":
                row, column = term["entry"]
                return f"power(M, {args[0]})[{row}, {column}]"
            case "trajectory":
                return f"trajectory({args[1]})"
            case "slice":
                args += map(show_dim, term["starts"])
        return f"{name}({', '.join(args)})"

    def matrix(power: Term) -> str:
        cells = zip(power["places"], power.args[1:], strict=True)
        return ", ".join(
            f"M[{row}, {column}] = {text(x)}"
            for (row, column), x in sorted(cells, key=lambda x: x[0])
        )

    powers = [term for term in terms.walk(*roots) if term.name == "power" and len(term.args) > 2]
    matrices = "; ".join(dict.fromkeys(map(matrix, powers)))
    equations = ", ".join(f"{name} = {text(term)}" for name, term in named.items())
    return f"{equations} where {matrices}" if matrices else equations
