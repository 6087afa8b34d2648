"""Prefixes that give a command less memory."""

from limits.page import GIB
from namespaces import in_cgroup


def capped(size=GIB):
    """An allocation past `size` fails. Each thread's whole stack counts."""
    return ["prlimit", f"--data={size}"]


def in_small_machine(folder, memory):
    """It reads that its cgroup has so much."""
    return in_cgroup(folder, "0::/", {"memory.max": memory})
