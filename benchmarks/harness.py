"""Times engines in turns, and checks what each timed call returned."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

ROUNDS = 7
TURN_SECONDS = 0.4
MIN_CALLS = 3
PAUSE_SECONDS = 0.3
"""Long enough for the idle threads of OpenBLAS and OpenMP to stop spinning."""
TOLERANCE = 1e-4
"""On the relative L2 error of floats. Integers must be equal."""


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int | None = None
    """None leaves it to the suite."""
    only: str = ""
    turn_seconds: float = TURN_SECONDS
    pause_seconds: float = PAUSE_SECONDS

    def selects(self, case: str) -> bool:
        return self.only in case


@dataclass(frozen=True)
class Engine:
    name: str
    call: Callable[[], object]
    expected: Sequence[Array]
    """The oracle's arrays, in the order that `arrays_in` finds the result's."""
    tolerance: float = TOLERANCE


@dataclass(frozen=True)
class Row:
    case: str
    seconds: float
    peer: str
    peer_seconds: float
    target: float | None = None
    """The lowest ratio that meets it."""
    flops: float | None = None
    others: Mapping[str, float] = field(default_factory=dict)
    """The times of the engines that were slower, or are only shown."""
    unit: str = "s"
    """Or "B", if the figures are bytes in place of seconds."""
    is_at_limit: bool = False
    """So near to what the machine can do that it meets the target at any ratio."""
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def meets_target(self) -> bool:
        return self.target is None or self.is_at_limit or self.ratio >= self.target


def compare(
    settings: Settings,
    case: str,
    ours: Engine,
    peers: Sequence[Engine],
    target: float | None = None,
    flops: float | None = None,
    shown: Sequence[Engine] = (),
) -> Row:
    """Our median time, against that of the fastest peer."""
    timers = [_Timer(case, engine) for engine in (ours, *peers, *shown)]
    for round_ in range(settings.rounds or ROUNDS):
        # Rotating the order keeps any engine from always following the same other one.
        first = round_ % len(timers)
        for timer in timers[first:] + timers[:first]:
            time.sleep(settings.pause_seconds)
            timer.take_turn(settings.turn_seconds)
    best = min(timers[1 : 1 + len(peers)], key=_Timer.median)
    others = {timer.engine.name: timer.median() for timer in timers[1:] if timer is not best}
    return Row(case, timers[0].median(), best.engine.name, best.median(), target, flops, others)


class _Timer:
    def __init__(self, case: str, engine: Engine) -> None:
        self.engine = engine
        self._label = f"{case}, {engine.name}"
        self._samples: list[float] = []
        self._verified: list[Array] = []

    def median(self) -> float:
        return statistics.median(self._samples)

    def take_turn(self, seconds: float) -> None:
        # The first call wakes the threads and fills the caches, and does not count.
        self._time_call()
        deadline, calls = time.perf_counter() + seconds, 0
        while calls < MIN_CALLS or time.perf_counter() < deadline:
            self._samples.append(self._time_call())
            calls += 1

    def _time_call(self) -> float:
        start = time.perf_counter()
        result = self.engine.call()
        seconds = time.perf_counter() - start
        arrays = arrays_in(result)
        # Comparing with a result that has passed is quick, and so leaves the caches warmer.
        is_repeat = len(arrays) == len(self._verified) > 0
        if not is_repeat or not all(map(_is_same, arrays, self._verified)):
            check(self._label, arrays, self.engine.expected, self.engine.tolerance)
            self._verified = [array.copy() for array in arrays]
        return seconds


def arrays_in(result: object) -> list[Array]:
    """The arrays in a result, through tuples, lists, dicts and the attributes of objects."""
    if isinstance(result, np.generic) or hasattr(result, "__dlpack__"):
        return [np.asarray(result)]
    if isinstance(result, Mapping):
        result = list(result.values())
    elif hasattr(result, "__dict__") and not callable(result):
        result = list(vars(result).values())
    parts = result if isinstance(result, tuple | list) else ()
    return [array for part in parts for array in arrays_in(part)]


def check(
    label: str, arrays: Sequence[Array], expected: Sequence[Array], tolerance: float = TOLERANCE
) -> None:
    found, wanted = ([(str(x.dtype), x.shape) for x in side] for side in (arrays, expected))
    if found != wanted:
        raise WrongResult(f"{label}: expected {wanted}, got {found}")
    for position, (actual, reference) in enumerate(zip(arrays, expected, strict=True)):
        if reference.dtype.kind in "biu":
            if not np.array_equal(actual, reference):
                raise WrongResult(f"{label}: output {position} differs from the oracle's")
        elif not (error := _norm(actual - reference)) <= tolerance * _norm(reference):
            relative = f"{error:.3g} against a norm of {_norm(reference):.3g}"
            raise WrongResult(f"{label}: output {position} has an L2 error of {relative}")


def _is_same(x: Array, y: Array) -> bool:
    return x.dtype == y.dtype and np.array_equal(x, y)


def _norm(x: Array) -> float:
    # np.linalg.norm would wake the threads of BLAS in the middle of another engine's turn.
    return float(np.sqrt(np.square(x, dtype=np.float64).sum()))
