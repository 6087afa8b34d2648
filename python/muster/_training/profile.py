"""What a trainer tells a run of its machine."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from muster import _wire


def _cgroup_limits(name: str) -> Iterator[list[int]]:
    """The numbers in that file of this process's cgroup (v2), and of each above it."""
    with contextlib.suppress(OSError, IndexError):
        own = Path(Path("/proc/self/cgroup").read_text().split("0::/")[1].splitlines()[0])
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # "max" is no limit
                yield list(map(int, Path("/sys/fs/cgroup", group, name).read_text().split()))


def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [math.ceil(quota / period) for quota, period in _cgroup_limits("cpu.max")]
    return min([allowed or 0, *quotas])


def _memory_bytes() -> int:
    if not hasattr(os, "sysconf"):
        return 0
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(limit for (limit,) in _cgroup_limits("memory.max"))])


def measure(overrides: Mapping[str, int]) -> Any:
    fields = {"cores": _cores(), "memory_bytes": _memory_bytes(), **overrides}
    return _wire.build("TrainerProfile", fields, "field of a profile")
