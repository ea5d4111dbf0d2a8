"""Turn lowered GPU kernels into LLVM IR for the host, one thread's work to a function.

Before:  %t = nvvm.read.ptx.sreg.tid.x : i32
         llvm.store %t, %p {alignment = 4} : i32, !llvm.ptr<1>
After:   %t = llvm.call @tc_special_register.0(%site)
         %q = llvm.call @tc_global_store(%p, %bytes, %alignment)
         llvm.store %t, %q {alignment = 4} : i32, !llvm.ptr
Everything else stays as the GPU's back end gets it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir
from mlir.dialects import llvm

from tensorc.dialects import traversal
from tensorc.dialects.num import integer
from tensorc.emulator import instructions
from tensorc.emulator.instructions import Model, NotModelledError, integer_constant
from tensorc.lowering.emitting import addressable_function, function_type, linkage, pointer_type
from tensorc.lowering.gpu.frame import GLOBAL_SPACE, SHARED_SPACE
from tensorc.lowering.grids.reader import PORTABLE
from tensorc.lowering.grids.transfers import UNORDERED
from tensorc.lowering.targets import GpuTarget

# As in native/device.h and global.c.
_ORIGIN_SHIFT, _MARKED_PARAMETERS = 56, 127
_SHARED_WINDOW = 0x1000080
_OPERAND_BYTES, _RESULT_BYTES = 128, 64

_SPACES = {GLOBAL_SPACE: "global", SHARED_SPACE: "shared"}
_ATOMICS = ("llvm.atomicrmw", "llvm.cmpxchg")
_DIVISIONS = ("llvm.sdiv", "llvm.srem", "llvm.udiv", "llvm.urem")
_INTRINSICS = ("llvm.intr.", "llvm.call_intrinsic")
_KEPT_ATTRIBUTES = ("sym_name", "function_type", "linkage", "CConv", "visibility_")
_EQUAL, _DIFFERENT = 0, 1


class Kernel(NamedTuple):
    name: str
    threads: int
    """0 if the kernel does not say."""
    parameter_count: int


def translate(device_module: ir.Operation, target: GpuTarget) -> tuple[str, list[Kernel]]:
    """Kernel number N becomes `tc_kernel_N`, which takes a pointer to its arguments."""
    module = ir.Module.create()
    translator = _Translator(module, target)
    functions = []
    for op in traversal.operations(traversal.body(device_module)):
        if op.name == "llvm.func" and traversal.blocks(op):
            functions.append(op.clone(ip=ir.InsertionPoint(module.body)).operation)
        elif op.name != "llvm.mlir.global" or not _is_dynamic_shared(op):
            raise NotModelledError(op, "but for function bodies and dynamic shared memory")
    kernels: list[Kernel] = []
    for function in functions:
        translator.rewrite(function)
        if "nvvm.kernel" in function.attributes or "rocdl.kernel" in function.attributes:
            kernels.append(_describe(function))
            _add_entry(module, function, f"tc_kernel_{len(kernels) - 1}")
        for name in [name for name in function.attributes if name not in _KEPT_ATTRIBUTES]:
            del function.attributes[name]
        function.attributes["linkage"] = linkage("private")
    module.operation.verify()
    return str(llvm.translate_module_to_llvmir(module.operation)), kernels


def _is_dynamic_shared(op: ir.Operation) -> bool:
    is_unsized = str(op.attributes["global_type"].value).startswith("!llvm.array<0 x")
    return is_unsized and op.attributes["addr_space"].value == SHARED_SPACE


def _describe(function: ir.Operation) -> Kernel:
    parameters = list(traversal.body(function).arguments.types)
    if not all(isinstance(type, llvm.PointerType) or type == integer(64) for type in parameters):
        raise NotModelledError(function, "with parameters other than pointers and i64")
    block = function.attributes.get("gpu.known_block_size")
    threads = 0 if block is None else math.prod(block)
    return Kernel(traversal.symbol_name(function), threads, len(parameters))


def _add_entry(module: ir.Module, kernel: ir.Operation, name: str) -> None:
    with ir.InsertionPoint(module.body):
        block = addressable_function(name, [pointer_type()])
    block.owner.attributes["linkage"] = linkage("external")
    with ir.InsertionPoint(block):
        arguments = []
        for position, parameter in enumerate(traversal.body(kernel).arguments):
            word = llvm.load(integer(64), _offset(block.arguments[0], 8 * position))
            is_noalias = traversal.argument_attribute(parameter, "llvm.noalias") is not None
            if is_noalias and position < _MARKED_PARAMETERS:
                word = llvm.or_(word, _constant((position + 1) << _ORIGIN_SHIFT, integer(64)))
            arguments.append(
                llvm.inttoptr(parameter.type, word) if _is_pointer(parameter) else word
            )
        _call(traversal.symbol_name(kernel), arguments, [])
        llvm.ReturnOp()


class _Translator:
    def __init__(self, module: ir.Module, target: GpuTarget) -> None:
        self._module, self._target = module, target
        self._declared: set[str] = set()
        self._adapters: dict[tuple[Model, tuple[ir.Type, ...]], str] = {}
        self._sites = 0

    def rewrite(self, function: ir.Operation) -> None:
        for op in list(traversal.walk(function)):
            name = op.name
            if name in ("llvm.load", "llvm.store", *_ATOMICS):
                with ir.InsertionPoint(op):
                    self._check_access(op)
                    if UNORDERED in op.attributes:
                        self._call_native("tc_allow_any_order", [], [])
            elif name == "llvm.inline_asm" and PORTABLE in op.attributes:
                [choice] = traversal.users(op.result)
                choice.operands[1] = choice.operands[2]
                op.erase()
            elif name in _DIVISIONS:
                with ir.InsertionPoint(op):
                    self._check_division(op)
            elif name == "llvm.intr.fmuladd":
                with ir.InsertionPoint(op):
                    fused = ir.Operation.create(
                        "llvm.intr.fma", op.results.types, list(op.operands)
                    )
                _replace(op, fused.results)
            elif name == "llvm.mlir.addressof":
                with ir.InsertionPoint(op):
                    _replace(op, [_shared_window(op)])
            elif name in ("llvm.unreachable", "llvm.intr.trap"):
                with ir.InsertionPoint(op):
                    self._call_native("tc_trap", [], [])
            elif name in instructions.HINTS or name == "llvm.fence":
                op.erase()
            elif instructions.needs_model(op):
                self._call_model(op)
            elif name.startswith(_INTRINSICS) and any(map(_is_pointer, op.operands)):
                raise NotModelledError(op, "or any other intrinsic that reaches memory")

    def _call_native(
        self, name: str, operands: Sequence[ir.Value], results: Sequence[ir.Type]
    ) -> ir.Operation:
        if name not in self._declared:
            self._declared.add(name)
            with ir.InsertionPoint(self._module.body):
                llvm.LLVMFuncOp(name, function_type([value.type for value in operands], results))
        return _call(name, operands, results)

    def _check_access(self, op: ir.Operation) -> None:
        position = 1 if op.name == "llvm.store" else 0
        pointer = op.operands[position]
        size = _size((op.result if op.name == "llvm.load" else op.operands[1 - position]).type)
        space = _SPACES.get(pointer.type.address_space)
        if size is None or space is None:
            raise NotModelledError(op, "but of a scalar or a vector, in global or shared memory")
        alignment = op.attributes.get("alignment")
        alignment = 1 << (size - 1).bit_length() if alignment is None else alignment.value
        access = "load" if op.name == "llvm.load" else "store"
        if op.name in _ATOMICS and space == "shared":
            access = "atomic"
        operands = [pointer, _constant(size), _constant(alignment)]
        call = self._call_native(f"tc_{space}_{access}", operands, [pointer_type()])
        op.operands[position] = call.result

    def _check_division(self, op: ir.Operation) -> None:
        """It is undefined in LLVM, and would stop this process."""
        dividend, divisor = op.operands
        if integer_constant(divisor) not in (None, 0, -1):
            return
        type = divisor.type
        undefined = llvm.icmp(_EQUAL, divisor, _constant(0, type))
        if op.name in ("llvm.sdiv", "llvm.srem"):
            lowest = _constant(-(1 << (getattr(type, "element_type", type).width - 1)), type)
            is_lowest = llvm.icmp(_EQUAL, dividend, lowest)
            overflows = llvm.and_(is_lowest, llvm.icmp(_EQUAL, divisor, _constant(-1, type)))
            undefined = llvm.or_(undefined, overflows)
        # Instruction selection may move the division above the check.
        op.operands[1] = llvm.select(undefined, _constant(1, type), divisor)
        if isinstance(type, ir.VectorType):
            lanes = integer(type.shape[0])
            undefined = llvm.icmp(_DIFFERENT, llvm.bitcast(lanes, undefined), _constant(0, lanes))
        self._call_native("tc_check_division", [llvm.zext(integer(32), undefined)], [])

    def _call_model(self, op: ir.Operation) -> None:
        model = instructions.model_of(op, self._target)
        operands, results = [value.type for value in op.operands], list(op.results.types)
        key = (model, (*operands, *results))
        if key not in self._adapters:
            self._adapters[key] = f"{model.function}.{len(self._adapters)}"
            self._add_adapter(self._adapters[key], model, operands, results)
        self._sites += 1
        with ir.InsertionPoint(op):
            call = _call(self._adapters[key], [*op.operands, _constant(self._sites)], results)
        _replace(op, call.results)

    def _add_adapter(
        self, name: str, model: Model, operands: list[ir.Type], results: list[ir.Type]
    ) -> None:
        """A function that passes its operands to `model` in memory, as `Registers`."""
        parameters = [*operands, integer(32)]
        with ir.InsertionPoint(self._module.body):
            type = function_type(parameters, results)
            function = llvm.LLVMFuncOp(name, type, linkage=linkage("private"), no_inline=True)
        block = function.regions[0].blocks.append(*parameters)
        *values, site = block.arguments
        with ir.InsertionPoint(block):
            size = _constant(_OPERAND_BYTES + _RESULT_BYTES)
            registers = llvm.alloca(pointer_type(), size, integer(8), alignment=16)
            offset = 0
            for value in values:
                llvm.store(value, _offset(registers, offset), alignment=1)
                offset += _size(value.type) or 0
            self._call_native(model.function, [registers, _constant(model.variant), site], [])
            place = _offset(registers, _OPERAND_BYTES)
            loaded = [llvm.load(type, place, alignment=4) for type in results]
            ir.Operation.create("llvm.return", [], loaded)


def _shared_window(op: ir.Operation) -> ir.Value:
    if op.result.type.address_space != SHARED_SPACE:
        raise NotModelledError(op, "but of shared memory")
    return llvm.inttoptr(op.result.type, _constant(_SHARED_WINDOW, integer(64)))


def _replace(op: ir.Operation, values: Sequence[ir.Value]) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def _is_pointer(value: ir.Value) -> bool:
    return isinstance(getattr(value.type, "element_type", value.type), llvm.PointerType)


def _size(type: ir.Type) -> int | None:
    """The bytes that a store of a scalar or a vector writes."""
    element = type.element_type if isinstance(type, ir.VectorType) else type
    bits = 64 if isinstance(element, llvm.PointerType) else getattr(element, "width", None)
    return None if bits is None else (bits * math.prod(getattr(type, "shape", ())) + 7) // 8


def _constant(number: int, type: ir.Type | None = None) -> ir.Value:
    type = integer(32) if type is None else type
    value = ir.IntegerAttr.get(getattr(type, "element_type", type), number)
    if isinstance(type, ir.VectorType):
        value = ir.DenseElementsAttr.get_splat(type, value)
    return ir.Operation.create("llvm.mlir.constant", [type], [], {"value": value}).result


def _offset(pointer: ir.Value, byte_count: int) -> ir.Value:
    attributes = {
        "elem_type": ir.TypeAttr.get(integer(8)),
        "rawConstantIndices": ir.DenseI32ArrayAttr.get([byte_count]),
    }
    return ir.Operation.create("llvm.getelementptr", [pointer.type], [pointer], attributes).result


def _call(name: str, operands: Sequence[ir.Value], results: Sequence[ir.Type]) -> ir.Operation:
    attributes = {
        "callee": ir.FlatSymbolRefAttr.get(name),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(operands), 0]),
        "op_bundle_sizes": ir.DenseI32ArrayAttr.get([]),
    }
    return ir.Operation.create("llvm.call", list(results), list(operands), attributes).operation
