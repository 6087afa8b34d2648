"""Plays faults in an arena, and watches all the while for crashes, broken promises and leaks."""

import collections
import time
from concurrent.futures import ThreadPoolExecutor

from chaos.gauge import Gauge
from chaos.referee import JOBS, Referee
from chaos.schedule import STEADY
from harness import PATIENCE, wait_until

STREAK = 8  # right answers in a row, by which a job has recovered
LOOK_INTERVAL = 0.25


class Contest:
    """`watched` has the gauges of the processes that have not been killed."""

    def __init__(self, arena):
        self.arena = arena
        self.referees = {
            name: Referee(site.state / "journal", arena.freezes[name])
            for name, site in arena.sites.items()
        }
        self.gauges = {name: Gauge(arena.processes[name].pid) for name in ("coordinator", *STEADY)}
        self.watched = dict(self.gauges)
        self.answers_amid_faults = collections.Counter()

    def _look(self):
        time.sleep(LOOK_INTERVAL)
        self.arena.assert_nothing_has_crashed()
        for referee in self.referees.values():
            referee.read_on()
        for gauge in self.watched.values():
            gauge.read()

    def _answers(self):
        return sum((each.answers for each in self.referees.values()), collections.Counter())

    def play(self, faults):
        """Returns when the last is over."""
        due, under_way = collections.deque(faults), []
        before, started = self._answers(), time.monotonic()

        def inflict(fault):
            time.sleep(max(started + fault.at - time.monotonic(), 0))
            self.arena.inflict(fault)

        with ThreadPoolExecutor(len(self.arena.processes)) as pool:
            while due or under_way:
                while due and started + due[0].at < time.monotonic() + 2 * LOOK_INTERVAL:
                    under_way.append(pool.submit(inflict, due.popleft()))
                for over in [each for each in under_way if each.done()]:
                    under_way.remove(over)
                    over.result()
                self._look()
        self.answers_amid_faults += self._answers() - before

    def _await_none(self, find, complaint):
        deadline = time.monotonic() + 2 * PATIENCE
        while found := find():
            assert time.monotonic() < deadline, f"{complaint}: {found}"
            self._look()

    def await_recovery(self):
        """A call that hangs is found here, as its job never recovers."""
        self._look()
        for referee in self.referees.values():
            referee.streaks.clear()
        stuck = [(site, job) for site in self.referees for job in JOBS]

        def still_stuck():
            stuck[:] = [(at, job) for at, job in stuck if self.referees[at].streaks[job] < STREAK]
            return stuck

        self._await_none(still_stuck, "these make no progress")
        wait_until(self.arena.is_whole, "every worker is active, and every replica loaded")

    def await_no_leak(self):
        def leaking():
            return {
                name: f"{gauge.readings[-1]} is over {gauge.limit}"
                for name, gauge in self.watched.items()
                if not gauge.is_within_limit()
            }

        self._await_none(leaking, "these leak")

    def report(self):
        faults = (f"{each.kind} {each.target.split()[0]}" for each in self.arena.inflicted)
        print("Faults:", dict(collections.Counter(sorted(faults))))
        print("Certificates renewed:", self.arena.count_renewals())
        failures = sum((each.failures for each in self.referees.values()), collections.Counter())
        for job, answers in self._answers().items():
            statuses = {code: count for (of, code), count in sorted(failures.items()) if of == job}
            print(f"{job}: {answers} right answers; failed calls: {statuses}")
        for name, referee in self.referees.items():
            lateness = {call: round(late, 2) for call, late in referee.lateness.items() if late > 0}
            print(f"{name}: the most seconds past a deadline: {lateness}")
        for name, gauge in self.gauges.items():
            spans = (f"{each.megabytes:.1f}/{each.descriptors:.0f}" for each in gauge.history(10))
            print(f"{name}: MB/descriptors in each tenth of its life:", *spans)
