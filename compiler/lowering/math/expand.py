"""Replace the transcendental math ops by arithmetic, so that no target needs a math library.

Before:  %y = math.exp %x : vector<8xf32>
After:   a clamp, a range reduction and a polynomial, on vector<8xf32> and vector<8xi32>

Applies to f32 and f64, as scalars or 1-D vectors. Results are within 4 ulp whether or not the
target fuses multiply-add, and no input, however wild, traps or is poison.
"""

from collections.abc import Callable

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.num import Num
from tensorc.lowering.math import exponential, logarithm, power, remainder, sigmoids, trigonometric

_EXPANSIONS: dict[str, Callable[..., Num]] = {
    "math.exp": exponential.exp,
    "math.expm1": exponential.expm1,
    "math.log": logarithm.log,
    "math.log1p": logarithm.log1p,
    "math.tanh": sigmoids.tanh,
    "math.erf": sigmoids.erf,
    "math.sin": trigonometric.sin,
    "math.cos": trigonometric.cos,
    "math.powf": power.power,
}
_GPU_EXPANSIONS = _EXPANSIONS | {"arith.remf": remainder.remainder}

EXPANDED = frozenset(_EXPANSIONS)
"""The names of the ops that `expand_math` replaces."""


def expand_math(module: ir.Module) -> None:
    """Replace exp, log, tanh, erf, sin, cos, pow and their kin by plain arithmetic."""
    for part in traversal.operations(module.body):
        expansions = _GPU_EXPANSIONS if part.name == "gpu.module" else _EXPANSIONS
        named = (op for op in traversal.walk(part) if op.name in expansions)
        for op in [op for op in named if _is_supported(op.result.type)]:
            with ir.InsertionPoint(op), op.location:
                result = expansions[op.name](*map(Num, op.operands))
            op.result.replace_all_uses_with(result.value)
            op.erase()


def _is_supported(type: ir.Type) -> bool:
    if isinstance(type, ir.VectorType) and type.rank == 1 and not type.scalable:
        type = type.element_type
    return isinstance(type, ir.F32Type | ir.F64Type)
