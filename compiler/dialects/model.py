"""A module with the weights that it names, in memory and as a `.mlir` beside a `.safetensors`."""

import dataclasses
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from mlir import ir

from tensorc.dialects import signatures, traversal, types
from tensorc.dialects.builder import Builder, mlir_type
from tensorc.dialects.context import mlir_context
from tensorc.dialects.diagnostics import CompileError, InvalidOp, blaming
from tensorc.dialects.shapes import DIM_NAMES, KERNEL
from tensorc.dialects.types import Array, DType, TensorType
from tensorc.runtime.artifact import replacing
from tensorc.runtime.signature import Parameter, Signature

INLINE_LIMIT = 256
"""A constant with more elements than this is kept out of the IR, as a weight."""

WEIGHTS_FILE = "tc.weights"
"""A module attribute: the weights' file, relative to the module's own."""
REMARKS = "tc.remarks"
"""A module attribute: what passes have to tell the user."""
SIGNATURE = "tc.signature"
"""A function attribute: its `Signature`, as JSON."""
ARGUMENT_NAME = "tc.name"
STATE = "tc.state"
"""An argument or result attribute: the persistent tensor that it reads or replaces."""
INITIAL = "tc.initial"
"""An attribute of a state argument: the weight that the state starts as."""
IMPLIED_CAST = "tc.implied"
"""An attribute of a float `tc.cast` that only rounds an op's result to fit its destination."""
RECIPES = "recipes"
"""A nested module with one function for each derived weight."""


@dataclasses.dataclass(frozen=True)
class Argument:
    name: str
    dtype: DType
    shape: tuple[int | str, ...]
    """A string names a dynamic size."""


@dataclasses.dataclass(frozen=True)
class State:
    """A tensor that persists between calls."""

    name: str
    initial: Array
    """Over the memory of the source's own tensor, by which entry points share it."""
    owner: Any = None
    """For a source that runs on NumPy: the object that has the tensor as its `data`."""


class Model:
    """All but `save` and `str` must be used inside `mlir_context`."""

    def __init__(self, module: ir.Module | None = None) -> None:
        self.module = ir.Module.create() if module is None else module
        self.weights: dict[str, Array] = {}
        self.attachments: dict[str, bytes] = {}
        """Files for the artifact to carry, such as a tokenizer."""
        self.state: dict[str, State] = {}
        self.constants: list[Array] = []
        """The source's arrays that were read once, while tracing, and so cannot be state."""

    def tensor(self, b: Builder, array: Array, name: str = "constant") -> ir.Value:
        """`array` as a constant if it is small, else as a weight."""
        if array.size > INLINE_LIMIT:
            return self.weight(b, array, name)
        self.constants.append(array)
        return b.constant(array)

    def weight(self, b: Builder, array: Array, name: str) -> ir.Value:
        """`array` as a weight. It is not copied, so it must not change until it is compiled."""
        if self.weights.get(name, array) is not array:
            return self.weight(b, array, f"{name}.{len(self.weights)}")
        self.weights[name] = array
        return b.create("tc.weight", [], name=name, shape=array.shape, dtype=array.dtype)

    def define(
        self,
        arguments: Sequence[Argument],
        body: Callable[[Builder, list[ir.Value]], tuple[Sequence[ir.Value], Signature]],
        name: str = "main",
        state: Sequence[State] = (),
    ) -> None:
        """Add an entry point. `body` builds it, and returns its results and its signature.

        `state` comes last among the arguments, and its new content last among the results.
        """
        dynamic = ir.ShapedType.get_dynamic_size()
        argument_types, attributes = [], []
        for argument in arguments:
            try:
                element = mlir_type(TensorType((1,) * len(argument.shape), argument.dtype))
            except InvalidOp as problem:
                raise CompileError(f"input {argument.name}: {problem}") from None
            sizes = [dynamic if isinstance(size, str) else size for size in argument.shape]
            argument_types.append(ir.RankedTensorType.get(sizes, element.element_type))
            attributes.append({ARGUMENT_NAME: ir.StringAttr.get(argument.name)})
            if dynamic in sizes:
                names = [size if isinstance(size, str) else "" for size in argument.shape]
                attributes[-1][DIM_NAMES] = ir.ArrayAttr.get(list(map(ir.StringAttr.get, names)))
        for kept in state:
            argument_types.append(mlir_type(TensorType(kept.initial.shape, kept.initial.dtype)))
            attributes.append(self.declare(kept))
        with ir.InsertionPoint(self.module.body):
            function = traversal.create_function(name, argument_types, attributes)
        b = Builder(is_limited=True)
        with ir.InsertionPoint(traversal.body(function)):
            results, signature = body(b, list(traversal.body(function).arguments))
        traversal.finish_function(function, results)
        set_signature(function, signature)
        if state:
            mark_results(function, [kept.name for kept in state])

    def declare(self, state: State) -> dict[str, ir.Attribute]:
        """The attributes of an argument that reads `state`."""
        texts, initial = {ARGUMENT_NAME: state.name, STATE: state.name}, f"initial:{state.name}"
        # By its bits, since -0.0 is not how state starts.
        if state.name not in self.state and state.initial.view(f"u{state.initial.itemsize}").any():
            self.weights[initial] = state.initial
        self.state[state.name] = state
        if initial in self.weights:
            texts[INITIAL] = initial
        return {key: ir.StringAttr.get(text) for key, text in texts.items()}

    def __str__(self) -> str:
        with mlir_context():
            return str(self.module)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the module as text, and its weights to a safetensors file beside it."""
        path = Path(path)
        with mlir_context():
            if self.weights:
                beside = path.with_suffix(".safetensors")
                arrays = {name: np.asarray(x, order="C") for name, x in self.weights.items()}
                safetensors.numpy.save_file(arrays, beside)
                self.module.operation.attributes[WEIGHTS_FILE] = ir.StringAttr.get(beside.name)
            text = self.module.operation.get_asm(enable_debug_info=True)
        with replacing(path) as file:
            file.write(f"{text}\n".encode())


def copy_module(module: ir.Module) -> ir.Module:
    copy = ir.Module.create(module.operation.location)
    for name in module.operation.attributes:
        copy.operation.attributes[name] = module.operation.attributes[name]
    for op in traversal.operations(module.body):
        op.clone(ip=ir.InsertionPoint(copy.body))
    return copy


def entry_points(module: ir.Module) -> list[ir.Operation]:
    return [op for op in traversal.functions(module) if not traversal.is_private(op)]


def kernels(module: ir.Module) -> list[ir.Operation]:
    return [op for op in traversal.functions(module) if KERNEL in op.attributes]


def recipes(module: ir.Module) -> dict[str, ir.Operation]:
    holder = recipe_module(module)
    found = [] if holder is None else traversal.operations(traversal.body(holder))
    return {traversal.symbol_name(function): function for function in found}


def recipe_module(module: ir.Module) -> ir.Operation | None:
    nested = [op for op in traversal.operations(module.body) if op.name == "builtin.module"]
    named = [op for op in nested if "sym_name" in op.attributes]
    return next((op for op in named if traversal.symbol_name(op) == RECIPES), None)


def remarks(module: ir.Module) -> list[str]:
    return [remark.value for remark in module.operation.attributes.get(REMARKS) or []]


def add_remark(module: ir.Module, text: str) -> None:
    texts = dict.fromkeys([*remarks(module), text])
    module.operation.attributes[REMARKS] = ir.ArrayAttr.get(list(map(ir.StringAttr.get, texts)))


def argument_name(argument: ir.Value) -> str:
    name = traversal.argument_attribute(argument, ARGUMENT_NAME)
    return f"arg{argument.arg_number}" if name is None else str(name.value)


def argument_state(argument: ir.Value) -> str | None:
    state = traversal.argument_attribute(argument, STATE)
    return None if state is None else str(state.value)


def argument_initial(argument: ir.Value) -> str | None:
    initial = traversal.argument_attribute(argument, INITIAL)
    return None if initial is None else str(initial.value)


def result_states(function: ir.Operation) -> list[str | None]:
    count = len(function.attributes["function_type"].value.results)
    found = function.attributes.get("res_attrs") or [{}] * count
    return [attributes[STATE].value if STATE in attributes else None for attributes in found]


def mark_results(function: ir.Operation, states: Sequence[str | None]) -> None:
    """Name the state that each of the last results replaces."""
    names = [None] * (len(function.attributes["function_type"].value.results) - len(states))
    marks = [{} if x is None else {STATE: ir.StringAttr.get(x)} for x in (*names, *states)]
    function.attributes["res_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, marks)))


def set_signature(function: ir.Operation, signature: Signature) -> None:
    function.attributes[SIGNATURE] = ir.StringAttr.get(json.dumps(dataclasses.asdict(signature)))


def _recorded_signature(function: ir.Operation) -> Signature:
    block = traversal.body(function)
    given = {x.arg_number: x.type for x in block.arguments if argument_state(x) is None}
    try:
        signature = Signature.from_json(json.loads(function.attributes[SIGNATURE].value))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as problem:
        raise InvalidOp(f"{SIGNATURE} is malformed: {problem!r}") from None
    try:
        signatures.check(signature, given, function.attributes["function_type"].value.results)
    except InvalidOp as problem:
        raise InvalidOp(f"{SIGNATURE} is malformed: {problem}") from None
    return signature


def signature_of(function: ir.Operation) -> Signature:
    """The recorded signature; without one, arrays in order and one result or a tuple."""
    if SIGNATURE in function.attributes:
        with blaming(function.location):
            return _recorded_signature(function)
    block = traversal.body(function)
    parameters = [
        Parameter(argument_name(argument), {"kind": "array", "slot": slot})
        for slot, argument in enumerate(block.arguments)
        if argument_state(argument) is None
    ]
    results = [
        {"kind": "array" if types.is_tensor(result.type) else "scalar", "slot": slot}
        for slot, result in enumerate(traversal.terminator(block).operands)
        if result_states(function)[slot] is None
    ]
    tree = results[0] if len(results) == 1 else {"kind": "tuple", "items": results}
    return Signature(parameters, tree)
