"""A Python function, run on real arrays."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from tensorc.checking.oracles import Oracle
from tensorc.checking.outcomes import Call, leaves, mapped
from tensorc.checking.tapping import Tap, Taps
from tensorc.dialects.types import Array
from tensorc.frontends.numpy import dispatch, frames, masking, tracers
from tensorc.frontends.observing import Observer, observing


class NumpyOracle(Oracle):
    name = "NumPy"

    def __init__(self, call: Call, function: Callable[..., Any]) -> None:
        super().__init__(call)
        self._function = function

    def run(self, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        states = self.call.model.state.values()
        try:
            for state in states:
                state.owner.data = state.initial.copy()
            with np.errstate(all="ignore"):
                returned = self._function(*args, **kwargs)
            return returned, {state.name: state.owner.data for state in states}
        finally:
            for state in states:
                state.owner.data = state.initial

    def observer(self, taps: Taps) -> Observer:
        return functools.partial(_observe, taps)


@dataclass(frozen=True)
class _Operand:
    """Stands for the n-th input of a tap."""

    position: int
    kind: tracers.Kind

    def read(self, inputs: list[Array]) -> Any:
        array = inputs[self.position]
        if self.kind == "array":
            return array
        return array.item() if self.kind == "python" else array[()]


def _observe(
    taps: Taps, invoke: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    given = leaves((args, kwargs))
    traced = list({id(x): x for x in given if isinstance(x, tracers.Tracer)}.values())
    is_comparable = all(map(_is_comparable, given))
    # What a handler calls is none of the user's ops.
    with observing(None), frames.here():
        inputs = list(map(_value, traced)) if is_comparable else []
        before = _content(args)
        result = invoke(function, *args, **kwargs)
        name = dispatch.name_of(function).replace("_operator.", "operator.")
        returned = leaves(result)
        # The elements of `np.empty` may be anything.
        if not is_comparable or not all(map(_is_comparable, returned)) or "empty" in name:
            return result
        kept = [n for n, x in enumerate(returned) if isinstance(x, tracers.Tracer)]
        # What writes to an operand returns that, or else takes it first, as `np.copyto` does.
        writes = result is None and _content(args) is not before
        outputs = args[:1] if writes else [returned[n] for n in kept]
        operands = {id(x): _Operand(n, x.form.kind) for n, x in enumerate(traced)}
        template = mapped(lambda x: operands.get(id(x), x), (args, kwargs))

        def compute(arrays: list[Array]) -> list[Any]:
            real = mapped(functools.partial(_real, arrays), template)
            with np.errstate(all="ignore"):
                found = leaves(function(*real[0], **real[1]))
            return arrays[:1] if writes else [found[n] for n in kept]

        if outputs:
            taps.add(Tap(name, inputs, list(map(_value, outputs)), compute))
    return result


def _content(args: tuple[Any, ...]) -> object:
    return args[0].storage.content if args and isinstance(args[0], tracers.Array) else None


def _is_comparable(leaf: Any) -> bool:
    """No tensor holds a Python int that may have wrapped, or a selection by a mask."""
    if isinstance(leaf, tracers.Number):
        return not leaf.owed_checks
    return not isinstance(leaf, masking.Masked)


def _value(tracer: tracers.Tracer) -> ir.Value:
    """Without counting as a use, which would change how a loop carries a number."""
    return tracer.low_bits() if isinstance(tracer, tracers.Number) else tracer.emit()


def _real(inputs: list[Array], leaf: Any) -> Any:
    if isinstance(leaf, _Operand):
        return leaf.read(inputs)
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
