"""The memory that this process can still allocate under its cgroup and resource limits."""

from __future__ import annotations

import sys
from typing import NamedTuple

import psutil

from raypga.cgroups import read_memory_limits

# Address space that a run maps besides its population: thread stacks, malloc arenas and compiled code.
_RESERVED_ADDRESS_BYTES = 2**28


class MemoryLimit(NamedTuple):
    available_bytes: int
    source: str  # The name of the limit, for an error message.


def get_memory_limit() -> MemoryLimit:
    """Return the tightest limit, less what this process already counts against it."""
    usage = psutil.Process().memory_info()
    limits = [(psutil.virtual_memory().total, "this machine's memory")]
    limits += [(limit - usage.rss, "the container's memory limit") for limit in read_memory_limits()]
    if sys.platform == "linux":
        import resource

        for resource_id, used_bytes, source in (
            (resource.RLIMIT_AS, usage.vms, "ulimit -v"),
            (resource.RLIMIT_DATA, usage.data, "ulimit -d"),
        ):
            if (limit := resource.getrlimit(resource_id)[0]) != resource.RLIM_INFINITY:
                limits.append((limit - used_bytes - _RESERVED_ADDRESS_BYTES, source))
    available_bytes, source = min(limits)
    return MemoryLimit(max(available_bytes, 0), source)
