"""A trainer that speaks the protocol call by call, to do what the real clients would not."""

import itertools

import numpy as np

from callers import channel_to
from harness import PATIENCE

PART_VALUES = 1 << 18


class Seat:
    """For a model of f32 parameters alone, which it sees as one flat array. It sends no heartbeat
    by itself."""

    def __init__(self, cluster, run, name, source=None, client=1, **wish):
        self.channel = channel_to(cluster, cluster.coordinator, source or cluster.credentials)
        self.ids = itertools.count(1)
        self.stream = self.channel.replies(
            "Coordinator/JoinRun", 10 * PATIENCE, run=run, name=name, client=client, **wish
        )
        try:
            self.welcome = next(self.stream)
        except BaseException:
            self.close()
            raise

    def close(self):
        self.channel.close()

    def call(self, method, **fields):
        return self.channel.call(
            f"Coordinator/{method}", PATIENCE, seat=self.welcome.seat, **fields
        )

    def begin_pull(self, timeout=PATIENCE):
        """Reads only the assignment. The result gives the weights when it is called."""
        replies = self.channel.replies("Coordinator/Pull", timeout, seat=self.welcome.seat)
        first = next(replies)
        self.task = first.assignment
        return lambda: np.frombuffer(b"".join(part.data for part in [first, *replies]), "f4")

    def pull(self, timeout=PATIENCE):
        return self.begin_pull(timeout)()

    def push(self, values, id=None, parts=None, **header):
        """`values` is an array, or the bytes of the only part. Returns the last reply."""
        if not isinstance(values, bytes):
            flat = np.asarray(values, "f4")
            pieces = [
                flat[at : at + PART_VALUES].tobytes() for at in range(0, len(flat), PART_VALUES)
            ]
        else:
            pieces = [values]
        header = {"lineage": self.task.lineage, "base_step": self.task.step, "samples": 1} | header
        id = id or next(self.ids)
        for part in range(len(pieces)) if parts is None else parts:
            reply = self.call(
                "Push", id=id, part=part, data=pieces[part], header=None if part else header
            )
        return reply
