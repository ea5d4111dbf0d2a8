"""What a kernel is specialised for, and what its body gets in place of an array."""

from dataclasses import dataclass
from typing import Any, NoReturn

from mlir import ir

from tensorc.dialects import dims
from tensorc.dialects.dims import Shape
from tensorc.dialects.types import DType
from tensorc.frontends.numpy import frames, tracers


@dataclass(frozen=True)
class Passed:
    """An argument whose value comes at run time."""

    kind: tracers.Kind
    dtype: DType
    rank: int = 0


@dataclass(frozen=True)
class Fixed:
    """An argument whose value is compiled in."""

    value: Any


class ArrayArgument:
    """An array in memory. Its sizes are known at run time."""

    # So that NumPy leaves `offsets + array` to `__radd__`.
    __array_ufunc__ = None

    def __init__(self, name: str, value: ir.Value, dtype: DType, shape: Shape) -> None:
        self._name, self._value, self._shape = name, value, shape
        self.dtype, self.ndim = dtype, len(shape)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(tracers.integer, self._shape))

    @property
    def size(self) -> Any:
        return tracers.integer(dims.product(self._shape))

    def __repr__(self) -> str:
        return f"<the array {self._name}>"

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        name = self._name
        raise frames.refusal(
            f"{name} is an array in memory, which a kernel reaches only by load({name}, offsets), "
            f"store({name}, offsets, values) and atomic_add"
        )

    __getitem__ = __setitem__ = __add__ = __radd__ = __mul__ = __rmul__ = __array__ = _refuse


def flat_array(array: object) -> ir.Value:
    if not isinstance(array, ArrayArgument):
        raise frames.refusal(f"expected one of the kernel's array arguments, got {array!r}")
    return array._value
