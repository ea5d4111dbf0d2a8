"""The printed table."""

from collections.abc import Sequence

from benchmarks.harness import Row

_COLUMNS = "{:<26}{:>10}  {:<22}{:>10}{:>10}  {:<14}{:>8}{:>9}"


def heading(suite: str) -> str:
    titles = "tensorc", "fastest peer", "its time", "ratio", "target", "GFLOP/s", "of peak"
    return "\n" + _COLUMNS.format(suite, *titles)


def line(row: Row, peak: float) -> str:
    verdict = "met" if row.meets_target else "MISSED"
    target = "" if row.target is None else f"{row.target:.3g}x {verdict}"
    rate = (row.flops or 0) / row.seconds
    speed = (f"{rate / 1e9:.1f}", f"{rate / peak:.0%}") if rate else ("", "")
    show = _size if row.unit == "B" else _duration
    times = show(row.seconds), row.peer, show(row.peer_seconds)
    text = _COLUMNS.format(f"  {row.case}", *times, f"{row.ratio:.2f}x", target, *speed).rstrip()
    others = ", ".join(f"{name} {show(seconds)}" for name, seconds in row.others.items())
    return "\n".join([text, *(f"{'':<38}{more}" for more in (others, row.note) if more)])


def summary(rows: Sequence[Row]) -> str:
    judged = [row for row in rows if row.target is not None]
    met = sum(row.meets_target for row in judged)
    return f"\n{met} of {len(judged)} targets met. Times are medians; ratio = peer / tensorc."


def _size(byte_count: float) -> str:
    return f"{byte_count / 1e6:.0f} MB"


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.2f} {unit}"
