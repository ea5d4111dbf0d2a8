"""The errors that tensorc raises on purpose. Any other exception is a bug in tensorc."""


class Error(Exception):
    """The base of every tensorc error."""


class CompileError(Error):
    """A source cannot be compiled. The message says where, what was found and what to try."""


class InputError(Error):
    """A call's arguments do not fit the program: a dtype, a shape, an index out of range."""


class ArtifactError(Error):
    """A `.tcx` file cannot be read or written."""


class DeviceError(Error):
    """The machine cannot run the program: a missing CPU feature or GPU, or too little memory."""
