"""The steps that tc-opt runs, read from flags and pipelines: our passes, stages and MLIR's own."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mlir import ir
from mlir.passmanager import PassManager

from tensorc import pipeline

_MODULE = "builtin.module"
_NEST = re.compile(r"([\w.]+)\s*\((.*)\)", re.DOTALL)
_PASS = re.compile(r"([\w-]+)\s*(?:\{(.*)\})?", re.DOTALL)
_TOKENS = re.compile(r"""'[^']*'|"[^"]*"|[,(){}]""")
_RESTRICTED = re.compile(r"restricted to '([\w.]+)'")
_TRUTH = {"": True, "true": True, "1": True, "false": False, "0": False}


class UsageError(Exception):
    """The command line is wrong, whatever the input holds."""


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[ir.Module], str | None]
    """An analysis returns what it prints."""


def from_flag(name: str, value: str, options: pipeline.Options) -> list[Step]:
    """The steps of `--name=value`."""
    if name == "pass-pipeline":
        return list(_from_pipeline(value, (), options))
    if name == "until":
        if value not in pipeline.STAGE_NAMES:
            raise UsageError(
                f"--until takes one of {', '.join(pipeline.STAGE_NAMES)}, got {value!r}"
            )
        return [Step(f"until={value}", lambda module: pipeline.run_stages(module, options, value))]
    if not _PASS.fullmatch(name):
        raise UsageError(f"unrecognized argument --{name}")
    return [_pass(name, value, (), options)]


def _from_pipeline(
    text: str, anchors: tuple[str, ...], options: pipeline.Options
) -> Iterator[Step]:
    """`anchors` are the nested ops that the text runs on, outermost first."""
    for element in _split(text):
        if nest := _NEST.fullmatch(element):
            yield from _from_pipeline(nest[2], (*anchors, nest[1]), options)
        elif found := _PASS.fullmatch(element):
            # The outermost module is the input itself, whether or not the pipeline spells it out.
            inner = anchors[1:] if anchors[:1] in ((_MODULE,), ("any",)) else anchors
            yield _pass(found[1], found[2] or "", inner, options)
        else:
            raise UsageError(f"cannot read {element!r} in the pass pipeline")


def _split(text: str) -> list[str]:
    """The parts between the commas that no bracket or quote encloses."""
    parts, start, depth = [], 0, 0
    for token in _TOKENS.finditer(text):
        depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(token[0], 0)
        if depth < 0:
            break
        if token[0] == "," and depth == 0:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    if depth:
        raise UsageError(f"the brackets of the pass pipeline {text!r} do not match")
    return [*parts, text[start:].strip()] if text.strip() else []


def _pass(name: str, settings: str, anchors: tuple[str, ...], options: pipeline.Options) -> Step:
    if name not in pipeline.PASSES:
        return _upstream_step(name, settings, anchors)
    if anchors:
        raise UsageError(f"{name} runs on the whole module; move it out of {anchors[-1]}(...)")
    for setting in settings.split():
        options = _with_setting(name, options, setting)
    return Step(name, lambda module: pipeline.run_pass(name, module, options))


def _with_setting(name: str, options: pipeline.Options, setting: str) -> pipeline.Options:
    key, _, value = setting.partition("=")
    known = dataclasses.asdict(options)
    del known["tile"]
    if key not in known:
        raise UsageError(f"{name} has no option {key!r}; it has {', '.join(known)}")
    is_switch = isinstance(known[key], bool)
    if is_switch and value not in _TRUTH:
        raise UsageError(f"the option {key} of {name} is true or false, got {value!r}")
    return pipeline.Options(**{**known, key: _TRUTH[value] if is_switch else value})


def _upstream_step(name: str, settings: str, anchors: tuple[str, ...]) -> Step:
    manager = _manager(name, settings, anchors)

    def run(module: ir.Module) -> None:
        try:
            manager.run(module.operation)
        except ir.MLIRError as error:
            # A pass for anything like a function is refused only now, before it has done anything.
            if anchors or "unable to schedule pass" not in str(error):
                raise
            _manager(name, settings, ("func.func",)).run(module.operation)

    return Step(name, run)


def _manager(name: str, settings: str, anchors: tuple[str, ...]) -> PassManager:
    text = f"{name}{{{settings}}}" if settings else name
    for anchor in reversed(anchors):
        text = f"{anchor}({text})"
    manager = PassManager(_MODULE)
    try:
        manager.add(text)
    except ValueError as problem:
        reason = " ".join(str(problem).split())
        # Nest a pass for functions, say, as mlir-opt does. The bindings tell only in this message.
        if not anchors and (restricted := _RESTRICTED.search(reason)):
            return _manager(name, settings, (restricted[1],))
        if "does not refer to a registered pass" in reason:
            raise UsageError(f"no option or pass is named {name!r}; see --help") from None
        raise UsageError(reason) from None
    return manager
