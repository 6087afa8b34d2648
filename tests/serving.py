"""What tests of expert serving watch: placement, workers' counters, and steady callers."""

import contextlib
import itertools
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import muster
from harness import BIN, PATIENCE, wait_until
from raw import call


def model_of(cluster, name="tiny"):
    return next(model for model in cluster.status()["models"] if model["name"] == name)


def await_shares(cluster, expected, name="tiny"):
    """Waits until nothing is moving, and each of these workers has so many experts."""
    counts = {worker.id: count for worker, count in expected.items() if count}

    def settled():
        model = model_of(cluster, name)
        found = {s["worker_id"]: s["expert_count"] for s in model["shares"] if s["expert_count"]}
        return model["state"] == "ready" and not model["moves"] and found == counts and model

    return wait_until(settled, f"the shares are {counts}")


def holdings(cluster, worker, name="tiny"):
    """The (layer, expert) pairs that the worker itself says it holds."""
    return {
        (held.layer, expert)
        for model in call(cluster, worker, "Hello").models
        if model.name == name
        for held in model.assignments
        for expert in held.experts
    }


def counters(cluster, worker):
    return call(cluster, worker, "Hello").worker.counters


class Traffic(contextlib.ExitStack):
    """Two C programs that call the model without pause, one by each path, and check the bits."""

    def __init__(self, env, prefix=(), paths=("direct", "relayed")):
        super().__init__()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.programs = {}
        self.reports = []
        for path in paths:
            program = subprocess.Popen([*prefix, BIN / "test-c-traffic", path], env=env, **pipes)
            self.programs[path] = self.enter_context(program)
            self.callback(program.kill)
        self.flows()

    def _finished(self, path):
        print(file=self.programs[path].stdin, flush=True)
        answer = self.programs[path].stdout.readline()
        assert answer.strip().isdecimal(), f"{path}: {answer}"
        return int(answer)

    def flows(self, *paths):
        """Waits until calls that began after now have been served."""
        for path in paths or self.programs:
            goal = self._finished(path) + 20
            wait_until(lambda: self._finished(path) > goal, f"{path} calls flow")  # noqa: B023

    def end(self):
        self.flows()
        for program in self.programs.values():
            self.reports.append(program.communicate(timeout=PATIENCE)[0])
            assert program.returncode == 0, self.reports[-1]


class Ranks(contextlib.ExitStack):
    """The two ranks of a new job, which reduce without pause and check each sum."""

    def __init__(self, cluster, name, *flags, values=100_000):
        super().__init__()
        cluster.muster("job", "create", name, "--world-size", 2, "--timeout", PATIENCE, *flags)
        self.finished = 0
        self.longest = 0
        self._ending = False
        pool = self.enter_context(ThreadPoolExecutor(2))
        self._ranks = [pool.submit(self._reduce, cluster, name, rank, values) for rank in range(2)]
        self.callback(setattr, self, "_ending", True)
        self.flows()

    def _reduce(self, cluster, name, rank, count):
        with (
            muster.connect(cluster.address, token=cluster.token("admin")) as admin,
            admin.communicator(name, rank) as communicator,
        ):
            for call_number in itertools.count():
                values = np.arange(count) * (rank + 1) + call_number
                values[0] = self._ending
                started = time.monotonic()
                sums = communicator.allreduce(values)
                self.longest = max(self.longest, time.monotonic() - started)
                assert (sums[1:] == np.arange(1, count) * 3 + 2 * call_number).all()
                self.finished = call_number
                if sums[0]:
                    return

    def flows(self):
        goal = self.finished + 3
        wait_until(lambda: self.finished > goal or any(r.done() for r in self._ranks), "sums flow")
        for rank in self._ranks:
            if rank.done():
                rank.result()

    def end(self):
        self.flows()
        self._ending = True
        for rank in self._ranks:
            rank.result(PATIENCE)


def restart(daemon):
    """As a rolling upgrade does: SIGTERM, a start on the same port, and a wait until it is ready.
    The daemon needs --http."""
    daemon.stop()
    daemon.arguments += ["--listen", daemon.address]
    daemon.start()
    wait_until(lambda: daemon.get("/readyz")[0] == 200, "it is ready")
