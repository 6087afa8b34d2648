"""Allreduce of 4 KB to 64 MB beside Gloo, with and without TLS.

    .venv/bin/python bench/gloo.py [--ranks 2] [--trials 5] [--tls-python PYTHON]

The first columns are one torch.distributed script on each backend, and the next is libmuster.
Muster's own protocol always has TLS, so the last is XGBoost's client on a --plaintext port. All run
on the loopback of one network namespace, and take turns. Run scripts/test first.

For Gloo with TLS, give the Python of an environment with `pip install torch==2.5.1 numpy`. Torch
2.16's wheel has no such transport, and 2.8.0's accepts the setting but spends no time in OpenSSL.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

from rig import make_parser, positive

from callers import certify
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


def through_torch(
    host: Host, ranks: int, python: str, backend: str, port: int, **variables: str
) -> Subject:
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks)}
    variables |= {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "TORCH_CPP_LOG_LEVEL": "ERROR",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = python, Path(__file__).with_name("gloo_rank.py"), backend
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


def start_subjects(host: Host, ranks: int, tls_python: str | None) -> dict[str, Subject]:
    coordinator = host.start_coordinator("--listen", "127.0.0.1:0")
    admin = host.home / ".local/state/muster/admin"
    made = certify(SimpleNamespace(coordinator=coordinator), "gloo://rank", "localhost")
    tls = {"GLOO_DEVICE_TRANSPORT": "TCP_TLS"}
    ca = (admin / "ca.pem").read_bytes()
    for name, pem in (("PKEY", made["key"]), ("CERT", made["certificate"]), ("CA_FILE", ca)):
        (host.home / name).write_bytes(pem)
        tls[f"GLOO_DEVICE_TRANSPORT_TCP_TLS_{name}"] = os.fspath(host.home / name)
    subjects = {"Gloo": through_torch(host, ranks, sys.executable, "gloo", 29500)}
    if tls_python:
        subjects["Gloo, TLS"] = through_torch(host, ranks, tls_python, "gloo", 29501, **tls)
    return subjects | {
        "Muster from torch, TLS": through_torch(host, ranks, sys.executable, "muster", 29502),
        "Muster from C, TLS": through_libmuster(host, ranks, admin),
        "Muster from XGBoost": through_xgboost(host, ranks),
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--ranks", type=positive, default=2)
    parser.add_argument("--trials", type=positive, default=5)
    parser.add_argument("--tls-python", help="one whose Gloo has TLS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder)) as network:
        subjects = start_subjects(
            Host(network, "bench", "10.0.0.1"), options.ranks, options.tls_python
        )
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
