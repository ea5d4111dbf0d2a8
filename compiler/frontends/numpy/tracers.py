"""What the user's code holds in place of Python numbers, NumPy scalars and arrays.

Their operators and methods all go to `dispatch.invoke`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from mlir import ir

from tensorc.dialects import composites, dims, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.types import BOOL, F64, I64, DType
from tensorc.frontends.numpy import dispatch, frames, session, storage
from tensorc.frontends.numpy.places import Unavailable
from tensorc.frontends.numpy.session import NeedsPython, Scope
from tensorc.frontends.numpy.storage import Constant, Storage
from tensorc.frontends.numpy.views import View

Bounds: TypeAlias = tuple[int, int]
Kind: TypeAlias = Literal["python", "scalar", "array"]

INT64: Bounds = (-(2**63), 2**63 - 1)
SIZES: Bounds = (0, 2**56)
PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: I64, float: F64}
PYTHON_TYPES = {dtype: python_type for python_type, dtype in PYTHON_DTYPES.items()}

BINARY_OPERATORS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.true_divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
UNARY_OPERATORS = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}

_MAKE_STATIC = "name the input in static=, or compute with arrays instead"

# These methods take the arguments of the NumPy function of the same name.
_LIKE_FUNCTIONS = {
    *("all", "any", "argmax", "argmin", "clip", "cumprod", "cumsum"),
    *("diagonal", "dot", "max", "mean", "min", "prod", "ravel", "repeat", "round", "squeeze"),
    *("std", "sum", "swapaxes", "take", "trace", "var"),
}


@dataclass(frozen=True)
class Form:
    """The type of a value as the user's code sees it."""

    kind: Kind
    dtype: DType
    shape: Shape = ()

    def __str__(self) -> str:
        if self.kind == "python":
            return f"a Python {PYTHON_TYPES[self.dtype].__name__}"
        return str(types.TensorType(self.shape, self.dtype) if self.shape else self.dtype)


@dataclass(frozen=True)
class Rival:
    """What a scalar really is on some path: its type, and its value if that is a constant."""

    form: Form
    value: Any = None


class Dispatched:
    """What NumPy's functions and Python's operators hand to `dispatch.invoke`."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return dispatch.invoke(function, *inputs, **kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return dispatch.invoke(function, *args, **kwargs)


def forward(owner: type, name: str, function: Any, reflected: bool = False) -> None:
    """Give `owner` the method `__name__`."""

    def method(*operands: Any) -> Any:
        return dispatch.invoke(function, *(operands[::-1] if reflected else operands))

    setattr(owner, f"__{name}__", method)


class Tracer(Dispatched):
    form: Form
    scope: Scope

    def emit(self) -> ir.Value:
        """The current value, as a tensor."""
        raise NotImplementedError

    def python_value(self, need: str, advice: str = _MAKE_STATIC) -> Any:
        """The value itself, for Python's `need`; an error if only run time knows it."""
        trace = session.current()
        with frames.here():
            loops = trace.loops_behind([self.emit()])
        if trace.is_without_source and advice == _MAKE_STATIC:
            advice = (
                "this function has no source text to rewrite, so use tc.cond, tc.fori_loop, "
                "tc.while_loop and np.* functions of the inputs, or define it in a file"
            )
        reason = f"{need} needs a value while tracing, but {self.form} is known only at run time"
        raise NeedsPython(f"{reason}; {advice}", loops or ())

    def _check_scope(self) -> None:
        if not self.scope.is_open:
            raise frames.refusal(
                "this value escaped from the traced loop, branch or call that computed it; "
                "pass it out in a variable, tuple, list or dict"
            )

    def __bool__(self) -> bool:
        return bool(self.python_value("Python control flow"))

    def __index__(self) -> int:
        return operator.index(self.python_value("a Python index, count or axis"))

    def __int__(self) -> int:
        return int(self.python_value("a conversion to int"))

    def __float__(self) -> float:
        return float(self.python_value("a conversion to float"))

    def __hash__(self) -> int:
        return hash(self.python_value("a dict key or set item"))

    def __format__(self, spec: str) -> str:
        if session.current().is_describing:
            return repr(self)
        return format(self.python_value("making a string"), spec)

    def __str__(self) -> str:
        return format(self) if session.is_tracing() else repr(self)

    def __repr__(self) -> str:
        return f"<traced {self.form}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.python_value("a real NumPy array"), dtype, copy=copy)

    def __copy__(self) -> Any:
        return dispatch.invoke(np.copy, self) if self.form.kind == "array" else self

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()


for _name in BINARY_OPERATORS:
    forward(Tracer, f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
    forward(Tracer, f"i{_name}", getattr(operator, f"__i{_name}__"))
for _name in (*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS):
    forward(Tracer, _name, getattr(operator, f"__{_name}__"))
for _function in (divmod, round, math.floor, math.ceil, math.trunc):
    forward(Tracer, _function.__name__, _function)
forward(Tracer, "rdivmod", divmod, reflected=True)


Use: TypeAlias = Callable[[Mapping[int, Form]], bool]
"""Whether one use of a number gives the same result once numbers, by `id`, have new forms."""


Overflow: TypeAlias = tuple[ir.Value, ir.Value, ir.Location]
"""An int64 that may have wrapped, its float64 estimate, and the user's line."""


class Number(Tracer):
    """A Python bool, int or float. An int has bounds, and a symbolic value for use as a size."""

    def __init__(self, value: ir.Value | dims.Expr, bounds: Bounds = INT64) -> None:
        trace = session.current()
        self._value = value
        self.scope = trace.scope
        self.form = Form("python", I64 if isinstance(value, dims.Expr) else trace.b.dtype(value))
        self.bounds = (0, 1) if self.form.dtype == BOOL else bounds
        self.uses: list[Use] | None = None
        """Kept for a number that a loop carries, to decide whether it can start in another form."""
        self.updated_in: Scope | None = None
        """Where `+=` or the like was applied, which would have changed an array in place."""
        self.was_stretched = False
        self.implies: list[tuple[Any, Bounds]] = []
        """For a comparison of ints: the bounds that they have whenever it is true."""
        self.overflows: list[Overflow] = []
        """The checks that an int needs. They wait for a use, as a mask takes only its low bits."""
        self._checked_in: Scope | None = None

    @property
    def owed_checks(self) -> list[Overflow]:
        is_checked = self._checked_in is not None and self._checked_in.is_open
        return [] if is_checked else self.overflows

    def note_use(self, use: Use = lambda forms: False) -> None:
        if self.uses is not None:
            self.uses.append(use)
            if self.updated_in is not None:
                self.uses.append(lambda forms: forms[id(self)].kind != "array")

    def emit(self) -> ir.Value:
        self.note_use()
        return self.peek()

    def peek(self) -> ir.Value:
        """`emit`, for a caller that notes the use itself."""
        low_bits = self.low_bits()
        for wrapped, estimate, location in self.owed_checks:
            with location:
                composites.require_unwrapped(session.builder(), wrapped, estimate)
            session.current().overflow_checks += 1
            self._checked_in = session.current().scope
        return low_bits

    def low_bits(self) -> ir.Value:
        """The value, which for an int may have wrapped."""
        self._check_scope()
        if isinstance(self._value, dims.Expr):
            return session.builder().from_dim(self._value)
        return self._value

    def dim(self) -> Dim:
        self._check_scope()
        if isinstance(self._value, dims.Expr):
            return self._value
        b = session.builder()
        return b.dim(b.cast(self.emit(), I64))

    def is_same(self, other: Number) -> bool:
        return isinstance(self._value, dims.Expr) and self._value == other._value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(PYTHON_TYPES[self.form.dtype], name):
            python_type = PYTHON_TYPES[self.form.dtype].__name__
            self.note_use()
            raise AttributeError(f"{python_type!r} object has no attribute {name!r}")
        return getattr(self.python_value(f"the attribute {name}"), name)


def integer(dim: Dim, bounds: Bounds = SIZES) -> Any:
    """`dim` as the Python int that the user's code sees."""
    return dim if isinstance(dim, int) else Number(dim, bounds)


def function_behind(method: str) -> Any:
    """What is traced for an attribute of `np.ndarray`."""
    return getattr(np if method in _LIKE_FUNCTIONS else np.ndarray, method)


class NumpyValue(Tracer):
    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(integer, self.form.shape))

    @property
    def dtype(self) -> DType:
        return self.form.dtype

    @property
    def ndim(self) -> int:
        return len(self.form.shape)

    @property
    def size(self) -> Any:
        return integer(dims.product(self.form.shape))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def T(self) -> Any:
        return dispatch.invoke(np.transpose, self)

    @property
    def mT(self) -> Any:
        return dispatch.invoke(np.swapaxes, self, -1, -2)

    @property
    def device(self) -> str:
        """NumPy's name for it, whatever the target."""
        return "cpu"

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        np.zeros(0).to_device(device, stream=stream)
        return self

    def __array_namespace__(self, *, api_version: Any = None) -> Any:
        return np.zeros(0).__array_namespace__(api_version=api_version)

    def __getitem__(self, key: Any) -> Any:
        return dispatch.invoke(operator.getitem, self, key)

    def __getattr__(self, name: str) -> Any:
        if name in ("real", "imag"):
            return dispatch.invoke(getattr(np, name), self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        method = function_behind(name)
        if not callable(method):
            raise frames.refusal(f"the array attribute {name} is not supported")
        return functools.partial(dispatch.invoke, method, self)


class Scalar(NumpyValue):
    """A NumPy scalar, such as an element of an array. It cannot change."""

    def __init__(self, value: ir.Value) -> None:
        self._value = value
        self.scope = session.current().scope
        self.form = Form("scalar", types.dtype_of(value.type))
        self.rivals: frozenset[Rival] = frozenset()
        self.unrounded: ir.Value | None = None
        """The value as a float64, where this type may have rounded a rival."""

    def emit(self) -> ir.Value:
        self._check_scope()
        return self._value

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(f"'numpy.{self.dtype}' object is not iterable")


class Array(NumpyValue):
    def __init__(self, memory: Storage, view: View | None = None) -> None:
        self.storage = memory
        self.layout = View.whole(memory.shape) if view is None else view
        self.scope = session.current().scope
        self.form = Form("array", memory.dtype, self.layout.shape)
        self.may_be_scalar = False
        """Whether some paths give a NumPy scalar here, and others an array of rank 0."""

    def viewed(self, view: View) -> Array:
        self._check_scope()
        return Array(self.storage, view)

    def note_possible_view(self, other: Array, maker: str) -> None:
        """`other` is held as a copy, where NumPy may have made a view of this array."""
        reason = f"{maker} may or may not share memory with its operand, and one is written"
        for shared in self.storage.reach():
            other.storage.may_share(shared, Unavailable(f"{reason}; use .copy()"))

    @property
    def is_known(self) -> bool:
        return isinstance(self.storage.content, Constant) and self.layout.is_static

    @property
    def is_row_major(self) -> bool:
        """Whether NumPy certainly lays out what it computes from this array in C order."""
        return self.ndim < 2 or (self.storage.is_c_order and self.layout.keeps_axis_order)

    def content(self) -> storage.Content:
        return self.layout.read(self.storage.read()) if self.is_known else self.emit()

    def emit(self) -> ir.Value:
        self._check_scope()
        return self.layout.read(storage.emitted(self.storage.read()))

    def write(self, content: storage.Content) -> None:
        """Replace the elements by those of `content`, which has this shape and dtype."""
        self._check_scope()
        if not self.layout.is_writable:
            raise ValueError("assignment destination is read-only")
        self.layout.write(self.storage, content)

    def python_value(self, need: str, advice: str = _MAKE_STATIC) -> Any:
        return self.known() if self.is_known else super().python_value(need, advice)

    def known(self) -> types.Array:
        """The elements of an array that `is_known`, read-only."""
        content = self.content()
        assert isinstance(content, Constant)
        return content.array

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch.invoke(operator.setitem, self, key, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(dispatch.invoke(np.any, self == item))
