"""How long calls wait while each daemon is restarted in turn, as in a rolling upgrade.

    .venv/bin/python bench/restarts.py [--rounds 5]

Three workers hold 8 layers of 32 experts of Granite's shape, 805 MB in bf16. One caller decodes
through the coordinator, and two ranks reduce 800 KB there, and two more on the workers. Every
answer is checked, and a failed call ends the run. Each figure is the longest of all rounds.
"""

import collections
import itertools
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from rig import make_parser, positive

import muster
from checkpoints import Checkpoint
from harness import Cluster, wait_until
from serving import Ranks, model_of, restart

HTTP = ["--http", ":0"]
COLUMNS = ("Exec", "Allreduce", "Spread", "Stopping", "Until ready")


class Decoder:
    def __init__(self, model, checkpoint):
        self.model, self.checkpoint = model, checkpoint
        self.longest = 0
        self.ending = threading.Event()

    def run(self):
        rows = np.ones((1, self.checkpoint.hidden), np.float32)
        pairs = [(0, expert) for expert in range(0, self.checkpoint.experts, 4)]
        first = {}
        for layer in itertools.cycle(range(self.checkpoint.layers)):
            started = time.monotonic()
            output = self.model.exec(layer, rows, pairs)
            self.longest = max(self.longest, time.monotonic() - started)
            np.testing.assert_array_equal(output, first.setdefault(layer, output))
            if self.ending.is_set():
                return


def settle(cluster, loads):
    wait_until(lambda: not (m := model_of(cluster))["moves"] and not m["recovering"], "it settles")
    for ranks in loads:
        ranks.flows()


def measure(cluster, checkpoint, rounds):
    longest = collections.defaultdict(lambda: np.zeros(len(COLUMNS)))
    with (
        muster.connect(credentials=cluster.credentials) as admin,
        ThreadPoolExecutor() as pool,
        Ranks(cluster, "central") as central,
        Ranks(cluster, "spread", "--spread") as spread,
    ):
        loads = [decoder := Decoder(admin.model("tiny"), checkpoint), central, spread]
        decoding = pool.submit(decoder.run)
        try:
            for daemon in [cluster.coordinator, *cluster.workers] * rounds:
                for load in loads:
                    load.longest = 0
                started = time.monotonic()
                daemon.stop()
                stopping = time.monotonic() - started
                restart(daemon)
                times = [stopping, time.monotonic() - started]
                settle(cluster, [central, spread])
                name = "coordinator" if daemon is cluster.coordinator else "worker"
                longest[name] = np.maximum(longest[name], [each.longest for each in loads] + times)
        finally:
            decoder.ending.set()
        decoding.result()
        central.end()
        spread.end()
    return longest


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--rounds", type=positive, default=5)
    rounds = parser.parse_args().rounds
    print(f"{'Seconds':26}" + "".join(f"{name:>12}" for name in COLUMNS))
    with tempfile.TemporaryDirectory() as name:
        models = Path(name, "models")
        checkpoint = Checkpoint(models / "tiny", 0, 8, 32, 1024, 512, "bfloat16")
        for replicas in (1, 2):
            with Cluster(Path(name, str(replicas)), 3, models, HTTP, HTTP) as cluster:
                cluster.muster("model", "load", "tiny", "--replicas", replicas)
                for daemon, row in measure(cluster, checkpoint, rounds).items():
                    label = f"{daemon}, {replicas} replica(s)"
                    print(f"{label:26}" + "".join(f"{each:12.2f}" for each in row), flush=True)


if __name__ == "__main__":
    main()
