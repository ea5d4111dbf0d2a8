"""The nesting of a program's arguments and results, as JSON.

A tree is one of:
    {"kind": "array", "slot": n}     an array, the n-th argument or result of the native function
    {"kind": "scalar", "slot": n}    a result given back as a NumPy scalar
    {"kind": "python", "slot": n}    a Python bool, int or float
    {"kind": "tuple" | "list", "items": [...]}     a tuple with "fields" is a named tuple
    {"kind": "dict", "keys": [...], "items": [...]}
    {"kind": "static", "fingerprint": text}        an argument whose value is compiled in
    {"kind": "constant", "value": json}            a result that is None, a number or a string
"""

import dataclasses
import functools
import hashlib
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tensorc.runtime.arrays import as_array
from tensorc.runtime.errors import InputError

Tree = dict[str, Any]

MAX_DEPTH = 64

OMITTED = object()
"""Stands for a compiled-in value that a caller does not repeat."""


def describe(value: object, leaf: Callable[[Any, str], Tree], path: str, depth: int = 0) -> Tree:
    """The tree of `value`. `leaf` describes whatever is no tuple, list or mapping."""
    if depth > MAX_DEPTH:
        raise InputError(f"{path} is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        keys = list(value)
        if not all(isinstance(key, str | int) for key in keys):
            raise InputError(f"{path} has keys other than strings and integers")
        items = [describe(value[key], leaf, f"{path}[{key!r}]", depth + 1) for key in keys]
        return {"kind": "dict", "keys": keys, "items": items}
    if isinstance(value, tuple | list):
        items = [describe(item, leaf, f"{path}[{n}]", depth + 1) for n, item in enumerate(value)]
        tree = {"kind": "tuple" if isinstance(value, tuple) else "list", "items": items}
        if hasattr(value, "_fields"):
            tree["fields"] = list(value._fields)
        return tree
    return leaf(value, path)


def fingerprint(value: object, depth: int = 0) -> str:
    """Text that differs whenever a compiled-in value does."""
    if hasattr(value, "__dlpack__") and not isinstance(value, type):
        array = as_array(value, "that is compiled in")
        return f"{array.dtype}{list(array.shape)} {hashlib.sha256(array.tobytes()).hexdigest()}"
    # The repr of an array drops digits and elements, so containers are opened to find them.
    if isinstance(value, tuple | list):
        parts = [("", item) for item in value]
    elif isinstance(value, Mapping):
        parts = [(f"{key!r}: ", item) for key, item in value.items()]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = [(f"{x.name}=", getattr(value, x.name, None)) for x in dataclasses.fields(value)]
    else:
        return repr(value)
    if depth > MAX_DEPTH:
        raise InputError(f"a static input is nested more than {MAX_DEPTH} deep")
    inner = ", ".join(label + fingerprint(item, depth + 1) for label, item in parts)
    return f"{type(value).__name__}({inner})"


def flatten(tree: Tree, value: Any, path: str, slots: list[Any]) -> None:
    """Put the leaves of the argument `value` in their slots, checking its nesting."""
    kind = tree["kind"]
    if "slot" in tree:
        slots[tree["slot"]] = value
    elif kind == "static":
        if value is not OMITTED and fingerprint(value) != tree["fingerprint"]:
            raise InputError(
                f"{path} was compiled in as {tree['fingerprint']}, got {fingerprint(value)}"
            )
    elif kind == "dict":
        if not isinstance(value, Mapping) or set(value) != set(tree["keys"]):
            raise InputError(f"{path} must be a dict with the keys {tree['keys']}")
        for key, item in zip(tree["keys"], tree["items"], strict=True):
            flatten(item, value[key], f"{path}[{key!r}]", slots)
    else:
        if not isinstance(value, tuple | list) or len(value) != len(tree["items"]):
            raise InputError(f"{path} must be a {kind} of {len(tree['items'])} items")
        for position, item in enumerate(tree["items"]):
            flatten(item, value[position], f"{path}[{position}]", slots)


def argument_from(tree: Tree, slots: Mapping[int, Any]) -> Any:
    """The reverse of `flatten`. What is compiled in is `OMITTED`."""
    if "slot" in tree:
        return slots[tree["slot"]]
    if tree["kind"] == "static":
        return OMITTED
    items = [argument_from(item, slots) for item in tree["items"]]
    if tree["kind"] == "dict":
        return dict(zip(tree["keys"], items, strict=True))
    return tuple(items) if tree["kind"] == "tuple" else items


def slots_of(tree: Tree) -> list[int]:
    if "slot" in tree:
        return [tree["slot"]]
    return [slot for item in tree.get("items", ()) for slot in slots_of(item)]


def leaves(tree: Tree, path: Sequence[str]) -> Iterator[tuple[str, Tree]]:
    """Each leaf, with the keys, fields and positions that lead to it joined by dots."""
    if "items" not in tree:
        yield ".".join(path), tree
        return
    labels = tree.get("keys") or tree.get("fields") or range(len(tree["items"]))
    for label, item in zip(labels, tree["items"], strict=True):
        yield from leaves(item, [*path, str(label)])


def result_leaves(tree: Tree) -> Iterator[tuple[str, Tree]]:
    """Those that have no key or field at the top are named after "output"."""
    return leaves(tree, [] if "keys" in tree or "fields" in tree else ["output"])


def is_static(tree: Tree) -> bool:
    """Whether an argument holds nothing that is read at run time, so that a call may omit it."""
    return not slots_of(tree)


def unflatten(tree: Tree, slots: Sequence[Any]) -> Any:
    """The result that `tree` describes, made from the arrays in `slots`."""
    kind = tree["kind"]
    if kind == "array":
        return slots[tree["slot"]]
    if kind == "scalar":
        return slots[tree["slot"]][()]
    if kind == "python":
        return slots[tree["slot"]].item()
    if kind == "constant":
        return tree["value"]
    items = [unflatten(item, slots) for item in tree["items"]]
    if kind == "dict":
        return dict(zip(tree["keys"], items, strict=True))
    if "fields" in tree:
        return _named_tuple(tuple(tree["fields"]))(*items)
    return tuple(items) if kind == "tuple" else items


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return namedtuple("Result", fields, rename=True)
