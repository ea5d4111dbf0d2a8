"""Python's own functions on traced values: the builtins, and the module `math`."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorc.dialects.builder import Value
from tensorc.dialects.types import BOOL, F64, I64, DType
from tensorc.frontends.numpy import (
    arithmetic,
    calls,
    forms,
    frames,
    mixing,
    operands,
    session,
    ufunc_code,
)
from tensorc.frontends.numpy.branches import choose
from tensorc.frontends.numpy.dispatch import implements, invoke
from tensorc.frontends.numpy.iterables import Range
from tensorc.frontends.numpy.masking import Masked
from tensorc.frontends.numpy.operands import is_traced
from tensorc.frontends.numpy.tracers import INT64, PYTHON_TYPES, Array, Number, Scalar, Tracer

_unfolded = functools.partial(implements, folds=False, keeps_order=False)


def _single(x: Tracer, wanted: DType) -> Value:
    if x.form.shape:
        raise TypeError(f"only an array of rank 0 converts to a Python number, not {x.form}")
    return mixing.widened(x, wanted) if isinstance(x, Scalar) else x.emit()


@implements(float)
def _float(x: Tracer) -> Any:
    return Number(session.builder().cast(_single(x, F64), F64))


@implements(int)
def _int(x: Tracer) -> Any:
    if isinstance(x, Number) and x.form.dtype != F64:
        return operands.python_int(x)
    low, high = operands.limits(x.form.dtype) if x.form.dtype.kind in "biu" else INT64
    return Number(operands.fitted(_single(x, I64), (low, high), I64), (low, min(high, INT64[1])))


_unfolded(bool)(lambda x=False: operands.truth(x))
_unfolded(operator.index)(operands.python_int)
_unfolded(operator.not_)(operands.negation)
_unfolded(abs)(lambda x: abs(x))
_unfolded(pow)(lambda base, exp, mod=None: pow(base, exp, mod))


@implements(np.ndarray.item)
def _item(a: Any) -> Any:
    a = operands.as_array(a).reshape(())
    return operands.truth(a) if a.dtype == BOOL else (_int if a.dtype.kind in "iu" else _float)(a)


@implements(np.ndarray.tolist)
def _tolist(a: Any) -> Any:
    return [_tolist(row) for row in a] if a.ndim else _item(a)


@_unfolded(len)
def _len(x: Any) -> Any:
    if isinstance(x, Range):
        return x.items.length()
    return x.shape[0] if isinstance(x, Array) and x.ndim else len(x)


def _real_type(x: Any) -> type:
    if isinstance(x, Number):
        x.note_use()
        return PYTHON_TYPES[x.form.dtype]
    if isinstance(x, Tracer):
        return np.ndarray if x.form.kind == "array" else x.form.dtype.type
    if isinstance(x, Masked):
        return np.ndarray
    return range if isinstance(x, Range) else type(x)


_unfolded(type)(lambda *args: _real_type(args[0]) if len(args) == 1 else type(*args))


@_unfolded(isinstance)
def _isinstance(x: Any, classes: Any) -> bool:
    is_ours = isinstance(x, Tracer | Range | Masked)
    return issubclass(_real_type(x), classes) if is_ours else isinstance(x, classes)


@_unfolded(hasattr)
def _hasattr(x: Any, name: str) -> bool:
    return hasattr(_real_type(x) if isinstance(x, Tracer) else x, name)


@implements(np.isscalar)
def _isscalar(element: Any) -> bool:
    return isinstance(element, Tracer) and _real_type(element) is not np.ndarray


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> Any:
    def example(x: Any) -> Any:
        return _real_type(x)() if isinstance(x, Number) else x.dtype if is_traced(x) else x

    return np.result_type(*map(example, arrays_and_dtypes))


def _by_dtype(query: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    return query(operands.example(x), *args, **kwargs)


implements(np.can_cast)(
    lambda from_, to, casting="safe": _by_dtype(np.can_cast, from_, to, casting)
)
for _query in (np.finfo, np.iinfo, np.iscomplexobj, np.isrealobj):
    implements(_query)(functools.partial(_by_dtype, _query))


def _pick(name: str, best: Any, other: Any) -> Any:
    """One step of `min` or `max`, which keeps `best` unless `other` beats it."""
    if arithmetic.is_int(best) and arithmetic.is_int(other):
        return arithmetic.extreme(name, best, other)
    wins = operands.truth(other < best if name == "min" else other > best)
    form = forms.common(best, other)
    if isinstance(wins, bool) or form is None or form.kind == "array":
        return choose(wins, lambda: other, lambda: best)
    b, sides = session.builder(), (other, best)
    rivals = mixing.met(form, sides)
    mixing.require_held(rivals, form.dtype)
    tensors = [operands.tensor(side, form.dtype) for side in sides]
    picked = operands.wrap(b.select(wins.emit(), *tensors), form.kind)
    for side, value in zip(sides, tensors, strict=True):
        mixing.require_unrounded(side, value)
    if rivals:
        picked.rivals = rivals
        if mixing.can_stay_unrounded(form, sides):
            picked.unrounded = b.select(wins.emit(), *(operands.tensor(x, F64) for x in sides))
    return picked


def _pick_by_key(name: str, best: tuple[Any, Any], other: tuple[Any, Any]) -> Any:
    wins = other[0] < best[0] if name == "min" else other[0] > best[0]
    return choose(wins, lambda: other, lambda: best)


def _extreme_of(name: str) -> Callable[..., Any]:
    builtin = min if name == "min" else max
    absent = object()

    def extreme(*args: Any, key: Any = None, default: Any = absent) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        if not items and default is not absent:
            return default
        if key is not None and items:
            pairs = [(calls.call(key, item), item) for item in items]
            return functools.reduce(functools.partial(_pick_by_key, name), pairs)[1]
        if not any(map(is_traced, items)):
            return builtin(items)
        return functools.reduce(functools.partial(_pick, name), items)

    return extreme


_unfolded(min)(_extreme_of("min"))
_unfolded(max)(_extreme_of("max"))


def _quantifier(decisive: bool, items: Any) -> Any:
    """`any`, which a true item decides, or `all`, which a false one does."""
    if isinstance(items, Array) and items.ndim == 1:
        return operands.truth(items.any() if decisive else items.all())
    outcome: Any = not decisive
    for item in map(operands.truth, items):
        if item is decisive:
            return decisive
        outcome = (outcome | item) if decisive else (outcome & item)
    return outcome


_unfolded(any)(functools.partial(_quantifier, True))
_unfolded(all)(functools.partial(_quantifier, False))


@_unfolded(sum)
def _sum(iterable: Any, start: Any = 0) -> Any:
    has_rows = isinstance(iterable, Array) and iterable.form.shape[:1] not in ((), (0,))
    if has_rows and is_traced(iterable):
        dtype = operands.result_type([iterable.form, operands.form(operands.operand(start))])
        return start + iterable.sum(0, dtype)
    return sum(iterable, start)


@implements(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _whole(np.rint, number)
    if isinstance(number, Number):
        raise frames.refusal("round(x, ndigits) is not supported on a Python number; use np.round")
    return np.round(number, ndigits)


def _whole(rounding: np.ufunc, x: Any) -> Any:
    return _int(x if x.form.dtype.kind in "biu" else rounding(x))


for _function, _rounding in ((math.floor, np.floor), (math.ceil, np.ceil), (math.trunc, np.trunc)):
    implements(_function)(functools.partial(_whole, _rounding))


def _math(name: str, code: Callable[..., Value], *args: Any) -> Any:
    inputs = [operands.tensor(invoke(float, x)) for x in args]
    value = code(session.builder(), *inputs)
    if name not in _NEVER_RAISE:
        arithmetic.require_in_domain(f"math.{name}", value, *inputs)
    return Number(value)


_NEVER_RAISE = {"tanh", "atan", "atan2", "asinh", "erf", "fabs", "copysign", "cbrt", "hypot"}
_NEVER_RAISE |= {"isnan", "isinf", "isfinite", "degrees", "radians"}
_SAME_NAMES = ["sqrt", "exp", "expm1", "exp2", "log1p", "log2", "log10", "sin", "cos", "tan"]
_SAME_NAMES += ["sinh", "cosh", "tanh", "fabs", "copysign", "cbrt", "hypot", "fmod", "isnan"]
_SAME_NAMES += ["isinf", "isfinite", "degrees", "radians"]
_INVERSES = ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]

for _name, _code in {
    **{name: ufunc_code.CODE[name] for name in _SAME_NAMES},
    **{f"a{name}": ufunc_code.CODE[f"arc{name}"] for name in _INVERSES},
    "erf": lambda b, x: b.apply("erf", x),
}.items():
    implements(getattr(math, _name))(functools.partial(_math, _name, _code))


@implements(math.log)
def _log(x: Any, base: Any = None) -> Any:
    if base is not None:
        return invoke(math.log, x) / invoke(math.log, base)
    return _math("log", ufunc_code.CODE["log"], x)


@implements(math.pow)
def _pow(x: Any, y: Any) -> Any:
    return arithmetic.float_power(invoke(float, x), invoke(float, y))


_unfolded(math.prod)(lambda iterable, start=1: math.prod(iterable, start=start))
