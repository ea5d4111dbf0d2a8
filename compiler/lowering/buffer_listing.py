"""A buffer plan as text, for `--print-buffer-plan`: each move, and where each call writes."""

from mlir import ir

from tensorc.dialects import model, traversal
from tensorc.dialects.shapes import Shapes
from tensorc.lowering.buffers import Buffer, BufferPlan, Place


def describe(module: ir.Module, on_gpu: bool) -> str:
    lines = []
    for function in model.entry_points(module):
        plan = BufferPlan(function, Shapes(), on_gpu)
        name = traversal.symbol_name(function)
        lines.append(f"@{name}: {plan.arena_bytes} static bytes, {plan.slot_count - 1} slots")
        for op in traversal.walk(function):
            for move in plan.moves.get(op, ()):
                verb = "swap" if move.swaps else "copy"
                lines.append(f"  {verb} {_where(move.source)} -> {_where(move.target)}")
            if op.name == "func.call":
                places = ", ".join(_where(plan.buffer[result]) for result in op.results)
                lines.append(f"  {op.attributes['callee']} -> {places}")
    return "\n".join(lines) + "\n"


def _where(buffer: Buffer) -> str:
    assert buffer.place is not None
    is_numbered = buffer.place not in (Place.DATA, Place.STACK)
    return f"{buffer.place.value} {buffer.position}" if is_numbered else buffer.place.value
