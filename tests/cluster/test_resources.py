"""What a worker offers when it is told nothing."""

import os

import pytest

from namespaces import in_cgroup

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
    cluster = start()
    cluster.prefix = in_cgroup(tmp_path / "groups", *CGROUPS[version])
    hardware = cluster.await_state(cluster.add_worker(wait=False), "active")["hardware"]
    assert (hardware["cores"], hardware["memory_bytes"]) == (1, 800_000_000)
