"""The op records. Importing this package fills `OPS`."""

from tensorc.dialects.ops import (
    casts,
    contractions,
    elementwise,
    externs,
    grids,
    irregular,
    movement,
    quantized,
    reductions,
    sources,
)
from tensorc.dialects.records import OPS

__all__ = [
    "OPS",
    "casts",
    "contractions",
    "elementwise",
    "externs",
    "grids",
    "irregular",
    "movement",
    "quantized",
    "reductions",
    "sources",
]
