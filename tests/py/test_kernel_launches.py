"""`@tc.kernel`: specialisation, arguments, use in compiled functions, and errors."""

import numpy as np
import pytest

import tensorc as tc
from tensorc import language as tl
from tensorc import pipeline
from tensorc.runtime import InputError, load

pytestmark = pytest.mark.cpu_only
GPU = {"target": "cuda:sm_80", "emulate": True}


def scale(x, out, factor=2, bias=None, BLOCK: tc.constexpr = 8):
    offsets = tl.program_id(0) * BLOCK + np.arange(BLOCK)
    mask = offsets < out.size
    found = tl.load(x, offsets, mask) * factor
    tl.store(out, offsets, found if bias is None else found + tl.load(bias, 0), mask)


scaled = tc.kernel(scale)


def test_only_types_and_constexprs_specialise(monkeypatch):
    builds, build = [], pipeline.build_program
    monkeypatch.setattr(pipeline, "build_program", lambda *x: builds.append(x) or build(*x))

    @tc.kernel
    def fill(out, shift, VALUE: "tc.constexpr"):
        tl.store(out, tl.program_id(0), 1 / np.float64(np.sum(VALUE)) + shift)

    table = np.array([1.0, 3.0])
    for size, value, count in [(2, 2, 1), (5, 2, 1), (2, 0.0, 2), (2, -0.0, 3), (3, table, 4)]:
        fill.on()[size](out := np.zeros(size), size, VALUE=value)
        with np.errstate(divide="ignore"):
            assert (out == 1 / np.float64(np.sum(value)) + size).all() and len(builds) == count
    table[0] = 5
    fill[1](out, 0, table)
    assert out[0] == 1 / 8


@pytest.mark.parametrize("options", [{}, GPU], ids=["cpu", "gpu"])
def test_arrays_of_any_layout_are_written_in_place(options):
    kernel, x = scaled.on(**options), np.arange(12.0).reshape(3, 4)
    memory = np.zeros((4, 6))
    kernel[2](x[::-1], memory[:, ::2].T)
    np.testing.assert_array_equal(memory[:, ::2].T, 2 * x[::-1])
    assert not memory[:, 1::2].any()
    kernel[2](x, swapped := np.zeros((3, 4), ">f8"))
    np.testing.assert_array_equal(swapped, 2 * x)
    # What is only read keeps its content, even where it is the memory that is written.
    line = np.arange(21.0)[None]
    kernel[3](line[:, :-1], line[:, 1:])
    np.testing.assert_array_equal(line[0], [0, *range(0, 40, 2)])
    kernel[0](x, x)
    kernel[1](x[:0], np.zeros((0, 4)))
    assert x[2, 3] == 11


def test_device_arrays_are_written_in_place():
    x = np.arange(12.0).reshape(3, 4)
    on_device = tc.compile(lambda x: x, x, **GPU).to_device(x)
    scaled.on(**GPU)[2](on_device, on_device)
    np.testing.assert_array_equal(on_device.numpy(), 2 * x)


def repeated(x, y, n):
    before = x.copy()
    for trip in range(n):
        scaled[-(-x.size // 8)](x + 1, x, x.max(), np.full(1, trip))
    scaled[1](np.arange(300.0), y[1], 3)
    return before - x


@pytest.mark.parametrize("options", [{}, GPU], ids=["cpu", "gpu"])
def test_inside_a_compiled_function(options):
    x, y = np.linspace(-1, 1, 21), np.zeros((2, 5))
    program = tc.compile(repeated, x[:4], y, 1, dynamic={0: {0: "n"}}, **options)
    wanted = x.copy()
    for trip in range(3):
        wanted = (wanted + 1) * wanted.max() + trip
    np.testing.assert_allclose(program(x, y, 3), np.linspace(-1, 1, 21) - wanted)
    np.testing.assert_allclose(x, wanted)
    np.testing.assert_array_equal(y, [[0] * 5, range(0, 15, 3)])
    assert "scale" in str(program.profile(x, y, 1))


def test_saved_as_text_and_as_an_artifact(tmp_path):
    def tripled(x, count):
        out = np.zeros(count)
        scaled[2](x, out, 3)
        return out

    x = np.arange(11.0)
    tc.trace(tripled, x, 11).save(tmp_path / "a.mlir")
    tc.compile(tmp_path / "a.mlir").save(tmp_path / "a.tcx")
    program = load(tmp_path / "a.tcx")
    np.testing.assert_array_equal(program(x, 9), 3 * x[:9])
    with pytest.raises(InputError, match="offset 11 is out of bounds for x, of 11 elements"):
        program(x, 12)


def test_an_unchecked_kernel_has_no_checks_and_keeps_its_masks():
    unchecked = tc.kernel(checked=False)(scale)

    def doubled(x, out):
        unchecked[2](x, out[:11])

    x, out = np.arange(11.0), np.zeros(16)
    program = tc.compile(doubled, x, out)
    program(x, out)
    np.testing.assert_array_equal(out, [*(2 * x), 0, 0, 0, 0, 0])
    assert not any("out of bounds" in x for x in program._manifest.variants[0].checks)


def test_an_assert_fails_the_launch():
    @tc.kernel
    def positive(x):
        assert tl.load(x, tl.program_id(0)) > 0, "not positive"

    positive[2](np.array([1, 2, 0]))
    with pytest.raises(InputError, match="not positive"):
        positive[3](np.array([1, 2, 0]))


@tc.kernel
def both(x, y):
    tl.store(x, 0, 1)
    tl.store(y, 0, 2)


X = np.zeros((3, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scaled(X, X), "needs a grid"),
        (lambda: scaled[1, 1, 1, 1], "one to three sizes"),
        (lambda: scaled[1.5](X, X), "sizes of a grid are integers"),
        (lambda: scaled[-1](X, X), "got -1 x 1 x 1"),
        (lambda: scaled[2**16, 2**15](X, X), r"2\*\*31 - 1 programs"),
        (lambda: scaled[1](X), "missing a required argument"),
        (lambda: scaled[1](X, X, "two"), "factor is a str"),
        (lambda: scaled[1](X, X, 2**63), "factor must be one int64"),
        (lambda: scaled[1](X.astype(complex), X), "complex128"),
        (lambda: scaled[1](X, np.broadcast_to(X, X.shape)), "out, so it must be writable"),
        (lambda: both[1](X, X[1:]), "x and y, which share memory"),
    ],
)
def test_bad_launches(call, message):
    with pytest.raises(InputError, match=message):
        call()
    assert not X.any()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, n: x[0], r"only by load\(x, offsets\)"),
        (lambda x, n: tl.load(np.arange(3) + x, 0), "an array in memory"),
        (lambda x, n: np.sum(x), "an array in memory"),
        (lambda x, n: tl.load(np.ones(3), 0), "one of the kernel's array arguments"),
        (lambda x, n: tl.load(x, 0), "returns nothing"),
        (lambda x, n: tl.store(x, 0.5, 1), "offsets must be integers"),
        (lambda x, n: tl.store(x, 0, 1, mask=1), "mask must be of bools"),
        (lambda x, n: tl.store(x, np.arange(n), 1), "static shape"),
        (lambda x, n: tl.store(x, 0, np.ones(n).sum()), "make its size a tc.constexpr"),
        (lambda x, n: tl.store(x, np.arange(2**20 + 1), 1), r"at most 2\*\*20"),
        (lambda x, n: tl.store(x, np.arange(3), np.ones(4)), "broadcast"),
        (lambda x, n: tl.atomic_add(x, 0, 1), "32 or 64 bits"),
        (lambda x, n: tl.program_id(3), "axes 0, 1 and 2"),
        (lambda x, n: both[1](x, x), "cannot launch another"),
    ],
)
def test_bad_kernels(body, message):
    with pytest.raises(tc.CompileError, match=message) as caught:
        tc.kernel(body)[1](np.zeros(4, np.int16), 3)
    assert "test_kernel_launches.py" in str(caught.value)


def test_other_compile_errors():
    def captures(x):
        y = x + 1
        tc.kernel(lambda out: tl.store(out, np.arange(4), y))[1](x)

    with pytest.raises(tc.CompileError, match="traced value of its caller"):
        tc.compile(captures, X[0])
    with pytest.raises(tc.CompileError, match="two views of one array"):
        tc.compile(lambda x: both[1](x, x[1:]), X)
    with pytest.raises(tc.CompileError, match="the constexpr BLOCK needs a value"):
        tc.compile(lambda x, n: scaled[1](x, x, BLOCK=n), X, 4)
    with pytest.raises(tc.CompileError, match="only inside a function marked"):
        tl.program_id(0)
    with pytest.raises(tc.CompileError, match="bytes of shared memory"):
        scaled.on("rocm:gfx942")[1](X, X, BLOCK=2**14)
