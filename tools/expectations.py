"""`--verify-diagnostics`: match diagnostics to comments like `// expected-error @+1 {{text}}`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_COMMENT = re.compile(
    r"expected-(?P<severity>error|warning|remark|note)(?P<regex>-re)?"
    r" *(?:@(?P<where>[+-]\d+|above|below|unknown))? *\{\{(?P<text>.*)\}\}"
)
_ATTEMPT = re.compile(r"//\s*expected-(error|warning|remark|note)")


@dataclass(frozen=True)
class Diagnostic:
    severity: str
    message: str
    line: int | None
    """None unless it points into the file that is being read."""
    text: str
    """As it is shown to the user."""


@dataclass(frozen=True)
class _Expectation:
    severity: str
    pattern: re.Pattern[str]
    line: int | None
    complaint: str

    def matches(self, diagnostic: Diagnostic) -> bool:
        is_here = (diagnostic.severity, diagnostic.line) == (self.severity, self.line)
        return is_here and self.pattern.search(diagnostic.message) is not None


def mismatches(source: str, source_name: str, diagnostics: Sequence[Diagnostic]) -> list[str]:
    """A message for each diagnostic that no comment expects, and each comment that none meets."""
    expectations, problems = _read(source.split("\n"), source_name)
    for diagnostic in diagnostics:
        is_expected = any(expectation.matches(diagnostic) for expectation in expectations)
        if not is_expected and diagnostic.severity != "note":
            problems.append(f"unexpected {diagnostic.severity}: {diagnostic.text}")
    unmet = [each for each in expectations if not any(map(each.matches, diagnostics))]
    return problems + [expectation.complaint for expectation in unmet]


def _read(lines: Sequence[str], source_name: str) -> tuple[list[_Expectation], list[str]]:
    comments = {n: found for n, line in enumerate(lines, 1) if (found := _COMMENT.search(line))}
    problems = [
        f"{source_name}:{n}: error: write this as expected-error [@+N] {{{{text}}}}"
        for n, line in enumerate(lines, 1)
        if n not in comments and _ATTEMPT.search(line)
    ]
    expectations = []
    for n, comment in comments.items():
        severity, text, where = comment["severity"], comment["text"], comment["where"] or "+0"
        try:
            pattern = _pattern(text) if comment["regex"] else re.compile(re.escape(text))
        except re.error as problem:
            problems.append(f"{source_name}:{n}: error: bad regular expression: {problem}")
            continue
        step = {"above": -1, "below": 1}.get(where)
        line = None if where == "unknown" else n + (step or int(where))
        while step and line is not None and line in comments:
            line += step
        complaint = f'{source_name}:{n}: error: expected {severity} "{text}" was not produced'
        expectations.append(_Expectation(severity, pattern, line, complaint))
    return expectations, problems


def _pattern(text: str) -> re.Pattern[str]:
    """Plain text, with regular expressions between `{{` and `}}`."""
    parts = re.split(r"\{\{(.*?)\}\}", text)
    return re.compile("".join(f"(?:{p})" if n % 2 else re.escape(p) for n, p in enumerate(parts)))
