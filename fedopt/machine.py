"""What this process may use of the machine."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

GIB = 2**30
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of the groups that hold this process: a container's, a Slurm job's and so on."""
    with contextlib.suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            # Version 2 names no controller, and has one tree for all.
            if not controllers or controller in controllers.split(","):
                for group in (Path(own), *Path(own).parents):
                    yield _CGROUPS / controllers / group.relative_to("/")


def _numbers(*files: Path) -> list[int]:
    """None, if a file is absent or sets no limit."""
    try:
        numbers = [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if min(numbers, default=0) > 0 else []


def available_cores() -> int:
    """The cores that CPU affinity, a container's quota and Slurm leave to this process."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    if (allotted := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdigit():
        limits.append(int(allotted))
    for group in _cgroups("cpu"):
        older = group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        if quota := _numbers(group / "cpu.max") or _numbers(*older):
            limits.append(math.ceil(quota[0] / quota[1]))
    return max(1, min(limits))


def total_memory() -> int:
    """The machine's bytes, or those of its container or Slurm job if that has fewer."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for group in _cgroups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)
