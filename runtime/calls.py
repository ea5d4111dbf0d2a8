"""One entry point as a Python callable: checks arguments, and marshals them and the results."""

import array
import copy
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorc.runtime import trees
from tensorc.runtime.arrays import address_of, as_array
from tensorc.runtime.artifact import DTYPE_NAMES
from tensorc.runtime.errors import DeviceError, InputError
from tensorc.runtime.manifest import EntryPoint, TensorSpec
from tensorc.runtime.native import LARGE_RESULT_BYTES, NativeCode
from tensorc.runtime.recorder import Recorder
from tensorc.runtime.state import State

Array = npt.NDArray[Any]

_NUMBERS = (int, float, np.integer)


class Call:
    def __init__(self, entry: EntryPoint, code: NativeCode, state: State) -> None:
        self.entry = entry
        self._signature = entry.signature
        self._code = code
        self._function = code.function(entry)
        self._state = state
        self._slot_count = len(entry.arguments)
        arguments, self._state_read = _split_off_state(entry.arguments, state)
        results, self._state_written = _split_off_state(entry.results, state)
        returned = [
            *trees.slots_of(entry.signature.results),
            *dict(entry.signature.updates).values(),
        ]
        if max(returned, default=-1) >= len(results):
            results, self._state_written = entry.results, []
        self._arguments = [(spec, spec.numpy_dtype, len(spec.shape)) for spec in arguments]
        self._results = [(spec, spec.numpy_dtype, _small_shape(spec)) for spec in results]
        self._is_stateful = entry.is_stateful
        # A flat program's parameters are its arguments, which spares most calls the binding.
        self._flat_count = len(entry.arguments) if entry.is_flat else None
        self._names = [parameter.name for parameter in entry.signature.parameters]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(args, kwargs)

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        leaves = self._bind(args, kwargs) if kwargs or len(args) != self._flat_count else args
        words: list[int] = []
        inputs = []
        for slot, (spec, dtype, rank) in enumerate(self._arguments):
            leaf = leaves[slot]
            if type(leaf) is not np.ndarray or leaf.dtype != dtype or leaf.ndim != rank:
                leaf = self._state.tensors[spec.state] if spec.state else convert(leaf, spec)
            flags = leaf.flags
            if not (flags.c_contiguous and flags.aligned):
                leaf = _dense_copy(leaf, spec)
            inputs.append(leaf)
            words.append(address_of(leaf))
            words += leaf.shape
        updated = self._updated_inputs(leaves) if self._signature.updates else ()
        words += self._state_read
        results = self._run(words)
        for destination, slot in updated:
            destination[...] = results[slot]
        return trees.unflatten(self._signature.results, results)

    def recorded_in(self, recorder: Recorder) -> "Call":
        def function(context: int, tensors: int) -> int:
            with recorder.attached(context):
                return self._function(context, tensors)

        recorded = copy.copy(self)
        recorded._function = function
        return recorded

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if len(args) + len(kwargs) == self._flat_count:
            try:
                return [*args, *map(kwargs.__getitem__, self._names[len(args) :])]
            except KeyError:
                pass
        return self._signature.bind(args, kwargs, self._slot_count)

    def _run(self, words: list[int]) -> list[Any]:
        results: list[Any] = []
        unsized = []
        for spec, dtype, shape in self._results:
            if shape is None:
                unsized.append((len(results), len(words)))
                results.append(None)
                words += [0] * (1 + len(spec.shape))
            else:
                result = self._state.tensors[spec.state] if spec.state else np.empty(shape, dtype)
                results.append(result)
                words.append(address_of(result))
                words += shape
        words += self._state_written
        tensors = array.array("q", words)
        try:
            if self._is_stateful:
                with self._state.lock:
                    self._code.call(self._function, tensors.buffer_info()[0])
            else:
                self._code.call(self._function, tensors.buffer_info()[0])
        except BaseException:
            for _, word in unsized:
                self._code.release(tensors[word])
            raise
        for slot, word in unsized:
            spec, dtype, _ = self._results[slot]
            sizes = tuple(tensors[word + 1 : word + 1 + len(spec.shape)])
            results[slot] = self._code.adopt(tensors[word], sizes, dtype)
        return results

    def _updated_inputs(self, leaves: Any) -> list[tuple[Array, int]]:
        """The inputs that the source changes in place, each with the slot of its new content."""
        updated = []
        for argument, result in self._signature.updates:
            own = self._arguments[argument][0]
            name = own.name
            destination = as_array(leaves[argument], name)
            if not destination.flags.writeable or isinstance(leaves[argument], np.generic):
                raise not_writable(own)
            for slot, (spec, _, _) in enumerate(self._arguments):
                is_other_array = slot != argument and hasattr(leaves[slot], "__dlpack__")
                if is_other_array and np.shares_memory(destination, as_array(leaves[slot], name)):
                    raise shares_memory(own, spec)
            updated.append((destination, result))
        return updated


def not_writable(updated: TensorSpec) -> InputError:
    return InputError(f"input {updated.name} is updated in place, so it must be writable")


def shares_memory(updated: TensorSpec, other: TensorSpec) -> InputError:
    return InputError(
        f"input {updated.name} is updated in place and shares memory with {other.name}; "
        "pass a copy of one"
    )


def _split_off_state(specs: list[TensorSpec], state: State) -> tuple[list[TensorSpec], list[int]]:
    """State never moves, so the words of that at the end of `specs` are the same in every call."""
    count = max((n + 1 for n, spec in enumerate(specs) if spec.state is None), default=0)
    tensors = [state.tensors[str(spec.state)] for spec in specs[count:]]
    return specs[:count], [word for x in tensors for word in (address_of(x), *x.shape)]


def _small_shape(spec: TensorSpec) -> tuple[int, ...] | None:
    """The shape of a result that Python provides. Native code allocates, and recycles, the rest."""
    shape = spec.static_shape
    is_small = math.prod(shape or ()) * spec.numpy_dtype.itemsize < LARGE_RESULT_BYTES
    return shape if is_small or spec.state else None


def _dense_copy(value: Array, spec: TensorSpec) -> Array:
    try:
        return value.copy()
    except MemoryError:
        raise DeviceError(f"there is no memory for a dense copy of input {spec.name}") from None


def convert(value: Any, spec: TensorSpec) -> Array:
    dtype = spec.numpy_dtype
    if not spec.shape and isinstance(value, _NUMBERS):
        return _convert_number(value, spec)
    found = as_array(value, spec.name)
    check_type(found.dtype, found.shape, spec)
    return found.astype(dtype, copy=False)


def check_type(dtype: np.dtype[Any], shape: tuple[int, ...], spec: TensorSpec) -> None:
    if dtype.newbyteorder("=") != spec.numpy_dtype or len(shape) != len(spec.shape):
        described = TensorSpec("", dtype.name, list(shape))
        raise InputError(f"input {spec.name} must be {spec}, got {described}")


def native_array(value: Any) -> Array:
    """`value` in this machine's byte order, if programs can take it."""
    found = as_array(value, "for to_device")
    if found.dtype.name not in DTYPE_NAMES:
        raise InputError(f"no program takes an array of {found.dtype}")
    return found.astype(found.dtype.newbyteorder("="), copy=False)


def _convert_number(number: Any, spec: TensorSpec) -> Array:
    """An integer serves for any number, but a float never for an integer."""
    dtype = spec.numpy_dtype
    try:
        if dtype.kind in "iu":
            number = operator.index(number)
        elif dtype.kind == "b" and not isinstance(number, bool):
            raise TypeError
        return np.array(number, dtype)
    except (TypeError, OverflowError):
        raise InputError(f"input {spec.name} must be one {spec.dtype}, got {number!r}") from None
