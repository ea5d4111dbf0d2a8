"""Compares compiled PyTorch modules with eager."""

import numpy as np
import torch

import tensorc as tc
from tensorc.runtime.arrays import as_array

TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def as_module(function):
    """A module whose `forward` is `function`, so that its lines show in the graph."""
    if isinstance(function, torch.nn.Module):
        return function
    module = torch.nn.Module()
    module.forward = function
    return module


def random(*shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(hash((seed, *shape)) % 2**31)
    values = torch.randn(shape, generator=generator, dtype=torch.float64)
    return (values if dtype.is_floating_point else (values * 20).long()).to(dtype)


def map_tensors(function, tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, function, tree)


def to_numpy(tree):
    return map_tensors(lambda tensor: as_array(tensor, "tensor").copy(), tree)


def assert_same(actual, expected, path="result"):
    """Equal nesting, dtypes and shapes; equal integers; floats within rounding."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected), path
        for key in expected:
            assert_same(actual[key], expected[key], f"{path}[{key!r}]")
    elif isinstance(expected, tuple | list):
        assert isinstance(actual, tuple) == isinstance(expected, tuple), path
        for n, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{path}[{n}]")
    elif isinstance(expected, torch.Tensor):
        expected = as_array(expected, path)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), path
        tolerance = TOLERANCES.get(expected.dtype.name)
        if tolerance is None:
            np.testing.assert_array_equal(actual, expected, path)
        else:
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=path)
    else:
        assert (type(actual), actual) == (type(expected), expected), path


def assert_runs_as_eager(program, module, *args, **kwargs):
    """The results agree, and so do the inputs afterwards."""
    ours, theirs = to_numpy((args, kwargs)), map_tensors(torch.clone, (args, kwargs))
    with torch.no_grad():
        expected = module(*theirs[0], **theirs[1])
    assert_same(program(*ours[0], **ours[1]), expected)
    assert_same(ours, theirs, "inputs")


def check(function, *args, also=(), **options):
    """Compile for `args`, and compare with eager on them and on each tuple in `also`."""
    module = as_module(function)
    program = tc.compile(module, *args, **options)
    for inputs in (args, *also):
        assert_runs_as_eager(program, module, *inputs, **options.get("kwargs", {}))
    return program


def relative_error(actual, expected):
    expected = expected.detach().double().numpy()
    assert actual.shape == expected.shape
    return np.linalg.norm(np.asarray(actual).astype(np.float64) - expected) / np.linalg.norm(
        expected
    )


def tensors_in(value, path="result"):
    """By path, from containers and from objects such as a language model's cache."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return {path: value}
    if isinstance(value, tuple | list):
        value = dict(enumerate(value))
    parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    found = [tensors_in(part, f"{path}.{key}") for key, part in parts.items()]
    return {path: tensor for each in found for path, tensor in each.items()}


def assert_close(actual, expected, limit=1e-4):
    """A model's whole output, each tensor by its relative L2 error."""
    actual, expected = tensors_in(actual), tensors_in(expected)
    assert list(actual) == list(expected)
    for path, value in expected.items():
        if value.any():
            assert relative_error(actual[path], value) < limit, path
        else:
            assert_same(actual[path], value, path)


def padded_batch(batch, length, vocabulary):
    """Token ids, and a mask that leaves each row shorter than the one before."""
    ids = torch.randint(vocabulary, (batch, length), generator=torch.Generator().manual_seed(0))
    lengths = length - torch.arange(batch) * length // batch
    return ids, (torch.arange(length) < lengths[:, None]).long()
