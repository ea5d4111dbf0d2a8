"""The nesting of what a module returns."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from tensorc.dialects.diagnostics import CompileError
from tensorc.runtime import trees
from tensorc.runtime.errors import InputError

_SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def number_type(value: object) -> type | None:
    """The Python type of a number, be it symbolic or not."""
    kind = _SYMBOLIC.get(type(value), type(value))
    return kind if kind in (int, float, bool) else None


def is_output(value: object) -> bool:
    # A plain number is one too, since it may be a size in another graph of the same module.
    return isinstance(value, torch.Tensor) or number_type(value) is not None


def leaf_tree(example: object, slot: int) -> trees.Tree:
    if not is_output(example):
        return {"kind": "constant", "value": example}
    return {"kind": "array" if isinstance(example, torch.Tensor) else "python", "slot": slot}


def describe(
    result: object,
    leaf: Callable[[Any], trees.Tree],
    is_leaf: Callable[[object], bool] = is_output,
) -> trees.Tree:
    """The tree of `result`. Any other object is a dict of those attributes that hold tensors."""

    def holds_tensor(value: object, seen: set[int]) -> bool:
        if is_leaf(value):
            return number_type(value) is None
        if id(value) in seen:
            return False
        seen.add(id(value))
        return any(holds_tensor(part, seen) for part in parts_of(value).values())

    def other(value: object, path: str, owners: tuple[int, ...] = ()) -> trees.Tree:
        if is_leaf(value):
            return leaf(value)
        if value is None or isinstance(value, int | float | str):
            return {"kind": "constant", "value": value}
        owners = (*owners, id(value))
        kept = {name: x for name, x in parts_of(value).items() if holds_tensor(x, set(owners))}
        if not kept and len(owners) == 1 and not parts_of(value):
            raise CompileError(
                f"{path} is a {type(value).__name__}; "
                "return tensors, numbers, or containers and objects that hold them"
            )
        return trees.describe(kept, lambda x, at: other(x, at, owners), path, len(owners))

    try:
        return trees.describe(result, other, "the result")
    except InputError as problem:
        raise CompileError(str(problem)) from None


def parts_of(value: object) -> Mapping[Any, object]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if callable(value) or isinstance(value, type(torch)):
        return {}
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    slotted = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return {**getattr(value, "__dict__", {}), **slotted}
