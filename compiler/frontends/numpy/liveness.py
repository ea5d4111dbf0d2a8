"""Which variables of a function may still be read, at each statement."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

Names = frozenset[str]

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """`nodes` and all below them, but for the insides of nested functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, DEFINITIONS):
            yield from own_nodes(ast.iter_child_nodes(node))


def assigned(nodes: Sequence[ast.AST]) -> Names:
    """The names that `nodes` bind or delete in their own scope."""
    inside = list(own_nodes(nodes))
    targets = (node.target for node in inside if isinstance(node, ast.comprehension))
    private = set(own_nodes(targets))
    names = set()
    for node in inside:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names |= set() if node in private else {node.id}
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (*DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            names.add(getattr(node, "name", None) or "")
        elif isinstance(node, ast.MatchMapping):
            names.add(node.rest or "")
    return frozenset(names - {""})


def _read(*nodes: ast.AST | None) -> Names:
    """The variables of the enclosing scope that `nodes` may read or declare nonlocal."""
    names: set[str] = set()
    for node in filter(None, nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, ast.Nonlocal):
            names.update(node.names)
        inner = _read(*ast.iter_child_nodes(node))
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            body = node.body if isinstance(node.body, list) else [node.body]
            parameters = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
            inner -= (assigned(body) | parameters) - _declared(own_nodes(body))
            inner |= _read(node.args, *getattr(node, "decorator_list", ()))
        elif generators := getattr(node, "generators", None):
            inner -= _overwritten(generator.target for generator in generators)
            inner |= _read(generators[0].iter)
        names |= inner
    return frozenset(names)


def always_live(body: Sequence[ast.stmt]) -> Names:
    """The variables that code may read out of turn: closures, callers and exception handlers."""
    inside = list(own_nodes(body))
    consumed = {arg for node in inside if isinstance(node, ast.Call) for arg in node.args}
    names: set[str] = set()
    for node in inside:
        if isinstance(node, ast.Try | ast.TryStar):
            return _read(*body)
        if isinstance(node, DEFINITIONS) or (
            isinstance(node, ast.GeneratorExp) and node not in consumed
        ):
            names |= _read(node)
    return frozenset(names) | _declared(inside)


def _declared(nodes: Iterable[ast.AST]) -> Names:
    return Names().union(*(node.names for node in nodes if isinstance(node, ast.Nonlocal)))


def _overwritten(targets: Iterable[ast.expr]) -> Names:
    names: set[str] = set()
    for target in targets:
        if isinstance(target, ast.Name):
            names.add(target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            names |= _overwritten(target.elts)
    return frozenset(names)


@dataclass(frozen=True)
class _Exits:
    on_break: Names = frozenset()
    on_continue: Names = frozenset()


class Liveness:
    def __init__(self, body: Sequence[ast.stmt], stops: dict[ast.AST, str] | None = None) -> None:
        """`stops` names the variable that is read at the end of each trip of a loop."""
        self.after: dict[ast.AST, Names] = {}
        """What is live after an `if`, between the trips of a loop, and where a jump lands."""
        self._stops = stops or {}
        self._exposed: dict[ast.AST, Names] = {}
        self._block(body, frozenset(), _Exits())

    def _block(self, body: Sequence[ast.stmt], live: Names, exits: _Exits) -> Names:
        for statement in reversed(body):
            live = self._statement(statement, live, exits)
        return live

    def _statement(self, node: ast.stmt, live: Names, exits: _Exits) -> Names:
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, live, exits)
        if isinstance(node, ast.Break | ast.Continue):
            live = exits.on_break if isinstance(node, ast.Break) else exits.on_continue
        elif isinstance(node, ast.Return | ast.Raise):
            live = frozenset()
        self.after[node] = live
        if isinstance(node, ast.If):
            sides = (self._block(side, live, exits) for side in (node.body, node.orelse))
            return _read(node.test).union(*sides)
        if isinstance(node, ast.Assign):
            return (live - _overwritten(node.targets)) | _read(node)
        inner = (self._block(block, live, exits) for block in blocks(node))
        return live.union(_read(node), *inner)

    def _loop(self, node: ast.For | ast.While, live: Names, exits: _Exits) -> Names:
        stop = frozenset([self._stops[node]] if node in self._stops else [])
        target = _overwritten([node.target]) if isinstance(node, ast.For) else frozenset()
        header = _read(node.target if isinstance(node, ast.For) else node.test)
        if node not in self._exposed:
            self._exposed[node] = self._block(node.body, frozenset(), _Exits()) - target
        finished = self._block(node.orelse, live, exits) | (live if node.orelse else Names())
        head = finished | header | self._exposed[node]
        self._block(node.body, head | stop, _Exits(live | stop, head | stop))
        self.after[node] = head
        return head | _read(node.iter) if isinstance(node, ast.For) else head


def blocks(node: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements directly inside `node` that run in the same scope."""
    if isinstance(node, DEFINITIONS):
        return []
    parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    fields = ("body", "orelse", "finalbody")
    return [getattr(part, name) for part in parts for name in fields if hasattr(part, name)]
