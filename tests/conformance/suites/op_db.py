"""PyTorch's own samples of its operators, in float32, against eager.

A case is one entry of `op_db` with its first five samples. Every tensor of a sample is a run-time
input, and all else is compiled in. An entry passes if it has samples, and for each of them the
results and the inputs afterwards have eager's nesting, dtypes, shapes and values, within the
default tolerances of `torch.testing.assert_close`.

Where PyTorch marks an entry's output as nondeterministic, as it does for `empty`, any values are
right, so only dtypes and shapes count. Nothing else is excused: ties must fall as they do in eager.
"""

import contextlib
import functools
import itertools
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import tensorc as tc
from conformance.outcomes import comparing

GOAL = 400
SAMPLES = 5


class Samples(torch.nn.Module):
    """Several calls of one operator, so that they share an export and a compile."""

    def __init__(self, entry, samples):
        super().__init__()
        self.operator = entry.op
        calls = [(sample.input, sample.args, sample.kwargs) for sample in samples]
        # A torch.Size would come back from a tree as a tuple.
        self.flat = pytree.tree_flatten(calls, lambda x: isinstance(x, torch.Size))

    def tensors(self):
        return [leaf for leaf in self.flat[0] if isinstance(leaf, torch.Tensor)]

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.flat[0]]
        calls = pytree.tree_unflatten(leaves, self.flat[1])
        return [self.operator(first, *args, **kwargs) for first, args, kwargs in calls]


def assert_same(actual, expected, has_values, path):
    if isinstance(expected, tuple | list):
        assert isinstance(actual, tuple | list) and len(actual) == len(expected), path
        for n, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, has_values, f"{path}[{n}]")
    elif isinstance(expected, torch.Tensor):
        assert isinstance(actual, np.ndarray | np.generic), path
        found = f"torch.{actual.dtype}", actual.shape
        assert found == (str(expected.dtype), expected.shape), f"{path} is {found}"
        if has_values:
            actual = np.array(actual, np.float32 if expected.dtype == torch.bfloat16 else None)
            actual = torch.from_numpy(actual).to(expected.dtype)
            torch.testing.assert_close(actual, expected, equal_nan=True, msg=f"{path}: {{}}".format)
    else:
        assert (type(actual), actual) == (type(expected), expected), f"{path} is {actual!r}"


def check_samples(entry, samples):
    module = Samples(entry, samples)
    theirs = module.tensors()
    program = tc.compile(module, *theirs, threads=1)
    ours = [tensor.clone() for tensor in theirs]
    actual = program(*ours)
    with torch.no_grad():
        expected = module(*theirs)
    with comparing():
        assert_same(actual, expected, not entry.has_nondeterministic_output, "sample")
        torch.testing.assert_close(ours, theirs, equal_nan=True, msg="inputs: {}".format)


def check_entry(entry):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        samples = list(itertools.islice(entry.sample_inputs("cpu", torch.float32), SAMPLES))
        if not samples:
            raise tc.CompileError("the entry has no samples")
        try:
            check_samples(entry, samples)
        except tc.CompileError:
            # One sample's refusal must not hide that another is wrong.
            for sample in samples if len(samples) > 1 else ():
                with contextlib.suppress(tc.CompileError):
                    check_samples(entry, [sample])
            raise


def cases():
    return {
        entry.full_name: functools.partial(check_entry, entry)
        for entry in op_db
        if torch.float32 in entry.supported_dtypes("cpu")
    }
