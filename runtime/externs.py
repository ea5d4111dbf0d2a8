"""Finds the foreign C functions that a program calls. Their libraries are never unloaded."""

import ctypes
import functools
import os

from tensorc.runtime.errors import DeviceError
from tensorc.runtime.manifest import Extern, Variant


def pointer_name(position: int) -> str:
    """The global through which a program's code calls one of its variant's `externs`."""
    return f"tc_extern_{position}"


def link(code: ctypes.CDLL, variant: Variant, folder: str | None) -> None:
    for position, extern in enumerate(variant.externs):
        ctypes.c_void_p.in_dll(code, pointer_name(position)).value = find_function(extern, folder)


def find_function(extern: Extern, folder: str | None) -> int:
    """Its address. `folder` is that of the artifact, if the program comes from one."""
    name, places = extern.library, []
    if folder is not None:
        # On another machine, the declared path may be gone and the library be installed.
        name = os.path.basename(extern.library)
        places = [os.path.join(folder, name), *[extern.library] * (name != extern.library)]
    path = next(filter(os.path.exists, places), name)
    try:
        library = _open(path)
    except (OSError, ValueError) as problem:
        absent = "" if path in places else "".join(f"there is no {x}; " for x in places)
        raise DeviceError(
            f"cannot load the library {extern.library}, which {extern.symbol} is in: "
            f"{absent}the system's loader says: {problem}"
        ) from None
    try:
        return ctypes.cast(library[extern.symbol], ctypes.c_void_p).value or 0
    except AttributeError:
        raise DeviceError(
            f'the library {path} exports no {extern.symbol}; C++ needs extern "C" for that'
        ) from None


@functools.cache
def _open(path: str) -> ctypes.CDLL:
    return ctypes.CDLL(path)
