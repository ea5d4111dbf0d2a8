"""`x[mask]`, where only run time knows the mask.

The selection has no fixed shape, so it is held as all the elements beside the mask. That serves
element-wise arithmetic, reductions, and assignment through the same mask.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tensorc.dialects import composites, types
from tensorc.dialects.types import DType
from tensorc.frontends.numpy import dispatch, frames, operands, session
from tensorc.frontends.numpy.tracers import (
    BINARY_OPERATORS,
    COMPARISONS,
    UNARY_OPERATORS,
    Array,
    Dispatched,
    forward,
)


class Masked(Dispatched):
    def __init__(self, elements: Array, mask: Array, ndim: int) -> None:
        """`mask` picks single elements if `ndim` is 1, and else rows. Nothing writes to either."""
        self._elements, self._mask, self.ndim = elements, mask, ndim
        self._location = frames.here()

    @property
    def dtype(self) -> DType:
        return self._elements.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        row = self._elements.shape[1:] if self.ndim > 1 else ()
        return (operands.python_int(self._mask.sum()), *row)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def under(self, mask: Array) -> Array:
        """All the elements, for use beside others that `mask` selects."""
        if mask is not self._mask:
            if mask.ndim != self._mask.ndim:
                self.refuse()
            is_same = np.array_equal(mask, self._mask)
            operands.require(is_same, "selections that are used together need the same mask")
        return self._elements

    def _holding(self, elements: Array) -> Masked:
        return Masked(elements, self._mask, self.ndim)

    def _filled(self, fill: Any) -> Any:
        return np.where(self._mask, self._elements, self.dtype.type(fill))

    def _reduced(self, name: str, fill: Any, axis: Any) -> Any:
        if axis is not None and operands.axes_argument(axis, self.ndim) != (0,):
            self.refuse()
        return getattr(self._filled(fill), name)(axis if self.ndim > 1 else None)

    def sum(self, axis: Any = None) -> Any:
        return self._reduced("sum", 0, axis)

    def prod(self, axis: Any = None) -> Any:
        return self._reduced("prod", 1, axis)

    def any(self, axis: Any = None) -> Any:
        return self._reduced("any", 0, axis)

    def all(self, axis: Any = None) -> Any:
        return self._reduced("all", 1, axis)

    def max(self, axis: Any = None) -> Any:
        return self._reduced("max", self._limits("maximum")[0], axis)

    def min(self, axis: Any = None) -> Any:
        return self._reduced("min", self._limits("minimum")[1], axis)

    def _limits(self, name: str) -> tuple[float, float]:
        operands.require(self._mask.any(), f"an empty selection has no {name}")
        return (-np.inf, np.inf) if types.is_float(self.dtype) else operands.limits(self.dtype)

    def _widened(self) -> Masked:
        if not types.is_float(self.dtype):
            return self.astype(types.F64)
        wide = composites.widen(session.builder(), self._elements.emit())
        return self._holding(operands.new_array(wide))

    def _averaged(self, terms: Masked, axis: Any, ddof: Any = 0) -> Any:
        count = self.size if axis is None else self.shape[0]
        mean = terms.sum(axis) / np.maximum(count - ddof, 0)
        return mean.astype(self.dtype if types.is_float(self.dtype) else types.F64)

    def mean(self, axis: Any = None) -> Any:
        return self._averaged(self._widened(), axis)

    def var(self, axis: Any = None, *, ddof: Any = 0) -> Any:
        wide = self._widened()
        deviations = _mapped(np.subtract, wide, wide.mean(axis))
        return self._averaged(_mapped(np.square, deviations), axis, ddof)

    def std(self, axis: Any = None, *, ddof: Any = 0) -> Any:
        return np.sqrt(self.var(axis, ddof=ddof))

    def astype(self, dtype: Any) -> Masked:
        return self._holding(self._elements.astype(dtype))

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        with frames.here():
            loops = session.current().loops_behind([self._mask.emit()])
        raise session.NeedsPython(
            "indexing with a traced mask gives a shape that depends on the data, so it can only be "
            "reduced, used element by element, or assigned through the same mask; use np.where",
            loops or (),
            self._location,
        )

    __array__ = __bool__ = __len__ = __iter__ = __getitem__ = __setitem__ = __format__ = refuse
    __matmul__ = __rmatmul__ = __float__ = __int__ = __index__ = __str__ = refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        self.refuse()


_REDUCTIONS = {
    getattr(np, name): name
    for name in ("sum", "prod", "any", "all", "max", "min", "mean", "var", "std")
}
_OPERATORS = {
    getattr(operator, f"__{name}__"): name
    for name in (*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS)
    if name != "matmul"
}
_REBINDING = {getattr(operator, f"__i{name}__"): ufunc for name, ufunc in BINARY_OPERATORS.items()}


def _mapped(function: Callable[..., Any], *args: Any) -> Masked:
    first = next(arg for arg in args if isinstance(arg, Masked))

    def elements(arg: Any) -> Any:
        if not isinstance(arg, Masked):
            is_within_row = len(operands.form(operands.operand(arg)).shape) < first.ndim
            return arg if is_within_row else first.refuse()
        if arg.ndim != first.ndim:
            first.refuse()
        # Elements outside the mask must fail no check, such as that of a negative exponent.
        found = arg.under(first._mask)
        return found if types.is_float(arg.dtype) else arg._filled(1)

    return first._holding(dispatch.invoke(function, *map(elements, args)))


def invoke(selection: Masked, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call that has `selection` among its arguments."""
    if function is len:
        return selection.shape[0]
    if function in (isinstance, type):
        return dispatch.HANDLERS[function].run(*args)
    if function is abs:
        function = np.absolute
    is_first = 0 < len(args) <= 2 and args[0] is selection
    if function in _REDUCTIONS and is_first and kwargs.keys() <= {"axis", "ddof"}:
        return getattr(selection, _REDUCTIONS[function])(*args[1:], **kwargs)
    if function in _REBINDING and not isinstance(args[0], Array | Masked):
        function = _REBINDING[function]
    is_ufunc = isinstance(function, np.ufunc) and not function.signature and function.nout == 1
    is_mapping = len(args) == function.nin if is_ufunc else function in (*_OPERATORS, np.clip)
    if is_mapping and not kwargs and any(arg is selection for arg in args):
        return _mapped(function, *args)
    return selection.refuse()


for _function, _name in _OPERATORS.items():
    forward(Masked, _name, _function)
    if _name in BINARY_OPERATORS:
        forward(Masked, f"r{_name}", _function, reflected=True)
        setattr(Masked, f"__i{_name}__", Masked.refuse)
