"""Small constructors for Python syntax trees."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

HOOKS = "_tc_hooks"
"""The variable through which rewritten code reaches the module `hooks`."""

_Node = TypeVar("_Node", bound=ast.AST)


def placed(node: _Node, like: ast.AST) -> _Node:
    """`node` at the position of `like`, unless it has its own."""
    return node if hasattr(node, "lineno") else ast.copy_location(node, like)


def name(identifier: str) -> ast.expr:
    return ast.Name(identifier, ast.Load())


def hook(identifier: str) -> ast.expr:
    return ast.Attribute(name(HOOKS), identifier, ast.Load())


def call(identifier: str, like: ast.AST, *args: ast.expr) -> ast.Call:
    """A call of a hook, which tracebacks and locations place at `like`."""
    # Python would give a method call the position of its last line, so this is not spelled as one.
    callee = ast.Subscript(ast.Tuple([hook(identifier)], ast.Load()), ast.Constant(0), ast.Load())
    return ast.copy_location(ast.Call(callee, list(args), []), like)


def parameters(names: Iterable[str] = ()) -> ast.arguments:
    return ast.arguments([], [ast.arg(each) for each in names], None, [], [], None, [])


def thunk(value: ast.expr) -> ast.expr:
    return ast.Lambda(parameters(), value)


def cells(names: Iterable[str]) -> ast.expr:
    """A function that is never called: its closure is how a hook reaches these variables."""
    return thunk(ast.Tuple(list(map(name, sorted(names))), ast.Load()))


def function(identifier: str, arguments: ast.arguments, body: Sequence[ast.stmt]) -> ast.stmt:
    return _definition("def f(): pass", name=identifier, args=arguments, body=list(body))


def class_(identifier: str, body: Sequence[ast.stmt]) -> ast.stmt:
    return _definition("class C: pass", name=identifier, body=list(body))


def _definition(template: str, **fields: Any) -> ast.stmt:
    # The other fields of a definition differ between versions of Python.
    parsed = ast.parse(template).body[0]
    node: ast.stmt = type(parsed)(**(dict(ast.iter_fields(parsed)) | fields))
    return node
