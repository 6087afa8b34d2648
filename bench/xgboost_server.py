"""Muster's port for XGBoost beside XGBoost's own server, with 3 real XGBoost 3.2.0 clients each.

    .venv/bin/python bench/xgboost_server.py [--tls] [--trials 7] [--only "2 MB"]

Run scripts/test first, which installs XGBoost. Everything runs on the loopback of one network
namespace, and the servers take turns, so that a change in the machine's speed falls on both alike.
A call takes as long as its slowest rank. CPU time leaves out a server's start; memory does not.
"""

import contextlib
import statistics
import tempfile
from pathlib import Path
from types import SimpleNamespace

from rig import make_parser, positive, print_heading, print_row

from callers import certify
from interop.peers import Sites, XGBoost
from namespaces import Host, Network
from processes import cpu_seconds, peak_megabytes, resident_megabytes

RANKS = 3
MUSTER_PORT, OWN_PORT = 9091, 9092
# Name: bytes, calls in a trial, and how many times as fast Muster should be.
SIZES = {"8 B": (8, 100, 1.0), "2 MB": (2_000_000, 20, 1.3), "26 MB": (26_000_000, 4, 1.3)}
COST_TARGET = 2.0


class Server:
    """A server's process, and clients that stay connected: XGBoost's own serves one run only."""

    def __init__(self, host: Host, pid: int, port: int, logins: list[Path] | None) -> None:
        self.pid = pid
        self.sites = host.network.enter_context(Sites(prefix=host.prefix, count=RANKS))
        self.sites.run("join", f"localhost:{port}", logins)
        self.times: dict[str, list[float]] = {name: [] for name in SIZES}
        self.idle_megabytes = resident_megabytes(pid)
        self.time(8, 1)
        self.starting_cpu = cpu_seconds(pid)

    def time(self, size: int, calls: int) -> list[float]:
        asked = [site.ask("time_allreduce", size=size, calls=calls) for site in self.sites.ranks]
        return [max(call) for call in zip(*(site.answer() for site in asked), strict=True)]


def start_servers(host: Host, tls: bool) -> tuple[Server, Server]:
    """Muster's and XGBoost's own. Both have certificates from Muster's CA."""
    coordinator = host.start_coordinator("--listen", "127.0.0.1:0")
    port = ["--xgboost", f"127.0.0.1:{MUSTER_PORT}", *([] if tls else ["--plaintext"])]
    host.muster("job", "create", "bench", "--world-size", RANKS, *port)
    logins, files = None, {}
    if tls:
        logins = [host.home / f"rank-{rank}" for rank in range(RANKS)]
        for rank, folder in enumerate(logins):
            token = host.token("--job", "bench", "--rank", rank)
            host.muster("login", token, "--out", folder)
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


def report(*servers: Server) -> None:
    print_heading("XGBoost's own")
    for name, (_, _, target) in SIZES.items():
        if not servers[0].times[name]:
            continue
        medians = (1000 * statistics.median(server.times[name]) for server in servers)
        print_row(f"Allreduce of {name}, median ms", *medians, target)
    cpu = (cpu_seconds(server.pid) - server.starting_cpu for server in servers)
    print_row("Server's CPU time, s", *cpu, COST_TARGET)
    print_row(
        "Peak resident memory, MB", *(peak_megabytes(each.pid) for each in servers), COST_TARGET
    )
    print_row("Resident before any call, MB", *(server.idle_megabytes for server in servers))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--tls", action="store_true", help="mutual TLS in place of plaintext")
    parser.add_argument(
        "--trials", type=positive, default=7, help="turns of each server at each size"
    )
    parser.add_argument("--only", choices=SIZES, help="one size, with no other before it")
    options = parser.parse_args()
    sizes = {name: row for name, row in SIZES.items() if options.only in (None, name)}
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
