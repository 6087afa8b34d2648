"""Muster's port for XGBoost beside XGBoost's own server, with 3 real XGBoost 3.2.0 clients each.

    .venv/bin/python bench/xgboost_server.py [--tls] [--trials 7] [--only "2 MB"]

Run scripts/test first, which installs XGBoost. Everything runs on the loopback of one network
namespace, and the servers take turns, so that a change in the machine's speed falls on both alike.
A call takes as long as its slowest rank. CPU time leaves out a server's start; memory does not.
"""

import argparse
import contextlib
import os
import re
import statistics
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from callers import certify
from harness import wait_until
from interop.peers import Sites, XGBoost
from namespaces import Host, Network

RANKS = 3
MUSTER_PORT, OWN_PORT = 9091, 9092
# Name: bytes, calls in a trial, and how many times as fast Muster should be.
SIZES = {"8 B": (8, 100, 1.0), "2 MB": (2_000_000, 20, 1.3), "26 MB": (26_000_000, 4, 1.3)}
COST_TARGET = 2.0


class Server:
    """A server's process, and clients that stay connected: XGBoost's own serves one run only."""

    def __init__(self, host: Host, pid: int, port: int, logins: list[Path] | None) -> None:
        self.process = Path(f"/proc/{pid}")
        self.sites = host.network.enter_context(Sites(prefix=host.prefix, count=RANKS))
        self.sites.run("join", f"localhost:{port}", logins)
        self.times: dict[str, list[float]] = {name: [] for name in SIZES}
        self.idle_megabytes = self.megabytes("VmRSS")
        self.time(8, 1)
        self.starting_cpu = self.cpu_seconds()

    def time(self, size: int, calls: int) -> list[float]:
        asked = [site.ask("time_allreduce", size=size, calls=calls) for site in self.sites.ranks]
        return [max(call) for call in zip(*(site.answer() for site in asked), strict=True)]

    def cpu_seconds(self) -> float:
        fields = (self.process / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, field: str) -> float:
        (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", (self.process / "status").read_text())
        return int(kibibytes) * 1024 / 1e6


def start_servers(host: Host, tls: bool) -> tuple[Server, Server]:
    """Muster's and XGBoost's own. Both have certificates from Muster's CA."""
    coordinator = host.start("muster-coordinator", "--listen", "127.0.0.1:0")
    wait_until((host.home / ".local/state/muster/admin").exists, "the coordinator listens")
    port = ["--xgboost", f"127.0.0.1:{MUSTER_PORT}", *([] if tls else ["--plaintext"])]
    host.muster("job", "create", "bench", "--world-size", RANKS, *port)
    logins, files = None, {}
    if tls:
        logins = [host.home / f"rank-{rank}" for rank in range(RANKS)]
        for rank, folder in enumerate(logins):
            token = host.muster("token", "create", "--job", "bench", "--rank", rank)
            host.muster("login", token.strip(), "--out", folder)
        made = certify(SimpleNamespace(coordinator=coordinator), "xgboost://server", "localhost")
        files = {"client_cert_path": logins[0] / "ca.pem"}
        for name, pem in (
            ("server_cert_path", made["certificate"]),
            ("server_key_path", made["key"]),
        ):
            files[name] = host.home / name
            files[name].write_bytes(pem)
    own = host.network.enter_context(contextlib.closing(XGBoost(prefix=host.prefix)))
    own.serve(OWN_PORT, RANKS, **files)
    return (
        Server(host, coordinator.pid, MUSTER_PORT, logins),
        Server(host, own.process.pid, OWN_PORT, logins),
    )


def print_row(measure: str, ours: float, theirs: float, target: float | None = None) -> None:
    verdict = f"{target:.1f}, {'met' if theirs >= target * ours else 'MISSED'}" if target else ""
    print(f"| {measure} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} | {verdict} |")


def report(*servers: Server) -> None:
    print("| Measure | Muster | XGBoost's own | Ratio | Target |\n|---|---|---|---|---|")
    for name, (_, _, target) in SIZES.items():
        if not servers[0].times[name]:
            continue
        medians = (1000 * statistics.median(server.times[name]) for server in servers)
        print_row(f"Allreduce of {name}, median ms", *medians, target)
    cpu = (server.cpu_seconds() - server.starting_cpu for server in servers)
    print_row("Server's CPU time, s", *cpu, COST_TARGET)
    print_row(
        "Peak resident memory, MB", *(each.megabytes("VmHWM") for each in servers), COST_TARGET
    )
    print_row("Resident before any call, MB", *(server.idle_megabytes for server in servers))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tls", action="store_true", help="mutual TLS in place of plaintext")
    parser.add_argument("--trials", type=int, default=7, help="turns of each server at each size")
    parser.add_argument("--only", choices=SIZES, help="one size, with no other before it")
    options = parser.parse_args()
    sizes = {name: row for name, row in SIZES.items() if options.only in (None, name)}
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder)) as network:
        servers = start_servers(Host(network, "bench", "10.0.0.1"), options.tls)
        for trial in range(options.trials):
            for name, (size, calls, _) in sizes.items():
                for server in reversed(servers) if trial % 2 else servers:
                    server.times[name] += server.time(size, calls)
        print(f"{'Mutual TLS' if options.tls else 'Plaintext'}, {options.trials} trials\n")
        report(*servers)


if __name__ == "__main__":
    main()
