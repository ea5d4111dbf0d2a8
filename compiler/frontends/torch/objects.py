"""Inputs that are objects, such as a language model's cache.

As among results, such an object is a dict of those attributes that hold tensors, so that one call's
result can be the next call's input. The module is traced on a copy of the example object.
"""

import contextlib
import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from tensorc.dialects.diagnostics import CompileError
from tensorc.frontends.torch.results import parts_of
from tensorc.runtime import trees
from tensorc.runtime.arrays import is_array


def as_dicts(value: Any, owners: tuple[int, ...] = ()) -> Any:
    """`value` with a dict in place of each object that holds tensors."""
    if is_array(value) or not _holds_array(value, set(owners)):
        return value
    owners = (*owners, id(value))
    if len(owners) > trees.MAX_DEPTH:
        raise CompileError(f"an input is nested more than {trees.MAX_DEPTH} deep")
    parts = parts_of(value)
    if not isinstance(value, Mapping | tuple | list):
        parts = {name: part for name, part in parts.items() if _holds_array(part, set(owners))}
    converted = {key: as_dicts(part, owners) for key, part in parts.items()}
    return _sequence(value, converted) if isinstance(value, tuple | list) else converted


def like(example: Any, plain: Any) -> Any:
    """The reverse of `as_dicts`: a copy of `example` that has the tensors of `plain`."""
    if plain is example or not isinstance(plain, dict | tuple | list):
        return plain
    given = parts_of(example)
    parts = {key: like(given[key], part) for key, part in parts_of(plain).items()}
    if isinstance(example, tuple | list):
        return _sequence(example, parts)
    if isinstance(example, Mapping) and not isinstance(example, dict):
        return parts
    made = copy.copy(example)
    for key, part in parts.items():
        if isinstance(made, dict):
            made[key] = part
        else:
            object.__setattr__(made, key, part)
    return made


@contextlib.contextmanager
def keeping_numbers(names: list[str], inputs: list[Any], plain: list[Any]) -> Iterator[None]:
    """Refuse a change to a Python number in an object, which the next call would have to see."""

    def numbers() -> dict[str, Any]:
        return dict(itertools.chain(*map(_numbers, names, inputs, plain)))

    before = numbers()
    yield
    after = numbers()
    for path, old in before.items():
        if type(after.get(path)) is not type(old) or after[path] != old:
            raise CompileError(
                f"forward changes {path}, a Python number in an input, which is compiled in; "
                "keep it in a tensor"
            )


def _numbers(path: str, value: Any, plain: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(plain, dict | tuple | list):
        passed = parts_of(plain)
        for key, part in parts_of(value).items():
            if key in passed:
                yield from _numbers(f"{path}.{key}", part, passed[key])
            elif isinstance(part, int | float) and not isinstance(value, Mapping | list):
                yield f"{path}.{key}", part


def _sequence(example: Any, parts: Mapping[int, Any]) -> Any:
    items = list(parts.values())
    return type(example)(*items) if hasattr(example, "_fields") else type(example)(items)


def _holds_array(value: object, seen: set[int]) -> bool:
    if is_array(value):
        return not isinstance(value, type)
    if id(value) in seen:
        return False
    seen.add(id(value))
    return any(_holds_array(part, seen) for part in parts_of(value).values())
