"""The four ways in which a case can end."""

import contextlib
import traceback
from typing import NamedTuple

PASSED, REFUSED, WRONG, CRASHED = STATUSES = ("passed", "refused", "wrong", "crashed")


class Wrong(Exception):
    """A program ran, and its results are not the oracle's."""


class Outcome(NamedTuple):
    status: str
    detail: str = ""


@contextlib.contextmanager
def comparing():
    """A failed assertion in this block is a wrong result. Elsewhere it is a crash."""
    try:
        yield
    except AssertionError as difference:
        raise Wrong(str(difference).strip()) from None


def outcome_of(case):
    from tensorc import CompileError

    try:
        case()
    except CompileError as error:
        return Outcome(REFUSED, str(error))
    except Wrong as error:
        return Outcome(WRONG, str(error))
    except Exception as error:
        headline = f"{type(error).__name__}: {error}".partition("\n")[0]
        return Outcome(CRASHED, f"{headline}\n{traceback.format_exc(limit=-8)}")
    return Outcome(PASSED)
