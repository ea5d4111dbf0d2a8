"""Replaces `break`, `continue` and `return` by flags, since a region has no way out but its end.

Before:  for x in xs:                After:  for x in xs:        # reads `stop` after each trip
             if x < 0: break                     skip = stop = False
             total += x                          if x < 0: skip = stop = True
                                                 else: total += x

Where a jump is taken, variables that are dead at its target are set to NOTHING, so that they need
not agree with the other path.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorc.frontends.numpy import liveness, syntax
from tensorc.frontends.numpy.liveness import Liveness, Names

RESULT = "_tc_result"

_JUMPS = (ast.Break, ast.Continue, ast.Return)


@dataclass(frozen=True)
class _Level:
    """The function's body, or a loop's."""

    skip: str
    """Set when the rest of this body is to be skipped."""
    stop: str | None = None


def _jumps(nodes: Sequence[ast.stmt], in_loop: bool = False) -> Iterator[ast.stmt]:
    """The jumps that leave `nodes`."""
    for node in nodes:
        if isinstance(node, ast.Return if in_loop else _JUMPS):
            yield node
        for block in liveness.blocks(node):
            is_body = isinstance(node, ast.For | ast.While) and block is node.body
            yield from _jumps(block, in_loop or is_body)


def _always_leaves(nodes: Sequence[ast.stmt]) -> bool:
    def leaves(node: ast.stmt) -> bool:
        if isinstance(node, ast.If):
            return _always_leaves(node.body) and _always_leaves(node.orelse)
        if isinstance(node, ast.While):
            is_endless = isinstance(node.test, ast.Constant) and bool(node.test.value)
            return is_endless and not any(isinstance(x, ast.Break) for x in _jumps(node.body))
        return isinstance(node, (*_JUMPS, ast.Raise))

    return any(map(leaves, nodes))


def has_jump_in_finally(body: Sequence[ast.stmt]) -> bool:
    """Such a jump also cancels an exception, which a flag cannot do."""
    return any(any(_jumps(getattr(node, "finalbody", []))) for node in liveness.own_nodes(body))


class Lowering:
    def __init__(self, body: list[ast.stmt], mortal: Names) -> None:
        """`mortal` are the variables that only this function's own statements read."""
        self.stops: dict[ast.AST, str] = {}
        self._mortal, self._live = mortal, Liveness(body).after
        self._levels = [_Level("_tc_returned")]
        self.body = body
        if any(jump not in body for jump in _jumps(body)):
            end = syntax.placed(ast.Return(None), body[-1])
            self._live[end] = frozenset()
            start = [_assign([self._levels[0].skip], False), _assign([RESULT], _nothing())]
            result = ast.Return(syntax.name(RESULT))
            self.body = [*start, *self._block([*body, end]), syntax.placed(result, body[-1])]
        elif any(isinstance(node, _JUMPS[:2]) for node in liveness.own_nodes(body)):
            self.body = self._block(body, keeps_return=True)

    def _block(self, nodes: Sequence[ast.stmt], keeps_return: bool = False) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for position, node in enumerate(nodes):
            rest, leaving = nodes[position + 1 :], list(_jumps([node]))
            if keeps_return and isinstance(node, ast.Return):
                return [*lowered, node]
            if leaving and isinstance(node, ast.If):
                sides = [side for side in (node.body, node.orelse) if not _always_leaves(side)]
                if len(sides) == 1:
                    sides[0] += rest
                    rest = []
            is_last = _always_leaves([node]) or not rest
            lowered += [syntax.placed(part, node) for part in self._statement(node)]
            if leaving:
                return lowered if is_last else [*lowered, self._guarded(rest, leaving, node)]
        return lowered

    def _guarded(self, nodes: Sequence[ast.stmt], after: list[ast.stmt], like: ast.AST) -> ast.If:
        skip = self._levels[-1].skip
        dead = liveness.assigned(nodes) - Names().union(*(self._live[jump] for jump in after))
        skipped = [_assign([skip], True), *self._forget(dead)]
        return syntax.placed(ast.If(syntax.name(skip), skipped, self._block(nodes)), like)

    def _forget(self, names: Names) -> list[ast.stmt]:
        names &= self._mortal
        return [_assign(sorted(names), _nothing())] if names else []

    def _flags(self, levels: Sequence[_Level]) -> list[str]:
        return [flag for level in levels for flag in (level.skip, level.stop) if flag]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, _JUMPS):
            flags = self._flags(self._levels if isinstance(node, ast.Return) else self._levels[-1:])
            taken = [
                _assign(flags[:1] if isinstance(node, ast.Continue) else flags, True),
                *self._forget(self._mortal - self._live[node]),
            ]
            if isinstance(node, ast.Return):
                return [_assign([RESULT], node.value), *taken]
            return taken
        if isinstance(node, ast.For | ast.While):
            return self._loop(node)
        leaving = list(_jumps(node.body)) if isinstance(node, ast.Try | ast.TryStar) else []
        for block in liveness.blocks(node):
            is_skippable = leaving and block and block is getattr(node, "orelse", None)
            block[:] = [self._guarded(block, leaving, node)] if is_skippable else self._block(block)
        return [node]

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        leaving = list(_jumps(node.body))
        suffix = f"{node.lineno}_{node.col_offset}"
        can_stop = any(not isinstance(jump, ast.Continue) for jump in leaving)
        level = _Level(f"_tc_skip_{suffix}", f"_tc_stop_{suffix}" if can_stop else None)
        self._levels.append(level)
        returns = any(isinstance(jump, ast.Return) for jump in leaving)
        reset = [_assign(self._flags(self._levels if returns else [level]), False)] * bool(leaving)
        node.body = [*reset, *self._block(node.body)]
        self._levels.pop()
        finish, node.orelse = self._block(node.orelse), []
        if level.stop is None:
            return [node, *finish]
        self.stops[node] = level.stop
        if finish:
            finish = [ast.If(syntax.name(level.stop), [ast.Pass()], finish)]
        return [_assign([level.stop], False), node, *finish]


def _nothing() -> ast.expr:
    return syntax.hook("NOTHING")


def _assign(names: Sequence[str], value: Any) -> ast.stmt:
    targets: list[ast.expr] = [ast.Name(name, ast.Store()) for name in names]
    return ast.Assign(targets, value if isinstance(value, ast.expr) else ast.Constant(value))
