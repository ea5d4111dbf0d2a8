"""What a case of the kit is, and where its inputs come from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch

Tile = tuple[int, ...]
Size = Literal["small", "full"]


class Draw:
    """Seeded inputs. On the device "meta", examples for the compiler, which are not filled."""

    def __init__(self, device: str, size: Size) -> None:
        self._device, self._size = device, size
        torch.manual_seed(0)

    def pick(self, full: Any, small: Any) -> Any:
        return full if self._size == "full" else small

    def normal(self, dtype: torch.dtype, *shape: int, scale: float = 1) -> torch.Tensor:
        if self._device == "meta":
            return torch.empty(shape, dtype=dtype)
        return torch.randn(shape, device=self._device).mul_(scale).to(dtype)

    def weight(self, dtype: torch.dtype, *shape: int) -> torch.Tensor:
        """Columns first, and scaled so that a product is as large as its input."""
        return self.normal(dtype, *shape, scale=torch.Size(shape[1:]).numel() ** -0.5)

    def indices(self, limit: int, *shape: int) -> torch.Tensor:
        return torch.randint(limit, shape, device="cpu" if self._device == "meta" else self._device)


Inputs = Callable[[Draw], list[Any]]


class Goal(NamedTuple):
    peer: str
    """What eager torch amounts to in this case, or "copy" for the bandwidth of one."""
    ratio: float | None = None
    """Our speed over the peer's, where there is a goal."""


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., torch.Tensor]
    """In torch, for any float type: it is the source, the peer and, in float64, the reference."""
    inputs: Inputs
    tolerance: float
    goal: Goal
    work: Callable[..., int] | None = None
    """Of the inputs and then the result: bytes moved if the peer is a copy, and otherwise flops."""
    times_whole_calls: bool = False
    """By the host's clock, since launches are what such a case costs."""
    numpy_source: Callable[..., Any] | None = None
    """Compiled in place of `function`, which then has a loop or a cache of its own, and so is not
    given to `torch.compile`."""
    foreign: Literal["ptx", "cubin"] | None = None
    """Compiled from `foreign.source`, which launches a kernel from such a file. For CUDA only."""
    kernel: str | None = None
    """Compiled from this one of `kernels.SOURCES`."""
    folds: bool = False
    tf32: bool = False
    tiles: tuple[Tile, ...] = ()
    dynamic: Mapping[int, Mapping[int, str]] = field(default_factory=dict)
    other_inputs: tuple[Inputs, ...] = ()
    probe: Literal["index error", "dlpack", "decoding"] | None = None


class Job(NamedTuple):
    case: str
    size: Size = "full"
    tile: Tile | None = None
    is_for_torch_compile: bool = False

    @property
    def file_name(self) -> str:
        words = [*self.case.replace(",", "").split(), self.size, *map(str, self.tile or ())]
        return f"{'-'.join(words)}.tcx"

    def __str__(self) -> str:
        tile = f", tile {'x'.join(map(str, self.tile))}" if self.tile else ""
        peer = ", torch.compile" if self.is_for_torch_compile else ""
        return f"{self.case}{tile}{', small' if self.size == 'small' else ''}{peer}"


@dataclass
class Outcome:
    """Times are medians, in seconds."""

    problem: str | None = None
    error: float | None = None
    device: float | None = None
    call: float | None = None
    peer: float | None = None
    """Eager torch, or `torch.compile` in a job for that."""
    copy: float | None = None
    """Of a copy that moves as many bytes."""
    work: int | None = None
