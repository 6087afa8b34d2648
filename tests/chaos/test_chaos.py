"""Every job at once, while processes are killed, frozen, cut off and restarted, and certificates
expire. For another length or seed:

    MUSTER_CHAOS_SECONDS=1800 MUSTER_CHAOS_SEED=2 .venv/bin/pytest -s tests/chaos/test_chaos.py
"""

import os

import pytest

from chaos.arena import CERTIFICATE_LIFETIME, Arena
from chaos.contest import Contest
from chaos.referee import JOBS
from chaos.schedule import plan_acts
from harness import PATIENCE
from namespaces import Network

SECONDS = int(os.environ.get("MUSTER_CHAOS_SECONDS", "60"))
SEED = int(os.environ.get("MUSTER_CHAOS_SEED", "1"))


@pytest.fixture
def contest(tmp_path):
    with Network(tmp_path) as network:
        contest = Contest(Arena(network))
        yield contest
        print(f"\nSeed {SEED}, {SECONDS} s")
        contest.report()


@pytest.mark.timeout(2 * SECONDS + 10 * PATIENCE)
def test_every_job_is_right_and_goes_on_through_faults_and_nothing_leaks(contest):
    warm_up, coordinator_spared, nobody_spared = plan_acts(SEED, SECONDS)
    contest.await_recovery()

    contest.play(warm_up)
    contest.await_recovery()
    for gauge in contest.gauges.values():
        gauge.set_limit()

    contest.play(coordinator_spared)
    contest.await_recovery()
    contest.await_no_leak()
    del contest.watched["coordinator"]

    contest.play(nobody_spared)
    contest.await_recovery()
    contest.await_no_leak()

    assert set(contest.answers_amid_faults) == set(JOBS)
    assert contest.arena.count_renewals() > 0 or SECONDS < CERTIFICATE_LIFETIME
