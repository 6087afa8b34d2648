"""What members cost a coordinator: to admit, to hold, and to take back after a kill.

    .venv/bin/python bench/members.py [--members 2000] [--seconds 30] [--no-restart]

The coordinator has its default settings, and starts with a soft limit of 1,024 descriptors. The
members are bench-members', each with its own certificate and TLS connection. Times are the
coordinator's CPU time, in user mode and in the kernel, unless they say otherwise.
"""

import contextlib
import resource
import sys
import tempfile
import time

from rig import make_parser, positive

from harness import Cluster, Daemon
from processes import cpu_seconds, descriptor_count, peak_megabytes

USUAL_DESCRIPTORS = 1024
MEMBERS_A_PROCESS = 500
PATIENCE = 240


def active_workers(cluster: Cluster) -> list[dict]:
    return [worker for worker in cluster.status()["workers"] if worker["state"] == "active"]


def await_members(cluster: Cluster, count: int) -> float:
    """Returns the seconds that it took. It asks seldom, as the status has every member in it."""
    started = time.monotonic()
    while True:
        with contextlib.suppress(AssertionError):  # a coordinator that is swamped may not answer
            if len(active_workers(cluster)) == count:
                return time.monotonic() - started
        if time.monotonic() - started > PATIENCE:
            sys.exit(f"the members are not all active after {PATIENCE} s")
        time.sleep(2)


def report(cluster: Cluster, what: str, figures: str) -> None:
    pid = cluster.coordinator.pid
    memory = f"{peak_megabytes(pid):.0f} MB at the peak"
    print(f"{what}: {figures}; {memory}; {descriptor_count(pid)} descriptors", flush=True)


def admit(cluster: Cluster, count: int, stack: contextlib.ExitStack) -> None:
    for first in range(0, count, MEMBERS_A_PROCESS):
        more = min(MEMBERS_A_PROCESS, count - first)
        flags = ["--join", cluster.token("worker"), "--count", more]
        folder = cluster.folder / f"members{first}"
        stack.callback(Daemon("bench-members", folder, flags, cluster.base_env).kill)
    took = await_members(cluster, count)
    used = cpu_seconds(cluster.coordinator.pid)
    report(cluster, "Joining", f"{1e3 * used / count:.1f} ms a member, {took:.0f} s by the clock")


def hold(cluster: Cluster, count: int, seconds: float) -> None:
    def heartbeats() -> int:
        return sum(worker["counters"]["calls"] for worker in active_workers(cluster))

    pid, logged = cluster.coordinator.pid, len(cluster.coordinator.log)
    beats, used, started = heartbeats(), cpu_seconds(pid), time.monotonic()
    time.sleep(seconds)
    used, took = cpu_seconds(pid) - used, time.monotonic() - started
    beats = heartbeats() - beats
    if news := cluster.coordinator.log[logged:]:
        sys.exit(f"the members were not steady:\n{news[:2000]}")
    rate = f"{beats / took:.0f} heartbeats a second at {1e6 * used / beats:.0f} µs"
    report(cluster, f"Holding {count}", f"{used / took:.1%} of a core, {rate}")


def take_back(cluster: Cluster, count: int) -> None:
    cluster.coordinator.kill()
    cluster.coordinator.start()
    took = await_members(cluster, count)
    used = cpu_seconds(cluster.coordinator.pid)
    report(cluster, "Restart", f"{1e3 * used / count:.1f} ms a member, {took:.0f} s by the clock")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--members", type=positive, default=2000)
    parser.add_argument("--seconds", type=float, default=30, help="for which they are held")
    parser.add_argument("--no-restart", action="store_true")
    options = parser.parse_args()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(USUAL_DESCRIPTORS, hard), hard))
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(folder) as cluster,
        contextlib.ExitStack() as stack,
    ):
        admit(cluster, options.members, stack)
        hold(cluster, options.members, options.seconds)
        if not options.no_restart:
            take_back(cluster, options.members)


if __name__ == "__main__":
    main()
