"""The NumPy frontend: a Python function becomes a model by running it on tracers.

`rewriting` routes its syntax through `hooks`, `dispatch` maps NumPy's functions to their handlers,
`storage` and `views` model mutation, and `branches`, `loops` and `carries` build the control flow.
The user's code holds `tracers`, which a handler converts with `operands`. `tracing` is the way in.
"""

# Importing a module of handlers registers them.
from tensorc.frontends.numpy import (  # noqa: F401
    arithmetic,
    bits,
    creation,
    elementwise,
    index_functions,
    indexing,
    linear_algebra,
    numerics,
    padding,
    products,
    python_functions,
    rearranging,
    reductions,
    searching,
    shaping,
    sorting,
    statistics,
    ufunc_at,
    ufuncs,
)
from tensorc.frontends.numpy.control import cond, fori_loop, scan, while_loop
from tensorc.frontends.numpy.tracing import trace

__all__ = ["cond", "fori_loop", "scan", "trace", "while_loop"]
