"""Tensors from safetensors and `.npz` files."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from tensorc.llm.checkpoints import layout
from tensorc.llm.checkpoints.checkpoint import Array, CheckpointError

_DTYPES: dict[str, Any] = {
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    # Older checkpoints hold masks and positions beside the weights.
    "BOOL": np.bool_,
    "U8": np.uint8,
    "I64": np.int64,
}
_LENGTH_BYTES = 8


def read_tensors(entry: Path) -> dict[str, Array]:
    if entry.suffix == ".npz":
        return _read_npz(entry)
    if not entry.name.endswith(layout.INDEX):
        return _map_safetensors(entry)
    shards = {path.name: _map_safetensors(path) for path in layout.shards(entry)}
    places = layout.read_json(entry)["weight_map"]
    for name, shard in places.items():
        if name not in shards[shard]:
            raise CheckpointError(f"{entry} places tensor {name!r} in {shard}, which lacks it")
    return {name: shards[shard][name] for name, shard in places.items()}


def _map_safetensors(path: Path) -> dict[str, Array]:
    """The library checks the file, but would copy the tensors. They lie in order, with no gaps."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            specs = {name: (x.get_dtype(), x.get_shape()) for name, x in slices.items()}
    except safetensors.SafetensorError as problem:
        raise CheckpointError(f"{path} is truncated or damaged: {problem}") from None
    content = np.memmap(path, mode="r")
    offset = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES].tobytes(), "little")
    tensors = {}
    for name, (dtype, shape) in specs.items():
        if dtype not in _DTYPES:
            raise _unsupported(path, name, dtype)
        tensor = np.frombuffer(content, _DTYPES[dtype], math.prod(shape), offset)
        tensors[name] = tensor.reshape(shape)
        offset += tensor.nbytes
    return tensors


def _read_npz(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            tensors = {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as why:
        raise CheckpointError(f"{path} is truncated, damaged or holds a pickle: {why}") from None
    for name, tensor in tensors.items():
        if tensor.dtype == "V2":
            # The format has no name for bfloat16, and NumPy saves it as two plain bytes.
            tensors[name] = tensor.view(ml_dtypes.bfloat16)
        elif tensor.dtype not in _DTYPES.values():
            raise _unsupported(path, name, str(tensor.dtype))
    return tensors


def _unsupported(path: Path, name: str, dtype: str) -> CheckpointError:
    return CheckpointError(
        f"{path}: tensor {name!r} is {dtype}; weights must be float32, float16 or bfloat16"
    )
