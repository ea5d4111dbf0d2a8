"""A compiled program, fresh from the compiler or loaded from a file."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from tensorc.runtime import machine
from tensorc.runtime.artifact import Artifact
from tensorc.runtime.calls import Array, Call, native_array
from tensorc.runtime.errors import InputError
from tensorc.runtime.manifest import Manifest
from tensorc.runtime.native import NativeCode, fastest_checksum
from tensorc.runtime.state import State

# These are imported where they are needed, to keep the start of a process short.
if TYPE_CHECKING:
    from tensorc.runtime.gpu_calls import GpuCall
    from tensorc.runtime.gpu_code import GpuCode
    from tensorc.runtime.profiles import Profile


class Program:
    """Call it as its source would be called, from any number of threads.

    Made by `tensorc.compile` and `load`, not directly. `driver` is the path of a library to use in
    place of the system's GPU driver.
    """

    def __init__(
        self, artifact: Artifact, threads: int | None = None, driver: str | None = None
    ) -> None:
        self._artifact = artifact
        self._threads = checked_threads(threads)
        self._chosen_threads = threads
        self._driver = driver
        self._loading = threading.Lock()
        self._state = State({})
        self._loaded: tuple[NativeCode | GpuCode, dict[str, Call | GpuCall]] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._main.call(args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """With its state as it is now. The default thread count is found anew where it arrives."""
        if self._driver is not None:
            raise TypeError("cannot pickle an emulated program: its driver is in this process")
        return Program, (self._artifact, self._chosen_threads), self._state.read() or None

    def __setstate__(self, state: Mapping[str, Array]) -> None:
        self._load()
        self._state.write(state)

    def entry(self, name: str) -> Callable[..., Any]:
        """One of several entry points. Calling the program itself runs `main`, or the first."""
        if name not in self._calls:
            raise InputError(f"the program has no entry point {name!r}; it has {list(self._calls)}")
        return self._calls[name]

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Call the program once, and time each kernel. An earlier call should have warmed it."""
        return self._profile(self._main, args, kwargs)

    def _profile(self, call: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Profile:
        from tensorc.runtime.profiles import Profile, Roofline
        from tensorc.runtime.recorder import Recorder

        code, _ = self._load()
        recorder = Recorder(len(code.variant.sites))
        result = call.recorded_in(recorder)(*args, **kwargs)
        roofline = None
        if isinstance(code, NativeCode) and (rates := code.measure_roofline()):
            roofline = Roofline(*rates, code.threads)
        return Profile(result, call.entry, code.variant.sites, recorder, roofline)

    def to_device(self, array: Any) -> Any:
        """A copy of `array` where the program runs: a `DeviceArray`, or NumPy's for a CPU."""
        code, _ = self._load()
        if code.variant.platform == "cpu":
            return native_array(array).copy()
        from tensorc.runtime import gpu_calls

        return gpu_calls.to_device(cast("GpuCode", code), array)

    def read_state(self) -> dict[str, Array]:
        """A copy of each tensor that persists between calls, by name."""
        self._load()
        return self._state.read()

    def reset_state(self) -> None:
        """Put the tensors that persist between calls back as they were before the first."""
        self._load()
        self._state.reset()

    @property
    def remarks(self) -> list[str]:
        """For each loop, what was folded, or why nothing was."""
        return list(self._manifest.remarks)

    @property
    def target(self) -> str:
        """The name of the variant that runs on this machine."""
        return machine.choose_variant(self._manifest.variants).target

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program to one `.tcx` file, atomically, with its state as it started."""
        self._artifact.save(path)

    @property
    def _manifest(self) -> Manifest:
        return self._artifact.manifest

    def _load(self) -> tuple[NativeCode | GpuCode, dict[str, Call | GpuCall]]:
        """Not before the first use, so that a program for another machine can still be saved."""
        if self._loaded is None:
            with self._loading:
                self._loaded = self._loaded or self._open()
        return self._loaded

    def _open(self) -> tuple[NativeCode | GpuCode, dict[str, Call | GpuCall]]:
        entries = self._manifest.entry_points
        variant = machine.choose_variant(self._manifest.variants)
        if variant.platform != "cpu":
            from tensorc.runtime.gpu_calls import GpuCall
            from tensorc.runtime.gpu_code import GpuCode

            gpu_code = GpuCode(self._artifact, variant, self._driver)
            self._state = gpu_code.state
            return gpu_code, {entry.name: GpuCall(entry, gpu_code) for entry in entries}
        code = NativeCode(self._artifact, variant, self._threads)
        self._state = State(self._artifact.initial_state())
        return code, {entry.name: Call(entry, code, self._state) for entry in entries}

    @property
    def _calls(self) -> dict[str, Call | GpuCall]:
        return self._load()[1]

    @functools.cached_property
    def _main(self) -> Call | GpuCall:
        return self._calls.get("main") or next(iter(self._calls.values()))


def checked_threads(threads: int | None) -> int:
    if threads is None:
        return machine.default_threads()
    if not isinstance(threads, int) or not 1 <= threads <= 1023:
        raise InputError(f"threads must be a whole number from 1 to 1023, got {threads!r}")
    return threads


def verify_used_weights(artifact: Artifact, threads: int | None) -> None:
    """Those of other variants stay on the disk."""
    usable = [x for x in artifact.manifest.variants if machine.obstacle(x) is None]
    for variant in usable[:1]:
        checksum_of = fastest_checksum(artifact, variant)
        artifact.verify_weights([variant], checked_threads(threads), checksum_of)


def load(
    path: str | os.PathLike[str], threads: int | None = None, *, verify_weights: bool = True
) -> Program:
    """Open a `.tcx` file. It holds native code: trust it as you would a shared library.

    verify_weights: read all weights now, and compare their checksums. Those of the manifest and
        the code are always compared.
    """
    artifact = Artifact.open(path)
    if verify_weights:
        verify_used_weights(artifact, threads)
    program = Program(artifact, threads)
    program._load()
    return program
