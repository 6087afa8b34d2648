"""The coordinator's peak memory with 4 native trainers and with 40, on one model.

    .venv/bin/python bench/training_memory.py [--megabytes 100] [--steps 3] [--asynchronous]

Each count gets a fresh coordinator with the default settings of an AdamW run. The trainers are
threads with a TLS connection each, and push a dense gradient without computing one.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from rig import make_parser, positive

import muster
from harness import Cluster
from processes import peak_megabytes

COUNTS = (4, 40)
TARGET = 1.25


def train(admin: muster.Cluster, gradient: dict[str, np.ndarray]) -> None:
    with admin.trainer("bench") as trainer:
        while not trainer.pull().finished:
            trainer.push(gradient, 1, 0.0)


def measure(trainers: int, options: argparse.Namespace) -> tuple[float, float]:
    """Peak resident megabytes, and seconds a push."""
    model = {"w": np.ones(options.megabytes * 250_000, np.float32)}
    pushes = options.steps * trainers
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(folder) as cluster,
        muster.connect(cluster.address, credentials=cluster.credentials) as admin,
        ThreadPoolExecutor(trainers) as threads,
    ):
        steps = pushes if options.asynchronous else options.steps
        admin.create_run(
            "bench",
            weights=model,
            min_workers=trainers,
            total_steps=steps,
            asynchronous=options.asynchronous,
        )
        began = time.monotonic()
        for result in [threads.submit(train, admin, model) for _ in range(trainers)]:
            result.result()
        took = time.monotonic() - began
        return peak_megabytes(cluster.coordinator.pid), took / pushes


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--megabytes", type=positive, default=100, help="the model's size")
    parser.add_argument("--steps", type=positive, default=3, help="pushes from each trainer")
    parser.add_argument("--asynchronous", action="store_true")
    options = parser.parse_args()
    print("| Trainers | Peak resident memory, MB | Seconds a push and pull |\n|---|---|---|")
    peaks = []
    for count in COUNTS:
        peak, seconds = measure(count, options)
        peaks.append(peak)
        print(f"| {count} | {peak:.0f} | {seconds:.2f} |", flush=True)
    ratio = peaks[1] / peaks[0]
    print(f"\nRatio {ratio:.2f}; target {TARGET}, {'met' if ratio <= TARGET else 'MISSED'}")


if __name__ == "__main__":
    main()
