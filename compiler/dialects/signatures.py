"""Checks a signature that was read from text against the function that it describes."""

from collections.abc import Collection, Sequence
from typing import Any

from mlir import ir

from tensorc.dialects import types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.runtime import trees
from tensorc.runtime.signature import Signature

_SLOTS = ("array", "scalar", "python")
_FIELDS: dict[str, dict[str, Any]] = {
    **{kind: {"slot": int} for kind in _SLOTS},
    "tuple": {"items": list},
    "list": {"items": list},
    "dict": {"keys": list, "items": list},
    "static": {"fingerprint": str},
    "constant": {"value": object},
}
"""By the kind of a tree: see `runtime/trees.py`."""


def check(signature: Signature, given: dict[int, ir.Type], results: Sequence[ir.Type]) -> None:
    """`given` has the arguments that a caller passes, by position."""
    for parameter in signature.parameters:
        if not isinstance(parameter.name, str) or not isinstance(parameter.positional, bool):
            raise InvalidOp("a parameter needs a name, and is positional or not")
        _check_tree(parameter.tree, _FIELDS.keys() - {"constant"})
    _check_tree(signature.results, _FIELDS.keys() - {"static"})
    read = {slot for parameter in signature.parameters for slot in trees.slots_of(parameter.tree)}
    read.update(argument for argument, _ in signature.updates)
    returned = {*trees.slots_of(signature.results), *(result for _, result in signature.updates)}
    are_positions = all(type(slot) is int for pair in signature.updates for slot in pair)
    if read != given.keys() or not returned <= set(range(len(results))) or not are_positions:
        raise InvalidOp("its slots are not the function's arguments and results")
    for _, leaf in trees.leaves(signature.results, []):
        if leaf["kind"] == "python" and types.static_shape(results[leaf["slot"]]) != ():
            raise InvalidOp(f"a result of type {results[leaf['slot']]} is no Python number")
    for argument, result in signature.updates:
        if not _may_replace(results[result], given[argument]):
            raise InvalidOp(f"a {results[result]} cannot update a {given[argument]}")


def _check_tree(tree: Any, kinds: Collection[str], depth: int = 0) -> None:
    # A frontend may put a tuple around values that are nested as deep as they may be.
    if depth > trees.MAX_DEPTH + 1:
        raise InvalidOp(f"it is nested more than {trees.MAX_DEPTH} deep")
    kind = tree.get("kind") if isinstance(tree, dict) else None
    if not isinstance(kind, str) or kind not in kinds:
        raise InvalidOp(f"each part needs a kind, one of {', '.join(sorted(kinds))}")
    wanted = _FIELDS[kind] | ({"fields": list} if kind == "tuple" and "fields" in tree else {})
    has_own_fields = tree.keys() == {"kind", *wanted}
    if not has_own_fields or not all(isinstance(tree[key], of) for key, of in wanted.items()):
        raise InvalidOp(f"a part of kind {kind} has {' and '.join(wanted)}")
    for key, label_type in (("keys", (str, int)), ("fields", (str,))):
        are_labels = all(isinstance(label, label_type) for label in tree.get(key, ()))
        if key in tree and not (are_labels and len(tree[key]) == len(tree["items"])):
            raise InvalidOp(f"a {kind} needs one of its {key} for each item")
    for item in tree.get("items", ()):
        _check_tree(item, kinds, depth + 1)


def _may_replace(new: ir.Type, old: ir.Type) -> bool:
    if not types.is_tensor(new) or not types.is_tensor(old):
        return False
    pairs = zip(types.static_sizes(new), types.static_sizes(old), strict=False)
    is_alike = (new.element_type, new.rank) == (old.element_type, old.rank)
    return is_alike and all(a == b or None in (a, b) for a, b in pairs)
