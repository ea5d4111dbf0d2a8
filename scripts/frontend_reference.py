"""Rewrite docs/operations.md from the tables of the three frontends."""

import builtins
import collections
import math
import textwrap
from pathlib import Path

import numpy as np
import onnx.defs
import torch

from tensorc.frontends.numpy import dispatch, obstacles, tracers
from tensorc.frontends.onnx import calls as onnx_calls
from tensorc.frontends.onnx import reading, refusals, schemas
from tensorc.frontends.torch import control_flow, graphs, limits, rewriting

PAGE = Path(__file__).parents[1] / "docs/operations.md"
WIDTH = 100

INTRODUCTION = """\
# Supported operations

`python scripts/frontend_reference.py` writes this page from the frontends' own tables. A listed op
may still refuse some arguments or dtypes, with a compile error that says which. The limits are on
the pages for [NumPy](numpy.md), [PyTorch](pytorch.md) and [ONNX](onnx.md).
"""

NUMPY_MODULES = {
    "np": np,
    "np.linalg": np.linalg,
    "np.fft": np.fft,
    "np.lib.stride_tricks": np.lib.stride_tricks,
}


def paragraph(text):
    return textwrap.fill(text, WIDTH, break_on_hyphens=False) + "\n"


def quoted(names):
    return " ".join(f"`{name}`" for name in sorted(set(names), key=lambda x: (x.lower(), x)))


def section(title, names, text=None):
    return [f"### {title}\n", *([paragraph(text)] if text else []), paragraph(quoted(names))]


def refusal_table(reasons):
    """From the reason for each name."""
    names = collections.defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    rows = sorted(
        f"| {quoted(found)} | {why[0].upper()}{why[1:]} |\n" for why, found in names.items()
    )
    return "| Refused | Why |\n|---|---|\n" + "".join(rows)


def public(owner):
    return {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}


def traced(members):
    return [name for name, member in members.items() if dispatch.handler_of(member)]


def numpy_part():
    parts = [
        "## NumPy\n",
        paragraph(
            "These take traced values, as do Python's operators and indexing. On values that are "
            "known while tracing, any function works."
        ),
    ]
    refused = {}
    for prefix, module in NUMPY_MODULES.items():
        if names := traced(public(module)):
            parts += section(f"`{prefix}`", names)
        for name in public(module).keys() - names:
            if sentence := obstacles.explained(f"{prefix}.{name}"):
                refused[f"{prefix}.{name}"] = sentence.replace(f"{prefix}.{name}", "it", 1)
    methods = {name: tracers.function_behind(name) for name in public(np.ndarray)}
    parts += section("Array methods", traced(methods))
    ufuncs = {x.__name__: x for x in public(np).values() if isinstance(x, np.ufunc)}
    parts.append("### Ufunc methods\n")
    rows = ["| Method | Of |\n|---|---|\n"]
    for method in ("reduce", "accumulate", "reduceat", "at", "outer"):
        if names := traced({name: getattr(ufunc, method) for name, ufunc in ufuncs.items()}):
            rows.append(f"| `{method}` | {quoted(names)} |\n")
    parts.append("".join(rows))
    parts += section("Python's built-in functions", traced(public(builtins)))
    parts += section("`math`", traced(public(math)))
    return [*parts, "### Refused functions\n", refusal_table(refused)]


def aten_overloads():
    for name in sorted(torch._C._dispatch_get_all_op_names()):
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace == "aten":
            yield packet, getattr(getattr(torch.ops.aten, packet), overload or "default")


def torch_part():
    table = rewriting.decompositions(False, False)
    overloads = [(name, op) for name, op in aten_overloads() if not op._schema.is_mutable]
    direct = {name for name, op in overloads if graphs.is_supported(op)}
    refused = {
        name: limits.reason_against(op) or "it has no converter"
        for name, op in overloads
        if torch.Tag.core in op.tags and name not in direct and op not in table
    }
    return [
        "## PyTorch\n",
        paragraph(
            f"The ops are those of ATen in PyTorch {torch.__version__.partition('+')[0]}, as "
            "`torch.export` records them. An op's in-place form is supported with it."
        ),
        *section("Converted directly", direct),
        *section("Control flow and modes", control_flow.CONVERTERS),
        "### Other ops\n",
        paragraph(
            "An op that PyTorch can decompose, such as `einsum` or a loss, compiles if the ops "
            "that it becomes do. Of the Core ATen set, these have neither a converter nor a "
            "decomposition:"
        ),
        refusal_table(refused),
    ]


def onnx_part():
    newest = onnx.defs.onnx_opset_version()
    standard = {x.name: x for x in onnx.defs.get_all_schemas() if not x.domain}
    converted = {name for domain, name in onnx_calls.CONVERTERS if not domain}
    others = {name: x for name, x in standard.items() if name not in converted}
    others = {name: x for name, x in others.items() if name not in refusals.REFUSALS}
    expanded = {name for name, schema in others.items() if schemas.has_function(schema)}
    refused = dict.fromkeys(others.keys() - expanded, "it has no converter") | refusals.REFUSALS
    foreign = [f"{domain}.{name}" for domain, name in onnx_calls.CONVERTERS if domain]
    return [
        "## ONNX\n",
        paragraph(f"The default domain, in opsets {reading.OLDEST_OPSET} to {newest}."),
        *section("Converted directly", converted),
        *section(
            "Through their functions",
            expanded,
            "The specification defines these by other ops. Each compiles if those do.",
        ),
        *(section("Other domains", foreign) if foreign else []),
        "### Refused ops\n",
        refusal_table(refused),
    ]


def updated_page():
    return "\n".join([INTRODUCTION, *numpy_part(), *torch_part(), *onnx_part()])


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
