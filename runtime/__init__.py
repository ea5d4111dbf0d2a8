"""Load and run compiled programs. Needs NumPy and ml_dtypes, and nothing of the compiler."""

from typing import TYPE_CHECKING

from tensorc.runtime.errors import ArtifactError, DeviceError, Error, InputError
from tensorc.runtime.program import Program, load

if TYPE_CHECKING:
    from tensorc.runtime.device_arrays import DeviceArray

__all__ = ["ArtifactError", "DeviceArray", "DeviceError", "Error", "InputError", "Program", "load"]


def __getattr__(name: str) -> object:
    """A program for a CPU starts sooner without the modules for GPUs."""
    if name != "DeviceArray":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tensorc.runtime.device_arrays import DeviceArray

    return DeviceArray
