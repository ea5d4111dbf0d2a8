"""An entry point's buffer plan: where each intermediate tensor lies, and for how long."""

import bisect
from collections.abc import Mapping

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.shapes import Shapes
from tensorc.explorer.page import Json
from tensorc.lowering.buffers import Buffer, BufferPlan


def memory_plan(function: ir.Operation, node_of: Mapping[ir.Operation, int], on_gpu: bool) -> Json:
    """Time counts calls of kernels, in the order of the program's text."""
    plan = BufferPlan(function, Shapes(), on_gpu)
    ops = list(traversal.walk(function))
    # The plan numbers the ops in this order too.
    calls = [n for n, op in enumerate(ops, start=1) if op.name in ("func.call", "tc.extern")]
    writers: dict[Buffer, int] = {}
    for op in filter(node_of.__contains__, ops):
        for result in filter(plan.buffer.__contains__, op.results):
            writers.setdefault(plan.buffer[result], node_of[op])

    def describe(buffer: Buffer) -> Json:
        assert buffer.place is not None
        size, start = buffer.byte_count, bisect.bisect_left(calls, buffer.start)
        return {
            "place": buffer.place.name.lower(),
            "position": buffer.position,
            "type": str(buffer.type),
            "bytes": size if isinstance(size, int) else str(size),
            "start": start,
            "end": max(bisect.bisect_right(calls, buffer.end), start + 1),
            "node": writers.get(buffer),
        }

    moves = [move for each in plan.moves.values() for move in each]
    return {
        "buffers": list(map(describe, plan.temporaries)),
        "arenaBytes": plan.arena_bytes,
        "slots": plan.slot_count - 1,
        "copies": sum(not move.swaps for move in moves),
        "swaps": sum(move.swaps for move in moves),
    }
