"""Which program a call of one of `torch.compile`'s graphs runs.

Dynamo passes parameters as inputs, so one graph serves every instance of a class, and outlives any
change to them. Packed weights are faster, so each instance gets a program with its own compiled in,
which is built again when they change. A tensor that keeps changing becomes an input instead.
"""

import collections
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tensorc.frontends.torch import watching
from tensorc.frontends.torch.dynamo import Run

PAYING_CALLS = 100
"""A program that is dropped before this many calls was not worth building."""
MAX_WASTED_BUILDS = 2
"""How many such programs one tensor may cause."""
MAX_INSTANCES = 32
"""Further instances share one program, which takes all tensors as inputs."""


class _Frozen:
    """A program, and what is needed to tell that its weights are still those of the tensors."""

    def __init__(self, run: Run, tensors: Sequence[torch.Tensor]) -> None:
        self.calls = 0
        self.digests = list(map(watching.digest, tensors))
        self.live = live = [(run, watching.Watch(tensors))]
        # The weights' memory goes when the model does.
        self.tensors = [weakref.ref(tensor, lambda _: live.clear()) for tensor in tensors]


class Programs:
    """`build` compiles the given inputs in. `candidates` are those that rarely change."""

    def __init__(
        self, build: Callable[[Mapping[int, torch.Tensor]], Run], candidates: Sequence[int]
    ) -> None:
        self._build = build
        self._positions = list(candidates)
        self._instances: dict[tuple[int, ...], _Frozen] = {}
        self._wasted = collections.Counter[int]()
        self._general: Run | None = None
        self._lock = threading.Lock()

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        with self._lock:
            run = self._current(inputs) or self._renew(inputs)
        return run(inputs)

    def _current(self, inputs: list[Any]) -> Run | None:
        tensors = [inputs[n] for n in self._positions]
        found = self._instances.get(tuple(map(id, tensors)))
        if found is None or not found.live:
            is_settled = not tensors or len(self._instances) >= MAX_INSTANCES
            return self._general if is_settled and found is None else None
        [(run, watch)] = found.live
        if not watch.is_quiet(tensors):
            pairs = zip(self._positions, map(watching.digest, tensors), found.digests, strict=True)
            if changed := [n for n, new, old in pairs if new != old or not _can_watch(inputs[n])]:
                self._drop(tuple(map(id, tensors)), changed)
                return None
            found.live[:] = [(run, watching.Watch(tensors))]
        found.calls += 1
        return run

    def _renew(self, inputs: list[Any]) -> Run:
        for key, found in list(self._instances.items()):
            pairs = zip(self._positions, found.tensors, strict=True)
            if gone := [position for position, tensor in pairs if tensor() is None]:
                self._drop(key, gone)
        kept = [n for n in self._positions if self._wasted[n] < MAX_WASTED_BUILDS]
        kept = [n for n in kept if _can_watch(inputs[n])]
        if kept != self._positions:
            self._positions, self._instances = kept, {}
        if not kept or len(self._instances) >= MAX_INSTANCES:
            self._general = self._general or self._build({})
            return self._general
        frozen = {n: inputs[n] for n in kept}
        run = self._build(frozen)
        self._instances[tuple(map(id, frozen.values()))] = _Frozen(run, list(frozen.values()))
        return run

    def _drop(self, key: tuple[int, ...], culprits: list[int]) -> None:
        if self._instances.pop(key).calls < PAYING_CALLS:
            self._wasted.update(culprits)


def _can_watch(tensor: Any) -> bool:
    """One made in inference mode has no version, and other processes write to shared memory."""
    return bool(tensor.is_cpu) and not tensor.is_inference() and not tensor.is_shared()
