"""Pointers, functions and structured control flow, for the code that back ends emit.

Buffers are bare pointers with offsets from `dims`, which already knows their sizes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import llvm

from tensorc.dialects import num, traversal
from tensorc.dialects.num import Num, integer

BUFFER_ALIGNMENT = 64
_DYNAMIC_INDEX = -(2**31)


@functools.cache
def pointer_type(address_space: int = 0) -> ir.Type:
    return llvm.PointerType.get(address_space)


def word_type() -> ir.Type:
    return integer(64)


def word(number: int) -> Num:
    return num.constant(number, word_type())


class Pointer:
    def __init__(self, value: ir.Value) -> None:
        self.value = value

    @staticmethod
    def on_stack(byte_count: int) -> Pointer:
        """Emit this in a function's first block, so that it happens once."""
        attributes = {
            "elem_type": ir.TypeAttr.get(integer(8)),
            "alignment": num.i64_attribute(BUFFER_ALIGNMENT),
        }
        size = word(byte_count).value
        return Pointer(
            ir.Operation.create("llvm.alloca", [pointer_type()], [size], attributes).result
        )

    @staticmethod
    def to_words(values: Sequence[Num]) -> Pointer:
        """Like `on_stack`, and holding `values`, each at the start of a word."""
        memory = Pointer.on_stack(8 * len(values))
        for position, value in enumerate(values):
            memory.word(position).store(value)
        return memory

    @staticmethod
    def variable(type: ir.Type) -> Pointer:
        """Like `on_stack`, for one value. `mem2reg` can keep it in a register."""
        attributes = {"elem_type": ir.TypeAttr.get(type)}
        op = ir.Operation.create("llvm.alloca", [pointer_type()], [word(1).value], attributes)
        return Pointer(op.result)

    def offset(self, count: Num | int, element: ir.Type) -> Pointer:
        """`count` elements on. A vector of counts gives a vector of pointers."""
        count = word(count) if isinstance(count, int) else count
        attributes = {
            "elem_type": ir.TypeAttr.get(element),
            "rawConstantIndices": ir.DenseI32ArrayAttr.get([_DYNAMIC_INDEX]),
        }
        type = num.shaped(Num(self.value).element, count.lanes)
        operands = [self.value, count.value]
        return Pointer(
            ir.Operation.create("llvm.getelementptr", [type], operands, attributes).result
        )

    def word(self, count: int) -> Pointer:
        return self.offset(count, word_type())

    def load(
        self, element: ir.Type, lanes: int | None = None, volatile: bool = False, aligned: int = 1
    ) -> Num:
        """`aligned` is in elements."""
        attributes = {"alignment": _alignment(element, count=aligned)}
        if volatile:
            attributes["volatile_"] = ir.UnitAttr.get()
        return num.emit("llvm.load", num.shaped(element, lanes), Num(self.value), **attributes)

    def load_pointer(self) -> Pointer:
        return Pointer(self.load(pointer_type()).value)

    def store(self, stored: Num | Pointer, aligned: int = 1) -> None:
        attributes = {"alignment": _alignment(Num(stored.value).element, count=aligned)}
        ir.Operation.create("llvm.store", [], [stored.value, self.value], attributes)

    def load_masked(self, element: ir.Type, mask: Num) -> Num:
        """Zeros where `mask` is off. A vector of pointers gathers."""
        name = "llvm.intr.masked.gather" if Num(self.value).lanes else "llvm.intr.masked.load"
        zeros = num.constant(0, element, mask.lanes)
        operands = (Num(self.value), mask, zeros)
        return num.emit(name, zeros.value.type, *operands, alignment=_alignment(element, 32))

    def store_masked(self, stored: Num, mask: Num) -> None:
        name = "llvm.intr.masked.scatter" if Num(self.value).lanes else "llvm.intr.masked.store"
        attributes = {"alignment": _alignment(stored.element, 32)}
        ir.Operation.create(name, [], [stored.value, self.value, mask.value], attributes)

    def prefetch(self) -> None:
        """Into the second-level cache. Any address is allowed."""
        hints = {"rw": 0, "hint": 2, "cache": 1}
        attributes = {name: ir.IntegerAttr.get(integer(32), code) for name, code in hints.items()}
        ir.Operation.create("llvm.intr.prefetch", [], [self.value], attributes)

    def is_null(self) -> Num:
        return num.emit("llvm.ptrtoint", word_type(), Num(self.value)).equals(0)


def _alignment(element: ir.Type, attribute_bits: int = 64, count: int = 1) -> ir.Attribute:
    size = max(getattr(element, "width", 64) // 8, 1)
    return ir.IntegerAttr.get(integer(attribute_bits), size * count)


def linkage(name: str) -> ir.Attribute:
    return ir.Attribute.parse(f"#llvm.linkage<{name}>")


def function_type(parameters: Sequence[ir.Type], results: Sequence[ir.Type] = ()) -> ir.Attribute:
    """Of an `llvm.func`, which has at most one result."""
    result, listed = results[0] if results else "void", ", ".join(map(str, parameters))
    return ir.TypeAttr.get(ir.Type.parse(f"!llvm.func<{result} ({listed})>"))


def read_only_bytes(name: str, content: bytes) -> None:
    type = ir.Type.parse(f"!llvm.array<{len(content)} x i8>")
    value = ir.StringAttr.get(content)
    llvm.GlobalOp(type, name, linkage("internal"), constant=True, value=value, alignment=64)


def addressable_function(name: str, argument_types: Sequence[ir.Type]) -> ir.Block:
    """The body of a function with no result, whose address `llvm.mlir.addressof` can take."""
    function = llvm.LLVMFuncOp(name, function_type(argument_types), linkage=linkage("internal"))
    return function.regions[0].blocks.append(*argument_types)


def internal_function(name: str, argument_types: Sequence[ir.Type], noalias: bool) -> ir.Operation:
    """With `noalias`, no pointer argument reaches memory that another one writes."""
    hint = {"llvm.noalias": ir.UnitAttr.get()}
    attributes = [hint if noalias and type == pointer_type() else {} for type in argument_types]
    function = traversal.create_function(name, argument_types, attributes, private=True)
    function.attributes["llvm.linkage"] = linkage("internal")
    return function


def call(name: str, operands: Sequence[ir.Value], results: Sequence[ir.Type] = ()) -> ir.Operation:
    attributes = {"callee": ir.FlatSymbolRefAttr.get(name)}
    return ir.Operation.create("func.call", list(results), list(operands), attributes).operation


def for_range(
    first: Num,
    end: Num,
    initial: Sequence[Num],
    body: Callable[[Num, list[Num]], Sequence[Num]],
    unroll: int = 1,
) -> list[Num]:
    carried = [value.value.type for value in initial]
    operands = [value.value for value in (first, end, word(1), *initial)]
    op = ir.Operation.create("scf.for", carried, operands, regions=1)
    if unroll > 1:
        hint = f"#llvm.loop_annotation<unroll = <count = {unroll} : i32>>"
        op.attributes["loop_annotation"] = ir.Attribute.parse(hint)
    block = op.regions[0].blocks.append(word_type(), *carried)
    with ir.InsertionPoint(block):
        counter, *arguments = map(Num, block.arguments)
        ir.Operation.create("scf.yield", [], [value.value for value in body(counter, arguments)])
    return list(map(Num, op.results))


def while_loop(
    initial: Sequence[Num],
    goes_on: Callable[[list[Num]], Num],
    body: Callable[[list[Num]], Sequence[Num]],
) -> list[Num]:
    carried = [value.value.type for value in initial]
    op = ir.Operation.create("scf.while", carried, [value.value for value in initial], regions=2)
    test, step = (region.blocks.append(*carried) for region in op.regions)
    with ir.InsertionPoint(test):
        condition = goes_on(list(map(Num, test.arguments)))
        ir.Operation.create("scf.condition", [], [condition.value, *test.arguments])
    with ir.InsertionPoint(step):
        nexts = body(list(map(Num, step.arguments)))
        ir.Operation.create("scf.yield", [], [value.value for value in nexts])
    return list(map(Num, op.results))


def if_then(
    condition: Num, kept: Sequence[Num], body: Callable[[], Sequence[Num] | None]
) -> list[Num]:
    """What `body` returns if `condition` holds, else `kept`."""
    op = ir.Operation.create("scf.if", [x.value.type for x in kept], [condition.value], regions=2)
    with ir.InsertionPoint(op.regions[0].blocks.append()):
        ir.Operation.create("scf.yield", [], [value.value for value in body() or ()])
    if kept:
        with ir.InsertionPoint(op.regions[1].blocks.append()):
            ir.Operation.create("scf.yield", [], [value.value for value in kept])
    return list(map(Num, op.results))
