"""The `NAME=VALUE` arguments that tc-compile and tc-run share."""

import argparse
import contextlib
import io
import tokenize
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorc.runtime import InputError
from tensorc.runtime.arrays import dtype_named

Array = npt.NDArray[Any]


def parse_arguments(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None
) -> tuple[argparse.Namespace, dict[str, str]]:
    """The options, and the inputs by name. One `--input` may be followed by several of them."""
    options, rest = parser.parse_known_args(argv)
    unknown = [word for word in rest if word.startswith("-") or not options.input]
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    inputs: dict[str, str] = {}
    for word in [*options.input, *rest]:
        name, _, value = word.partition("=")
        if not name or not value:
            parser.error(f"--input takes NAME=VALUE, got {word!r}")
        if name in inputs:
            parser.error(f"input {name!r} is given twice")
        inputs[name] = value
    return options, inputs


def read_value(name: str, text: str) -> Array | float:
    """A plain number, or else the array in the file that `text` names."""
    number = read_number(text)
    return read_array(name, text) if number is None else number


def read_number(text: str) -> float | None:
    """A Python bool, int or float, whichever `text` spells."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for convert in (int, float):
        with contextlib.suppress(ValueError):
            return convert(text)
    return None


def read_array(name: str, path: str) -> Array:
    try:
        with open(path, "rb") as file:
            seekable = file if file.seekable() else io.BytesIO(file.read())
            array: Array = np.lib.format.read_array(seekable, allow_pickle=False)
    except OSError as problem:
        raise InputError(
            f"input {name}: cannot read {path}: {problem.strerror or problem}"
        ) from None
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as problem:
        raise InputError(f"input {name}: {path} is not a .npy file of numbers: {problem}") from None
    # The format has no name for bfloat16, so `np.save` writes it as two raw bytes.
    return array.view(dtype_named("bfloat16")) if array.dtype == np.dtype("V2") else array
