"""Prefixes that give a command less memory."""

from limits.page import GIB
from namespaces import find_privilege


def capped(size=GIB):
    """An allocation past `size` fails. Each thread's whole stack counts."""
    return ["prlimit", f"--data={size}"]


def with_mounts(script, folder):
    """Runs `script` first, in a mount namespace of its own, with `folder` as $0."""
    unshare = ["unshare", *find_privilege()[0], "--mount"]
    return [*unshare, "sh", "-ec", f'{script}; exec "$@"', folder]


def in_small_machine(folder, memory):
    """It reads that its cgroup has so much."""
    folder.mkdir()
    (folder / "self").write_text("0::/\n")
    (folder / "memory.max").write_text(f"{memory}\n")
    script = 'mount --bind "$0" /sys/fs/cgroup; mount --bind "$0/self" /proc/$$/cgroup'
    return with_mounts(script, folder)
