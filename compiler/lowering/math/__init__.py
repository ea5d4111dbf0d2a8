"""exp, log, tanh and their kin as plain arithmetic, written once for every target."""

from tensorc.lowering.math.expand import EXPANDED, expand_math

__all__ = ["EXPANDED", "expand_math"]
