"""Compares a traced function with the same function run by NumPy."""

import copy

import numpy as np

import tensorc as tc
from tensorc.dialects import traversal, verifier
from tensorc.dialects.context import mlir_context
from tensorc.dialects.interpreter import interpret
from tensorc.frontends import numpy as frontend
from tensorc.frontends.examples import Request

ULPS = 16
"""For a few rounded steps in a row, relative to the largest value in the result."""


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(*shape, dtype=np.int64, low=-9, high=10, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


class Interpreted:
    """The traced model, run by the interpreter."""

    def __init__(self, function, *args, dynamic=None, static=()):
        with mlir_context():
            self.model = frontend.trace(function, Request(args, {}, dynamic or {}, static))
            verifier.verify(self.model.module)
            self.ops = [op.name for op in traversal.walk(self.model.module.operation)]

    def __call__(self, *args):
        with mlir_context():
            return interpret(self.model, *args)


def assert_same(found, expected, path="result"):
    """The same nesting, Python types, dtypes, shapes and values."""
    if isinstance(expected, dict):
        assert list(found) == list(expected), path
        for key in expected:
            assert_same(found[key], expected[key], f"{path}[{key!r}]")
    elif isinstance(expected, tuple | list):
        assert isinstance(found, tuple) == isinstance(expected, tuple), path
        assert len(found) == len(expected), path
        for position, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{path}[{position}]")
    else:
        assert type(found) is type(expected) or np.asarray(found).dtype.char in "qQ", (
            f"{path}: {found!r} is not like {expected!r}"
        )
        assert np.asarray(found).dtype == np.asarray(expected).dtype, path
        assert np.shape(found) == np.shape(expected), path
        assert_close(found, expected, path)


def assert_close(found, expected, path="result"):
    if isinstance(expected, dict | tuple | list):
        assert len(found) == len(expected), path
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_close(found[key], expected[key], f"{path}[{key!r}]")
        return
    found, expected = np.asarray(found), np.asarray(expected)
    if found.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected, err_msg=path)
        return
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    tolerance = ULPS * float(np.finfo(found.dtype).eps) * scale
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, err_msg=path)


def check(function, *calls, dynamic=None, static=(), compiled=True, compare=assert_same):
    """Trace for the first of `calls`; compare results and inputs with NumPy's for each.

    Returns the names of the traced ops.
    """
    interpreted = Interpreted(function, *calls[0], dynamic=dynamic, static=static)
    programs = [interpreted]
    if compiled:
        programs.append(tc.compile(function, *calls[0], dynamic=dynamic, static=static, threads=1))
    for args in calls:
        theirs = copy.deepcopy(args)
        with np.errstate(all="ignore"):
            expected = function(*theirs)
        for program in programs:
            ours = copy.deepcopy(args)
            compare(program(*ours), expected)
            assert_same(ours, theirs, "inputs")
    return interpreted.ops
