"""Reads the sites' journals, and fails at the first line that breaks a promise."""

import collections
import math
from typing import NamedTuple

from grpc import StatusCode

from chaos.terms import HEARTBEAT_TIMEOUT, PATIENCE, TIMEOUT

JOBS = ("experts", "collectives", "spread", "messaging", "training", "groups")

# By how much a busy machine may make a call late.
SLACK = 15

CODES = {code.value[0]: code.name for code in StatusCode}
AWAY = {"UNAVAILABLE", "DEADLINE_EXCEEDED"}


class Promise(NamedTuple):
    seconds: float
    failures: set[str]


# From docs/limits.md, and each job's own page.
PROMISES = {
    "answer": Promise(math.inf, set()),
    "connect": Promise(3 * TIMEOUT, AWAY),  # it dials, renews and dials again
    "open": Promise(TIMEOUT, AWAY | {"ABORTED"}),
    "close": Promise(30, set()),
    "exec": Promise(TIMEOUT, AWAY),
    "collective": Promise(TIMEOUT + 5, AWAY | {"ABORTED", "DATA_LOSS"}),
    "transfer": Promise(TIMEOUT, AWAY | {"ABORTED"}),
    "join": Promise(TIMEOUT + PATIENCE, AWAY),
    "train": Promise(TIMEOUT + HEARTBEAT_TIMEOUT, AWAY),  # at the end it asks if the run is paused
    "start": Promise(TIMEOUT + 20, AWAY | {"ABORTED", "RESOURCE_EXHAUSTED"}),
    "execute": Promise(40, {"UNAVAILABLE", "ABORTED"}),
}


class Referee:
    """Of one site. `freezes` has the (start, end) of each time that it was frozen, which does not
    count against a deadline."""

    def __init__(self, journal, freezes=()):
        self._journal, self._freezes = journal, freezes
        self._read = 0
        self.answers = collections.Counter()  # by job
        self.streaks = collections.Counter()  # answers since that job's last failure
        self.failures = collections.Counter()  # by job and status
        self.lateness = collections.defaultdict(float)  # the most, by call

    def read_on(self):
        with self._journal.open("rb") as file:
            file.seek(self._read)
            news = file.read()
        whole = news[: news.rfind(b"\n") + 1]
        self._read += len(whole)
        for line in whole.decode().splitlines():
            self._judge(line)

    def _running_time(self, started, ended):
        frozen = (min(ended, end) - max(started, start) for start, end in self._freezes)
        return ended - started - sum(overlap for overlap in frozen if overlap > 0)

    def _judge(self, line):
        job, call, started, ended, number, *_ = line.split()
        promise, code = PROMISES[call], CODES[int(number)]
        where = f"{self._journal}: {line}"
        if float(ended) - float(started) > promise.seconds:
            late = self._running_time(float(started), float(ended)) - promise.seconds
            assert late < SLACK, f"a call ended {late:.1f} s after its deadline: {where}"
            self.lateness[call] = max(self.lateness[call], late)
        if code != "OK":
            # A program keeps the certificate with which it connected.
            expired = code == "UNAUTHENTICATED" and "expired" in line
            assert code in promise.failures or expired, f"{call} may not be {code}: {where}"
            self.failures[job, code] += 1
            self.streaks[job] = 0
        elif call == "answer":
            self.answers[job] += 1
            self.streaks[job] += 1
