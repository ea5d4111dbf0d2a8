"""Control flow as functions, for code with no source text. Each also runs eagerly on NumPy values.

A carry is a number, an array, or tuples, lists and dicts of those.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorc.frontends.numpy import (
    branches,
    calls,
    dispatch,
    frames,
    iterables,
    loops,
    operands,
    session,
    structures,
)
from tensorc.frontends.numpy.places import Unavailable, Variable
from tensorc.frontends.numpy.session import NeedsPython
from tensorc.frontends.numpy.structures import Path, copied
from tensorc.frontends.numpy.tracers import Array, Form


def _value(carry: Variable) -> Any:
    value = carry.get()
    if isinstance(value, Unavailable):
        raise NeedsPython(value.reason, value.loops)
    return copied(value)


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
    """`for i in range(lower, upper): carry = body(i, carry)`, from `init`. Returns the carry."""
    if not session.is_tracing():
        for counter in range(lower, upper):
            init = body(counter, copied(init))
        return init
    carry = session.current().box("the carry", copied(init))
    sequence = dispatch.invoke(range, lower, upper)
    loops.for_loop(
        iterables.counted(sequence) or sequence,
        lambda counter: carry.set(calls.call(body, counter, _value(carry))),
        loops.Assigned([carry]),
    )
    return _value(carry)


def while_loop(cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """`while cond(carry): carry = body(carry)`, from `init`. Returns the carry."""
    if not session.is_tracing():
        while cond(copied(init)):
            init = body(copied(init))
        return init
    carry = session.current().box("the carry", copied(init))
    loops.while_loop(
        lambda: calls.call(cond, _value(carry)),
        lambda: carry.set(calls.call(body, _value(carry))),
        loops.Assigned([carry]),
    )
    return _value(carry)


def cond(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`."""
    if not session.is_tracing():
        return (true_fn if pred else false_fn)(*copied(operands))
    return branches.choose(
        pred,
        lambda: calls.call(true_fn, *copied(operands)),
        lambda: calls.call(false_fn, *copied(operands)),
    )


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, length: Any = None
) -> tuple[Any, Any]:
    """`carry, y = f(carry, x)` for each `x` along the first axis of `xs`, from `init`.

    Returns the last carry, and the `y`s stacked. Without `xs`, `x` is None for `length` steps.
    """
    arrays = _present(xs)
    lengths = [np.shape(array)[0] for array in arrays.values()] + [length] * (length is not None)
    if not lengths:
        raise ValueError("scan needs xs or length")
    for other in lengths[1:]:
        if session.is_tracing():
            operands.require(other == lengths[0], "scan needs one length for all of xs")
        elif other != lengths[0]:
            raise ValueError(f"scan needs one length, got {lengths}")
    if session.is_tracing():
        return _traced_scan(f, init, xs, operands.python_int(lengths[0]))
    ys = []
    for position in range(lengths[0]):
        x = structures.replaced(xs, {path: array[position] for path, array in arrays.items()})
        init, y = f(copied(init), x)
        ys.append({path: np.array(leaf) for path, leaf in _present(y).items()})
    if ys:
        return init, structures.replaced(y, {p: np.stack([y[p] for y in ys]) for p in ys[0]})
    # Only a step tells the types of the empty results.
    zeros = {path: np.zeros(x.shape[1:], x.dtype)[()] for path, x in arrays.items()}
    spare = {path: np.copy(x) for path, x in _present(init).items() if isinstance(x, np.ndarray)}
    with np.errstate(all="ignore"):
        _, y = f(copied(structures.replaced(init, spare)), structures.replaced(xs, zeros))
    return init, structures.replaced(y, {p: np.array([x])[:0] for p, x in _present(y).items()})


def _present(tree: Any) -> dict[Path, Any]:
    return {path: leaf for path, leaf in structures.leaves(tree) if leaf is not None}


class _Stacks(session.Signal):
    """The types of a scan's results, learned from a step."""

    def __init__(self, owner: object, template: Any, forms: dict[Path, Form]) -> None:
        self.owner, self.template, self.forms = owner, template, forms


def _traced_scan(f: Callable[..., Any], init: Any, xs: Any, length: Any) -> tuple[Any, Any]:
    trace, owner = session.current(), object()
    arrays = {path: operands.as_array(array) for path, array in _present(xs).items()}
    stacks: dict[Path, Any] = {}
    known: _Stacks | None = None

    def row(array: Array, position: Any) -> Any:
        if position is None:
            return operands.result(trace.b.empty(array.form.shape[1:], array.dtype))
        return array[position]

    def step(position: Any, carry: Any) -> Any:
        x = structures.replaced(xs, {path: row(array, position) for path, array in arrays.items()})
        carry, y = calls.call(f, carry, x)
        leaves = {path: operands.as_array(leaf) for path, leaf in _present(y).items()}
        found = {path: leaf.form for path, leaf in leaves.items()}
        for path, old in known.forms.items() if known else ():
            if found.keys() != stacks.keys() or found[path].shape != old.shape:
                raise frames.refusal("each step of a scan must give a y of the same shape")
            found[path] = Form("array", np.result_type(old.dtype, found[path].dtype), old.shape)
        if known is None or found != known.forms:
            raise _Stacks(owner, y, found)
        for path, leaf in leaves.items():
            stacks[path][position] = leaf
        return carry

    while True:
        try:
            with frames.here(), trace.attempt():
                count = calls.call(max, length, 0)
                for path, form in known.forms.items() if known else ():
                    shape = (operands.dim(count), *form.shape)
                    stacks[path] = operands.new_array(trace.b.full(shape, 0, form.dtype), True)
                if known is None and isinstance(count, int) and count == 0:
                    # Only a step tells the types of the empty results.
                    step(None, copied(init))
                carry = fori_loop(0, length, step, init)
            assert known is not None
            return carry, structures.replaced(known.template, stacks)
        except _Stacks as learned:
            if learned.owner is not owner:
                raise
            known = learned
            if trace.lessons is not None:
                trace.lessons.is_repeatable = False
