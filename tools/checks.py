"""`tc-compile --check`: the inputs to compare on, from files or from a seed."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorc.checking import Checker
from tensorc.checking.comparing import Tolerance
from tensorc.checking.outcomes import main_function
from tensorc.dialects import model as models
from tensorc.dialects import traversal, types
from tensorc.dialects.context import mlir_context
from tensorc.dialects.shapes import Shapes
from tensorc.frontends.examples import Request
from tensorc.runtime import InputError, trees
from tensorc.tools import sources
from tensorc.tools.inputs import Array

Inputs: TypeAlias = Callable[[sources.Fill], Request]

INTEGER_LIMITS = (10, 2)
"""Random integers lie below the first of these that the model accepts, as indices have to."""


def compare(checker: Checker, inputs: Inputs, seed: int, tolerance: Tolerance) -> str:
    def on_integers_below(limit: int) -> str:
        fill = functools.partial(randomise, np.random.default_rng(seed), limit)
        return checker.compare(inputs(fill), tolerance)

    wide, narrow = INTEGER_LIMITS
    try:
        return on_integers_below(wide)
    except InputError:
        return on_integers_below(narrow)


def randomise(random: np.random.Generator, limit: int, array: Array) -> None:
    """Floats come from the standard normal, and integers from below `limit`."""
    if types.is_float(array.dtype):
        array[...] = random.standard_normal(array.shape)
    else:
        array[...] = random.integers(2 if array.dtype == types.BOOL else limit, size=array.shape)


def inputs_of_file(model: models.Model, given: Mapping[str, str], fill: sources.Fill) -> Request:
    """A file states its inputs' types, so those that are not given can be made up."""
    values = sources.examples(given, fill)[0]
    with mlir_context():
        function, shapes = main_function(model.module), Shapes()
        parameters = models.signature_of(function).parameters
        arguments = [
            (x.arg_number, models.argument_name(x), shapes.type(x))
            for x in traversal.body(function).arguments
            if models.argument_state(x) is None
        ]
    names = [name for _, name, _ in arguments]
    for name in given.keys() - names:
        raise InputError(f"the model has no input {name!r}; it has: {', '.join(names)}")
    sizes = {
        size: found
        for _, name, type in arguments
        for size, found in zip(type.shape, np.shape(values.get(name, 0)), strict=False)
    }
    slots: dict[int, Any] = {}
    for slot, name, type in arguments:
        if name not in values:
            default = sources.DEFAULT_EXAMPLE_SIZE
            shape = [x if isinstance(x, int) else sizes.get(x, default) for x in type.shape]
            values[name] = sources.example(name, type.dtype.name, shape, fill)
        elif not isinstance(values[name], np.ndarray):
            values[name] = _scalar(name, values[name], type.dtype)
        slots[slot] = values[name]
    for _, leaf in (found for x in parameters for found in trees.leaves(x.tree, ())):
        if leaf["kind"] == "python":
            slots[leaf["slot"]] = slots[leaf["slot"]].item()
    nested = [(x, trees.argument_from(x.tree, slots)) for x in parameters]
    args: Sequence[Any] = [value for x, value in nested if x.positional]
    return Request(args, {x.name: value for x, value in nested if not x.positional})


def _scalar(name: str, number: float, dtype: types.DType) -> Array:
    with np.errstate(all="ignore"), contextlib.suppress(OverflowError):
        array = np.asarray(number).astype(dtype)
        if types.is_float(dtype) or array == number:
            return array
    raise InputError(f"input {name}: {number} is not a value of {dtype}")
