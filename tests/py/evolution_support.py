"""Runs a function after tensor evolution, and compares it with the loop that NumPy runs."""

import copy

import ml_dtypes
import numpy as np
from mlir import ir

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects import model as models
from tensorc.dialects import traversal
from tensorc.dialects.builder import Builder
from tensorc.dialects.context import mlir_context
from tensorc.dialects.interpreter import interpret
from tensorc.dialects.verifier import verify
from tensorc.passes.evolution import guards
from tensorc.passes.evolution.driver import Evolution

PLAIN_RAN = "the plain loop ran"


class Evolved:
    """By default a closed form is used from one trip up, and a guard that falls back to the plain
    loop for more than `plain_trips` trips raises `InputError`."""

    def __init__(
        self,
        function,
        *examples,
        compiled=True,
        may_fall_back=False,
        plain_trips=0,
        weigh_costs=False,
        strict=False,
        **options,
    ):
        self.function = function
        self.model = tc.trace(function, *examples, **options)
        module, settings = self.model.module, pipeline.Options(strict=strict)
        with mlir_context():
            names = [name for stage in pipeline.STAGES for name in stage.passes]
            for name in names[: names.index("tensor-evolution")]:
                pipeline.run_pass(name, module, settings)
            Evolution(module, strict, weigh_costs).run()
            verify(module)
            pipeline.run_pass("tc-simplify", module, settings)
            self.remarks, self.text = models.remarks(module), str(module)
            if not may_fall_back:
                _forbid_plain_loops(module, plain_trips)
            self.program = pipeline.build_program(self.model, settings, 1) if compiled else None

    @property
    def is_folded(self):
        return bool(self.remarks) and all(": loop folded" in remark for remark in self.remarks)

    @property
    def has_loop(self):
        return "scf.for" in self.text or "scf.while" in self.text

    def __call__(self, *args):
        args = copy.deepcopy(args)
        if self.program is not None:
            return self.program(*args)
        with mlir_context():
            return interpret(self.model, *args)

    def check(self, *args):
        assert_matches_loop(self(*args), self.function, *args)


def _forbid_plain_loops(module, allowed):
    for op in list(traversal.walk(module.operation)):
        if guards.PLAIN in op.attributes:
            block, b = traversal.blocks(op)[-1], Builder()
            with ir.InsertionPoint.at_block_begin(block):
                margin = -1
                if op.name == "scf.for":
                    lower, _, step = map(b.dim, list(op.operands)[:3])
                    margin = allowed * step - (b.dim(block.arguments[0]) - lower) - 1
                b.require_nonnegative(margin, PLAIN_RAN)


def is_float(value):
    return np.asarray(value).dtype.kind in "fV"


def widened(value):
    """float64 goes to x86's 64-bit mantissa, and narrower floats to float64."""
    if not isinstance(value, np.ndarray | np.generic) or not is_float(value):
        return copy.deepcopy(value)
    return value.astype(np.longdouble if value.dtype == np.float64 else np.float64)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_matches_loop(actual, function, *args):
    """Integers are equal. Floats meet the policy: against a more precise run of the loop, they are
    off by at most 4 times the loop's own error plus 8 ulp of the largest element."""
    with np.errstate(all="ignore"):
        plain = as_tuple(function(*copy.deepcopy(args)))
        has_floats = any(map(is_float, plain))
        precise = as_tuple(function(*map(widened, args))) if has_floats else plain
    for ours, loop, truth in zip(as_tuple(actual), plain, precise, strict=True):
        ours, loop, truth = map(np.asarray, (ours, loop, truth))
        assert (ours.dtype, ours.shape) == (loop.dtype, loop.shape)
        if not is_float(loop):
            np.testing.assert_array_equal(ours, loop)
            continue
        limits = ml_dtypes.finfo(loop.dtype)
        ours, loop = widened(ours), widened(loop)
        finite = np.isfinite(loop)
        np.testing.assert_array_equal(ours[~finite], loop[~finite])
        ours, loop, truth = ours[finite], loop[finite], truth[finite]
        error, own = (np.abs(x - truth).max(initial=0) for x in (ours, loop))
        ulp = float(limits.eps) * np.abs(truth).max(initial=0) + float(limits.smallest_subnormal)
        assert error <= 4 * own + 8 * ulp, f"{error / ulp:.1f} ulp; the loop has {own / ulp:.1f}"


def random(shape, dtype, seed=0, scale=1.0):
    """Integers fill their whole range, so that nearly every operation wraps."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.asarray(scale * rng.uniform(-1, 1, shape)).astype(dtype)
