"""A client that does every job at once, without end, and writes how each call went in a journal.

A line of it is JOB CALL STARTED ENDED CODE MESSAGE. The call "answer" is a check of one against
the reference.
"""

import argparse
import contextlib
import os
import random
import sys
import threading
import time
import traceback
import zlib
from pathlib import Path

import numpy as np
from grpc import StatusCode

import muster
from chaos import terms
from chaos.terms import SITES, TIMEOUT, pattern, size_of


class Caller:
    """Makes one job's calls."""

    def __init__(self, job, rank, folder):
        self.job, self.rank, self.folder = job, rank, folder
        self._journal = os.open(folder / "journal", os.O_WRONLY | os.O_APPEND)

    def _note(self, call, started, code=StatusCode.OK, message=""):
        fields = (self.job, call, started, time.monotonic(), code.value[0], *message.split())
        os.write(self._journal, f"{' '.join(map(str, fields))}\n".encode())

    def call(self, name, function, /, *arguments, **keywords):
        started = time.monotonic()
        try:
            result = function(*arguments, **keywords)
        except muster.MusterError as error:
            self._note(name, started, error.code, error.message)
            raise
        self._note(name, started)
        return result

    @contextlib.contextmanager
    def holding(self, name, function, /, *arguments, **keywords):
        held = self.call(name, function, *arguments, **keywords)
        try:
            yield held
        finally:
            self.call("close", held.__exit__, *sys.exc_info())

    def check(self, right, what):
        verdict = () if right else (StatusCode.DATA_LOSS, f"{what} is wrong")
        self._note("answer", time.monotonic(), *verdict)


def pause():
    """Uneven, so that a fault usually finds some ranks in a call that waits for the others."""
    time.sleep(random.uniform(0, terms.LONGEST_PAUSE))


def turns():
    for turn in range(terms.TURNS):
        yield turn
        pause()


def call_experts(caller, cluster):
    table = np.fromfile(caller.folder / "reference", np.float32).reshape(-1, terms.HIDDEN)
    rows = table[: terms.ROWS]
    outputs = table[terms.ROWS :].reshape(terms.LAYERS, terms.EXPERTS, *rows.shape)
    model = caller.call("open", cluster.model, "tiny")
    dice = np.random.default_rng()
    for turn in turns():
        layer, count = dice.integers(terms.LAYERS), size_of(turn) // terms.HIDDEN + 1
        pairs = dice.integers((terms.ROWS, terms.EXPERTS), size=(count, 2))
        weights = dice.random(len(pairs)) / len(pairs) if turn % 3 == 1 else None
        expected = each = outputs[layer, pairs[:, 1], pairs[:, 0]]
        if weights is not None:
            expected = np.zeros(rows.shape)
            np.add.at(expected, pairs[:, 0], weights[:, None] * each)
        output = caller.call("exec", model.exec, layer, rows, pairs, weights)
        caller.check(np.allclose(output, expected, 0, terms.TOLERANCE), f"layer {layer}")


def agree_on_salt(caller, comm):
    """It tells this run's data from any other's."""
    own = np.array([random.getrandbits(32)], np.uint32)
    return int(caller.call("collective", comm.allreduce, own)[0])


def call_collectives(caller, cluster):
    with caller.holding("open", cluster.communicator, caller.job, caller.rank) as comm:
        salt = agree_on_salt(caller, comm)
        for turn in turns():
            given = [pattern(size_of(turn), salt=salt, turn=turn, rank=r) for r in range(SITES)]
            method, arguments, expected = (
                (comm.allreduce, (), sum(given)),
                (comm.allgather, (), given),
                (comm.broadcast, (salt % SITES,), given[salt % SITES]),
            )[turn % 3]
            result = caller.call("collective", method, given[caller.rank], *arguments)
            caller.check(np.array_equal(result, expected), f"call {turn + 1}")


def pass_messages(caller, cluster):
    """Round a ring. A receive takes any tag, so a message that is lost or repeated shows."""
    before, after = (caller.rank - 1) % SITES, (caller.rank + 1) % SITES
    with caller.holding("open", cluster.communicator, caller.job, caller.rank) as comm:
        salt = agree_on_salt(caller, comm)
        for turn in turns():
            own, expected = (
                pattern(size_of(turn), salt=salt, turn=turn, rank=rank)
                for rank in (caller.rank, before)
            )
            sent = caller.call("open", comm.send_async, own, after, turn)
            message = caller.call("transfer", comm.recv, source=before, mask=0)
            right = (message.tag, message.data) == (turn, expected.tobytes())
            caller.check(right, f"message {turn}")
            caller.call("transfer", sent.result)


def train(caller, cluster):
    seat = {"name": f"site {caller.rank}", "shard": caller.rank, "patience": terms.PATIENCE}
    with caller.holding("join", cluster.trainer, **seat) as trainer:
        for _ in turns():
            task = caller.call("train", trainer.pull, timeout=TIMEOUT)
            right = np.array_equal(task.weights["w"], terms.weights_at(task.step))
            caller.check(right, f"step {task.step}")
            gradient = {"w": terms.gradient_at(task.step, caller.rank)}
            caller.call("train", trainer.push, gradient, 1, timeout=TIMEOUT)


class Digest:
    """Of all its calls, so that one which is lost, repeated or out of order shows."""

    value = 0

    def add(self, data):
        self.value = zlib.crc32(data, self.value)
        return self.value


def run_group(caller, cluster):
    wish = {"actor_cls": Digest, "placement": "spread", "timeout": TIMEOUT, "cluster": cluster}
    reference = Digest()
    with caller.holding("start", muster.WorkerGroup, 2, **wish) as group:
        for turn in turns():
            data = pattern(size_of(turn), turn=turn).tobytes()
            results = caller.call("execute", group.execute, "add", data)
            caller.check(results == [reference.add(data)] * 2, f"call {turn}")


JOBS = {
    "experts": call_experts,
    "collectives": call_collectives,
    "spread": call_collectives,
    "messaging": pass_messages,
    "training": train,
    "groups": run_group,
}


def keep_doing(caller):
    login = {"credentials": caller.folder, "timeout": TIMEOUT}
    while True:
        with (
            contextlib.suppress(muster.MusterError),
            caller.holding("connect", muster.connect, **login) as cluster,
        ):
            JOBS[caller.job](caller, cluster)
        pause()


def crash(failure):
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state-dir", type=Path, help="has a login, the reference and the journal")
    parser.add_argument("--rank", type=int)
    options = parser.parse_args()
    threading.excepthook = crash
    for job in JOBS:
        caller = Caller(job, options.rank, options.state_dir)
        threading.Thread(target=keep_doing, args=(caller,), daemon=True).start()
    threading.Event().wait()


if __name__ == "__main__":
    main()
