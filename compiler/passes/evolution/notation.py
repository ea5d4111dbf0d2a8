"""Terms as text, for `--print-tensor-evolution` and for remarks."""

import functools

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


def show(root: Term) -> str:
    @functools.cache
    def text(term: Term) -> str:
        full = spell(terms.compact(term))
        return full if len(full) <= MAX_LENGTH else full[:MAX_LENGTH] + "..."

    def operand(term: Term) -> str:
        return f"({text(term)})" if " " in text(term) and is_infix(term) else text(term)

    def is_infix(term: Term) -> bool:
        return terms.compact(term).name in (*_INFIX, "tc.from_index")

    def spell(term: Term) -> str:
        name, args = term.name.removeprefix("tc."), list(map(text, term.args))
        if term.name in _INFIX:
            return f" {_INFIX[term.name]} ".join(map(operand, term.args))
        match name:
            case "given" | "carry":
                return str(term["variable"].label)
            case "constant" if not term.shape:
                return str(terms.constant_of(term))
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
                return operand(term.args[0])
            case "binomial":
                return f"C({args[0]}, {term['order']})"
            case "power" if len(args) == 2:
                return f"power({args[1]}, {args[0]})"
            case "power":
                cells = zip(term["places"], args[1:], strict=True)
                matrix = ", ".join(f"{row}{column}: {x}" for (row, column), x in cells)
                return f"power({matrix}; {args[0]})[{term['entry'][0]}{term['entry'][1]}]"
            case "slice":
                args += map(show_dim, term["starts"])
        return f"{name}({', '.join(args)})"

    return text(root)
