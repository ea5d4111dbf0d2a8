"""What a library offers: a function for each entry point, and the members of its structures."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass

from tensorc.c_library import names
from tensorc.dialects.diagnostics import CompileError
from tensorc.runtime import trees
from tensorc.runtime.manifest import EntryPoint, Manifest, TensorSpec

VERSION = "TC_1"


@dataclass(frozen=True)
class Member:
    name: str
    labels: list[str]
    """What tc-run calls it. A tensor that stands in two places is passed once."""
    spec: TensorSpec
    is_updated: bool

    @property
    def is_value(self) -> bool:
        return not self.spec.shape and not self.is_updated


@dataclass(frozen=True)
class Function:
    entry: EntryPoint
    name: str
    inputs_type: str
    outputs_type: str
    inputs: dict[int, Member]
    """By slot, in the order of the structure."""
    outputs: dict[int, Member]

    @property
    def version(self) -> str:
        """The symbol's. The loader then refuses a program that was built for other structures."""
        layouts = [
            [(x.name, x.spec.dtype, len(x.spec.shape), x.is_updated) for x in members.values()]
            for members in (self.inputs, self.outputs)
        ]
        digest = hashlib.sha256(json.dumps([self.name, layouts]).encode()).hexdigest()
        return f"{VERSION}_{digest[:16]}"


@dataclass(frozen=True)
class Interface:
    file_name: str
    prefix: str
    functions: list[Function]

    @property
    def versions(self) -> dict[str, list[str]]:
        """The exported symbols."""
        verbs = ("create", "destroy", "reset", "target", "release")
        fixed = {VERSION: [f"{self.prefix}_{verb}" for verb in verbs]}
        return fixed | {function.version: [function.name] for function in self.functions}


def describe(manifest: Manifest, file_name: str, stem: str) -> Interface:
    prefix, entries = f"tc_{names.word(stem)}", manifest.entry_points
    functions = []
    for entry, word in zip(entries, names.words([x.name for x in entries]), strict=True):
        suffix = "" if entry.name == "main" or len(entries) == 1 else f"_{word}"
        own = [f"{prefix}_{part}{suffix}" for part in ("run", "inputs", "outputs")]
        functions.append(Function(entry, own[0], own[1], own[2], _inputs(entry), _outputs(entry)))
    return Interface(file_name, prefix, functions)


def _inputs(entry: EntryPoint) -> dict[int, Member]:
    updates = entry.signature.updates
    for argument, result in updates:
        own, new = entry.arguments[argument], entry.results[result]
        if new.state is not None or (own.dtype, len(own.shape)) != (new.dtype, len(new.shape)):
            found = "state" if new.state is not None else new
            raise CompileError(f"@{entry.name} updates its input {own.name}, {own}, with {found}")
    leaves = (x for p in entry.signature.parameters for x in trees.leaves(p.tree, [p.name]))
    inputs = _members(leaves, entry.arguments, {argument for argument, _ in updates})
    for slot, spec in enumerate(entry.arguments):
        if spec.state is None and slot not in inputs:
            raise CompileError(f"no parameter of @{entry.name} stands for its input {spec.name}")
    return inputs


def _outputs(entry: EntryPoint) -> dict[int, Member]:
    outputs = _members(trees.result_leaves(entry.signature.results), entry.results, set())
    for member in outputs.values():
        if member.spec.state is not None:
            raise CompileError(
                f"@{entry.name} hands out its state {member.spec.state!r}; return a copy as well"
            )
    return outputs


def _members(
    leaves: Iterable[tuple[str, trees.Tree]], specs: list[TensorSpec], updated: set[int]
) -> dict[int, Member]:
    labels: dict[int, list[str]] = {}
    for label, leaf in leaves:
        if "slot" in leaf:
            labels.setdefault(leaf["slot"], []).append(label)
    identifiers = names.members([each[0] for each in labels.values()])
    return {
        slot: Member(name, labels[slot], specs[slot], slot in updated)
        for slot, name in zip(labels, identifiers, strict=True)
    }
