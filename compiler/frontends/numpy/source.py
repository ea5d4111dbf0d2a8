"""Finds the syntax tree of a function, and makes sure that it is what Python really compiled."""

import ast
import dis
import functools
import linecache
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

# These differ between a module compiled whole and one compiled a statement at a time.
_INCIDENTAL = {"PUSH_NULL", "EXTENDED_ARG", "NOP"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


@dataclass(frozen=True)
class Source:
    node: ast.FunctionDef | ast.Lambda
    class_name: str | None
    """The class that gives private names their prefix."""


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def _meaning(code: CodeType) -> list[tuple[str, Any]]:
    def operand(instruction: dis.Instruction) -> Any:
        if isinstance(instruction.argval, CodeType):
            return _meaning(instruction.argval)
        if isinstance(instruction.argval, frozenset):
            return instruction.argval
        return None if instruction.opcode in _JUMPS else repr(instruction.argval)

    return [
        (instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand(instruction))
        for instruction in dis.get_instructions(code)
        if instruction.opname not in _INCIDENTAL
    ]


def _definitions(node: ast.AST, class_name: str | None = None) -> Iterator[Source]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.Lambda):
            yield Source(child, class_name)
        yield from _definitions(
            child, child.name if isinstance(child, ast.ClassDef) else class_name
        )


@functools.lru_cache(maxsize=32)
def _parse(text: str, filename: str) -> tuple[list[Source], list[CodeType]]:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text, filename)
            module = compile(tree, filename, "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return [], []
    return list(_definitions(tree)), list(nested_code(module))


def _defines(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    if (code.co_name, node.lineno) != ("<lambda>", code.co_firstlineno):
        return False
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [
        ((line or 0, column or 0), (end_line or 0, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    ]
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


def _command() -> str:
    """The program of `python -c`, which comes just before its own arguments."""
    is_command = sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv)
    return sys.orig_argv[-len(sys.argv)] if is_command else ""


def find(function: FunctionType) -> Source | None:
    """None if there is no source text, or the file has changed since it was imported."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if not text and code.co_filename == "<string>":
        text = _command()
    definitions, compiled = _parse(text, code.co_filename)
    # An import hook, such as pytest's, adds names that no source could spell.
    names = (name for inner in (code, *nested_code(code)) for name in inner.co_names)
    if not any(name.startswith("@") for name in names):
        alike = (other for other in compiled if other.co_firstlineno == code.co_firstlineno)
        if _meaning(code) not in map(_meaning, alike):
            return None
    # Of nested lambdas that all span the code, the last is the innermost.
    return next((found for found in reversed(definitions) if _defines(found.node, code)), None)
