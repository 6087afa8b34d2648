"""Muster's port for Flower beside Flower's own FedAvg server, with 4 real flwr 1.42.0 clients.

    .venv/bin/python bench/flower_server.py [--tls] [--no-evaluate] [--trials 3] [--rounds 5]

Run scripts/test first, which installs Flower. The clients do no training, and each has a process
of its own on loopback. Every trial has a fresh server, and the servers take turns, so that a change
in the machine's speed falls on both alike. A round runs from one fit of a client's to its next, and
the first is left out. Peak memory is that of a server's whole life, and the highest of the trials.
"""

import argparse
import contextlib
import itertools
import statistics
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from rig import make_parser, positive, print_heading, print_row

import muster
from callers import certify
from harness import Cluster
from interop.peers import Flower
from processes import peak_megabytes

CLIENTS = 4
PATIENCE = 3600
ROUND_TARGET, CPU_TARGET, MEMORY_TARGET = 2.0, 5.0, 4.0


@dataclass
class Costs:
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    peak_megabytes: float = 0


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path, clients: list[Flower]) -> None:
        self.options, self.folder, self.clients = options, folder, clients
        self.ours, self.theirs = Costs(), Costs()
        self.ca: Path | None = None
        self.tls: list[Path] | None = None

    def measure(self, address: str, pid: int, costs: Costs) -> None:
        echo = {"kind": "Echo", "megabytes": self.options.megabytes, "server_pid": pid}
        for client in self.clients:
            client.ask("train", address=address, clients=[echo], ca=self.ca)
        notes = [client.answer(PATIENCE)[0] for client in self.clients]
        assert all(each["code"] == "OK" for each in notes), notes
        for name in ("seconds", "cpu_seconds"):
            # A round is over when the last client has the next weights.
            ends = [max(round) for round in zip(*(each[name] for each in notes), strict=True)]
            getattr(costs, name).extend(b - a for a, b in itertools.pairwise(ends[1:]))
        costs.peak_megabytes = max(costs.peak_megabytes, peak_megabytes(pid))

    def certify(self, cluster: Cluster) -> None:
        """Both servers have certificates from Muster's CA."""
        made = certify(cluster, "flower://server", "localhost")
        pems = [(cluster.credentials / "ca.pem").read_bytes(), made["certificate"], made["key"]]
        self.tls = [self.folder / f"{name}.pem" for name in ("ca", "cert", "key")]
        for path, pem in zip(self.tls, pems, strict=True):
            path.write_bytes(pem)
        self.ca = self.tls[0]

    def try_muster(self) -> None:
        with (
            tempfile.TemporaryDirectory(dir=self.folder) as folder,
            Cluster(folder) as cluster,
            muster.connect(credentials=cluster.credentials) as admin,
        ):
            if self.options.tls:
                self.certify(cluster)
            run = admin.create_run(
                "bench",
                flower="127.0.0.1:0",
                plaintext=not self.options.tls,
                min_workers=CLIENTS,
                total_steps=self.options.rounds + 2,
                evaluate_every=int(self.options.evaluate),
            )
            self.measure(run.status()["settings"]["flower"], cluster.coordinator.pid, self.ours)

    def try_flower(self) -> None:
        with contextlib.closing(Flower(self.folder)) as server:
            address = server.serve(
                clients=CLIENTS,
                rounds=self.options.rounds + 2,
                evaluate=self.options.evaluate,
                tls=self.tls,
            )
            if self.tls:
                address = address.replace("127.0.0.1", "localhost")
            self.measure(address, server.process.pid, self.theirs)


def report(*both: Costs) -> None:
    print_heading("Flower's own")
    seconds = (statistics.median(each.seconds) for each in both)
    print_row("A round, median s", *seconds, ROUND_TARGET)
    cpu = (statistics.mean(each.cpu_seconds) for each in both)
    print_row("Server's CPU time for a round, mean s", *cpu, CPU_TARGET)
    print_row("Peak resident memory, MB", *(each.peak_megabytes for each in both), MEMORY_TARGET)


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--tls", action="store_true", help="TLS in place of plaintext")
    parser.add_argument(
        "--no-evaluate",
        dest="evaluate",
        action="store_false",
        help="without the evaluation that both servers ask for after each round by default",
    )
    parser.add_argument("--trials", type=positive, default=3, help="turns of each server")
    parser.add_argument("--rounds", type=positive, default=5, help="that are measured in a trial")
    parser.add_argument("--megabytes", type=positive, default=100, help="the model's size")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        clients = [stack.enter_context(contextlib.closing(Flower(folder))) for _ in range(CLIENTS)]
        bench = Bench(options, folder, clients)
        for _ in range(options.trials):
            bench.try_muster()
            bench.try_flower()
    print(
        f"{'TLS' if options.tls else 'Plaintext'}, {options.megabytes} MB, "
        f"{'with' if options.evaluate else 'no'} evaluation, "
        f"{options.trials} trials of {options.rounds} rounds\n"
    )
    report(bench.ours, bench.theirs)


if __name__ == "__main__":
    main()
