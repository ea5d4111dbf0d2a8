"""Cut a module of LLVM IR into parts that compile side by side.

Definitions that name each other stay together, so small kernels still inline into the host's loops.
Only a function that gains nothing from inlining leaves its users: a long one, or a task that is
reached through its address. The cut depends on the text alone, never on the number of CPUs.

This reads LLVM's printed form, where a definition starts its line: a walk over the same ops from
Python would cost much of what the cut saves.
"""

import re
from collections.abc import Iterator

PART_LINES = 1500
"""About ten times the work of starting clang."""
LONGEST_INLINED = 600
"""In lines."""

_NAME = r'@(?:"[^"]*"|[-\w$.]+)'
_DEFINITION = re.compile(
    rf"^define [^@]*({_NAME}).*\n(?:.*\n)*?}}\n|^({_NAME}) = (?!external ).*\n", re.MULTILINE
)
_INTERNAL = "define internal "


def split(llvm_ir: str) -> list[str]:
    """Modules that link to the same program, the longest first."""
    if llvm_ir.count("\n") < 2 * PART_LINES:
        return [llvm_ir]
    definitions = {found[1] or found[2]: found[0] for found in _DEFINITION.finditer(llvm_ir)}
    common = _DEFINITION.sub("", llvm_ir)
    lines = {name: text.count("\n") for name, text in definitions.items()}
    uses = {name: _names_in(text, definitions) for name, text in definitions.items()}
    called = set(re.findall(rf"\bcall [^@\n(]*({_NAME})\(", llvm_ir))
    # A quoted name may hold an "@", which the linker would take for the start of a version.
    plain = [x for x, text in definitions.items() if text.startswith(_INTERNAL) and '"' not in x]
    free = {name for name in plain if name not in called or lines[name] > LONGEST_INLINED}

    parts: list[list[str]] = []
    room = 0
    for group in _groups(uses, free):
        size = sum(lines[name] for name in group)
        if size > 2 * room:
            parts.append([])
            room = PART_LINES
        parts[-1] += group
        room -= size

    def module(part: list[str]) -> str:
        outside = {used for name in part for used in uses[name]}.difference(part)
        declared = [_declaration(definitions[name]) for name in sorted(outside)]
        defined = [_hidden(definitions[x]) if x in free else definitions[x] for x in part]
        return "".join([common, *declared, *defined])

    return sorted(map(module, parts), key=len, reverse=True)


def prefixed(llvm_ir: str, prefix: str) -> str:
    """With `prefix` before each name that the module defines, to link it beside a similar one."""
    defined = {found[1] or found[2] for found in _DEFINITION.finditer(llvm_ir)}

    def rename(found: re.Match[str]) -> str:
        return re.sub('^@"?', rf"\g<0>{prefix}", found[0]) if found[0] in defined else found[0]

    # A constant's bytes may spell a name, so strings are matched too, and left alone.
    return re.sub(rf'{_NAME}|"[^"]*"', rename, llvm_ir)


def _names_in(text: str, definitions: dict[str, str]) -> list[str]:
    return [name for name in dict.fromkeys(re.findall(_NAME, text)) if name in definitions]


def _groups(uses: dict[str, list[str]], free: set[str]) -> Iterator[list[str]]:
    """The connected components, where a use of a `free` function connects nothing."""
    neighbours: dict[str, list[str]] = {name: [] for name in uses}
    for user, names in uses.items():
        for used in names:
            if used not in free:
                neighbours[user].append(used)
                neighbours[used].append(user)
    seen = set()
    for first in uses:
        group, pending = [], [first]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                group.append(name)
                pending += neighbours[name]
        if group:
            yield group


def _hidden(function: str) -> str:
    """Visible to the other parts, and to nothing outside the library."""
    return "define hidden " + function.removeprefix(_INTERNAL)


def _declaration(function: str) -> str:
    header = function.partition("\n")[0]
    return f"declare hidden {header.removeprefix(_INTERNAL).removesuffix(' {')}\n"
