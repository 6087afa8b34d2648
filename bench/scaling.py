"""Tokens a second of the demo's model's experts, by clients, by workers and by link delay.

    python bench/scaling.py [--traces DIR]

The model answers eight prompts, and C clients then replay the experts that its tokens chose.
"""

import contextlib
import os
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import talker
from numpy.typing import NDArray
from rig import BIN, download_model, make_parser, pin
from talker import NAME, PIPES, PROMPTS

from harness import Cluster

Process = subprocess.Popen[str]

TOKENS = 64
ROUNDS = 5
SECONDS = 2
DELAYS_MS = (0, 0.25, 1, 5, 20)
MEASURED_WORKERS = (1, 2)
MODELLED_WORKERS = (2, 4, 8, 16)


class Relay:
    """Stands before a worker, and adds `delay` to each round trip, if there is one at a time."""

    def __init__(self) -> None:
        self.delay = 0.0
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.target = spare.getsockname()
            self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.accept, daemon=True).start()

    def worker_flags(self) -> list[str]:
        ports = {"--listen": self.target[1], "--advertise": self.listener.getsockname()[1]}
        return [word for flag, port in ports.items() for word in (flag, f"127.0.0.1:{port}")]

    def accept(self) -> None:
        while True:
            near, far = self.listener.accept()[0], socket.create_connection(self.target)
            for ends in ((near, far, False), (far, near, True)):
                threading.Thread(target=self.forward, args=ends, daemon=True).start()

    def forward(self, source: socket.socket, sink: socket.socket, delayed: bool) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                if delayed and self.delay:
                    time.sleep(self.delay)
                sink.sendall(data)


def record_traces(cluster: Cluster, path: str, traces: list[Path]) -> None:
    with subprocess.Popen([*talker.COMMAND, path], env=cluster.env, text=True, **PIPES) as process:
        for prompt, trace in zip(PROMPTS, traces, strict=True):
            tokens = list(talker.generate(process, TOKENS + 1, prompt))[1:]
            np.save(trace, np.array([token.experts for token in tokens], np.uint32))


@contextlib.contextmanager
def decoders(cluster: Cluster, traces: list[NDArray[np.uint32]]) -> Iterator[list[Process]]:
    with contextlib.ExitStack() as stack:
        processes = []
        for number, trace in enumerate(traces):
            trace.tofile(file := cluster.folder / f"trace{number}")
            command = [BIN / "bench-decode", NAME, file, str(trace.shape[2])]
            process = subprocess.Popen(command, env=cluster.env, text=True, **PIPES)
            processes.append(stack.enter_context(process))
        replay(processes)
        yield processes


def replay(processes: list[Process]) -> NDArray[np.float64]:
    """For each: tokens a second, and a layer's seconds on the network, queued and computing."""
    for process in processes:
        print(SECONDS, file=process.stdin, flush=True)
    return np.array([process.stdout.readline().split() for process in processes], float)


def compare_clients(cluster: Cluster, traces: list[NDArray[np.uint32]]) -> None:
    counts = (1, 2, 4, len(traces))
    with decoders(cluster, traces) as processes:
        turns = [[replay(processes[:n])[:, 0].sum() for n in counts] for _ in range(ROUNDS)]
    speeds = np.median(turns, axis=0)
    cells = "".join(f" {speed:.1f}: {speed / speeds[0]:.2f} |" for speed in speeds)
    print(f"| {len(cluster.workers)} |{cells}")


def measure_delays(cluster: Cluster, relays: list[Relay], trace: NDArray[np.uint32]) -> NDArray:
    """A row for each delay, as from `replay`."""

    def at(delay_ms: float) -> NDArray[np.float64]:
        for relay in relays:
            relay.delay = delay_ms / 1e3
        return replay(processes)[0]

    with decoders(cluster, [trace]) as processes:
        return np.median([[at(delay) for delay in DELAYS_MS] for _ in range(ROUNDS)], axis=0)


def modelled_speed(trace: NDArray[np.uint32], workers: int, alone: NDArray[np.float64]) -> float:
    """A layer takes what it took with one worker, but for the experts that others have than the
    busiest. The experts are dealt out in turn."""
    speed, _, _, computing = alone
    _, layers, top_k = trace.shape
    counts = (trace[..., None] % workers == np.arange(workers)).sum(axis=2)
    saved = computing * (1 - counts.max(axis=-1).mean() / top_k)
    return 1 / (1 / speed - layers * saved)


def print_delays(measured: dict[int, NDArray[np.float64]], trace: NDArray[np.uint32]) -> None:
    names = [*map(str, measured), *(f"{count}, modelled" for count in MODELLED_WORKERS)]
    print(f"\n| Added delay, ms | Round trip, ms | {' | '.join(names)} |")
    print("|---" * (len(names) + 2) + "|")
    for row, delay in enumerate(DELAYS_MS):
        alone = measured[1][row]
        speeds = [rows[row][0] for rows in measured.values()]
        speeds += [modelled_speed(trace, count, alone) for count in MODELLED_WORKERS]
        print(f"| {delay} | {1e3 * alone[1]:.2f} |" + "".join(f" {s:.1f} |" for s in speeds))
    computing = statistics.median(measured[1][:, 3])
    print(f"\nOne worker computes a layer in {1e3 * computing:.2f} ms")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--traces", type=Path, help="keeps the traces from one run to the next")
    kept = parser.parse_args().traces
    models, path = download_model()

    @contextlib.contextmanager
    def loaded(worker_flags: list[list[object]]) -> Iterator[Cluster]:
        with tempfile.TemporaryDirectory() as state, Cluster(state, 0, models) as cluster:
            for flags, core in zip(worker_flags, sorted(os.sched_getaffinity(0)), strict=False):
                worker = cluster.add_worker(*flags)
                if len(worker_flags) > 1:
                    pin(worker.pid, core)
            cluster.muster("model", "load", path, "--name", NAME)
            yield cluster

    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(kept or scratch, f"{number}.npy") for number in range(len(PROMPTS))]
        if not files[-1].exists():
            files[-1].parent.mkdir(parents=True, exist_ok=True)
            with loaded([[]]) as cluster:
                record_traces(cluster, path, files)
        traces = list(map(np.load, files))
    chosen = np.sort(np.concatenate(traces, axis=2))
    distinct = 1 + (np.diff(chosen) > 0).sum(axis=2).mean()
    print(f"A layer's {chosen.shape[2]} pairs from all clients name {distinct:.1f} experts\n")

    print("| Workers | 1 client | 2 | 4 | 8 |\n|---|---|---|---|---|")
    for count in MEASURED_WORKERS:
        with loaded([["--threads", max(MEASURED_WORKERS) // count]] * count) as cluster:
            compare_clients(cluster, traces)

    measured = {}
    for count in MEASURED_WORKERS:
        relays = [Relay() for _ in range(count)]
        with loaded([["--threads", 1, *relay.worker_flags()] for relay in relays]) as cluster:
            measured[count] = measure_delays(cluster, relays, traces[0])
    print_delays(measured, traces[0])


if __name__ == "__main__":
    os.environ.setdefault("MUSTER_SHARED_MEMORY", "0")  # as between machines
    main()
