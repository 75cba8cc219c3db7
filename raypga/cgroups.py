"""The CPU and memory limits that Linux control groups (v1 and v2) impose on this process."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path


def read_cpu_quota(root: Path = Path("/")) -> float:
    """Return the smallest CPU quota in cores, or infinity if none is set."""
    limits = _read_limits(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return min((runtime / period for runtime, period in limits if runtime > 0), default=math.inf)  # v1 uses -1.


def read_memory_limits(root: Path = Path("/")) -> list[int]:
    """Return each memory limit in bytes."""
    return [limit for (limit,) in _read_limits(root, "memory", ["memory.limit_in_bytes"], ["memory.max"])]


def _read_limits(root: Path, controller: str, v1_files: list[str], v2_files: list[str]) -> Iterator[list[int]]:
    """Yield the integers in the controller's files, for this process's cgroup and for each of its ancestors."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group_path = membership.split(":", 2)
        if not controllers:
            mount, file_names = root / "sys/fs/cgroup", v2_files
        elif controller in controllers.split(","):
            mount, file_names = root / "sys/fs/cgroup" / controller, v1_files
        else:
            continue
        group = Path(group_path.lstrip("/"))
        for directory in (group, *group.parents):
            # A container mounts only its own group, as the root. In v2, a group without a limit has the value "max".
            with contextlib.suppress(OSError, ValueError):
                yield [int(word) for name in file_names for word in (mount / directory / name).read_text().split()]
