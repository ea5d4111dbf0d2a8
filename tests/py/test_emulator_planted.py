"""Faults planted in generated kernels reach the user as errors that say what happened."""

import numpy as np
import pytest
from building import assert_close, build_model, normal
from gpu_support import GPUS, ONE_OF_EACH_VENDOR
from mlir import ir

from tensorc import pipeline
from tensorc.dialects import composites, traversal
from tensorc.dialects.context import mlir_context
from tensorc.lowering.gpu.device import device_module
from tensorc.runtime import DeviceError


def build(body, *examples, target, edit=lambda ops: None):
    """`edit` gets the ops of the kernels, as the generators left them."""
    with mlir_context():
        model, options = build_model(body, *examples), pipeline.Options(target)
        pipeline.run_stages(model.module, options, "gpu")
        edit(list(traversal.walk(device_module(model.module))))
        return pipeline.build_program(model, options, emulate=True)


def erase(name):
    def edit(ops):
        found = [op for op in ops if op.name == name]
        assert found, f"the kernel has no {name}"
        for op in found:
            op.erase()

    return edit


def store_one_further(ops):
    stores = [op for op in ops if op.name == "llvm.store"]
    stores = [op for op in stores if op.operands[1].type.address_space == 1]
    assert stores
    for op in stores:
        value, pointer = op.operands
        attributes = {
            "elem_type": ir.TypeAttr.get(value.type),
            "rawConstantIndices": ir.DenseI32ArrayAttr.get([1]),
        }
        with ir.InsertionPoint(op):
            further = ir.Operation.create(
                "llvm.getelementptr", [pointer.type], [pointer], attributes
            )
        op.operands[1] = further.result


def product(b, weight, x, y):
    return [composites.matmul(b, x, y)]


def row_sums(b, weight, x):
    return [b.reduce("add", x, [1])]


def doubled(b, weight, x):
    return [b.add(x, x)]


X, Y = normal(128, 256, dtype=np.float16), normal(256, 128, dtype=np.float16)


@pytest.mark.parametrize("target", GPUS)
def test_a_product_without_its_barriers(target):
    faulty = build(product, X, Y, target=target, edit=erase("gpu.barrier"))
    with pytest.raises(DeviceError, match=r"kernel \w+, block 0, thread \d+: missing (barr|wait)"):
        faulty(X, Y)
    [result] = build(product, X, Y, target=target)(X, Y)
    assert_close(result, X.astype(np.float64) @ Y, 1e-3)


@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_a_reduction_without_its_barriers(target):
    x = normal(3, 4096)
    with pytest.raises(DeviceError, match="missing barrier"):
        build(row_sums, x, target=target, edit=erase("gpu.barrier"))(x)


@pytest.mark.parametrize("step", ["wait", "commit"])
def test_a_product_that_does_not_wait_for_its_copies(step):
    faulty = build(product, X, Y, target="cuda:sm_80", edit=erase(f"nvvm.cp.async.{step}.group"))
    with pytest.raises(DeviceError, match=r"missing wait: reads byte \d+ of shared memory"):
        faulty(X, Y)


@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_a_store_past_the_end(target):
    x = normal(1001)
    faulty = build(doubled, x, target=target, edit=store_one_further)
    with pytest.raises(DeviceError, match=r"out-of-bounds store .* of a buffer of 4004 bytes"):
        faulty(x)
    np.testing.assert_array_equal(build(doubled, x, target=target)(x)[0], x + x)
