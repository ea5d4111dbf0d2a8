"""The manual's pages, with their code blocks and commands."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
)

_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    code: str
    file: str | None
    """The file that the words before it name, as "With this in `model.py`:" does."""
    output: str | None
    """The text block that follows it with no words between."""


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks_of(page):
    text, blocks = text_of(page), []
    for fence in _FENCE.finditer(text):
        before = text[: fence.start()]
        named = re.search(r"this in `([\w.]+)`:\s*\Z", before)
        code = re.sub(rf"(?m)^{fence[1]}", "", fence[3])
        shown = re.match(r"\s*```text\n(.*?)```", text[fence.end() :], re.DOTALL)
        line = before.count("\n") + 1
        blocks.append(Block(line, fence[2], code, named and named[1], shown and shown[1]))
    return blocks


def prose_of(page):
    return _FENCE.sub("", text_of(page))


def spans_of(text):
    """What stands between backticks."""
    return [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", text)]


def commands_of(block):
    """Each on one line, without its comment."""
    lines = block.code.replace("\\\n", " ").splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s)#.*", "", line).strip())]
