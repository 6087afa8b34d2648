"""Tagged messages beside raw OpenSSL sockets and UCX over TCP.

    apt-get install ucx-utils
    python3 bench/messaging.py [--rounds 7]

Run scripts/test first, to build it. The subjects take turns, in a network namespace with only
loopback, and each figure is the median of the rounds. Both ends of Muster and of UCX poll.
"""

import argparse
import collections
import os
import statistics
import subprocess
import sys
import time

from rig import BIN, ISOLATED, make_parser, positive

UCX = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}

# A title, a unit, our figure and its peer's.
ROWS = (
    ("4 KB round trip, TLS; OpenSSL blocking", "us", "tls_round_trip", "blocking_round_trip"),
    ("4 KB round trip, TLS; OpenSSL polling", "us", "tls_round_trip", "polling_round_trip"),
    ("1 MB messages, 2 in flight, TLS; OpenSSL", "MB/s", "tls_large", "blocking_large"),
    ("1 MB messages, 8 in flight, TLS; OpenSSL", "MB/s", "tls_large_8", "blocking_large"),
    ("64 B messages, TLS; UCX", "a second", "tls_small", "ucx_small"),
    ("4 KB round trip, one host; UCX", "us", "shared_round_trip", "ucx_round_trip"),
    ("1 MB messages, one host; UCX", "MB/s", "shared_large_8", "ucx_large"),
    ("64 B messages, one host; UCX", "a second", "shared_small", "ucx_small"),
    ("A match among 100,000; among 100", "ns", "match_100000", "match_100"),
)


def perftest(test: str, size: int, count: int) -> list[float]:
    """The last line's numbers: the count, three latencies, two bandwidths and two rates."""
    options = ["-t", test, "-s", str(size), "-n", str(count), "-w", str(count // 10), "-f"]
    env = os.environ | UCX
    with subprocess.Popen(["ucx_perftest"], env=env, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(0.5)
            command = ["ucx_perftest", "127.0.0.1", *options]
            output = subprocess.check_output(command, env=env, text=True, timeout=120)
        finally:
            server.kill()
    return [float(word) for word in output.splitlines()[-1].split()[-8:]]


def one_round() -> dict[str, float]:
    figures = {}
    for subject in ("openssl", "tls", "shared"):
        output = subprocess.check_output([BIN / "bench-messaging", subject], text=True)
        figures |= {name: float(value) for name, value in map(str.split, output.splitlines())}
    return figures | {
        "ucx_round_trip": 2 * perftest("tag_lat", 4096, 20000)[1],  # it reports one way
        "ucx_large": perftest("tag_bw", 1 << 20, 1000)[-1] * (1 << 20) / 1e6,
        "ucx_small": perftest("tag_bw", 64, 300000)[-1],
    }


def compare(rounds: int) -> None:
    job = [BIN / "muster", "job", "create", "bench", "--world-size", "2"]
    subprocess.run(job, check=True, stdout=subprocess.DEVNULL)
    samples = collections.defaultdict(list)
    for _ in range(rounds):
        for name, figure in one_round().items():
            samples[name].append(figure)
    print(f"{'':52}{'Muster':>12}{'peer':>12}{'ratio':>8}")
    for title, unit, *names in ROWS:
        ours, theirs = (statistics.median(samples[name]) for name in names)
        print(f"{title + ', ' + unit:52}{ours:12,.1f}{theirs:12,.1f}{ours / theirs:8.2f}")


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        compare(arguments.rounds)
        return 0
    cluster = [BIN / "muster", "dev", "--workers", "0", "--"]
    return subprocess.call([*ISOLATED, *cluster, sys.executable, *sys.argv, "--inside"])


if __name__ == "__main__":
    sys.exit(main())
