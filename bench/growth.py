"""How each job's CPU time and memory grow when it is made ten times as large.

    .venv/bin/python bench/growth.py [--only TEXT]

Each size runs in a fresh process on a fresh cluster, for a fixed number of calls whose answers are
checked. CPU time covers the whole job, from its first connection. Memory is the sum of the peaks of
all processes, less what they took before the job.
"""

import contextlib
import multiprocessing
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from rig import BIN, make_parser

import muster
from checkpoints import Checkpoint
from harness import Cluster
from processes import cpu_seconds, peak_megabytes

FACTOR = 10


class Trial:
    """A job says when it begins, and when it ends: while its processes are still there."""

    def __init__(self, cluster: Cluster, admin: muster.Cluster):
        self.cluster, self.admin = cluster, admin

    def _read(self) -> np.ndarray:
        coordinator = self.cluster.coordinator.pid
        everyone = [os.getpid(), *(each.pid for each in psutil.Process().children(recursive=True))]
        return np.array(
            [
                sum(map(figure, pids))
                for pids in (everyone, [coordinator])
                for figure in (cpu_seconds, peak_megabytes)
            ]
        )

    def begin(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of making the inputs
        self._before = self._read()

    def end(self) -> None:
        self.figures = self._read() - self._before

    def add_workers(self, count: int, *flags: str) -> None:
        for worker in [self.cluster.add_worker(*flags, wait=False) for _ in range(count)]:
            self.cluster.await_state(worker, "active")


def in_threads(work, items) -> None:
    with ThreadPoolExecutor(len(items)) as threads:
        list(threads.map(work, items))


def experts(trial: Trial, experts=32, workers=3, rows=16, calls=240) -> None:
    """24 layers of small experts, so that placing and routing count for most. A row takes 8."""
    checkpoint = Checkpoint(trial.cluster.folder / "tiny", 0, 24, experts, 64, 32, "bfloat16")
    dice = np.random.default_rng(0)
    values = dice.standard_normal((rows, checkpoint.hidden), np.float32)
    pairs = np.array([(row, each) for row in range(rows) for each in dice.choice(experts, 8)])
    expected = [checkpoint.exec(layer, values, pairs[-1:]) for layer in range(24)]
    trial.begin()
    trial.add_workers(workers, "--threads", "1")
    model = trial.admin.load_model(checkpoint.path)
    for call in range(calls):
        output = model.exec(call % 24, values, pairs)
        np.testing.assert_allclose(output[-1:], expected[call % 24], atol=1e-2)
    trial.end()


def collectives(trial: Trial, ranks=4, values=16_000, calls=100) -> None:
    def reduce(comm: muster.Communicator) -> None:
        own = np.ones(values, np.float32)
        for _ in range(calls):
            assert (comm.allreduce(own) == ranks).all()

    trial.begin()
    trial.admin.create_job("bench", ranks)
    with contextlib.ExitStack() as stack:
        join = trial.admin.communicator
        in_threads(reduce, [stack.enter_context(join("bench", rank)) for rank in range(ranks)])
        trial.end()


def training(trial: Trial, trainers=4, parameters=25_000, steps=30) -> None:
    ones = {"w": np.ones(parameters, np.float32)}

    def train(trainer: muster.Trainer) -> None:
        while not (task := trainer.pull()).finished:
            trainer.push(ones, 1)
        np.testing.assert_allclose(task.weights["w"][[0, -1]], 1 - steps * 0.01, rtol=1e-4)

    trial.begin()
    rates = {"learning_rate": 0.01, "lr_min": 0.01}
    trial.admin.create_run("bench", ones, min_workers=trainers, total_steps=steps, **rates)
    with contextlib.ExitStack() as stack:
        in_threads(train, [stack.enter_context(trial.admin.trainer()) for _ in range(trainers)])
        trial.end()


def groups(trial: Trial, members=4, calls=200) -> None:
    trial.add_workers(2, "--allow-run", "--resource", f"CPU={members}")
    trial.begin()
    with muster.WorkerGroup(members, placement="spread", cluster=trial.admin) as group:
        for call in range(calls):
            assert group.execute(abs, -call) == [call] * members
        trial.end()


def messaging(trial: Trial, peers=4, size=4096, calls=100) -> None:
    """Rank 0 sends to every other, which is a C program that sends it back."""
    message = os.urandom(size)
    trial.begin()
    trial.admin.create_job("bench", peers + 1)
    with contextlib.ExitStack() as stack:
        for rank in range(1, peers + 1):
            command = [BIN / "test-c-peer", "bench", str(rank), "40"]
            peer = stack.enter_context(subprocess.Popen(command, env=trial.cluster.env))
            stack.callback(peer.kill)
        comm = stack.enter_context(trial.admin.communicator("bench", 0))
        for _ in range(calls):
            for rank in range(1, peers + 1):
                comm.send_async(message, rank)
            assert all(comm.recv().data == message for _ in range(peers))
        trial.end()


# The job, the size that grows, and its usual value; and other settings.
CASES = (
    (experts, "experts", 32, {}),
    (experts, "workers", 3, {}),
    (experts, "rows", 64, {}),
    (collectives, "ranks", 4, {}),
    (collectives, "values", 500_000, {"calls": 6}),
    (training, "trainers", 4, {}),
    (training, "parameters", 1_000_000, {"steps": 3}),
    (groups, "members", 4, {}),
    (messaging, "peers", 4, {}),
    (messaging, "size", 1_000_000, {"calls": 10}),
)


def measure(job, settings: dict) -> np.ndarray:
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(folder, model_dir=folder) as cluster,
        muster.connect(credentials=cluster.credentials) as admin,
    ):
        job(trial := Trial(cluster, admin), **settings)
        return trial.figures


def measure_afresh(job, settings: dict) -> np.ndarray:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, job, settings).result()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--only", default="", help="the rows that have this, such as 'ranks'")
    only = parser.parse_args().only
    print("| Job | CPU, s | Memory, MB | The coordinator's CPU, s | Its memory, MB |")
    print("|---|---|---|---|---|")
    for job, size, usual, others in CASES:
        title = f"{job.__name__.capitalize()}: {size} {usual:,} to {FACTOR * usual:,}"
        if only in title:
            both = (measure_afresh(job, others | {size: n * usual}) for n in (1, FACTOR))
            cells = (
                f"{small:.3g} to {large:.3g}" + (f": {large / small:.1f}" if small > 0 else "")
                for small, large in zip(*both, strict=True)
            )
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
