"""Runs tc, scf and index arithmetic in NumPy, from the op records.

It is the oracle for passes, and it folds constants and weights at compile time. No compiled program
ever calls it.
"""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import grids, nodes, traversal, types
from tensorc.dialects import model as models
from tensorc.dialects.diagnostics import CompileError, InvalidOp, LocatedError, describe_location
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.ops.grids import GRID_RANK
from tensorc.dialects.records import Needs
from tensorc.dialects.types import Array, TensorType
from tensorc.runtime import trees
from tensorc.runtime.errors import InputError

_SCALAR_OPS: dict[str, Callable[..., Any]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.floordivsi": operator.floordiv,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.select": lambda mask, x, y: x if mask else y,
    "tensor.dim": lambda x, axis: x.shape[axis],
}
_SIGNED_COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def evaluate(node: Node, arrays: Sequence[Any]) -> Any:
    """One op on concrete operands. Raises `InvalidOp` where compiled code fails a check."""
    operand_types = [TensorType(np.shape(x), np.asarray(x).dtype) for x in arrays]
    inferred = node.record.infer(Needs(), *operand_types, **node.params)
    with np.errstate(all="ignore"):
        result = node.record.reference(*arrays, **node.params)
        if not isinstance(inferred, TensorType):
            return result
        result = np.asarray(result).astype(inferred.dtype, copy=False)
    assert result.shape == inferred.shape, f"{node.name} and its type rule disagree"
    return result


class Interpreter:
    def __init__(self, module: ir.Module, weights: Mapping[str, Array]) -> None:
        self._weights = weights
        self._recipes = models.recipes(module)
        self._module = module
        """An op does not keep its module alive, and is freed with it."""
        self._program: tuple[int, ...] = ()
        """The position in its grid of the kernel's program that is running."""

    def weight(self, name: str, shape: tuple[int, ...], dtype: types.DType) -> Array:
        """A stored weight, or a derived one, which is computed each time."""
        if name not in self._recipes and name not in self._weights:
            raise CompileError(f"weight {name!r} has no data; is its safetensors file beside it?")
        array = self.call(self._recipes[name], [])[0] if name in self._recipes else None
        array = np.asarray(self._weights[name] if array is None else array)
        if (array.shape, array.dtype.newbyteorder("=")) != (shape, dtype):
            found, wanted = TensorType(array.shape, array.dtype), TensorType(shape, dtype)
            raise CompileError(f"weight {name!r} is {found}, but the module expects {wanted}")
        return array

    def call(self, function: ir.Operation, arguments: Sequence[Any]) -> list[Any]:
        return self._run(traversal.body(function), arguments, {})

    def _launch(self, function: ir.Operation, operands: Sequence[Any]) -> list[Any]:
        """One program after another."""
        arguments, written = list(operands), grids.written(function)
        for position in written:
            arguments[position] = np.array(arguments[position])
        for ids in itertools.product(*map(range, reversed(arguments[:GRID_RANK]))):
            self._program = ids[::-1]
            self.call(function, arguments)
        return [arguments[position] for position in written]

    def _run(
        self, block: ir.Block, arguments: Sequence[Any], values: dict[ir.Value, Any]
    ) -> list[Any]:
        values.update(zip(block.arguments, arguments, strict=True))
        *ops, last = traversal.operations(block)
        # A recipe's tensors are large, so each is dropped after its last use.
        is_flat = block.owner.operation.name == "func.func" and not any(op.regions for op in ops)
        last_users = {x: op for op in (*ops, last) for x in op.operands} if is_flat else {}
        for op in ops:
            try:
                results = self.execute(op, [values[x] for x in op.operands], values)
            except InvalidOp as problem:
                raise InputError(f"{describe_location(op.location)}: {problem}") from None
            values.update(zip(op.results, results, strict=True))
            for operand in set(op.operands):
                if last_users.get(operand) is op:
                    del values[operand]
        return [values[operand] for operand in last.operands]

    def execute(
        self, op: ir.Operation, operands: list[Any], values: dict[ir.Value, Any]
    ) -> list[Any]:
        if op.name == "tc.weight":
            return [self.weight(**nodes.decode(op, values.__getitem__).params)]
        if op.name == "tc.program_id":
            return [self._program[op.attributes["axis"].value]]
        if op.name in OPS:
            node = nodes.decode(op, values.__getitem__)
            found = evaluate(node, operands[: len(node.inputs)])
            return list(found) if node.record.has_mixed_lists else [found][: len(op.results)]
        if op.name in _SCALAR_OPS:
            result = _SCALAR_OPS[op.name](*operands)
            return [(result + 2**63) % 2**64 - 2**63 if type(result) is int else result]
        blocks = traversal.blocks(op)
        match op.name:
            case "arith.constant":
                return [op.attributes["value"].value]
            case "arith.cmpi":
                return [_SIGNED_COMPARISONS[op.attributes["predicate"].value](*operands)]
            case "func.call" if grids.is_launch(op):
                return self._launch(traversal.callee(op), operands)
            case "func.call":
                return self.call(traversal.callee(op), operands)
            case "scf.if":
                taken = blocks[:1] if operands[0] else blocks[1:]
                return self._run(taken[0], [], values) if taken else []
            case "scf.for":
                carried = operands[3:]
                for counter in range(*operands[:3]):
                    carried = self._run(blocks[0], [counter, *carried], values)
                return carried
            case "scf.while":
                while True:
                    goes_on, *carried = self._run(blocks[0], operands, values)
                    if not goes_on:
                        return carried
                    operands = self._run(blocks[1], carried, values)
        raise LocatedError(op.location, f"the interpreter cannot run {op.name}")


def arguments_for(
    function: ir.Operation, leaves: Sequence[Any], weights: Mapping[str, Array]
) -> list[Any]:
    """Those of an entry point's first call: copies of `leaves`, and the state as it starts."""
    arguments = []
    for leaf, formal in zip(leaves, traversal.body(function).arguments, strict=True):
        if (initial := models.argument_initial(formal)) is not None:
            leaf = weights[initial]
        elif models.argument_state(formal) is not None:
            leaf = np.zeros(formal.type.shape)
        is_tensor = types.is_tensor(formal.type)
        arguments.append(np.array(leaf, types.dtype_of(formal.type)) if is_tensor else leaf)
    return arguments


def interpret(model: models.Model, *args: Any, **kwargs: Any) -> Any:
    """Call a model's first entry point as its compiled program would first be called."""
    function = models.entry_points(model.module)[0]
    signature = models.signature_of(function)
    leaves = signature.bind(args, kwargs, len(traversal.body(function).arguments))
    arguments = arguments_for(function, leaves, model.weights)
    results = list(
        map(np.array, Interpreter(model.module, model.weights).call(function, arguments))
    )
    for argument, result in signature.updates:
        np.asarray(leaves[argument])[...] = results[result]
    return trees.unflatten(signature.results, results)
