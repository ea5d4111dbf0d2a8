"""Each loop's recurrences as text, for `--print-tensor-evolution` and the explorer."""

from mlir import ir

from tensorc.dialects import model, traversal
from tensorc.dialects.builder import Builder
from tensorc.passes.evolution.analysis import Analysis
from tensorc.passes.evolution.notation import show, show_dim
from tensorc.passes.evolution.reader import Reader
from tensorc.passes.evolution.terms import Declined


def describe(module: ir.Module) -> str:
    """The evolution of every carry of every `scf.for`, a line for each."""
    lines = []
    for function in model.entry_points(module):
        lines.append(f"@{traversal.symbol_name(function)}")
        for op in traversal.walk(function):
            if op.name == "scf.for":
                lines += describe_loop(op)
    return "".join(f"{line}\n" for line in lines)


def describe_loop(op: ir.Operation) -> list[str]:
    try:
        analysis = Analysis(op, Reader(op, Builder()), strict=False)
    except Declined as problem:
        return [f"unknown: {problem}"]
    lines = [
        show({f"carry{n}": x.sequence}) if x.sequence else f"carry{n} = unknown: {x.problem}"
        for n, x in enumerate(analysis.outcomes.values())
    ]
    return [*lines, f"trips = {show_dim(analysis.loop.trips)}"]
