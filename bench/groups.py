"""Muster's WorkerGroup beside Ray Train's, each with a group of 2.

    python3 -m venv /tmp/both && /tmp/both/bin/pip install . 'ray[train]==2.61.0' psutil
    /tmp/both/bin/python bench/groups.py [--trials 5]

Run scripts/build first. Each trial starts a fresh Python and a fresh cluster in a network namespace
with only loopback, and the two take turns. Muster is `muster dev` with its two workers and TLS, and
a member on each. Ray has no TLS, no dashboard and no usage reporting. The cold start runs from the
launch of the first process to the first result, imports included. Memory is the proportional set
size of all the processes but the caller's, once the trivial calls are over.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time

from rig import BIN, ISOLATED, make_parser, positive, print_heading, print_row

CALLS = 2000
LARGE_CALLS = 5
LARGE_BYTES = 64_000_000

# What is measured, in which unit, and how many times better than Ray it is to be.
ROWS = (
    ("cold", "From no cluster to the first result, s", 10),
    ("single", "`execute_single` of a trivial function, µs", 2),
    ("all", "`execute` of the same, µs", 2),
    ("memory", "Memory of the cluster and its members, MB", 4),
    ("large", "A 64 MB array to both members, ms", None),
)


def start_muster():
    import muster

    return muster.WorkerGroup(2, placement="spread")


def start_ray():
    import ray
    from ray.train._internal.worker_group import WorkerGroup

    ray.init(include_dashboard=False, logging_level="ERROR")
    return WorkerGroup(2)


def median_seconds(call, count):
    times = []
    for _ in range(count):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def cluster_megabytes():
    """Of every other process in this network namespace."""
    import psutil

    ours, total = os.readlink("/proc/self/ns/net"), 0
    for process in psutil.process_iter():
        try:
            if process.pid != os.getpid() and os.readlink(f"/proc/{process.pid}/ns/net") == ours:
                total += process.memory_full_info().pss
        except (OSError, psutil.Error):
            continue
    return total / 1e6


def drive(system, launched):
    group = {"muster": start_muster, "ray": start_ray}[system]()
    assert group.execute(lambda: 1) == [1, 1]
    figures = {"cold": time.time() - launched}
    import numpy as np

    time.sleep(2)  # for whatever is still starting
    figures["single"] = 1e6 * median_seconds(lambda: group.execute_single(0, lambda: 1), CALLS)
    figures["all"] = 1e6 * median_seconds(lambda: group.execute(lambda: 1), CALLS)
    figures["memory"] = cluster_megabytes()
    large = np.ones(LARGE_BYTES, np.uint8)
    assert group.execute(len, large) == [LARGE_BYTES] * 2
    figures["large"] = 1e3 * median_seconds(lambda: group.execute(len, large), LARGE_CALLS)
    group.shutdown()
    print(json.dumps(figures))


def trial(system):
    cluster = [BIN / "muster", "dev", "--allow-run", "--"] if system == "muster" else []
    command = [*ISOLATED, *cluster, sys.executable, __file__, "--drive", system, str(time.time())]
    env = os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{system} failed:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--trials", type=positive, default=5, help="turns of each")
    parser.add_argument("--drive", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.drive:
        drive(options.drive[0], float(options.drive[1]))
        return
    trials = [(trial("muster"), trial("ray")) for _ in range(options.trials)]
    print_heading("Ray")
    for key, measure, target in ROWS:
        ours, theirs = (statistics.median(pair[i][key] for pair in trials) for i in (0, 1))
        print_row(measure, ours, theirs, target)


if __name__ == "__main__":
    main()
