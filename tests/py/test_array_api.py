"""Each name of the array API standard (2025.12) is right against NumPy, or refused with a reason.

The standard's constants and dtypes are NumPy's own objects, and need no tracing.
"""

import operator

import numpy as np
import pytest
from numpy_support import Interpreted, check, floats, integers

import tensorc as tc

ONE_FLOAT = """
    abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor imag isfinite isinf
    isnan log log1p log2 log10 logical_not negative positive real reciprocal round sign signbit sin
    sinh square sqrt tan tanh trunc
"""
TWO_FLOATS = """
    add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal
    logaddexp logical_and logical_or logical_xor maximum minimum multiply nextafter not_equal pow
    remainder subtract
"""
TWO_INTEGERS = "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor"
ALONG_AN_AXIS = """
    all any argmax argmin argsort count_nonzero cumulative_prod cumulative_sum diff expand_dims flip
    max mean min prod sort std sum unstack var fft.fftshift fft.ifftshift
    linalg.vector_norm
"""
OTHERS = """
    arange asarray empty empty_like eye from_dlpack full full_like linspace meshgrid ones ones_like
    tril triu zeros zeros_like astype can_cast finfo iinfo isdtype result_type bitwise_invert clip
    take take_along_axis __array_namespace_info__ matmul matrix_transpose tensordot vecdot
    broadcast_arrays broadcast_shapes broadcast_to concat moveaxis permute_dims repeat reshape roll
    squeeze stack tile nonzero searchsorted where isin unique_all unique_counts unique_inverse
    unique_values
"""
LINALG = """
    cholesky cross det diagonal eig eigh eigvals eigvalsh inv matmul matrix_norm matrix_power
    matrix_rank matrix_transpose outer pinv qr slogdet solve svd svdvals tensordot trace vecdot
"""
FFT = "fft ifft fftn ifftn rfft irfft rfftn irfftn hfft ihfft fftfreq rfftfreq"

REFUSED = {
    "depends on the data; keep the shape and use a mask": """
        nonzero unique_all unique_counts unique_inverse unique_values
    """,
    "needs complex numbers": """
        fft.fft fft.ifft fft.fftn fft.ifftn fft.rfft fft.irfft fft.rfftn fft.irfftn fft.hfft
        fft.ihfft linalg.eig linalg.eigvals
    """,
    "needs eigenvalues or singular values": """
        linalg.eigh linalg.eigvalsh linalg.matrix_rank linalg.pinv linalg.svd linalg.svdvals
    """,
}
REASONS = {name: reason for reason, names in REFUSED.items() for name in names.split()}


def definite(x):
    return x.mT @ x + np.eye(3, dtype=x.dtype)


# `f` is the function, `x` a float32 matrix with three columns, and `i` has integers from 0 to 2.
CALLS = {
    **dict.fromkeys(ONE_FLOAT.split(), lambda f, x, i: f(x)),
    **dict.fromkeys(TWO_FLOATS.split(), lambda f, x, i: (f(x, x[::-1]), f(2, x))),
    **dict.fromkeys(TWO_INTEGERS.split(), lambda f, x, i: (f(i - 1, i[::-1]), f(i, 1))),
    **dict.fromkeys(ALONG_AN_AXIS.split(), lambda f, x, i: (f(x, axis=1), f(i, axis=-1))),
    **dict.fromkeys(["std", "var"], lambda f, x, i: f(x, axis=0, correction=1, keepdims=True)),
    **dict.fromkeys(["zeros", "ones"], lambda f, x, i: f(x.shape, dtype=i.dtype, device=x.device)),
    **dict.fromkeys(["zeros_like", "ones_like"], lambda f, x, i: f(x, device=x.device)),
    **dict.fromkeys(["tril", "triu"], lambda f, x, i: f(x, k=-1)),
    **dict.fromkeys(["matmul", "linalg.matmul"], lambda f, x, i: f(x, i.mT)),
    **dict.fromkeys(["matrix_transpose", "linalg.matrix_transpose"], lambda f, x, i: f(x[None])),
    **dict.fromkeys(["tensordot", "linalg.tensordot"], lambda f, x, i: f(x, x.T, axes=1)),
    **dict.fromkeys(["vecdot", "linalg.vecdot"], lambda f, x, i: (f(x, x[0]), f(x, i, axis=0))),
    **dict.fromkeys(["fft.fftshift", "fft.ifftshift"], lambda f, x, i: (f(x), f(x, axes=0))),
    **dict.fromkeys(["fft.fftfreq", "fft.rfftfreq"], lambda f, x, i: f(len(x), d=0.5)),
    **dict.fromkeys(["linalg.det", "linalg.slogdet"], lambda f, x, i: f(-definite(x))),
    "__array_namespace_info__": lambda f, x, i: x.astype(f().default_dtypes()["real floating"]),
    "arange": lambda f, x, i: f(1, x.size, 2, dtype=x.dtype, device=x.device),
    "asarray": lambda f, x, i: (f(x, dtype=np.float64, copy=True), f([x[0, 0], 2])),
    "astype": lambda f, x, i: f(x, np.int16, copy=False),
    "bitwise_invert": lambda f, x, i: (f(i), f(x > 0)),
    "broadcast_arrays": lambda f, x, i: f(x[:, :1], i[0]),
    "broadcast_shapes": lambda f, x, i: f(x.shape, (2, 1, 1)),
    "broadcast_to": lambda f, x, i: f(x, (2, *x.shape)),
    "can_cast": lambda f, x, i: (f(x, np.float64), f(x, i.dtype), f(i.dtype, x.dtype)),
    "clip": lambda f, x, i: (f(x, -1, i), f(i, None, 1)),
    "concat": lambda f, x, i: (f([x, i], axis=1), f([x, x[0]], axis=None)),
    "diff": lambda f, x, i: f(x, axis=0, n=2, prepend=1.0, append=i),
    "empty": lambda f, x, i: f(x.shape, dtype=x.dtype).shape,
    "empty_like": lambda f, x, i: f(x).shape,
    "eye": lambda f, x, i: f(len(x), 3, k=1, dtype=x.dtype),
    "finfo": lambda f, x, i: x * f(x.dtype).eps,
    "from_dlpack": lambda f, x, i: f(x) + 1,
    "full": lambda f, x, i: f(x.shape, x[0, 0]),
    "full_like": lambda f, x, i: f(i, 7),
    "iinfo": lambda f, x, i: f(i.dtype).max - i,
    "isdtype": lambda f, x, i: (f(x.dtype, "real floating"), f(i.dtype, "bool")),
    "isin": lambda f, x, i: (f(i, i[0, :1]), f(x, x[1:], invert=True)),
    "linspace": lambda f, x, i: f(0, x[0, 0], len(x), endpoint=False),
    "meshgrid": lambda f, x, i: f(x[0], i[:, 0], indexing="ij"),
    "moveaxis": lambda f, x, i: f(x[None], 0, -1),
    "permute_dims": lambda f, x, i: f(x[None], (2, 0, 1)),
    "repeat": lambda f, x, i: (f(x, 2, axis=0), f(x, np.array([0, 2, 1]), axis=1)),
    "reshape": lambda f, x, i: (f(x, (3, -1)), f(x.T, (-1,), copy=True), f(x, -1, copy=False)),
    "result_type": lambda f, x, i: x.astype(f(x, i, 1)),
    "roll": lambda f, x, i: f(x, (1, -1), axis=(0, 1)),
    "searchsorted": lambda f, x, i: (
        f(np.sort(i[:, 0]), i, side="right"),
        f(x[0], x, sorter=x[0].argsort()),
    ),
    "squeeze": lambda f, x, i: f(x[:, :1], axis=1),
    "stack": lambda f, x, i: f([x, i], axis=-1),
    "take": lambda f, x, i: f(x, i[0] - 1, axis=1),
    "take_along_axis": lambda f, x, i: f(x, i, axis=1),
    "tile": lambda f, x, i: f(x, (2, 1, 2)),
    "where": lambda f, x, i: f(x > 0, x, 1.5),
    "linalg.cholesky": lambda f, x, i: (f(definite(x)), f(definite(x), upper=True)),
    "linalg.cross": lambda f, x, i: (f(x, i), f(x.T, i.T, axis=0)),
    "linalg.diagonal": lambda f, x, i: f(x[None], offset=1),
    "linalg.inv": lambda f, x, i: (f(definite(x)), f(definite(i)[None])),
    "linalg.matrix_norm": lambda f, x, i: (f(x), f(i, ord=-1), f(x, ord=np.inf, keepdims=True)),
    "linalg.matrix_power": lambda f, x, i: (f(definite(i), 3), f(definite(x), -2)),
    "linalg.outer": lambda f, x, i: f(x[0], i[:, 0]),
    "linalg.qr": lambda f, x, i: (f(x), f(x, mode="complete").R, f(x.T, mode="r")),
    "linalg.solve": lambda f, x, i: (f(definite(x), x[0]), f(definite(x), i.T)),
    "linalg.trace": lambda f, x, i: f(x[None], offset=-1),
    "linalg.vector_norm": lambda f, x, i: (f(x), f(x, axis=(0, 1), ord=3), f(i, axis=0, ord=0)),
}
NAMES = [
    *" ".join([ONE_FLOAT, TWO_FLOATS, TWO_INTEGERS, ALONG_AN_AXIS, OTHERS]).split(),
    *(f"linalg.{name}" for name in LINALG.split()),
    *(f"fft.{name}" for name in FFT.split()),
]
INPUTS = [(floats(n, 3), integers(n, 3, dtype=np.int32, low=0, high=3)) for n in (5, 2)]
ROWS = {0: {0: "rows"}, 1: {0: "rows"}}


def calling(names):
    def function(x, i):
        xp = x.__array_namespace__()
        return [CALLS[name](operator.attrgetter(name)(xp), x, i) for name in names]

    return function


def test_every_name_is_accounted_for():
    assert sorted(NAMES) == sorted([*CALLS, *REASONS])


@pytest.mark.parametrize("name", NAMES)
def test_right_or_refused(name):
    if not hasattr(np, name.partition(".")[0]):
        pytest.skip("this NumPy is too old")
    if name in CALLS:
        check(calling([name]), *INPUTS, dynamic=ROWS, compiled=False)
        return
    function = operator.attrgetter(name)(np)
    with pytest.raises(tc.CompileError, match=f"np.{name} .*{REASONS[name]}"):
        Interpreted(lambda x: function(x), floats(3, 3))


@pytest.mark.slow
@pytest.mark.parametrize("part", range(8))
def test_compiled(part):
    check(calling(list(CALLS)[part::8]), *INPUTS, dynamic=ROWS)


def test_the_attributes_of_an_array():
    def f(x):
        moved = x.to_device(x.device)
        return moved.T, x[None].mT, x.ndim, x.shape, x.size, x[0, 0].T, x[0, 0].squeeze()

    check(f, INPUTS[0][:1], dynamic={0: {0: "rows"}}, compiled=False)
