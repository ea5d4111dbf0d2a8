"""The IR after each pass, and how it differs from the IR before."""

import difflib
import re

from mlir import ir

from tensorc import pipeline
from tensorc.explorer.highlighting import highlight
from tensorc.explorer.page import Json, Page
from tensorc.tracking import Step

_NUMBERED = re.compile(r"%[\w.$#-]+|\^bb\d+|#map\d*")
"""One new op renumbers all the values after it, which is no change to their lines."""
_MOST_PAIRS = 5 * 10**9
"""Of lines. `difflib` takes quadratic time, so past this every line counts as changed."""

Opcode = tuple[str, int, int, int, int]


class History:
    def __init__(self, page: Page, module: ir.Module) -> None:
        self._page = page
        self._text = text_of(module.operation)
        first = {"name": "input", "stage": "frontend", "summary": "the module as it was read"}
        self.passes: list[Json] = [first | self._listing()]

    def add(self, step: Step) -> None:
        summary = pipeline.PASSES[step.name].summary
        found = {"name": step.name, "stage": step.stage, "summary": summary}
        before, self._text = self._text, text_of(step.module.operation)
        changes = {} if self._text == before else self._listing() | self._diff(before)
        self.passes.append(found | {"seconds": step.seconds} | changes)

    def _listing(self) -> Json:
        lines = highlight(self._text, "mlir")
        return {"part": self._page.add(lines), "length": len(lines)}

    def _diff(self, before: str) -> Json:
        opcodes = _opcodes(*(_NUMBERED.sub("%", x).split("\n") for x in (before, self._text)))
        changed = [opcode for opcode in opcodes if opcode[0] != "equal"]
        return {
            "diff": self._page.add(opcodes),
            "removed": sum(end - start for _, start, end, _, _ in changed),
            "added": sum(end - start for *_, start, end in changed),
        }


def text_of(op: ir.Operation, local: bool = False) -> str:
    return str(op.get_asm(assume_verified=True, use_local_scope=local)).rstrip("\n")


def _opcodes(old: list[str], new: list[str]) -> list[Opcode]:
    if len(old) * len(new) > _MOST_PAIRS:
        return [("replace", 0, len(old), 0, len(new))]
    return list(difflib.SequenceMatcher(None, old, new).get_opcodes())
