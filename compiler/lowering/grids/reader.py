"""Reads the fused kernels of a program, with their windows, assembly and scalars in registers."""

from mlir import ir
from mlir.dialects import llvm

from tensorc.dialects import num
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num, integer
from tensorc.dialects.ops.grids import IN_BOUNDS
from tensorc.lowering.kernels.reader import Reader, Scalars
from tensorc.lowering.targets import GpuTarget

PORTABLE = "tc.portable"
"""An attribute of inline assembly: its one user selects between it and the portable result."""

_PTX_REGISTERS = {"i32": "r", "i64": "l", "f32": "f", "f64": "d"}


class ProgramReader(Reader):
    def _bind_tensor(self, argument: ir.Value, operand: ir.Value) -> None:
        if isinstance(operand.type, llvm.PointerType):
            super()._bind_tensor(argument, operand)
        else:
            self.held[argument] = lambda _: Num(operand)

    def _apply(self, op: ir.Operation, scalars: Scalars) -> Num | Dim:
        if op.name == "tensor.extract" and IN_BOUNDS in op.attributes:
            offset = self._scalar(op.operands[1], scalars)
            address = self.frame.name(offset) if isinstance(offset, Num) else offset
            return self.read(op.operands[0], (address,))
        if op.name == "arith.muli":
            x, y = (self._scalar(operand, scalars) for operand in op.operands)
            if not isinstance(x, Num) and not isinstance(y, Num):
                return x * y
        if op.name == "llvm.inline_asm":
            portable, *inputs = (self._number(self._scalar(x, scalars)) for x in op.operands)
            return self._assembly(op.attributes["asm_string"].value, portable, inputs)
        return super()._apply(op, scalars)

    def _assembly(self, text: str, portable: Num, inputs: list[Num]) -> Num:
        target = self.frame.target
        assert isinstance(target, GpuTarget)
        result, *rest = (
            _PTX_REGISTERS[str(x.element)] if target.is_nvidia else "v" for x in (portable, *inputs)
        )
        # The code may write its result before it has read all its inputs.
        constraints = ",".join([f"=&{result}", *rest])
        code = llvm.InlineAsmOp(portable.element, [x.value for x in inputs], text, constraints)
        code.attributes[PORTABLE] = ir.UnitAttr.get()
        # LLVM sees through this and drops the portable code. MLIR does not, so the emulator has it.
        always = num.constant(1, integer(1)).apply("llvm.freeze")
        return always.select(Num(code.result), portable)
