"""What a worker offers when it is told nothing."""

import os

import pytest

from harness import Daemon
from namespaces import find_privilege

CGROUPS = {
    "v2": ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/memory.max": "1000000000"}),
    "v1": (
        "5:memory:/app\n4:cpu,cpuacct:/app",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "100000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/app/cpu.cfs_quota_us": "-1",
            "memory/app/memory.limit_in_bytes": "1000000000",
        },
    ),
}


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core shows no limit")
@pytest.mark.parametrize("version", CGROUPS)
def test_threads_and_memory_honour_the_cgroup(start, tmp_path, version):
    """The worker sees these files in place of the system's, in a mount namespace of its own."""
    membership, limits = CGROUPS[version]
    for name, text in {"self": membership, **limits}.items():
        (tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "groups" / name).write_text(text + "\n")
    script = 'mount --bind "$0" /sys/fs/cgroup; mount --bind "$0/self" /proc/$$/cgroup; exec "$@"'
    prefix = ["unshare", *find_privilege()[0], "--mount", "sh", "-ec", script, tmp_path / "groups"]
    cluster = start()
    flags = ["--join", cluster.token("worker"), "--listen", "127.0.0.1:0"]
    cluster.workers.append(Daemon("muster-worker", tmp_path / "w", flags, cluster.base_env, prefix))
    hardware = cluster.await_state(cluster.workers[0], "active")["hardware"]
    assert (hardware["cores"], hardware["memory_bytes"]) == (1, 800_000_000)
