"""Tensor evolution: replaces loops that are recurrences by their closed forms.

`terms` is the algebra, `analysis` solves a loop in it, and `driver` rewrites. The rules and the
float policy are in docs/tensor-evolution.md.
"""

from mlir import ir

from tensorc.passes.evolution.driver import Evolution, describe

__all__ = ["describe", "evolve"]


def evolve(module: ir.Module, strict: bool) -> None:
    """Replace loops by their closed forms. With `strict`, float loops stay as they are."""
    Evolution(module, strict).run()
