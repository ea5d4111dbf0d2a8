"""The native function behind each `tc.extern`: it calls a C function, or launches a CUDA kernel.

Code reaches a C function through a global that the loader fills, so it links against nothing.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from mlir import ir
from mlir.dialects import llvm

from tensorc.dialects import num, traversal, types
from tensorc.dialects.declarations import Declaration, Parameter, Role
from tensorc.dialects.diagnostics import CompileError, InvalidOp
from tensorc.dialects.num import Num, integer
from tensorc.dialects.ops.externs import declaration_of
from tensorc.lowering import abi, elements, emitting
from tensorc.lowering.abi import Device
from tensorc.lowering.emitting import Pointer, pointer_type, word, word_type
from tensorc.lowering.launchers import Launchers
from tensorc.lowering.recording import source_line
from tensorc.lowering.targets import GpuTarget, Target
from tensorc.runtime import artifact as artifacts
from tensorc.runtime.externs import pointer_name
from tensorc.runtime.manifest import Extern, Site, Variant


class Externs:
    def __init__(self, target: Target, launchers: Launchers) -> None:
        self._target, self._launchers = target, launchers
        self.listed: dict[Extern, int] = {}
        self._wrappers: dict[tuple[int, Declaration], str] = {}

    def call(
        self,
        op: ir.Operation,
        context: Pointer,
        values: Mapping[Parameter, Pointer | Num],
        launch: Sequence[Num],
        byte_count: Num,
    ) -> Num:
        """Returns a status. `values` has the pointer of each tensor that is passed by one, the
        element of each other tensor, and each integer as a word."""
        declared = declaration_of(op)
        self._check_target(declared)
        operands = [context.value, *(x.value for x in (*values.values(), *launch))]
        with ir.InsertionPoint(ir.InsertionPoint.current.block.owner):
            key = self._position(Extern(op.attributes["library"].value, declared.name)), declared
            if key not in self._wrappers:
                name = self._wrappers[key] = f"extern.{len(self._wrappers)}"
                self._define(name, *key, list(values), [x.type for x in operands])
        row = Site(declared.name, "extern", source_line(op), False)
        site = word(self._launchers.site_number(row))
        with abi.recorded(context, lambda: (site, word(0), byte_count)):
            return Num(emitting.call(self._wrappers[key], operands, [word_type()]).result)

    def _check_target(self, declared: Declaration) -> None:
        name, target = declared.name, self._target
        if not declared.is_kernel and isinstance(target, GpuTarget):
            raise InvalidOp(
                f"{name} is a C function, which a program for {target.name} cannot call; compile "
                "for a CPU, or call it outside the compiled function"
            )
        if declared.is_kernel and target.variant.platform != "cuda":
            raise InvalidOp(
                f"{name} is a CUDA kernel, which a program for {target.name} cannot launch; "
                "compile for a target such as cuda:sm_80"
            )

    def _position(self, extern: Extern) -> int:
        if extern not in self.listed:
            self.listed[extern] = len(self.listed)
            if not isinstance(self._target, GpuTarget):
                linkage = emitting.linkage("external")
                name = pointer_name(self.listed[extern])
                llvm.GlobalOp(word_type(), name, linkage, value=num.i64_attribute(0))
        return self.listed[extern]

    def _define(
        self,
        name: str,
        position: int,
        declared: Declaration,
        passed: Sequence[Parameter],
        signature: Sequence[ir.Type],
    ) -> None:
        function = emitting.internal_function(name, signature, noalias=False)
        context, *operands = traversal.body(function).arguments
        values = dict(zip(passed, operands, strict=False))
        with ir.InsertionPoint(traversal.body(function)):
            arguments = [self._argument(x, values.get(x)) for x in declared.parameters]
            for x in declared.having(Role.STATUS):
                self._clear(Pointer(context), Pointer(values[x]), x.dtype)
            if declared.is_kernel:
                launch = list(map(Num, operands[len(passed) :]))
                status = _launch(Pointer(context), position, declared, launch, arguments)
            else:
                _call(position, declared, arguments, values)
                status = word(abi.Status.OK).value
        traversal.finish_function(function, [status])

    def _argument(self, parameter: Parameter, value: ir.Value | None) -> Num:
        """As it lies in memory."""
        dtype, stored = parameter.dtype, elements.memory_type(parameter.dtype)
        if parameter.role is Role.NULL:
            return Num(llvm.mlir_zero(pointer_type()))
        if value is None:
            with np.errstate(over="ignore"):
                bits = np.array(parameter.value, dtype).view(f"i{dtype.itemsize}")
            number = num.constant(int(bits), integer(8 * dtype.itemsize)).bitcast(stored)
        elif parameter.role in (Role.SIZE, Role.INFERRED, Role.FIXED):
            number = Num(value).convert("arith.trunci", stored)
        elif parameter.is_pointer:
            return Num(value)
        else:
            number = elements.to_memory(Num(value), dtype, self._target.host)
        if not parameter.is_pointer:
            return number
        place = Pointer.on_stack(dtype.itemsize)
        place.store(number)
        return Num(place.value)

    def _clear(self, context: Pointer, status: Pointer, dtype: types.DType) -> None:
        """So that a function need write its status only when it fails."""
        place = Pointer.on_stack(8) if isinstance(self._target, GpuTarget) else status
        place.store(num.constant(0, elements.memory_type(dtype)))
        if place is not status:
            abi.call_device(context, Device.UPLOAD, status, place, word(dtype.itemsize))


def _call(
    position: int,
    declared: Declaration,
    arguments: Sequence[Num],
    values: Mapping[Parameter, ir.Value],
) -> None:
    address = Pointer(llvm.mlir_addressof(pointer_type(), pointer_name(position))).load_pointer()
    passed = []
    for parameter, argument in zip(declared.parameters, arguments, strict=True):
        # Code from clang for x86-64 counts on its caller to have widened these.
        if not parameter.is_pointer and parameter.dtype.itemsize < 4:
            widening = "arith.extsi" if parameter.dtype.kind == "i" else "arith.extui"
            argument = argument.convert(widening, integer(32))
        passed.append(argument)
    returned = declared.returned
    results = [elements.memory_type(returned.dtype)] if returned else []
    call = abi.call_address(address, passed, results)
    if returned:
        Pointer(values[returned]).store(Num(call))


def _launch(
    context: Pointer,
    position: int,
    declared: Declaration,
    launch: Sequence[Num],
    arguments: Sequence[Num],
) -> ir.Value:
    """Fills a `tc_grid`. The driver reads a narrow parameter from the start of its word."""
    blocks, blocks_y, blocks_z, threads, threads_y, threads_z, shared_bytes = launch
    further = [blocks_y, blocks_z, threads_y, threads_z]
    for size in (threads, *further):
        blocks = size.equals(0).select(0, blocks)
    words = [word(-1 - position), blocks, threads, shared_bytes]
    words += [word(len(further) + len(arguments)), *further]
    for parameter, argument in zip(declared.parameters, arguments, strict=True):
        if not parameter.is_pointer:
            argument = argument.bitcast(integer(argument.bits)).convert("arith.extui", word_type())
        words.append(argument)
    grid = Pointer.to_words(words)
    return abi.call_device(context, Device.LAUNCH_GRID, grid)


def device_images(variant: Variant, weights: Mapping[str, types.Array]) -> dict[str, bytes]:
    """The files of a variant's foreign kernels, by their names in the artifact."""
    images = {}
    for extern in variant.externs if variant.platform != "cpu" else ():
        if extern.library not in weights:
            raise CompileError(
                f"the code of the kernel {extern.symbol} is missing; is the module's safetensors "
                "file beside it?"
            )
        images[artifacts.extern_name(extern)] = weights[extern.library].tobytes()
    return images
