"""The cases. Each has a full size, which is timed, and a small and odd one, which is checked."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, bfloat16, float16, float32
from torch.nn import functional

from . import decoding, hashing
from .case import Case, Draw, Goal, Inputs, Tile
from .transformer import GPT2, MINILM

NAMES = {float32: "f32", float16: "f16", bfloat16: "bf16"}
TOLERANCES = {float32: 1e-5, float16: 2e-3, bfloat16: 1e-2}
TF32_TOLERANCE = 2e-3
MODEL_TOLERANCES = {float32: 1e-4, bfloat16: 5e-2}
HALF_DECODING_TOLERANCE = 1e-2

STREAMING = Goal("copy", 0.8)
IRREGULAR = Goal("copy")
EAGER = Goal("eager")

# Rows, columns or keys, depth, stages. The first of each is the compiler's choice at full size,
# which small cases would not otherwise get.
HALF_TILES = (
    (128, 256, 32, 4),
    (256, 128, 32, 4),
    (128, 256, 64, 2),
    (128, 128, 64, 3),
    (128, 128, 32, 4),
)
FLOAT_TILES = (
    (128, 128, 16, 4),
    (128, 128, 8, 4),
    (128, 128, 32, 3),
    (128, 64, 32, 3),
    (64, 64, 32, 4),
)
TF32_TILES = ((128, 256, 16, 4), (128, 128, 32, 3), (128, 128, 16, 4), (256, 128, 16, 4))
ATTENTION_TILES = {
    64: ((128, 64, 128, 1), (128, 64, 128, 2), (128, 128, 128, 1), (64, 64, 128, 1)),
    128: (
        (128, 48, 128, 1),
        (128, 64, 128, 1),
        (128, 64, 128, 2),
        (128, 32, 128, 2),
        (64, 64, 128, 1),
    ),
}


def _all_bytes(*tensors: Tensor) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def _matrices(dtype: torch.dtype, count: int = 1, vectors: int = 0) -> Inputs:
    def inputs(draw: Draw) -> list[Tensor]:
        rows, columns = draw.pick((65536 // dtype.itemsize, 4096), (37, 1031))
        matrices = [draw.normal(dtype, rows, columns) for _ in range(count)]
        return matrices + [draw.normal(dtype, columns) for _ in range(vectors)]

    return inputs


def _memory_bound() -> Iterator[Case]:
    def layer_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return functional.layer_norm(x, scale.shape, scale, shift)

    def rms_norm(x: Tensor, scale: Tensor) -> Tensor:
        return functional.rms_norm(x, scale.shape, scale, 1e-6)

    kernels: list[tuple[str, Callable[..., Tensor], torch.dtype, int, int]] = [
        ("multiply-add", lambda x, y: 2 * x + y, float32, 2, 0),
        ("bias and GELU", lambda x, bias: functional.gelu(x + bias), bfloat16, 1, 1),
        ("transpose", lambda x: x.t().contiguous(), float32, 1, 0),
        ("row sums", lambda x: x.sum(1), float32, 1, 0),
        ("column sums", lambda x: x.sum(0), float32, 1, 0),
        ("sum of squares", lambda x: (x * x).sum(), float32, 1, 0),
        ("softmax", lambda x: x.softmax(1), float32, 1, 0),
        ("layer norm", layer_norm, float16, 1, 2),
        ("RMS norm", rms_norm, bfloat16, 1, 1),
        ("matrix-vector", torch.mv, bfloat16, 1, 1),
        ("matrix-vector", torch.mv, float32, 1, 1),
        ("row scans", lambda x: x.cumsum(1), float32, 1, 0),
    ]
    for name, function, dtype, count, vectors in kernels:
        inputs, tolerance = _matrices(dtype, count, vectors), TOLERANCES[dtype]
        yield Case(f"{name} {NAMES[dtype]}", function, inputs, tolerance, STREAMING, _all_bytes)


def _irregular() -> Iterator[Case]:
    def lookups(draw: Draw) -> list[Tensor]:
        rows, columns, count = draw.pick((1 << 17, 1024, 1 << 16), (97, 37, 301))
        return [draw.normal(float32, rows, columns), draw.indices(rows, count)]

    def additions(draw: Draw) -> list[Tensor]:
        rows, columns, count = draw.pick((1 << 15, 1024, 1 << 16), (97, 37, 301))
        into, values = (draw.normal(float32, size, columns) for size in (rows, count))
        return [into, draw.indices(rows, count), values]

    yield Case(
        "gather f32",
        lambda table, picks: table[picks],
        lookups,
        0,
        STREAMING,
        lambda _, picks, result: picks.nbytes + 2 * result.nbytes,
        probe="index error",
    )
    yield Case(
        "scatter-add f32",
        lambda into, picks, values: into.index_add(0, picks, values),
        additions,
        TOLERANCES[float32],
        IRREGULAR,
        _all_bytes,
        probe="index error",
    )
    yield Case(
        "one long scan i64",
        lambda x: x.cumsum(0),
        lambda draw: [draw.indices(1000, draw.pick(1 << 25, 100_003))],
        0,
        IRREGULAR,
        _all_bytes,
    )


def _product_flops(_: Tensor, weight: Tensor, *rest: Tensor) -> int:
    return 2 * rest[-1].numel() * weight[0].numel()


def _matmul(
    dtype: torch.dtype,
    sizes: tuple[int, int, int],
    tiles: tuple[Tile, ...] = (),
    ratio: float | None = None,
    tf32: bool = False,
) -> Case:
    def inputs(draw: Draw) -> list[Tensor]:
        # Lines that are aligned at full size stay so, to take the same path through the kernel.
        small = (min(sizes[0], 150), 264, 168) if sizes[2] % 8 == 0 else (131, 67, 99)
        rows, columns, depth = draw.pick(sizes, small)
        return [draw.normal(dtype, rows, depth), draw.weight(dtype, columns, depth)]

    name = f"matmul {'tf32' if tf32 else NAMES[dtype]} {'x'.join(map(str, sizes))}"
    tolerance = TF32_TOLERANCE if tf32 else TOLERANCES[dtype]
    goal = Goal("cuBLAS", ratio)
    return Case(
        name, functional.linear, inputs, tolerance, goal, _product_flops, tf32=tf32, tiles=tiles
    )


def _products() -> Iterator[Case]:
    def layer(draw: Draw) -> list[Tensor]:
        rows, columns, depth = draw.pick((2048, 3072, 768), (70, 136, 72))
        x, weight = draw.normal(float16, rows, depth), draw.weight(float16, columns, depth)
        return [x, weight, draw.normal(float16, columns)]

    def images(dtype: torch.dtype, draw: Draw) -> list[Tensor]:
        batch, side, channels = draw.pick((32, 56, 128), (2, 9, 24))
        x = draw.normal(dtype, batch, side, side, channels)
        return [x, draw.weight(dtype, channels, 3, 3, channels)]

    def convolve(x: Tensor, weight: Tensor) -> Tensor:
        """Channels are last in memory, which is cuDNN's fastest layout too."""
        y = functional.conv2d(x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), padding=1)
        return y.permute(0, 2, 3, 1)

    yield _matmul(bfloat16, (4096, 4096, 4096), HALF_TILES, ratio=0.6)
    yield _matmul(bfloat16, (1024, 1024, 1024))
    yield _matmul(bfloat16, (128, 3072, 768))
    yield _matmul(bfloat16, (8, 4096, 4096))
    yield _matmul(float16, (1023, 1025, 1027))
    yield _matmul(float32, (4096, 4096, 4096), FLOAT_TILES)
    yield _matmul(float32, (4096, 4096, 4096), TF32_TILES, tf32=True)
    yield Case(
        "linear and GELU f16",
        lambda x, weight, bias: functional.gelu(functional.linear(x, weight, bias)),
        layer,
        TOLERANCES[float16],
        EAGER,
        _product_flops,
    )
    for dtype in (float16, float32):
        name, inputs = f"convolution 3x3 {NAMES[dtype]}", functools.partial(images, dtype)
        yield Case(name, convolve, inputs, TOLERANCES[dtype], Goal("cuDNN"), _product_flops)


def _attention(
    name: str,
    dtype: torch.dtype,
    head_size: int,
    group: int = 1,
    is_causal: bool = False,
    is_decoding: bool = False,
    is_masked: bool = False,
    has_variants: bool = False,
) -> Case:
    def inputs(draw: Draw) -> list[Tensor]:
        batch, heads, keys = draw.pick((4, 32, 2048), (1, 2 * group, 147))
        q = draw.normal(dtype, batch, heads, 1 if is_decoding else keys, head_size)
        k, v = (draw.normal(dtype, batch, heads // group, keys, head_size) for _ in range(2))
        return [q, k, v, draw.indices(4, batch, 1, keys, keys) > 0] if is_masked else [q, k, v]

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=is_causal, enable_gqa=group > 1
        )

    def flops(q: Tensor, k: Tensor, *_: Tensor) -> int:
        return (2 if is_causal else 4) * q.numel() * k.shape[2]

    name, goal = f"{name} {NAMES[dtype]} d{head_size}", Goal("SDPA", 0.6)
    tiles = ATTENTION_TILES[head_size] if has_variants else ()
    return Case(name, attend, inputs, TOLERANCES[dtype], goal, flops, tiles=tiles)


def _attentions() -> Iterator[Case]:
    yield _attention("attention", float16, 64, has_variants=True)
    yield _attention("causal attention", bfloat16, 128, is_causal=True, has_variants=True)
    yield _attention("causal grouped attention", bfloat16, 128, group=4, is_causal=True)
    yield _attention("masked attention", float16, 64, is_masked=True)
    yield _attention("grouped decoding", bfloat16, 128, group=4, is_decoding=True)


def _rnn(xs: Any, weight: Any, h: Any) -> Any:
    for x in xs:
        h = np.tanh(weight @ h + x)
    return h


def _rnn_in_torch(xs: Tensor, weight: Tensor, h: Tensor) -> Tensor:
    for x in xs:
        h = torch.addmv(x, weight, h).tanh()
    return h


def _recurrence(total: Any, x: Any, step: Any, trips: int) -> Any:
    for _ in range(trips):
        x = x + step
        total = total + x
    return total


def _whole_programs() -> Iterator[Case]:
    def rows(count: int, draw: Draw) -> list[Tensor]:
        width = draw.pick(1024, 72)
        x = draw.normal(float32, draw.pick(count, count % 101), width)
        return [x, draw.weight(float32, width, width)]

    def scaled(count: int, draw: Draw) -> list[Any]:
        return [draw.normal(float32, count, draw.pick(4099, 37)), 0.75 + count / 100]

    def sequence(draw: Draw) -> list[Tensor]:
        steps, width = draw.pick((1000, 512), (11, 37))
        xs, weight = draw.normal(float32, steps, width), draw.weight(float32, width, width) / 2
        return [xs, weight, draw.normal(float32, width)]

    def progression(draw: Draw) -> list[Any]:
        return [*(draw.normal(float32, draw.pick(1 << 20, 1031)) for _ in range(3)), 1000]

    tolerance = TOLERANCES[float32]
    whole = functools.partial(Case, tolerance=tolerance, goal=EAGER, times_whole_calls=True)
    yield whole(
        "dynamic rows f32",
        lambda x, weight: functional.linear(x.softmax(1), weight).relu() + x,
        functools.partial(rows, 777),
        dynamic={0: {0: "rows"}},
        other_inputs=tuple(functools.partial(rows, count) for count in (1, 0, 30, 4096)),
    )
    yield whole(
        "DLPack in and out f32",
        lambda x: x * 2 + 1,
        lambda draw: [draw.normal(float32, 256, 256)],
        probe="dlpack",
    )
    yield whole("RNN loop f32", _rnn_in_torch, sequence, numpy_source=_rnn)
    yield whole(
        "folded recurrence f32", _recurrence, progression, numpy_source=_recurrence, folds=True
    )
    for kind in ("ptx", "cubin"):
        yield whole(
            f"foreign {kind} kernel f32",
            lambda x, scale: ((x.t() + 1) / 2) ** 2 + x.t() * scale,
            functools.partial(scaled, 777),
            foreign=kind,
            dynamic={0: {0: "rows"}},
            other_inputs=tuple(functools.partial(scaled, count) for count in (1, 0, 30)),
        )
    for name, model in (("MiniLM", MINILM), ("GPT-2", GPT2)):
        for dtype, allowed in MODEL_TOLERANCES.items():
            inputs = functools.partial(model.inputs, dtype=dtype)
            label = f"{name} shape {NAMES[dtype]}"
            yield whole(label, model, inputs, tolerance=allowed, goal=Goal("eager", 2))
    for dtype, cached, allowed in (
        (float32, np.float32, MODEL_TOLERANCES[float32]),
        (float16, np.float16, HALF_DECODING_TOLERANCE),
    ):
        yield whole(
            f"Llama decoding step {NAMES[dtype]}",
            decoding.StepInTorch(),
            functools.partial(decoding.inputs, dtype=dtype),
            tolerance=allowed,
            goal=Goal("eager", 2),
            numpy_source=decoding.Step(cached),
            probe="decoding",
        )


def _users_kernels() -> Iterator[Case]:
    def rows(draw: Draw) -> list[Tensor]:
        return [draw.normal(float32, *draw.pick((16384, 4096), (37, 1031)))]

    def factors(draw: Draw) -> list[Tensor]:
        rows, columns, depth = draw.pick((2048, 2048, 2048), (131, 67, 99))
        return [draw.normal(float32, rows, depth), draw.normal(float32, depth, columns)]

    def heads(draw: Draw) -> list[Tensor]:
        return [draw.normal(float32, *draw.pick((32, 2048, 64), (2, 75, 24))) for _ in range(3)]

    def attend(*operands: Tensor) -> Tensor:
        batched = (x[None] for x in operands)
        return functional.scaled_dot_product_attention(*batched, is_causal=True)[0]

    def leaves(draw: Draw) -> list[Tensor]:
        return [draw.indices(hashing.MODULUS, draw.pick(1 << 20, 16), 8)]

    def words(draw: Draw) -> list[Tensor]:
        return [draw.indices(1 << 32, draw.pick(1 << 22, 2051))]

    def histogram(x: Tensor) -> Tensor:
        bits = (x[:, None] >> torch.arange(32, device=x.device)) & 1
        return bits.sum(1).bincount(minlength=33)

    kernels: list[tuple[str, Callable[..., Tensor], Inputs, float]] = [
        ("softmax", lambda x: x.softmax(1), rows, TOLERANCES[float32]),
        ("matmul", torch.matmul, factors, TOLERANCES[float32]),
        ("attention", attend, heads, TOLERANCES[float32]),
        ("Merkle tree", hashing.merkle_tree, leaves, 0),
        ("assembly and atomics", histogram, words, 0),
    ]
    for name, function, inputs, tolerance in kernels:
        yield Case(f"tc.kernel {name}", function, inputs, tolerance, EAGER, kernel=name)


CASES = {
    case.name: case
    for group in (
        _memory_bound,
        _irregular,
        _products,
        _attentions,
        _whole_programs,
        _users_kernels,
    )
    for case in group()
}
