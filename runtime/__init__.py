"""Load and run compiled programs. Needs NumPy and ml_dtypes, and nothing of the compiler."""

from tensorc.runtime.errors import ArtifactError, DeviceError, Error, InputError

__all__ = ["ArtifactError", "DeviceError", "Error", "InputError"]
