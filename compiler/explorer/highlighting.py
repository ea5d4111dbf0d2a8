"""Text as lines of coloured pieces, by Pygments."""

import functools
from typing import ClassVar, TypeAlias

from pygments import token
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers import get_lexer_by_name

Line: TypeAlias = list[str]
"""A class of `style.css`, or "" for none, and then its text; and so on in turn."""

LONGEST_LINE = 2000

_CLASSES = {
    token.Comment: "comment",
    token.Keyword.Type: "type",
    token.Keyword: "keyword",
    token.Operator.Word: "keyword",
    token.String: "string",
    token.Number: "number",
    token.Name.Variable: "variable",
    token.Name.Function: "function",
    token.Name.Builtin: "function",
    token.Name.Class: "type",
    token.Name.Decorator: "type",
    token.Name.Attribute: "type",
    token.Name.Label: "keyword",
}


class _MlirLexer(RegexLexer):
    """Pygments has none."""

    tokens: ClassVar = {
        "root": [
            (r"[\s(){}\[\],:=<>]+", token.Text),
            (r"%[\w.$#-]+", token.Name.Variable),
            (r"//.*", token.Comment),
            (r'"\w+\.[\w.]+"(?=\()', token.Keyword),
            (r'"(?:[^"\\\n]|\\.)*"?', token.String),
            (r"@[\w.$-]*|\^\w+", token.Name.Function),
            (r"(?:tensor|vector|memref)<[^<>\n]*>|![\w.]+", token.Keyword.Type),
            (r"(?:[su]?i\d+|b?f\d+|index)\b", token.Keyword.Type),
            (r"\w+\.[a-z_][\w.]*|(?:module|call|return)\b", token.Keyword),
            (r"-?(?:0x[\dA-F]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)", token.Number),
            (r"[\w.#]+|.", token.Text),
        ]
    }


def highlight(text: str, language: str) -> list[Line]:
    """`language` is "mlir", or the name of one of Pygments' lexers."""
    shortened = "".join(f"{_cut(line)}\n" for line in text.removesuffix("\n").split("\n"))
    lines: list[Line] = [[]]
    for _, kind, piece in _lexer(language).get_tokens_unprocessed(shortened):
        for position, part in enumerate(piece.split("\n")):
            if position:
                lines.append([])
            _extend(lines[-1], _class_of(kind), part)
    return lines[:-1]


def _cut(line: str) -> str:
    return line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}…"


def _extend(line: Line, name: str, text: str) -> None:
    if line and (line[-2] == name or text.isspace()):
        line[-1] += text
    elif text:
        line += [name, text]


@functools.cache
def _lexer(language: str) -> Lexer:
    return _MlirLexer() if language == "mlir" else get_lexer_by_name(language)


@functools.cache
def _class_of(kind: token._TokenType) -> str:
    return next(
        (name for family, name in _CLASSES.items() if token.is_token_subtype(kind, family)), ""
    )
