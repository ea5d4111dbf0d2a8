"""The expressions and statements from which random programs are made.

Each `{field}` is filled in by the method of that name in `_program_fields.Fields`. What NumPy
rejects is dropped, so a template need not say which operands it takes. `x + 0` turns -0.0 into 0.0:
NumPy leaves open which zero a maximum or a sum gives, so that sign must never show.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def is_float(x):
    return np.asarray(x).dtype.kind in "fV"


@dataclass(frozen=True)
class Group:
    weight: int
    templates: list[str]
    ulps: int = 0
    """How far a float result may be from NumPy's, beyond NumPy's own rounding."""
    cancels: bool = False
    """Whether `ulps` count from the largest operand, and not only from the result."""
    takes_large_integers: bool = False
    """Whether a float result is well defined for them too."""
    writes: bool = False
    holds: Callable = lambda result, *operands: True
    """Whether NumPy defines this result."""


def lines(text):
    return [line.strip() for line in text.replace(";", "\n").splitlines() if line.strip()]


def calls(names, arguments):
    return [f"np.{name}({arguments})" for name in names.split()]


def fits(result, x):
    """A float that an integer type cannot hold converts as the machine likes."""
    is_truncated = is_float(x) and result.dtype.kind in "iu"
    return not is_truncated or np.array_equal(np.trunc(np.float64(x)), result)


def is_finite(result, *operands):
    return all(np.isfinite(x).all() for x in operands)


def has_no_nan(result, *operands):
    return not any(np.isnan(x).any() for x in operands)


OPERATORS = "+ + + - - * * * & | ^ << >> < <= > >= == !="
BINARY = [
    *(f"{{a}} {operator} {{operand}}" for operator in OPERATORS.split()),
    *lines("{constant} - {a}; {a} / ({b} + 0); {a} // ({b} + 0); {a} % {b}; {a} // 3; {a} % -3"),
    *calls("maximum minimum fmax fmin fmod heaviside", "{a}, {operand}"),
    *calls("logical_and logical_or logical_xor", "{a}, {b}"),
    *lines("np.where({mask}, {a}, {operand}); np.where({b}, {constant}, {a})"),
]
UNARY = [
    *calls("negative abs sign square floor ceil trunc rint invert logical_not", "{a}"),
    *calls("isnan isinf isfinite isposinf isneginf bitwise_count", "{a}"),
    *lines("""
        np.clip({a}, {constant}, 3); np.clip({a}, {b}, None); {a} ** 2; {a} ** {count}
        np.nan_to_num({a}, nan=1, posinf=2, neginf=-2); np.isclose({a}, {b}); {a} * {b} + {c}
        np.select([{mask}, {b} > 1], [{a}, {c}], 1); np.isin({a}, {any}); np.gcd({a}, {b})
    """),
]
CURVES = [
    *calls("exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh", "{a}"),
    *calls("arcsin arccos arctan arcsinh arccosh arctanh deg2rad", "{a}"),
    *lines("""
        np.hypot({a}, {b}); np.arctan2({a} + 0, {b} + 0); np.power({a} + 0, {b})
        1 / (1 + np.exp(-1.0 * {a})); np.nextafter({a}, {b})
    """),
]
REDUCTIONS = [
    *calls("sum sum sum max min any all ptp count_nonzero nansum", "{a}, {axes}, keepdims={flag}"),
    *calls("argmax argmin", "{a}, {axis}, keepdims={flag}"),
    *calls("cumsum cumsum maximum.accumulate logical_or.accumulate nancumsum", "{a}, {axis}"),
    *lines("""
        np.max({a}, {axes}, initial=1); np.argmax({a}); np.sum({a}, {axes}, where={mask})
        np.prod(np.sign({a}), {axes}); np.cumprod(np.sign({a}), {axis}); np.diff({a}, axis={axis})
        ({a} * {b}).sum({axes}); {a} - {a}.max({axes}, keepdims=True); np.trace({a})
        {a} * {a}.sum(-1, keepdims=True); {a}[{mask}].sum(); np.nanmax({a}, {axes})
        np.bitwise_xor.reduce({a}, {axis}); np.bitwise_or.reduce({a}, {axes})
    """),
]
STATISTICS = [
    *calls("mean mean var std nanmean nanvar nanstd median", "{a}, {axes}, keepdims={flag}"),
    *lines("""
        np.linalg.norm({a}, axis={axis}); np.linalg.vector_norm({a}, axis={axes}, ord=1)
        {a} - {a}.mean({axes}, keepdims=True); np.logaddexp({a}, {b}); np.gradient({a}, axis={axis})
        (lambda e: e / e.sum({axis}, keepdims=True))(np.exp({a} - {a}.max({axis}, keepdims=True)))
    """),
]
INTERPOLATIONS = lines("""
    np.quantile({a}, {quantiles}, {axes}); np.quantile({a}, {quantiles}, method='higher')
    np.interp({a}, np.arange({vector}.size) - 2, {vector})
""")
ORDERING = lines("""
    np.sort({a}, {axis}); np.argsort({a}, {axis}, stable=True); np.sort({a}, None)
    np.searchsorted(np.sort({vector}), {a}, '{side}'); np.digitize({a}, [-2, 0, 0.5, 3])
""")
PRODUCTS = lines("""
    {a} @ {right}; {a} @ {right}; {a} @ {right}; {left} @ {a}; {a} @ {a}.mT; {a}.mT @ {same}
    np.tensordot({a}, {vector}, ({axis}, 0)); np.dot({a}, {right}); np.inner({a}, {same})
    np.vecdot({a}, {same}, axis={axis}); np.outer({a}, {any}); np.kron({a}, {any})
    np.einsum('...i,...i->...', {a}, {b}); np.einsum('ij...,ij...->j', {a}, {same})
    np.einsum('i...,j...->ij...', {a}, {same}); np.convolve({a}.ravel(), {taps}, 'same')
""")
VIEWS = lines("""
    {a}[{key}]; {a}[{key}]; {a}[{key}]; {a}[{key}]; {a}.T; np.transpose({a}, {order})
    np.swapaxes({a}, {axis}, -1); np.moveaxis({a}, {axis}, 0); np.flip({a}, {axes})
    np.expand_dims({a}, {axis}); np.squeeze({a}, {axis}); {a}.reshape({regrouped})
    {a}.reshape({regrouped}); {a}.flatten(); np.rot90({a}, {count})
    np.broadcast_to({a}, {b}.shape); np.broadcast_to({a}, ({any}.shape[0], *{a}.shape))
    np.array_split({a}, 3, {axis})[1]; {a}[{before}{position}]
    np.unstack(np.stack([{a}, {same}], {axis}), axis={axis})[1]
    np.lib.stride_tricks.sliding_window_view({a}, 2, {axis})
    {a}[{before}:{counter} + 1].sum({axis})
""")
COPIES = lines("""
    np.concatenate([{a}, {same}, {a}], {axis}); np.concat([{a}, {a}[{before}1:]], {axis})
    np.concatenate([{a}, {any}], None); np.stack([{a}, {same}], {axis}); np.tile({a}, (2, 1))
    np.repeat({a}, {count}, {axis}); np.roll({a}, {shift}, {axis}); np.roll({a}, {shift})
    np.pad({a}, {widths}); np.pad({a}, {widths}, '{padding}'); np.tril({a}, {shift})
    np.triu({a}); {a}.copy(); np.full_like({a}, {constant}); np.arange({a}.size).reshape({a}.shape)
    np.eye({a}.shape[0], {a}.shape[-1], dtype={dtype}); np.delete({a}, {count}, {axis})
    np.diagonal({a}, {count} - 1).copy()
""")
GATHERS = lines("""
    {a}[{before}{picks}]; np.take({a}, {picks}, {axis}); {a}[{before}{picks}, ..., ::-1]
    np.take_along_axis({a}, np.argsort({same}, {axis}, stable=True), {axis})
    {a}[{integers} % {a}.shape[0], ..., {integers} % -{a}.shape[-1]]
""")
WRITES = [
    *(f"{{target}} {operator}= {{value}}" for operator in "++-*^"),
    *lines("""
        {target}[{key}] = {constant}; {target}[{key}] = {same}[{key}]; {target}[{key}] += 1
        {target}[{key}] -= {same}[{key}]; {target}[...] = {value}; {target}[{mask}] = {constant}
        {target}[{before}1:] = {a}[{before}:-1]; {target}[{before}1:] += {a}[{before}:-1]
        {target}[{mask}] = {same}[{mask}]; {target}[{mask}] += 1; {target}.sort({axis})
        {target}[{mask}] = {same}.flatten()[:np.count_nonzero({mask})]
        {target}[{before}{position}] = +{same}[{before}0]; {target}[{before}{picks}] = {constant}
        {target}[{before}{picks}] = np.flip({same})[{before}{picks}]
        np.maximum({a}, {value}, out={target}); np.add({a}, 1, out={target}, where={mask})
        np.add.at({target}, np.s_[{before}{picks}], {a}.dtype.type(1))
        np.minimum.at({target}, np.s_[{before}{picks}], np.flip({same})[{before}{picks}])
        np.copyto({target}, {value}, where={mask}); {target}.fill({constant})
    """),
]
LAYERS = lines("""
    max_pool({a}, {count} + 1, {stride}); convolve({a}, {filters}, {stride})
    convolve({a}, {filters}, 1)
""")
ATTENTION = ["attend(np.sign({a}), np.sign({same}[..., ::{stride}, :]), {a}[..., ::{stride}, :])"]

GROUPS = [
    Group(14, BINARY, takes_large_integers=True),
    Group(5, UNARY),
    Group(4, ["{a}.astype({dtype})"], takes_large_integers=True, holds=fits),
    Group(1, ["np.copysign({a}, {b} + 0)", "np.signbit({a} + 0)"], holds=has_no_nan),
    Group(4, CURVES, ulps=8),
    Group(10, REDUCTIONS),
    Group(4, STATISTICS, ulps=8, cancels=True),
    Group(1, INTERPOLATIONS, ulps=8, cancels=True, holds=is_finite),
    Group(2, ORDERING),
    Group(7, PRODUCTS),
    Group(12, VIEWS),
    Group(7, COPIES),
    Group(3, GATHERS),
    Group(12, WRITES, writes=True),
    Group(3, LAYERS),
    Group(1, ATTENTION, ulps=16, cancels=True, holds=is_finite),
]
