"""Allreduce of 4 KB to 64 MB beside Gloo, with and without TLS.

    .venv/bin/python bench/gloo.py [--ranks 2] [--trials 5]

The first three columns are one torch.distributed script on three backends. The fourth is libmuster.
Muster's own protocol always has TLS, so the last is XGBoost's client on a --plaintext port. All run
on the loopback of one network namespace, and take turns. Run scripts/test first.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from callers import certify
from harness import wait_until
from interop.peers import Sites
from namespaces import Host, Network

# Bytes, and calls in a trial.
SIZES = {
    "4 KB": (4 << 10, 60),
    "64 KB": (64 << 10, 60),
    "1 MB": (1 << 20, 30),
    "16 MB": (16 << 20, 4),
    "64 MB": (64 << 20, 2),
}

# Gives the seconds that a call of some bytes takes, over some calls.
Subject = Callable[[int, int], float]


def be_a_rank(backend: str) -> None:
    import torch
    import torch.distributed as dist

    import muster.torch  # noqa: F401

    dist.init_process_group(backend)
    for line in sys.stdin:
        size, calls = map(int, line.split())
        values = torch.zeros(size // 4)
        dist.all_reduce(values)
        values += 1
        dist.barrier()
        before = time.perf_counter()
        for _ in range(calls):
            dist.all_reduce(values)
        seconds = (time.perf_counter() - before) / calls
        expected = torch.ones(())
        for _ in range(calls):
            expected *= dist.get_world_size()
        torch.testing.assert_close(values, expected.expand_as(values), rtol=1e-3, atol=0)
        print(seconds, flush=True)


def through_torch(host: Host, ranks: int, backend: str, port: int, **variables: str) -> Subject:
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks)}
    variables |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = sys.executable, __file__, "--be-a-rank", backend
    processes = [
        host.spawn(*command, env=variables | {"RANK": str(rank)}, **pipes) for rank in range(ranks)
    ]

    def measure(size: int, calls: int) -> float:
        for process in processes:
            print(size, calls, file=process.stdin, flush=True)
        return max(float(process.stdout.readline()) for process in processes)

    return measure


def through_libmuster(host: Host, ranks: int, admin: Path) -> Subject:
    host.muster("job", "create", "c", "--world-size", ranks)

    def measure(size: int, calls: int) -> float:
        flags = f"--ranks={ranks}", f"--bytes={size}", f"--calls={calls}", f"--credentials={admin}"
        result = host.run("bench-allreduce", "--job=c", "--rounds=2", *flags)
        result.check_returncode()
        return float(result.stdout.split()[-2])

    return measure


def through_xgboost(host: Host, ranks: int) -> Subject:
    host.muster("job", "create", "x", "--world-size", ranks, "--xgboost=127.0.0.1", "--plaintext")
    sites = host.network.enter_context(Sites(prefix=host.prefix, count=ranks))
    sites.run("join", "127.0.0.1:9091")

    def measure(size: int, calls: int) -> float:
        asked = [site.ask("time_allreduce", size=size, calls=calls) for site in sites.ranks]
        return max(statistics.mean(site.answer()) for site in asked)

    return measure


def start_subjects(host: Host, ranks: int) -> dict[str, Subject]:
    coordinator = host.start("muster-coordinator", "--listen", "127.0.0.1:0")
    admin = host.home / ".local/state/muster/admin"
    wait_until(admin.exists, "the coordinator listens")
    made = certify(SimpleNamespace(coordinator=coordinator), "gloo://rank", "localhost")
    tls = {"GLOO_DEVICE_TRANSPORT": "TCP_TLS"}
    ca = (admin / "ca.pem").read_bytes()
    for name, pem in (("PKEY", made["key"]), ("CERT", made["certificate"]), ("CA_FILE", ca)):
        (host.home / name).write_bytes(pem)
        tls[f"GLOO_DEVICE_TRANSPORT_TCP_TLS_{name}"] = os.fspath(host.home / name)
    return {
        "Gloo": through_torch(host, ranks, "gloo", 29500),
        "Gloo, TLS": through_torch(host, ranks, "gloo", 29501, **tls),
        "Muster from torch, TLS": through_torch(host, ranks, "muster", 29502),
        "Muster from C, TLS": through_libmuster(host, ranks, admin),
        "Muster from XGBoost": through_xgboost(host, ranks),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--be-a-rank", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.be_a_rank:
        be_a_rank(options.be_a_rank)
        return
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder)) as network:
        subjects = start_subjects(Host(network, "bench", "10.0.0.1"), options.ranks)
        for measure in subjects.values():
            measure(8, 1)
        print(f"| Median ms | {' | '.join(subjects)} |\n|---{'|---' * len(subjects)}|")
        for name, (size, calls) in SIZES.items():
            trials = [
                [1e3 * measure(size, calls) for measure in subjects.values()]
                for _ in range(options.trials)
            ]
            columns = zip(*trials, strict=True)
            print(f"| {name} | {' | '.join(f'{statistics.median(c):.3g}' for c in columns)} |")


if __name__ == "__main__":
    main()
