"""A program's tensors that persist between calls."""

import os
import threading
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorc.runtime.errors import DeviceError

Array = npt.NDArray[Any]


class State:
    """Calls that use any of the tensors take turns."""

    def __init__(self, initial: Mapping[str, Array]) -> None:
        self.lock: threading.Lock | _Torn = threading.Lock()
        _states.add(self)
        self._initial = initial
        self.tensors: Mapping[str, Any] = {name: self._make(x) for name, x in initial.items()}

    def reset(self) -> None:
        if isinstance(self.lock, _Torn):
            self.lock = threading.Lock()
        self.write(self._initial)

    def write(self, contents: Mapping[str, Array]) -> None:
        with self.lock:
            for name, tensor in self.tensors.items():
                self._assign(tensor, contents[name])

    def read(self) -> dict[str, Array]:
        with self.lock:
            return {name: np.array(tensor) for name, tensor in self.tensors.items()}

    def _make(self, content: Array) -> Any:
        # Fresh zeros take no memory until they are written, and most of a KV cache never is.
        is_zero = not any(content.strides) and not any(content.flat[:1].tobytes())
        try:
            return np.zeros(content.shape, content.dtype) if is_zero else content.copy()
        except MemoryError:
            raise DeviceError(f"there is no memory for {content.nbytes} bytes of state") from None

    def _assign(self, tensor: Any, content: Array) -> None:
        tensor[...] = content


class _Torn(AbstractContextManager[None]):
    """In place of a lock that no thread of this process would ever release."""

    def __enter__(self) -> None:
        raise DeviceError(
            "this process was forked while another thread was using the program's state, which "
            "may be half updated; call reset_state(), or fork between calls"
        )

    def __exit__(self, *_: object) -> None:
        pass


_states = weakref.WeakSet[State]()


def _find_torn_states() -> None:
    for state in _states:
        if not isinstance(state.lock, _Torn) and state.lock.locked():
            state.lock = _Torn()


os.register_at_fork(after_in_child=_find_torn_states)
