"""Compile, save, load and run a transformer block and a loop, and compare both with NumPy."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

import tensorc as tc
from tensorc.runtime import load

WIDTH, HEADS, TOKENS = 256, 8, 128


def write_weights(path):
    numbers = np.random.default_rng(0)
    shapes = {
        "qkv": (WIDTH, 3 * WIDTH),
        "out": (WIDTH, WIDTH),
        "up": (WIDTH, 4 * WIDTH),
        "down": (4 * WIDTH, WIDTH),
    }
    weights = {name: numbers.normal(0, 0.05, shape) for name, shape in shapes.items()}
    save_file({name: array.astype(np.float32) for name, array in weights.items()}, path)


def layer_norm(x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def transformer_block(weights):
    def block(x):
        qkv = (layer_norm(x) @ weights["qkv"]).reshape(TOKENS, 3, HEADS, WIDTH // HEADS)
        q, k, v = qkv.transpose(1, 2, 0, 3)
        attended = softmax(q @ k.transpose(0, 2, 1) * (WIDTH // HEADS) ** -0.5) @ v
        x = x + attended.transpose(1, 0, 2).reshape(TOKENS, WIDTH) @ weights["out"]
        return x + gelu(layer_norm(x) @ weights["up"]) @ weights["down"]

    return block


def loop(a, x, y, n):
    for _ in range(n):
        x = x + a
        y = y + x[1]
    return y


def seconds_per_call(function, inputs):
    time.sleep(0.2)  # Lets the other side's idle threads go to sleep.
    times = []
    while len(times) < 3 or sum(times) < 0.3:
        start = time.perf_counter()
        function(*inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def demonstrate(name, function, inputs, tolerance, folder):
    path = folder / f"{function.__name__}.tcx"
    start = time.perf_counter()
    tc.compile(function, *inputs).save(path)
    print(f"{name}: compiled in {time.perf_counter() - start:.1f} s, {path.stat().st_size:,} bytes")
    program = load(path)
    for remark in program.remarks:
        print(f"  {remark}")
    np.testing.assert_allclose(program(*inputs), function(*inputs), rtol=0, atol=tolerance)
    print(f"  matches NumPy {f'within {tolerance}' if tolerance else 'exactly'}")
    theirs, ours = (seconds_per_call(engine, inputs) for engine in (function, program))
    print(f"  NumPy {theirs * 1e3:.3f} ms, tensorc {ours * 1e3:.3f} ms: {theirs / ours:,.1f}x")


def main():
    numbers = np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_weights(folder / "block.safetensors")
        block = transformer_block(load_file(folder / "block.safetensors"))
        tokens = numbers.standard_normal((TOKENS, WIDTH), np.float32)
        demonstrate("Transformer block", block, [tokens], 1e-4, folder)

        a, x = numbers.integers(-100, 100, (2, 8, 64))
        demonstrate("Loop of 100,000 steps", loop, [a, x, np.zeros(64, int), 100_000], 0, folder)


if __name__ == "__main__":
    main()
