"""What a search for the cause of a mismatch comes back with."""

from dataclasses import dataclass

from mlir import ir

from tensorc.checking.comparing import NONE, Difference


@dataclass(frozen=True)
class Finding:
    location: ir.Location
    summary: str
    notes: tuple[str, ...] = ()


class Record:
    """How one op differed: in the first of its runs that was out of tolerance, else the worst."""

    def __init__(self) -> None:
        self.difference = NONE
        self._runs = self._run = 0

    def add(self, difference: Difference) -> None:
        self._runs += 1
        if not self.difference.matters and difference.excess > self.difference.excess:
            self.difference, self._run = difference, self._runs

    def notes(self) -> tuple[str, ...]:
        when = f" in run {self._run} of {self._runs}" if self._runs > 1 and self._run else ""
        measured = f"its result{when}: {self.difference.text}"
        if self.difference.matters:
            return (measured,)
        return (
            measured,
            "that is within rounding, which later ops amplify; if the program is that sensitive, "
            "pass a larger rtol or atol",
        )
