"""Rewrite the table of ops in docs/dialect.md from the op records."""

from pathlib import Path

from tensorc.dialects.ops import OPS

PAGE = Path(__file__).parents[1] / "docs/dialect.md"
HEADER = "| Op | Operands | Attributes | Meaning |\n|---|---|---|---|\n"


def updated_page():
    rows = []
    for name, record in sorted(OPS.items()):
        params = ", ".join(f"`{param}`: {kind.value}" for param, kind in record.params.items())
        operands = ", ".join(f"`{operand}`" for operand in record.operands)
        rows.append(f"| `{name}` | {operands} | {params} | {record.summary} |\n")
    return PAGE.read_text(encoding="utf-8").partition(HEADER)[0] + HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
