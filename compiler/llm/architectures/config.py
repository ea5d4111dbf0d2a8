"""The settings of a config.json, read so that a wrong or unimplemented one is named."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

from tensorc.dialects.diagnostics import CompileError

MAX_SIZE = 2**24
MAX_LAYERS = 1024

_Choice = TypeVar("_Choice")


class Config:
    """A setting that is null counts as absent."""

    def __init__(self, settings: Mapping[str, Any], prefix: str = "") -> None:
        self.settings = {name: value for name, value in settings.items() if value is not None}
        self._prefix = prefix

    def refuse(self, name: str, wanted: str) -> NoReturn:
        found = self.settings.get(name)
        verb = "is missing" if found is None else f"is {reprlib.repr(found)}"
        raise CompileError(f"the model's setting {self._prefix}{name} {verb}; {wanted}")

    def size(self, name: str, default: int | None = None, most: int = MAX_SIZE) -> int:
        value = self.settings.get(name, default)
        if type(value) is not int or not 1 <= value <= most:
            self.refuse(name, f"it must be a whole number from 1 to {most}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        value: Any = self.settings.get(name, default)
        if not is_positive(value):
            self.refuse(name, "it must be a positive number")
        return float(value)

    def flag(self, name: str, default: bool) -> bool:
        value = self.settings.get(name, default)
        if not isinstance(value, bool):
            self.refuse(name, "it must be true or false")
        return value

    def choice(self, name: str, choices: Mapping[str, _Choice], default: str = "") -> _Choice:
        value = self.settings.get(name, default)
        if not isinstance(value, str) or value not in choices:
            self.refuse(name, f"tensorc implements {', '.join(choices)}")
        return choices[value]

    def insist(self, **implemented: Any) -> None:
        """Each of these settings is absent, or has the one value that is implemented."""
        for name, value in implemented.items():
            if self.settings.get(name, value) != value:
                only = "does not implement it" if value is None else f"implements only {value!r}"
                self.refuse(name, f"tensorc {only}")


def is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.ldexp(1, 127)
