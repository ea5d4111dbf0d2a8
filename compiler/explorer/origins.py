"""The source lines behind each call of a kernel.

A call has the location of its heaviest op only, and a kernel that several calls share has those of
the first. So the groups are noted before fusion, and matched with the calls after it.
"""

from collections import deque
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import grids, model, traversal
from tensorc.dialects.builder import Builder
from tensorc.passes.grouping import Group, find_groups


@dataclass(frozen=True)
class _Group:
    locations: list[ir.Location]
    result_types: list[ir.Type]


class Origins:
    def __init__(self) -> None:
        self._groups: dict[str, deque[_Group]] = {}
        self._grids: dict[str, list[ir.Location]] = {}

    def note_groups(self, module: ir.Module) -> None:
        """Of the module that fusion is about to get."""
        for function in model.entry_points(module):
            by_root = {group.root: group for group in find_groups(function, Builder())}
            self._groups[traversal.symbol_name(function)] = deque(
                _Group(_locations_of(by_root[root]), list(root.results.types))
                for root in traversal.walk(function)
                if root in by_root
            )
        for function in grids.functions(module):
            self._grids[traversal.symbol_name(function)] = _locations_in(function)

    def of_call(self, entry: str, call: ir.Operation) -> list[ir.Location]:
        """Ask once for each call of an entry point, in order. The call's own location is first."""
        callee = traversal.callee(call)
        if grids.GRID in callee.attributes:
            inside = self._grids.get(traversal.symbol_name(callee)) or _locations_in(callee)
            return [call.location, callee.location, *inside]
        groups = self._groups.get(entry, deque())
        # A group has no call if it turned out equal to an earlier one.
        for position, group in enumerate(groups):
            if call.location in group.locations and group.result_types == list(call.results.types):
                for _ in range(position + 1):
                    groups.popleft()
                return [call.location, *group.locations]
        # The source was fused already.
        return [call.location, *_locations_in(callee)]


def _locations_in(parent: ir.Operation) -> list[ir.Location]:
    return [op.location for op in traversal.walk(parent) if not _is_constant(op)]


def _locations_of(group: Group) -> list[ir.Location]:
    ops = [op for op in group.members if op == group.root or not _is_constant(op)]
    return [location for op in ops for location in (op.location, *_locations_in(op))]


def _is_constant(op: ir.Operation | None) -> bool:
    """Equal constants are merged, so the location of one says nothing about those who read it."""
    while op is not None and op.name in ("tc.broadcast", "tc.reshape"):
        op = traversal.defining_op(op.operands[0])
    return op is not None and op.name in ("tc.constant", "arith.constant")
