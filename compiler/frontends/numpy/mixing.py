"""Scalars whose type depends on the path taken, as `max(x[i], 0.1)` does.

Such a scalar is held in one NumPy type and remembers its `rivals`: what it is on other paths. A use
whose value would differ for a rival is made right, checked at run time, or refused.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorc.dialects import types
from tensorc.dialects.builder import Value
from tensorc.dialects.types import BOOL, F64, I64, DType
from tensorc.frontends.numpy import frames, operands, session
from tensorc.frontends.numpy.tracers import COMPARISONS, Form, Number, Rival, Scalar

ADVICE = "give it one type on every path, as float(x), int(x) or np.float32(x) does"

_MAX_CONSTANTS = 4
_WRAPPING = {np.add, np.subtract, np.multiply, np.power, np.square, np.negative, np.absolute}


def rivals_of(value: Any) -> frozenset[Rival]:
    return value.rivals if isinstance(value, Scalar) else frozenset()


def _as_rival(value: Any) -> Rival:
    is_constant = operands.is_python(value) and not isinstance(value, Number)
    return Rival(operands.form(value), value if is_constant else None)


def without_constants(rivals: Iterable[Rival]) -> frozenset[Rival]:
    return frozenset(Rival(rival.form) for rival in rivals)


def _limited(rivals: set[Rival]) -> frozenset[Rival]:
    return without_constants(rivals) if len(rivals) > _MAX_CONSTANTS else frozenset(rivals)


def met(form: Form, sources: Sequence[Any]) -> frozenset[Rival]:
    """The rivals of a value of `form` that is one of `sources`."""
    if form.kind != "scalar":
        return frozenset()
    found = {rival for source in sources for rival in (_as_rival(source), *rivals_of(source))}
    return _limited({rival for rival in found if rival.form != form})


def is_rounded(dtype: DType, rivals: Iterable[Rival]) -> bool:
    """Whether `dtype` is a float that may hold a rival inexactly, where float64 would not."""
    numbers = [rival.value for rival in rivals if rival.form.kind == "python"]
    is_narrow = types.is_float(dtype) and dtype != F64
    return is_narrow and not all(_is_exact(number, dtype) for number in numbers)


def can_stay_unrounded(form: Form, sources: Sequence[Any]) -> bool:
    """Whether a choice between `sources` needs a float64 twin, and can have one."""
    mixed = [x for x in sources if isinstance(x, Scalar) and is_rounded(x.dtype, x.rivals)]
    has_twins = all(x.unrounded is not None for x in mixed)
    return has_twins and is_rounded(form.dtype, met(form, sources))


def at_first_trip(form: Form, initial: Any) -> frozenset[Rival]:
    """A Python number that starts a loop has the loop's type, unless that type would change it."""
    rivals = met(form, [initial]) if operands.is_python(initial) else frozenset()
    require_held(rivals, form.dtype)
    return rivals if is_rounded(form.dtype, rivals) else rivals_of(initial)


def after_loop(initial: Any, end: Any) -> frozenset[Rival]:
    return _limited({*rivals_of(initial), *rivals_of(end)})


def _is_exact(number: Any, dtype: DType) -> bool:
    return number is not None and (number != number or float(dtype.type(number)) == number)


def require_held(rivals: Iterable[Rival], dtype: DType) -> None:
    """Refuse a constant that `dtype` would wrap, or turn into zero or infinity."""
    for number in (rival.value for rival in rivals if rival.value is not None):
        if types.is_float(dtype):
            held = float(dtype.type(number))
            fits = held == number or not (held == 0 or np.isinf(held))
        else:
            low, high = operands.limits(dtype)
            fits = low <= number <= high
        if not fits:
            raise frames.refusal(
                f"this is {number!r} on some paths and a {dtype}, which cannot hold that, on "
                f"others; {ADVICE}"
            )


def require_unrounded(source: Any, value: Value) -> None:
    """`value` is `source` in the type of another path. An integer must not lose digits there."""
    b, dtype = session.builder(), operands.form(source).dtype
    is_converted = dtype.kind in "iu" and b.dtype(value) == F64 and not b.rank(value)
    if is_converted and operands.is_traced(source) and operands.bounds(source)[1] > 2**53:
        b.require(
            b.apply("lt", b.apply("abs", value), 2.0**53),
            f"an integer is too large for the float that another path gives; {ADVICE}",
        )


def widened(value: Scalar, dtype: DType) -> Value:
    """`value`, to be cast to `dtype`."""
    narrow = value.emit()
    if dtype.itemsize <= value.dtype.itemsize or not is_rounded(value.dtype, value.rivals):
        return narrow
    if value.unrounded is None:
        raise frames.refusal(
            f"this value is a Python number on some paths and a {value.dtype} on others, and "
            f"using it as a {dtype} would show the difference; {ADVICE}"
        )
    return value.unrounded


def after_ufunc(
    ufunc: np.ufunc,
    values: Sequence[Any],
    dtypes: Sequence[DType],
    resolve: Callable[[Sequence[Form]], Sequence[DType]],
    has_out: bool,
) -> frozenset[Rival]:
    """Check a ufunc that runs in `dtypes` against every path. Returns the rivals of its result."""
    found: set[Rival] = set()
    choices = [(_as_rival(value), *rivals_of(value)) for value in values]
    for path in itertools.islice(itertools.product(*choices), 1, None):
        is_python = all(side.form.kind == "python" for side in path)
        forms = [side.form for side in path]
        if is_python and dtypes[0] == BOOL and ufunc not in _WRAPPING:
            found.add(Rival(Form("python", BOOL)))
            continue
        try:
            theirs = resolve([_counted(form) for form in forms] if is_python else forms)
        except TypeError:
            continue
        numbers = [side.value for side in path]
        result = Form("python" if is_python else "scalar", theirs[-1])
        if None not in numbers and theirs[-1] != dtypes[-1]:
            found.add(Rival(result, _computed(ufunc, numbers, theirs)))
            continue
        found.add(Rival(result))
        if types.is_float(theirs[0]) and not is_python and theirs[0] != dtypes[0]:
            is_typed = has_out or ufunc in COMPARISONS.values()
            mixed = [side for side, value in zip(path, values, strict=True) if rivals_of(value)]
            if not is_typed or is_rounded(theirs[0], mixed):
                raise frames.refusal(
                    f"{ufunc.__name__} runs in {theirs[0]} on some paths and {dtypes[0]} on "
                    f"others, since an operand is a Python number on some; {ADVICE}"
                )
        elif ufunc in _WRAPPING or ufunc is np.left_shift:
            _require_unwrapped(ufunc, values, path, {theirs[-1], dtypes[-1]})
    require_held(found, dtypes[-1])
    return _limited({rival for rival in found if rival.form != Form("scalar", dtypes[-1])})


def _counted(form: Form) -> Form:
    """Python's arithmetic takes a bool as an int."""
    return Form("python", I64) if form.dtype == BOOL else form


def _computed(ufunc: np.ufunc, numbers: list[Any], dtypes: Sequence[DType]) -> Any:
    try:
        return ufunc(*map(np.array, numbers, dtypes)).item()
    except (ValueError, OverflowError):
        return None


def _require_unwrapped(
    ufunc: np.ufunc, values: Sequence[Any], path: Sequence[Rival], dtypes: set[DType]
) -> None:
    """Fail the call if the operands may be those of `path`, and just one of `dtypes` wraps."""
    b = session.builder()
    narrow = [dtype for dtype in dtypes if dtype.kind in "biu" and dtype != I64]
    if len(dtypes) == 1 or not narrow:
        return
    lows, highs = zip(*map(operands.limits, narrow), strict=True)
    wide = [operands.result(b.cast(operands.tensor(value), F64)) for value in values]
    exact = wide[0] * 2.0 ** wide[1] if ufunc is np.left_shift else ufunc(*wide)
    wraps = (exact < max(lows)) | (exact > min(highs))
    for value, side, number in zip(values, path, wide, strict=True):
        if rivals_of(value) and side.value is not None:
            wraps = wraps & (number == side.value)
    operands.require(
        ~wraps.any(),
        f"{ufunc.__name__} overflows {narrow[0]}, which is its type on some paths only; {ADVICE}",
    )
