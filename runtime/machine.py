"""What this machine offers: CPU features, and how many threads are worth running."""

import contextlib
import functools
import math
import os
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorc.runtime.errors import DeviceError
from tensorc.runtime.manifest import Variant


@functools.cache
def cpu_features() -> frozenset[str]:
    """Linux's names for them, which leave out any that the kernel has turned off."""
    with open("/proc/cpuinfo", encoding="utf-8") as lines:
        for line in lines:
            key, _, value = line.partition(":")
            if key.strip() in ("flags", "Features"):
                return frozenset(value.split())
    return frozenset()


def obstacle(variant: Variant) -> str | None:
    """Why this machine cannot run `variant`, or None if it can."""
    if (platform.system(), platform.machine()) != ("Linux", variant.machine):
        here = f"{platform.system()} on {platform.machine()}"
        return f"{variant.target} needs Linux on {variant.machine}, and this is {here}"
    missing = sorted(set(variant.features) - cpu_features())
    return f"{variant.target} needs the CPU features {', '.join(missing)}" if missing else None


def choose_variant(variants: Sequence[Variant]) -> Variant:
    """The first that runs here. An artifact lists its fastest first."""
    obstacles = []
    for variant in variants:
        reason = obstacle(variant)
        if reason is None:
            return variant
        obstacles.append(reason)
    raise DeviceError(f"this machine cannot run the program: {'; '.join(obstacles)}")


def default_threads(root: Path = Path("/")) -> int:
    """The CPUs that this process may run on, or fewer if a cgroup grants less time."""
    return min([len(os.sched_getaffinity(0)), *_cgroup_quotas(root)])


def _cgroup_quotas(root: Path) -> Iterator[int]:
    """The CPU quota of this process's cgroup and of each one above it, in v2 and v1."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            # No file, "max" and -1 each mean no limit at this level.
            with contextlib.suppress(OSError, ValueError):
                words = " ".join((folder / name).read_text() for name in files).split()
                quota, period = map(int, words)
                if quota > 0:
                    yield math.ceil(quota / period)
