"""Rewrites one function so that what NumPy's dispatch protocols cannot see goes through `hooks`.

Before:  for i in range(n):        After:  def body(item):
             out[i] = W[i] * x                 nonlocal i
                                               i = item
                                               store(out)[i] = load(variable(W)[i]) * x
                                           for_(call(range, n), body, live, dead)

Nested functions stay as they are, and are rewritten when they are called.
"""

import __future__

import ast
import copy
import warnings
from collections.abc import Sequence
from types import CodeType
from typing import Any

from tensorc.frontends.numpy import jumps, liveness, source, syntax
from tensorc.frontends.numpy.liveness import Liveness, Names
from tensorc.frontends.numpy.syntax import call, cells, name, thunk

_FUNCTION = "_tc_function"
_READS_FRAME = {"locals", "eval", "exec"}
_SUSPENDS = (ast.Yield, ast.YieldFrom)


def rewrite(found: source.Source, original: CodeType) -> CodeType | None:
    """The code to run in place of `original`; None if it looks at its own frame."""
    if any(isinstance(n, ast.Name) and n.id in _READS_FRAME for n in ast.walk(found.node)):
        return None
    node = copy.deepcopy(found.node)
    body = node.body if isinstance(node.body, list) else [ast.Return(node.body)]
    body = [syntax.placed(statement, node) for statement in body]
    arguments = node.args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    definition = syntax.function(_FUNCTION, arguments, _Rewriter(arguments, body).run())
    if found.class_name is not None:
        definition = syntax.class_(found.class_name, [definition])
    # The enclosing function makes the original's free variables free here too.
    free = [*original.co_freevars, syntax.HOOKS]
    is_hidden = found.class_name is not None and found.class_name not in free
    scope: list[ast.stmt] = [ast.Global([str(found.class_name)])] * is_hidden
    outer = syntax.function("outer", syntax.parameters(free), [*scope, definition])
    module = ast.fix_missing_locations(ast.Module([ast.copy_location(outer, node)], []))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        flags = original.co_flags & __future__.annotations.compiler_flag
        compiled = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    code = next(inner for inner in source.nested_code(compiled) if inner.co_name == _FUNCTION)
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)


def _needs_own_scope(*nodes: ast.AST) -> bool:
    """Whether moving `nodes` into a lambda would change their meaning."""
    return any(isinstance(n, (ast.NamedExpr, *_SUSPENDS)) for n in liveness.own_nodes(nodes))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, arguments: ast.arguments, body: list[ast.stmt]) -> None:
        inside = list(liveness.own_nodes(body))
        self._arguments, self._body = arguments, body
        self._globals = Names().union(*(n.names for n in inside if isinstance(n, ast.Global)))
        self._nonlocals = Names().union(*(n.names for n in inside if isinstance(n, ast.Nonlocal)))
        self._parameters = [n.arg for n in ast.walk(arguments) if isinstance(n, ast.arg)]
        self._always_live = liveness.always_live(body)
        is_generator = any(isinstance(node, _SUSPENDS) for node in inside)
        self._has_regions = not is_generator and not jumps.has_jump_in_finally(body)
        self._stops: dict[ast.AST, str] = {}
        self._live: dict[ast.AST, Names] = {}

    def run(self) -> list[ast.stmt]:
        body, first = self._body, self._body[0]
        outer = self._globals | self._nonlocals
        local = liveness.assigned(body) - outer
        if self._has_regions:
            lowering = jumps.Lowering(body, (local | set(self._parameters)) - self._always_live)
            body, self._stops = lowering.body, lowering.stops
            body = [ast.fix_missing_locations(syntax.placed(node, first)) for node in body]
            self._live = Liveness(body, self._stops).after
            local |= liveness.assigned(body) - outer
        own = cells(local | set(self._parameters))
        options = self._arguments.kwarg
        enter = call(
            "enter",
            first,
            own,
            cells(self._nonlocals),
            ast.Constant(bool(self._globals)),
            ast.Constant(None) if options is None else name(options.arg),
        )
        # An annotation alone makes a name local without binding it.
        declared: list[ast.stmt] = [
            ast.AnnAssign(ast.Name(each, ast.Store()), ast.Constant(None), None, 1)
            for each in sorted(local - set(self._parameters))
        ]
        return [*self._declarations(self._nonlocals), *declared, ast.Expr(enter), *self._all(body)]

    def _declarations(self, nonlocals: Names) -> list[ast.stmt]:
        pairs = ((ast.Global, self._globals), (ast.Nonlocal, nonlocals - self._globals))
        return [kind(sorted(names)) for kind, names in pairs if names]

    def _all(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(list(body), [])
        self.generic_visit(holder)
        return holder.body

    def _region(self, title: str, body: Sequence[ast.stmt], *parameters: str) -> ast.stmt:
        declarations = self._declarations(liveness.assigned(body))
        statements = [*declarations, *self._all(body), ast.Pass()]
        return syntax.function(title, syntax.parameters(parameters), statements)

    def _variables(self, node: ast.AST, parts: Sequence[ast.AST]) -> list[ast.expr]:
        names = liveness.assigned(parts) - self._globals
        live = names & (self._live[node] | self._always_live)
        stop = [self._stops[node]] if node in self._stops else []
        return [cells(live), cells(names - live), cells(stop)]

    # Statements

    def visit_If(self, node: ast.If) -> Any:
        if not self._has_regions:
            return self.generic_visit(node)
        live, dead, _ = self._variables(node, [*node.body, *node.orelse])
        sides = [self._region("_tc_then", node.body), self._region("_tc_else", node.orelse)]
        test = self._test(node.test)
        run = call("if_", node, test, name("_tc_then"), name("_tc_else"), live, dead)
        return [syntax.placed(part, node) for part in (*sides, ast.Expr(run))]

    def visit_For(self, node: ast.For) -> Any:
        if not self._has_regions:
            return self.generic_visit(node)
        variables = self._variables(node, [node.target, *node.body])
        bind = ast.copy_location(ast.Assign([node.target], name("_tc_item")), node.target)
        body = self._region("_tc_body", [bind, *node.body], "_tc_item")
        run = call("for_", node, self._iterable(node.iter), name("_tc_body"), *variables)
        return [syntax.placed(part, node) for part in (body, ast.Expr(run))] + self._all(
            node.orelse
        )

    def visit_While(self, node: ast.While) -> Any:
        if not self._has_regions:
            return self.generic_visit(node)
        # The test has already run where one trip hands over to the next.
        self._live[node] |= liveness.assigned([node.test])
        variables = self._variables(node, [node.test, *node.body])
        declarations = self._declarations(liveness.assigned([node.test]))
        answer = ast.copy_location(ast.Return(self._test(node.test)), node.test)
        test = syntax.function("_tc_test", syntax.parameters(), [*declarations, answer])
        body = self._region("_tc_body", node.body)
        run = call("while_", node, name("_tc_test"), name("_tc_body"), *variables)
        parts = [syntax.placed(part, node) for part in (test, body, ast.Expr(run))]
        return parts + self._all(node.orelse)

    def _iterable(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name):
            return self._expression(node)
        if node.func.id not in ("enumerate", "zip", "reversed"):
            return self._expression(node)
        found = call("iterable", node, node.func, *map(self._iterable, node.args))
        found.keywords = list(map(self.visit, node.keywords))
        return found

    def visit_Global(self, node: ast.stmt) -> Any:
        return ast.copy_location(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        plain = ast.Pass() if node.value is None else ast.Assign([node.target], node.value)
        return self.generic_visit(ast.copy_location(plain, node))

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        prepared = call("augmented", node, name(node.target.id))
        return [ast.copy_location(ast.Assign([node.target], prepared), node), node]

    def visit_Assert(self, node: ast.Assert) -> Any:
        if _needs_own_scope(node):
            return self.generic_visit(node)
        message = thunk(self._expression(node.msg or ast.Constant(ast.unparse(node.test))))
        check = call("assert_", node, self._test(node.test), message)
        return ast.copy_location(ast.Expr(check), node)

    def visit_Raise(self, node: ast.Raise) -> Any:
        if node.exc is not None and not _needs_own_scope(node):
            node.exc = call("raising", node, thunk(self._expression(node.exc)))
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        node.body = [ast.Expr(call("handling", node)), *self._all(node.body)]
        return node

    def visit_Match(self, node: ast.Match) -> Any:
        node.subject = call("subject", node.subject, self._expression(node.subject))
        for case in node.cases:
            case.guard = case.guard and self._expression(case.guard)
            case.body = self._all(case.body)
        return node

    def visit_withitem(self, node: ast.withitem) -> Any:
        self.generic_visit(node)
        node.context_expr = call("entering", node.context_expr, node.context_expr)
        return node

    def visit_FunctionDef(self, node: ast.AST) -> Any:
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = visit_FunctionDef

    # Expressions

    def _expression(self, node: ast.expr) -> ast.expr:
        found: ast.expr = self.visit(node)
        return found

    def _test(self, node: ast.expr) -> ast.expr:
        """`node`, where only its truth matters."""
        if isinstance(node, ast.BoolOp) and not _needs_own_scope(node):
            values = [call("truth", value, self._test(value)) for value in node.values]
            return self._short_circuit(node, isinstance(node.op, ast.And), values)
        return self._expression(node)

    def _short_circuit(self, like: ast.AST, is_and: bool, values: Sequence[ast.expr]) -> ast.expr:
        if len(values) == 1:
            return values[0]
        rest = thunk(self._short_circuit(like, is_and, values[1:]))
        return call("and_" if is_and else "or_", like, values[0], rest)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if _needs_own_scope(*node.values[1:]):
            return self.generic_visit(node)
        values = list(map(self._expression, node.values))
        return self._short_circuit(node, isinstance(node.op, ast.And), values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return call("negation", node, self._test(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if _needs_own_scope(node.body, node.orelse):
            return self.generic_visit(node)
        sides = [thunk(self._expression(side)) for side in (node.body, node.orelse)]
        return call("choose", node, self._test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if _needs_own_scope(*node.comparators):
            return self.generic_visit(node)
        links = [
            ast.Tuple([ast.Constant(type(op).__name__), thunk(self._expression(right))], ast.Load())
            for op, right in zip(node.ops, node.comparators, strict=True)
        ]
        return call("compare", node, self._expression(node.left), *links)

    def visit_Name(self, node: ast.Name) -> Any:
        is_read = isinstance(node.ctx, ast.Load) and node.id != syntax.HOOKS
        return call("variable", node, node) if is_read else node

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> Any:
        if isinstance(node.value, ast.Name) and node.value.id == syntax.HOOKS:
            return node
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return call("load", node, node)
        node.value = call("store", node, node.value)
        return node

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args:
            # A region is a function of its own, where `super()` would not find `self`.
            node.args = [name("__class__"), *map(name, self._parameters[:1])]
        self.generic_visit(node)
        routed = call("call", node, node.func, *node.args)
        routed.keywords = node.keywords
        return call("load", node, routed)

    def visit_BinOp(self, node: ast.expr) -> Any:
        self.generic_visit(node)
        is_target = isinstance(node, ast.List) and not isinstance(node.ctx, ast.Load)
        return node if is_target else call("load", node, node)

    visit_List = visit_Dict = visit_Set = visit_GeneratorExp = visit_BinOp
    visit_ListComp = visit_DictComp = visit_SetComp = visit_BinOp
