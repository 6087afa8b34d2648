"""Native Allreduce over TLS, from libmuster.

    .venv/bin/python bench/collectives.py [bandwidth] [scale] [neighbour]

bandwidth  256 MB through the coordinator, in turn with raw OpenSSL sockets moving the same bytes
scale      64 KB from 4 to 256 ranks, each a process with its own connection
neighbour  how long a small control call takes while the coordinator is busy with such a tensor
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time

from rig import BIN, make_parser

from callers import channel_to
from harness import PATIENCE, Cluster
from processes import peak_megabytes

LARGE = 256_000_000
NAMES = (f"bench-{number}" for number in itertools.count())


def start(cluster: Cluster, ranks: int, size: int, *flags: str) -> subprocess.Popen[str]:
    job = next(NAMES)
    cluster.muster("job", "create", job, "--world-size", ranks)
    command = [BIN / "bench-allreduce", f"--job={job}", f"--ranks={ranks}", f"--bytes={size}"]
    return subprocess.Popen([*command, *flags], env=cluster.env, stdout=subprocess.PIPE, text=True)


def medians(process: subprocess.Popen[str]) -> list[float]:
    """Muster's seconds and OpenSSL's. The first round is a warm-up."""
    lines = process.communicate()[0].splitlines()[1:]
    if process.returncode:
        sys.exit("bench-allreduce failed")
    columns = zip(*(map(float, line.split()) for line in lines), strict=True)
    return [statistics.median(column) for column in columns]


def bandwidth(cluster: Cluster) -> None:
    print("| Ranks | Muster, MB/s | OpenSSL, MB/s | Ratio | Coordinator's peak, MB |")
    print("|---|---|---|---|---|")
    for ranks in (2, 3, 4):
        ours, raw = medians(start(cluster, ranks, LARGE, "--rounds=12", "--raw"))
        moved = 2 * ranks * LARGE / 1e6
        figures = f"{moved / ours:.0f} | {moved / raw:.0f} | {raw / ours:.0%}"
        print(f"| {ranks} | {figures} | {peak_megabytes(cluster.coordinator.pid):.0f} |")


def scale(cluster: Cluster) -> None:
    print("| Ranks | A round, ms | For each rank, µs | Coordinator's peak, MB |\n|---|---|---|---|")
    for ranks in (4, 8, 16, 32, 64, 128, 256):
        calls = f"--calls={2048 // ranks}"
        seconds, _ = medians(start(cluster, ranks, 65536, "--rounds=8", calls))
        figures = f"{1e3 * seconds:.2f} | {1e6 * seconds / ranks:.0f}"
        print(f"| {ranks} | {figures} | {peak_megabytes(cluster.coordinator.pid):.0f} |")


def neighbour(cluster: Cluster) -> None:
    channel = channel_to(cluster, cluster.coordinator, cluster.credentials)

    def report(state: str) -> None:
        times = []
        for _ in range(1000):
            before = time.perf_counter()
            channel.start("Coordinator/ListModels", {}, PATIENCE, "unary_unary").result()
            times.append(1e3 * (time.perf_counter() - before))
        cuts = statistics.quantiles(times, n=100)
        print(f"| {state} | {cuts[49]:.2f} | {cuts[98]:.2f} |")

    print("| The coordinator is | Median, ms | 99th percentile, ms |\n|---|---|---|")
    report("idle")
    with start(cluster, 2, LARGE, "--calls=100000") as busy:
        while not any(job["calls"] > 1 for job in cluster.status()["jobs"]):
            time.sleep(0.1)
        report("reducing")
        busy.kill()


def main() -> None:
    benchmarks = {each.__name__: each for each in (bandwidth, scale, neighbour)}
    parser = make_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all three")
    names = parser.parse_args().names or list(benchmarks)
    if unknown := set(names) - set(benchmarks):
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
            benchmarks[name](cluster)
            print()


if __name__ == "__main__":
    main()
