"""Sorts. All are stable, which is one of the orders that each of NumPy's kinds may give."""

from typing import Any

import numpy as np

from tensorc.dialects import composites
from tensorc.dialects.builder import Value
from tensorc.frontends.numpy import operands, session
from tensorc.frontends.numpy.dispatch import computes, implements
from tensorc.frontends.numpy.tracers import Array


def _along(a: Any, axis: Any, **options: Any) -> tuple[Value, int]:
    # NumPy refuses what it does not know of these.
    np.sort(np.zeros(1), **options)
    a = operands.as_array(a)
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return a.emit(), operands.axis_argument(axis, a.ndim)


@computes(np.argsort, np.ndarray.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a = operands.as_array(a)
    x, axis = _along(a if a.ndim else a.ravel(), axis, kind=kind, stable=stable)
    return operands.new_array(session.builder().sort(x, axis))


@implements(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    b, (x, axis) = session.builder(), _along(a, axis, kind=kind, stable=stable)
    return operands.new_array(composites.take_along(b, x, b.sort(x, axis), axis))


@implements(np.ndarray.sort)
def _sort_in_place(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a.write(_sort(a, operands.axis_argument(axis, a.ndim), kind, stable=stable).emit())


def _check_kth(a: Any, kth: Any, axis: Any) -> None:
    x, axis = _along(a, axis)
    b = session.builder()
    if not np.issubdtype(operands.as_array(kth).dtype, np.integer):
        raise TypeError("Partition index must be integer")
    if b.type(x).size != 0:
        composites.checked_index(b, operands.as_array(kth).emit(), b.shape(x)[axis])


@implements(np.partition)
def _partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    _check_kth(a, kth, axis)
    return _sort(a, axis)


@computes(np.argpartition, np.ndarray.argpartition)
def _argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    _check_kth(a, kth, axis)
    return _argsort(a, axis)
