"""`Module` and the containers."""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from tensorc.nn import modes
from tensorc.nn.eager import is_float
from tensorc.nn.tensors import NOT_LOADED, Buffer, Parameter, stored_form
from tensorc.runtime.errors import InputError

MAX_LISTED = 8
"""Of the keys in one message."""


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """A tree of parameters, buffers and other modules. A subclass defines `forward`.

    Members stay out of `__dict__`, so that a trace sees each use of one.
    """

    training: ClassVar[bool] = False
    _members: dict[str, Parameter | Module]

    if TYPE_CHECKING:
        forward: Any

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        vars(module)["_members"] = {}
        return module

    def __init__(self) -> None:
        pass

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if traced := modes.tracer():
            return traced.call(self, args, kwargs)
        for name, member in self._members.items():
            if isinstance(member, Parameter) and member.data is None:
                raise InputError(NOT_LOADED.format(f"{type(self).__name__}.{name}"))
        return self.forward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "__signature__":
            return inspect.signature(self.forward)
        if name not in self._members:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        member = self._members[name]
        if traced := modes.tracer():
            return traced.read(self, member)
        return member._read() if isinstance(member, Parameter) else member

    def __setattr__(self, name: str, value: Any) -> None:
        old, traced = self._members.get(name), modes.tracer()
        is_member = isinstance(value, Parameter | Module)
        if old is None and not is_member:
            super().__setattr__(name, value)
        elif isinstance(old, Buffer) and not is_member and value is not None:
            traced.assign(self, old, value) if traced else old._assign(value)
        elif traced:
            traced.refuse_change(f"assigning to {type(self).__name__}.{name}")
        elif is_member:
            self._add(name, value)
        elif isinstance(old, Parameter) and value is not None:
            if value is not old.data:
                self._members[name] = Parameter(value)
        else:
            del self._members[name]
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name not in self._members:
            super().__delattr__(name)
        elif traced := modes.tracer():
            traced.refuse_change(f"deleting {type(self).__name__}.{name}")
        else:
            del self._members[name]

    def _add(self, name: str, member: Parameter | Module) -> None:
        if not name or "." in name or hasattr(type(self), name):
            raise ValueError(f"{name!r} cannot name a member of a {type(self).__name__}")
        vars(self).pop(name, None)
        self._members[name] = member

    def _tensors(self, parents: tuple[Module, ...] = ()) -> Iterator[tuple[str, Parameter]]:
        """In PyTorch's order, and a tied one under each of its names."""
        if any(self is parent for parent in parents):
            raise ValueError(f"a {type(self).__name__} contains itself")
        own = [(name, x) for name, x in self._members.items() if isinstance(x, Parameter)]
        yield from sorted(own, key=lambda pair: isinstance(pair[1], Buffer))
        for name, child in self._members.items():
            if isinstance(child, Module):
                yield from ((f"{name}.{key}", x) for key, x in child._tensors((*parents, self)))

    def _saved(self) -> dict[str, Parameter]:
        return {key: x for key, x in self._tensors() if not isinstance(x, Buffer) or x.persistent}

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        setattr(self, name, None if tensor is None else Buffer(tensor, persistent=persistent))

    def state_dict(self) -> dict[str, Any]:
        """Each tensor as it is stored, not copied. One without a value is its `Parameter`."""
        if traced := modes.tracer():
            traced.refuse_change("state_dict()")
        return {key: x if x.data is None else x.data for key, x in self._saved().items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Keep these arrays, tensors or `Quantized`s as the parameters; only buffers are copied.

        One key serves for tied parameters. After an error, nothing has changed.
        """
        if traced := modes.tracer():
            traced.refuse_change("load_state_dict()")
        saved = self._saved()
        given = {key: stored_form(state_dict[key], key) for key in saved if key in state_dict}
        covered = {saved[key] for key in given}
        keys = IncompatibleKeys(
            [key for key, tensor in saved.items() if tensor not in covered],
            [key for key in state_dict if key not in saved],
        )
        misfits = [f"{key} {why}" for key, x in given.items() if (why := saved[key]._misfit(x))]
        problems = [_listed("", misfits, "; ")]
        if strict:
            problems.append(_listed("missing: ", keys.missing_keys))
            problems.append(_listed("unexpected: ", keys.unexpected_keys))
        if found := "; ".join(filter(None, problems)):
            raise InputError(f"the tensors do not fit the {type(self).__name__}: {found}")
        for key, value in given.items():
            saved[key]._load(value)
        return keys

    def to(self, dtype: npt.DTypeLike) -> Self:
        """Have the float parameters and buffers read as `dtype`."""
        if not is_float(np.dtype(dtype)):
            raise TypeError(f"a module converts to a float dtype, not {np.dtype(dtype)}")
        if traced := modes.tracer():
            traced.refuse_change("to()")
        for _, tensor in self._tensors():
            if is_float(tensor.dtype):
                tensor._convert(np.dtype(dtype))
        return self

    def eval(self) -> Self:
        """Does nothing, since there is no training."""
        return self


def _listed(label: str, items: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(items) - MAX_LISTED} more" * (len(items) > MAX_LISTED)
    return f"{label}{separator.join(map(str, items[:MAX_LISTED]))}{more}" if items else ""


class ModuleList(Module):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())

    def append(self, module: Module) -> Self:
        # A slice keeps its modules' names.
        numbers = (str(n) for n in itertools.count(len(self)))
        self._put(next(name for name in numbers if name not in self._members), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def _put(self, name: str, module: Module) -> None:
        if not isinstance(module, Module):
            raise TypeError(f"a {type(self).__name__} holds modules, got {type(module).__name__}")
        setattr(self, name, module)

    def _names(self) -> list[str]:
        return [name for name, member in self._members.items() if isinstance(member, Module)]

    def __len__(self) -> int:
        return len(self._names())

    def __iter__(self) -> Iterator[Any]:
        return iter([getattr(self, name) for name in self._names()])

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return getattr(self, self._names()[operator.index(index)])
        part = Module.__new__(Sequential if isinstance(self, Sequential) else ModuleList)
        part._members.update((name, getattr(self, name)) for name in self._names()[index])
        return part


class Sequential(ModuleList):
    """Takes modules, or one mapping from names to modules."""

    def __init__(self, *modules: Any) -> None:
        is_named = len(modules) == 1 and isinstance(modules[0], Mapping)
        for name, module in modules[0].items() if is_named else enumerate(modules):
            self._put(str(name), module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
