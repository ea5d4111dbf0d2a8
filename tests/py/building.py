"""Programs made straight from the builder, for tests of the passes and the back end."""

import numpy as np

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects.context import mlir_context
from tensorc.dialects.model import Model
from tensorc.frontends.examples import Examples, Request
from tensorc.lowering.targets import CPU_TARGETS
from tensorc.runtime import machine
from tensorc.runtime.signature import Signature

HERE = [name for name, target in CPU_TARGETS.items() if machine.obstacle(target.variant) is None]


def build_model(body, *examples, dynamic=None):
    """`body(b, weight, *inputs)` returns a list of values; `weight(array)` makes a weight."""
    bound = Examples(lambda *inputs: None, Request(examples, dynamic=dynamic or {}))
    model = Model()

    def define(b, inputs):
        results = body(b, lambda array: model.weight(b, array, "w"), *inputs)
        items = [{"kind": "array", "slot": slot} for slot in range(len(results))]
        return results, Signature(bound.parameters, {"kind": "list", "items": items})

    model.define(bound.arguments, define)
    return model


def build_program(body, *examples, dynamic=None, target="cpu", threads=None, **options):
    """A GPU target runs on the emulator."""
    with mlir_context():
        model = build_model(body, *examples, dynamic=dynamic)
        settings = pipeline.Options(target, **options)
        return pipeline.build_program(model, settings, threads, emulate=settings.is_gpu)


def optimized(source, *examples, **options):
    """`tc.trace`, taken on to the end of that stage."""
    model = tc.trace(source, *examples, **options)
    with mlir_context():
        pipeline.run_stages(model.module, pipeline.Options(), "optimized")
    return model


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_close(found, wanted, tolerance=1e-5):
    """Equal shapes, and a relative L2 error within `tolerance`."""
    assert found.shape == wanted.shape
    error = np.linalg.norm(found.astype(np.float64) - wanted.astype(np.float64))
    assert error <= tolerance * np.linalg.norm(wanted.astype(np.float64))
