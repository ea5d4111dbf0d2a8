"""The data of a model's tensors, from the model itself or from files beside it."""

import math
import mmap
import os
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from tensorc.dialects import types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.types import Array
from tensorc.frontends.onnx import tensors

MAX_DENSE = 1 << 31
"""The most elements that a sparse tensor is expanded to."""


class Storage:
    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._arrays: dict[int, tuple[TensorProto, Array]] = {}
        self._files: dict[str, memoryview] = {}

    def array(self, tensor: TensorProto) -> Array:
        """External data is mapped, and not read until it is used."""
        if id(tensor) not in self._arrays:
            self._arrays[id(tensor)] = tensor, self._decode(tensor)
        return self._arrays[id(tensor)][1]

    def _decode(self, tensor: TensorProto) -> Array:
        dtype, shape = tensors.stored_dtype(tensor.data_type), tuple(tensor.dims)
        try:
            if min(shape, default=0) < 0:
                raise ValueError(f"its shape is {list(shape)}")
            if tensor.data_location != TensorProto.EXTERNAL:
                return np.asarray(numpy_helper.to_array(tensor))
            if not types.is_supported(dtype):
                # These may be packed, several to a byte.
                data = bytes(self._external(tensor, None))
                packed = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data)
                return np.asarray(numpy_helper.to_array(packed))
            view = self._external(tensor, math.prod(shape) * dtype.itemsize)
            return np.frombuffer(view, dtype).reshape(shape)
        except (ValueError, TypeError, OverflowError) as problem:
            raise InvalidOp(f"the tensor {tensor.name!r} is damaged: {problem}") from None

    def dense(self, sparse: SparseTensorProto) -> Array:
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        name, shape = sparse.values.name, tuple(sparse.dims)
        if math.prod(shape) > MAX_DENSE:
            raise InvalidOp(f"the sparse tensor {name!r} has more than 2**31 elements")
        try:
            result = np.zeros(shape, values.dtype)
            index = np.unravel_index(indices, shape) if indices.ndim == 1 else tuple(indices.T)
            np.put(result, np.ravel_multi_index(index, shape), values.reshape(len(indices)))
        except (ValueError, TypeError, IndexError) as problem:
            raise InvalidOp(f"the sparse tensor {name!r} is damaged: {problem}") from None
        return result

    def _external(self, tensor: TensorProto, needed: int | None) -> memoryview:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location = str(fields.get("location", ""))
        if location not in self._files:
            self._files[location] = self._map(location, tensor.name)
        data, start = self._files[location], int(fields.get("offset", 0))
        length = int(fields.get("length", 0)) or (len(data) - start if needed is None else needed)
        if needed not in (None, length):
            raise ValueError(f"its shape takes {needed} bytes, but its length is given as {length}")
        if start < 0 or length < 0 or start + length > len(data):
            raise ValueError(
                f"it takes {length} bytes from offset {start} of {location}, which has {len(data)}"
            )
        return data[start : start + length]

    def _map(self, location: str, name: str) -> memoryview:
        if self._model is None:
            raise InvalidOp(
                f"the data of {name!r} is in the file {location}; "
                "pass the model's path, or load the model with its external data"
            )
        path = self._model.parent / location
        try:
            # In a cache of downloads, the model and its data are both links into another folder.
            folders = self._model.parent.resolve(), self._model.resolve().parent
            if not any(map(Path(os.path.realpath(path)).is_relative_to, folders)):
                raise InvalidOp(
                    f"the data of {name!r} is in {location}, outside the model's folder"
                )
            if not path.is_file():
                raise InvalidOp(f"the data of {name!r} is in {path}, but there is no such file")
            with path.open("rb") as file:
                is_empty = not path.stat().st_size
                return memoryview(
                    b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                )
        except OSError as problem:
            reason = f"cannot read {path}, the data of {name!r}: {problem.strerror}"
            raise InvalidOp(reason) from None
