"""Tensor evolution: replaces loops that are recurrences by their closed forms.

Before:  %x = scf.for %i = 0 to %n iter_args(%s = %a) { yield tc.add %s, %b }
After:   %x = tc.add %a, (tc.mul %b, max(%n, 0))

`terms` is the algebra, `analysis` solves a loop in it, and `driver` rewrites. The rules and the
float policy are in docs/tensor-evolution.md.
"""

from mlir import ir

from tensorc.dialects import model
from tensorc.passes.evolution.driver import Evolution, keep_loops
from tensorc.passes.evolution.listing import describe, describe_loop
from tensorc.passes.evolution.rerolling import reroll_function

__all__ = ["describe", "describe_loop", "evolve", "keep_loops", "reroll"]


def evolve(module: ir.Module, strict: bool) -> None:
    """Replace loops by their closed forms. With `strict`, float loops stay as they are."""
    Evolution(module, strict).run()


def reroll(module: ir.Module) -> None:
    """Roll repeated sequences of ops, as in an unrolled `forward`, back into loops."""
    for function in model.entry_points(module):
        reroll_function(function)
