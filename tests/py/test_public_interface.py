"""Programs written against a release keep working: no public name, argument or flag goes away."""

import importlib
import inspect
import pkgutil
import re
from inspect import Parameter
from pathlib import Path

import pytest

LINES = Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8").splitlines()
PROMISED = dict(
    re.match(r"([\w.]+)(.*)", line).groups() for line in LINES if line.startswith("tensorc")
)
MODULES = ["", ".language", ".llm", ".nn", ".nn.functional", ".onnx_backend", ".runtime"]
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def signature(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: None"))


def broken_parameters(promised, found):
    """The parameters at which a call that `promised` takes fails, or now means something else."""
    old, new = list(promised.parameters.values()), list(found.parameters.values())
    positions = [parameter for parameter in new if parameter.kind in POSITIONAL]
    is_open = any(parameter.kind == Parameter.VAR_POSITIONAL for parameter in old)

    def successor(position, parameter):
        if parameter.kind in VARIADIC:
            return next((x for x in new if x.kind == parameter.kind), None)
        by_position = positions[position] if position < len(positions) else None
        if parameter.kind == Parameter.POSITIONAL_ONLY:
            return by_position
        by_name = found.parameters.get(parameter.name)
        if by_name is None or by_name.kind in (Parameter.POSITIONAL_ONLY, *VARIADIC):
            return None
        has_moved = parameter.kind in POSITIONAL and by_name is not by_position
        return None if has_moved else by_name

    successors = [successor(*numbered) for numbered in enumerate(old)]
    for before, after in zip(old, successors, strict=True):
        if after is None or before.default not in (Parameter.empty, after.default):
            yield before.name
    for added in new:
        is_required = added.default is Parameter.empty and added.kind not in VARIADIC
        if added not in successors and (is_required or (is_open and added in positions)):
            yield added.name


def test_promised_names_take_the_same_calls():
    broken = {}
    for name, parameters in PROMISED.items():
        found = pkgutil.resolve_name(name)
        if parameters:
            broken[name] = list(broken_parameters(signature(parameters), inspect.signature(found)))
    assert {name: parameters for name, parameters in broken.items() if parameters} == {}


@pytest.mark.parametrize("suffix", MODULES)
def test_every_exported_name_is_promised(suffix):
    module = importlib.import_module(f"tensorc{suffix}")
    exported = {f"{module.__name__}.{name}" for name in module.__all__}
    assert exported == {name for name in PROMISED if name.rpartition(".")[0] == module.__name__}


@pytest.mark.parametrize("tool", ["compile", "generate", "opt", "run"])
def test_promised_flags_remain(tool, capsys):
    with pytest.raises(SystemExit):
        importlib.import_module(f"tensorc.tools.{tool}").main(["--help"])
    listed = re.findall(r"(?m)^  (-[\w-]+)(?:(?: \S+)?, (--[\w-]+))?", capsys.readouterr().out)
    promised = {x for line in LINES if line.startswith(f"tc-{tool} ") for x in line.split()[1:]}
    assert promised and promised <= {flag for pair in listed for flag in pair}


@pytest.mark.parametrize(
    ("promised", "found", "broken"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3)", []),
        ("(a, /, *rest, b)", "(renamed, /, *others, b=1)", []),
        ("(a, *, b=1)", "(a, b=1)", []),
        ("(a, b=1)", "(a)", ["b"]),
        ("(a, b=1)", "(a, renamed=1)", ["b"]),
        ("(a, b=1)", "(a, b=2)", ["b"]),
        ("(a, b=1)", "(a, b)", ["b"]),
        ("(a, b=1)", "(a, *, b=1)", ["b"]),
        ("(a, b=1)", "(a, c=0, b=1)", ["b"]),
        ("(a)", "(a, *, c)", ["c"]),
        ("(a, *rest)", "(a, c=0, *rest)", ["c"]),
        ("(a, **options)", "(a)", ["options"]),
    ],
)
def test_only_compatible_changes_pass(promised, found, broken):
    assert list(broken_parameters(signature(promised), signature(found))) == broken
