"""What an artifact says about itself. `docs/runtime.md` describes each field."""

import dataclasses
import functools
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tensorc.runtime.arrays import dtype_named
from tensorc.runtime.signature import Signature


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    shape: list[int | str]
    """A string stands for a dynamic size."""
    state: str | None = None
    """The persistent tensor that this argument reads or this result replaces."""

    @functools.cached_property
    def numpy_dtype(self) -> np.dtype[Any]:
        return dtype_named(self.dtype)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in self.shape if isinstance(size, int))
        return sizes if len(sizes) == len(self.shape) else None

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class EntryPoint:
    name: str
    symbol: str
    arguments: list[TensorSpec]
    results: list[TensorSpec]
    signature: Signature
    has_loops: bool

    @property
    def is_stateful(self) -> bool:
        return any(spec.state is not None for spec in (*self.arguments, *self.results))

    @property
    def is_flat(self) -> bool:
        """Whether the positional parameters are the arguments, in order."""
        slots = [p.tree.get("slot") if p.positional else None for p in self.signature.parameters]
        return slots == list(range(len(self.arguments)))


class Site(NamedTuple):
    """A kernel as one source line uses it: a row of a profile."""

    kernel: str
    op: str
    source: str
    is_double: bool


class Extern(NamedTuple):
    """A foreign C function and its shared library; on a GPU, a kernel and its embedded file."""

    library: str
    symbol: str


@dataclass(frozen=True)
class Variant:
    """The program's code for one kind of machine."""

    target: str
    machine: str
    """The host's, for a GPU too."""
    features: list[str]
    kernels: list[str] = field(default_factory=list)
    """On a GPU: the names in the device code, which launches refer to by position."""
    sites: list[Site] = field(default_factory=list)
    weights: list[TensorSpec] = field(default_factory=list)
    """In the order of the code's table of pointers. One name means one content in all variants."""
    checks: list[str] = field(default_factory=list)
    slot_count: int = 1
    externs: list[Extern] = field(default_factory=list)

    @property
    def platform(self) -> str:
        """One of cpu, cuda and rocm."""
        return self.target.partition(":")[0]


@dataclass(frozen=True)
class Manifest:
    entry_points: list[EntryPoint]
    variants: list[Variant]
    remarks: list[str] = field(default_factory=list)
    initial_state: list[TensorSpec] = field(default_factory=list)
    """The weight that each `state` starts as. State that is not listed starts as zeros."""

    @property
    def weights(self) -> list[TensorSpec]:
        """Those of all variants and of the initial state, once each."""
        named = {spec.name: spec for variant in self.variants for spec in variant.weights}
        named |= {spec.name: spec for spec in self.initial_state}
        return list(named.values())

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @staticmethod
    def from_json(text: str) -> "Manifest":
        data = json.loads(text)

        def specs(found: list[dict[str, Any]]) -> list[TensorSpec]:
            return [TensorSpec(**spec) for spec in found]

        entry_points = [
            EntryPoint(
                entry["name"],
                entry["symbol"],
                specs(entry["arguments"]),
                specs(entry["results"]),
                Signature.from_json(entry["signature"]),
                entry["has_loops"],
            )
            for entry in data["entry_points"]
        ]

        def variant(found: dict[str, Any]) -> Variant:
            sites = [Site(*site) for site in found["sites"]]
            externs = [Extern(*extern) for extern in found.get("externs", ())]
            found.update(sites=sites, weights=specs(found["weights"]), externs=externs)
            return Variant(**found)

        variants = list(map(variant, data["variants"]))
        return Manifest(entry_points, variants, data["remarks"], specs(data["initial_state"]))
