"""The call of a foreign function, whose declaration is the op's type rule.

Nothing is known of what the function does. So passes keep each call where it is, and never repeat,
merge or drop one, or run it at compile time.
"""

import ast
import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import declarations, dims
from tensorc.dialects.declarations import Declaration, Parameter, Role
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.records import Kind, Needs, Param, define
from tensorc.dialects.types import BOOL, Array, TensorType
from tensorc.runtime.externs import find_function
from tensorc.runtime.manifest import Extern

EXTERN = "tc.extern"

_ROOM = 2**61
"""What a size is computed from stays within this, so that nothing wraps."""
_MAX_THREADS = 1024
_LAUNCH_LIMITS = {
    "blocks along x": 2**31 - 1,
    "blocks along y": 65535,
    "blocks along z": 65535,
    "threads along x": _MAX_THREADS,
    "threads along y": _MAX_THREADS,
    "threads along z": 64,
    "bytes of shared memory": 2**31 - 1,
}


def declaration_of(op: ir.Operation) -> Declaration:
    return declarations.parse(op.attributes["declaration"].value, op.attributes["launch"].value)


class Binding:
    """The sizes of one call."""

    def __init__(
        self, needs: Needs, declared: Declaration, operands: Sequence[TensorType], sizes: Shape
    ) -> None:
        self._needs, self._name = needs, declared.name
        given = declared.having(Role.SIZE)
        needs.that(
            (len(operands), len(sizes)) == (len(declared.operands), len(given)),
            f"{self._name} takes {len(declared.operands)} tensors and {len(given)} sizes",
        )
        self.integers: dict[str, Dim] = {x.name: n for x, n in zip(given, sizes, strict=True)}
        inputs = dict(zip(declared.operands, operands, strict=True))
        fixed = {x.name: x.value for x in declared.parameters if isinstance(x.value, ast.expr)}
        for parameter, found in inputs.items():
            self._check_type(parameter, found)
            for size, dim in zip(parameter.shape, found.shape, strict=True):
                if isinstance(size, ast.Name) and size.id not in fixed:
                    self.integers.setdefault(size.id, dim)
        for name, value in fixed.items():
            self.integers[name] = self._evaluate(value)
        for parameter, found in inputs.items():
            self._check_shape(parameter, found.shape)
        for parameter in declared.parameters:
            if parameter.name in self.integers:
                self._check_fits(parameter)
        self.results = tuple(inputs.get(x) or self._allocated(x) for x in declared.results)
        self.launch = tuple(map(self._evaluate, declared.launch))
        if declared.is_kernel:
            self._check_launch()

    def _check_type(self, parameter: Parameter, found: TensorType) -> None:
        wanted = f"{parameter.dtype}[{', '.join(map(ast.unparse, parameter.shape))}]"
        self._needs.that(
            (found.dtype, found.rank) == (parameter.dtype, len(parameter.shape)),
            f"{parameter.name} of {self._name} must be {wanted}, got {found}",
        )

    def _check_shape(self, parameter: Parameter, shape: Shape) -> None:
        for axis, (size, found) in enumerate(zip(parameter.shape, shape, strict=True)):
            wanted = self._evaluate(size)
            where = f"axis {axis} of {parameter.name} of {self._name}"
            message = f"{where} must have the size {ast.unparse(size)}, which is {{}}, got {{}}"
            self._needs.zero(wanted - found, message, wanted, found)

    def _check_fits(self, parameter: Parameter) -> None:
        value, dtype = self.integers[parameter.name], parameter.dtype
        low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        message = f"{parameter.name} of {self._name} is {{}}, which is out of bounds for {dtype}"
        if isinstance(value, int) or low > -(2**63):
            self._needs.nonnegative(value - int(low), message, value)
        if isinstance(value, int) or high < 2**63 - 1:
            self._needs.nonnegative(int(high) - value, message, value)

    def _allocated(self, parameter: Parameter) -> TensorType:
        shape = tuple(map(self._evaluate, parameter.shape))
        for size in shape:
            message = f"{parameter.name} of {self._name} cannot have the size {{}}"
            self._needs.nonnegative(size, message, size)
        return TensorType(shape, parameter.dtype)

    def _check_launch(self) -> None:
        limits = {**_LAUNCH_LIMITS, "threads in a block": _MAX_THREADS}
        counts = [*self.launch, dims.product(self.launch[3:6])]
        for (what, limit), count in zip(limits.items(), counts, strict=True):
            message = f"{self._name} would have {{}} {what}, and CUDA allows 0 to {limit}"
            self._needs.nonnegative(count, message, count)
            self._needs.nonnegative(limit - count, message, count)

    def _evaluate(self, node: ast.expr) -> Dim:
        match node:
            case ast.Name(name):
                return self.integers[name]
            case ast.UnaryOp(_, operand):
                return -self._evaluate(operand)
            case ast.Call(ast.Name(name), arguments):
                pick = dims.minimum if name == "min" else dims.maximum
                return pick(*map(self._evaluate, arguments))
            case ast.BinOp(left, operator, right):
                return self._arithmetic(self._evaluate(left), operator, self._evaluate(right))
        return int(ast.literal_eval(node))

    def _arithmetic(self, left: Dim, operator: ast.operator, right: Dim) -> Dim:
        if isinstance(operator, ast.FloorDiv | ast.Mod):
            self._needs.nonnegative(right - 1, f"a size of {self._name} divides by {{}}", right)
            return left // right if isinstance(operator, ast.FloorDiv) else left % right
        self._within(left, _ROOM)
        self._within(right, _ROOM)
        if not isinstance(operator, ast.Mult):
            return left + right if isinstance(operator, ast.Add) else left - right
        known, other = (left, right) if isinstance(left, int) else (right, left)
        self._within(other, _ROOM // dims.maximum(dims.maximum(known, -known), 1))
        return left * right

    def _within(self, value: Dim, limit: Dim) -> None:
        for margin in (limit - value, limit + value):
            self._needs.nonnegative(margin, f"a size of {self._name} overflows with {{}}", value)


def _infer(
    needs: Needs, *operands: TensorType, library: str, declaration: str, launch: str, sizes: Shape
) -> tuple[TensorType, ...]:
    return Binding(needs, declarations.parse(declaration, launch), operands, sizes).results


def call_on_arrays(
    *arrays: Any, library: str, declaration: str, launch: str, sizes: Shape
) -> tuple[Array, ...]:
    declared = declarations.parse(declaration, launch)
    if declared.is_kernel:
        raise InvalidOp(f"{declared.name} is a CUDA kernel, which only a compiled program can run")
    inputs = [np.require(x, requirements=["C", "A"]) for x in arrays]
    binding = Binding(Needs(), declared, [TensorType(x.shape, x.dtype) for x in inputs], sizes)
    memory = dict(zip(declared.operands, inputs, strict=True))
    for x, type in zip(declared.results, binding.results, strict=True):
        shape: Any = type.shape
        memory[x] = memory[x].copy() if x in memory else np.zeros(shape, type.dtype)
    for x in declared.having(Role.SIZE, Role.INFERRED, Role.FIXED):
        memory[x] = np.array(binding.integers.get(x.name, x.value), x.dtype)
    _call(find_function(Extern(library, declared.name), None), declared, memory)
    for x in declared.having(Role.STATUS):
        if memory[x]:
            raise InvalidOp(declared.failure(x).format(memory[x]))
    return tuple(memory[x] for x in declared.results)


def _call(address: int, declared: Declaration, memory: dict[Parameter, Array]) -> None:
    def c_type(x: Parameter) -> Any:
        return ctypes.c_void_p if x.is_pointer else np.ctypeslib.as_ctypes_type(x.dtype)

    def passed(x: Parameter) -> Any:
        if x.role is Role.NULL:
            return None
        return memory[x].ctypes.data if x.is_pointer else memory[x].item()

    returned = declared.returned
    result_type = c_type(returned) if returned else None
    prototype = ctypes.CFUNCTYPE(result_type, *map(c_type, declared.parameters))
    value = prototype(address)(*map(passed, declared.parameters))
    if returned:
        memory[returned][...] = value


define(
    name=EXTERN,
    summary="Calls the [foreign function](extern.md#in-the-dialect) that `declaration` describes, "
    "and gives all that it writes.",
    kind=Kind.HOST,
    operands=("*inputs",),
    params={
        "library": Param.TEXT,
        "declaration": Param.TEXT,
        "launch": Param.TEXT,
        "sizes": Param.DIMS,
    },
    infer=_infer,
    reference=call_on_arrays,
    has_effect=True,
    has_mixed_lists=True,
)
