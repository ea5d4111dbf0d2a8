"""The kit's one table, and what failed."""

from collections.abc import Mapping

from .case import Job, Outcome
from .cases import CASES

HEADINGS = ("case", "error", "device", "call", "eager", "compile", "rate", "speed", "goal")
LEGEND = (
    "Times are microseconds. tensorc: device, and the whole call. torch: eager and compile,\n"
    "on the device, or for whole calls where marked *. Speed is tensorc's over the peer's."
)


def render(outcomes: Mapping[Job, Outcome], shown_size: str, has_goals: bool) -> str:
    """The goals, and the peers' names, are for full sizes on a GPU."""
    ours = {job: found for job, found in outcomes.items() if not job.is_for_torch_compile}
    rows = [HEADINGS]
    for job, found in ours.items():
        if job.size == shown_size:
            compiled = outcomes.get(job._replace(is_for_torch_compile=True), Outcome())
            rows.append(_row(job, found, compiled, has_goals))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            f"{cell:{align}{width}}"
            for cell, align, width in zip(row, "<>>>>>><<", widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    problems = [
        f"{'no figure for' if job.is_for_torch_compile else 'FAILED'} {job}: {found.problem[:200]}"
        for job, found in outcomes.items()
        if found.problem
    ]
    verdicts = [_meets_goal(job, found) for job, found in ours.items() if not job.tile]
    passed = sum(not found.problem for found in ours.values())
    summary = f"{passed} of {len(ours)} programs passed."
    judged = [verdict for verdict in verdicts if verdict is not None]
    if has_goals and judged:
        summary += f" {sum(judged)} of {len(judged)} goals were met, not counting other tiles."
    return "\n".join([*lines, "", LEGEND, "", *problems, summary])


def _speed(job: Job, found: Outcome) -> float | None:
    ours = found.call if CASES[job.case].times_whole_calls else found.device
    theirs = found.copy or found.peer
    return theirs / ours if ours and theirs and not found.problem else None


def _meets_goal(job: Job, found: Outcome) -> bool | None:
    speed, goal = _speed(job, found), CASES[job.case].goal.ratio
    return None if speed is None or goal is None else speed >= goal


def _row(job: Job, found: Outcome, compiled: Outcome, has_goals: bool) -> tuple[str, ...]:
    case, speed = CASES[job.case], _speed(job, found)
    mark = "*" if case.times_whole_calls else ""
    rate = ""
    if found.work and found.device:
        per_second = found.work / found.device
        is_bytes = case.goal.peer == "copy"
        rate = f"{per_second / 1e9:.0f} GB/s" if is_bytes else f"{per_second / 1e12:.1f} TF/s"
    peer = case.goal.peer if has_goals or found.copy else "eager"
    verdict = {None: "", True: " met", False: " MISSED"}[_meets_goal(job, found)]
    return (
        f"  tile {'x'.join(map(str, job.tile))}" if job.tile else job.case,
        "FAILED" if found.problem else f"{found.error:.0e}",
        _microseconds(found.device),
        _microseconds(found.call),
        _microseconds(found.peer, mark),
        _microseconds(compiled.peer, mark),
        rate,
        f"{speed:.2f} {peer}" if speed else "",
        f"{case.goal.ratio:.2f}{verdict}" if has_goals and case.goal.ratio else "",
    )


def _microseconds(seconds: float | None, mark: str = "") -> str:
    return "-" if seconds is None else f"{mark}{seconds * 1e6:.1f}"
