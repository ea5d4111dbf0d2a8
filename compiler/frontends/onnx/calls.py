"""One node as its converter sees it, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import onnx
from onnx import AttributeProto

from tensorc.dialects import types
from tensorc.dialects.builder import Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.types import Array, DType
from tensorc.frontends.onnx import tensors
from tensorc.frontends.onnx.tensors import Item, Stored

if TYPE_CHECKING:
    from tensorc.frontends.onnx.graphs import Scope

MAX_SIZES = 4096
"""The most elements of an input that lists sizes."""

CONVERTERS: dict[tuple[str, str], Callable[[Call], Any]] = {}
"""By (domain, op type). A converter returns its node's output, or a list or tuple of them."""

_Converter = TypeVar("_Converter", bound="Callable[[Call], Any]")


def converts(*op_types: str, domain: str = "") -> Callable[[_Converter], _Converter]:
    def register(converter: _Converter) -> _Converter:
        for op_type in op_types:
            assert (domain, op_type) not in CONVERTERS, f"{op_type} has two converters"
            CONVERTERS[domain, op_type] = converter
        return converter

    return register


@dataclass(frozen=True)
class Attribute:
    proto: AttributeProto
    scope: Scope
    """Where it was written, which is what a graph in it can see."""


class Call:
    """A converter refuses by raising `InvalidOp`, and the error then names the node."""

    def __init__(
        self,
        scope: Scope,
        node: onnx.NodeProto,
        schema: onnx.defs.OpSchema | None,
        opset: int,
        inputs: list[Item],
        attributes: Mapping[str, Attribute],
    ) -> None:
        self.scope, self.node, self.schema, self.opset = scope, node, schema, opset
        self.inputs, self.attributes = inputs, attributes
        self.b = scope.session.b
        self.op_type: str = node.op_type
        self.input_count, self.output_count = len(inputs), len(node.output)

    def wants(self, position: int) -> bool:
        return position < self.output_count and bool(self.node.output[position])

    def expand(self) -> list[Item]:
        """The outputs, by the function that defines the op in its schema."""
        return self.scope.expand(self)

    # Attributes

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or else the schema's default, or else `default`."""
        if name in self.attributes:
            return self._decode(self.attributes[name].proto)
        declared = self.schema.attributes.get(name) if self.schema else None
        if declared is None or not declared.default_value.type:
            return default
        return self._decode(declared.default_value)

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        if value is None:
            raise InvalidOp(f"the attribute {name} is missing")
        return value

    def _decode(self, attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case AttributeProto.TENSOR:
                return self.scope.session.storage.array(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.scope.session.storage.dense(attribute.sparse_tensor)
        return onnx.helper.get_attribute_value(attribute)

    # Inputs

    def has(self, position: int) -> bool:
        return position < self.input_count and self.inputs[position] is not None

    def tensor(self, position: int) -> Value:
        return self.scope.session.tensor(self._tensor_item(position))

    def optional(self, position: int) -> Value | None:
        return self.tensor(position) if self.has(position) else None

    def tensors(self) -> list[Value]:
        return [self.tensor(position) for position in range(self.input_count)]

    def input_dtype(self, position: int) -> DType:
        item = self._tensor_item(position)
        return item.array.dtype if isinstance(item, Stored) else self.b.dtype(item)

    def shape(self, position: int) -> Shape:
        item = self._tensor_item(position)
        return item.array.shape if isinstance(item, Stored) else self.b.shape(item)

    def known(self, position: int) -> Array | None:
        """An input's value, if it is given and depends on no input of the model."""
        if not self.has(position):
            return None
        item = self._tensor_item(position)
        return item.array if isinstance(item, Stored) else self.scope.session.contents.known(item)

    def constant(self, position: int) -> Array:
        """An input whose value the compiler cannot do without."""
        item = self._tensor_item(position)
        array = item.array if isinstance(item, Stored) else self.scope.session.contents.needed(item)
        if array is None:
            raise InvalidOp(
                f"{self._describe(position)} must be known at compile time; "
                "make it an initializer, or name the input that it comes from in `static`"
            )
        return array

    def ints(self, position: int) -> list[int]:
        return [int(number) for number in self.constant(position).flat]

    def sizes(self, position: int) -> list[Dim]:
        """An integer input's elements: numbers, symbolic sizes, or values read at run time."""
        item = self._tensor_item(position)
        count = item.array.size if isinstance(item, Stored) else self.b.type(item).size
        if not isinstance(count, int):
            raise InvalidOp(f"{self._describe(position)} needs a static length, got {count}")
        if count > MAX_SIZES:
            raise InvalidOp(f"{self._describe(position)} has more than {MAX_SIZES} elements")
        if isinstance(item, Stored):
            return list(self.ints(position))
        return self.scope.session.contents.sizes(item)

    def _tensor_item(self, position: int) -> Value | Stored:
        if not self.has(position):
            raise InvalidOp(f"{self._describe(position)} is missing")
        if isinstance(self.inputs[position], list):
            raise InvalidOp(f"{self._describe(position)} must be a tensor, got a sequence")
        return self.inputs[position]

    def _describe(self, position: int) -> str:
        formals: Sequence[Any] = self.schema.inputs if self.schema else []
        return f"the input {formals[position].name if position < len(formals) else position}"

    # Conveniences

    def array(self, array: Array) -> Value:
        return self.scope.session.tensor(Stored(array))

    def dtype(self, code: int) -> types.DType:
        return tensors.dtype_of(code)

    def require_equal(self, left: Dim, right: Dim, message: str) -> None:
        """Now if the sizes are known, else at run time. `message` may have a `{}` for each."""
        if isinstance(left - right, int) and left != right:
            raise InvalidOp(message.format(left, right))
        self.b.require_equal(left, right, message)

    def require_nonnegative(self, value: Dim, message: str, *shown: Dim) -> None:
        if isinstance(value, int) and value < 0:
            raise InvalidOp(message.format(*shown))
        self.b.require_nonnegative(value, message, *shown)

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise InvalidOp(f"axis {axis} is out of range for a rank of {rank}")
        return axis % rank

    def axes(self, axes: Sequence[int], rank: int) -> list[int]:
        found = [self.axis(axis, rank) for axis in axes]
        if len(set(found)) < len(found):
            raise InvalidOp(f"the axes {list(axes)} name one axis twice")
        return found
