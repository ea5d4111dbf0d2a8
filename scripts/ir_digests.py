"""Print a hash of each stage's IR, for a fixed set of small programs on several targets.

A refactor shows that it changed nothing by printing the same lines before and after.
"""

import argparse
import hashlib
import warnings
from pathlib import Path

import numpy as np
import onnx.parser
import torch

import tensorc as tc
from tensorc import language as tl
from tensorc import pipeline
from tensorc.dialects.context import mlir_context

TARGETS = ["cpu:x86-64-v3", "cpu:x86-64-v4-bf16", "cpu:aarch64", "cuda:sm_80", "rocm:gfx942"]


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tensor(*shape):
    return torch.from_numpy(floats(*shape))


def products():
    weight = floats(96, 80)

    def layer(x, y):
        return np.maximum(x @ weight, 0), x @ y

    return tc.trace(layer, floats(40, 96), floats(96, 50), dynamic={0: {0: "rows"}})


def long_product():
    return tc.trace(lambda x, y: x @ y, floats(16, 16384), floats(16384, 16))


def integer_product():
    weight = (floats(64, 48) * 30).astype(np.int8)
    x = np.ones((20, 64), np.uint8)
    return tc.trace(lambda x: x.astype(np.int32) @ weight.astype(np.int32), x)


def reductions():
    def reduce(x):
        weights = np.exp(x - x.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True), x.sum(axis=0), x.argmax(), x.T + 1

    return tc.trace(reduce, floats(4096, 300))


def irregular():
    def rearrange(x, index):
        counts = np.zeros(50, np.float32)
        np.add.at(counts, index, x[0])
        return counts, np.cumsum(x, axis=1), np.sort(x, axis=1), x[:, index], np.fmax(x, x[0])

    return tc.trace(rearrange, floats(30, 200), np.arange(200) % 50)


def loops():
    def iterate(a, x, count):
        for _ in range(count):
            a = a + x
            x = x * 3
        while a.sum() < 100:
            a = np.abs(a) + 1
        return a

    return tc.trace(iterate, np.ones(64, np.int64), np.ones(64, np.int64), 5)


def convolution():
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(64, 64, 3, padding=1),
        torch.nn.BatchNorm2d(64),
        torch.nn.ReLU(),
        torch.nn.MaxPool2d(2),
    )
    return tc.trace(layers.eval(), tensor(1, 64, 28, 28))


class Attention(torch.nn.Module):
    def forward(self, queries, keys):
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(queries, keys, keys, is_causal=True), attend(queries[:, :, :1], keys, keys)


def attention():
    return tc.trace(Attention(), tensor(1, 2, 128, 64), tensor(1, 2, 128, 64))


def onnx_layers():
    text = """
    <ir_version: 10, opset_import: ["" : 21]>
    layers (float[rows, 64] x, float[64, 64] weight, float[64] scale) => (float[rows, 64] y) {
        product = MatMul(x, weight)
        smooth = Softplus(product)
        y = LayerNormalization(smooth, scale)
    }"""
    return tc.trace(onnx.parser.parse_model(text))


@tc.kernel
def row_sums(x, out, BLOCK: tc.constexpr):
    row, columns = tl.program_id(0), x.shape[1]
    offsets = row * columns + np.arange(BLOCK)
    total = np.zeros(BLOCK, x.dtype)
    for first in range(0, columns, BLOCK):
        total += tl.load(x, offsets, mask=first + np.arange(BLOCK) < columns)
        offsets += BLOCK
    tl.store(out, row, total.sum())


def user_kernel():
    def launch(x):
        sums = np.empty(x.shape[0], x.dtype)
        row_sums[x.shape[0]](x, sums, BLOCK=256)
        return sums

    return tc.trace(launch, floats(10, 1000))


PROGRAMS = [
    products,
    long_product,
    integer_product,
    reductions,
    irregular,
    loops,
    convolution,
    attention,
    onnx_layers,
    user_kernel,
]


def stages(program, target):
    """Each stage's name and text, which is the same in any checkout."""
    torch.manual_seed(0)
    model, options = program(), pipeline.Options(target)
    for stage in ("optimized", "kernels", "gpu" if options.is_gpu else "vector", "llvm"):
        with mlir_context():
            pipeline.run_stages(model.module, options, stage)
        yield stage, str(model).replace(__file__, "ir_digests.py")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", help="default: " + ", ".join(TARGETS))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="also write the IR there")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for program in PROGRAMS:
        for target in arguments.target or TARGETS:
            for stage, text in stages(program, target):
                name = f"{program.__name__}.{target}.{stage}"
                print(hashlib.sha256(text.encode()).hexdigest()[:16], name, flush=True)
                if arguments.keep:
                    arguments.keep.mkdir(parents=True, exist_ok=True)
                    (arguments.keep / f"{name}.mlir").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
