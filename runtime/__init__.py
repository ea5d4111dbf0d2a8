"""Load and run compiled programs. Needs NumPy and ml_dtypes, and nothing of the compiler."""

from tensorc.runtime.device_arrays import DeviceArray
from tensorc.runtime.errors import ArtifactError, DeviceError, Error, InputError
from tensorc.runtime.program import Program, load

__all__ = ["ArtifactError", "DeviceArray", "DeviceError", "Error", "InputError", "Program", "load"]
