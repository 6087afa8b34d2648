"""SIGTERM, and restarting every daemon in turn under load."""

import signal

import pytest

from harness import PATIENCE, wait_until
from raw import assert_serves
from serving import Ranks, Traffic, await_shares, holdings, restart

HTTP = ["--http", ":0"]
HANDING_OVER = "stopping once no expert depends"


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_rolling_restart_fails_no_call(start, checkpoint, replicas):
    cluster = start(3, coordinator_flags=HTTP, worker_flags=HTTP)
    cluster.muster("model", "load", "tiny", "--replicas", replicas)
    with (
        Traffic(cluster.env) as traffic,
        Ranks(cluster, "central") as central,
        Ranks(cluster, "spread", "--spread") as spread,
    ):
        for daemon in [cluster.coordinator, *cluster.workers, cluster.coordinator]:
            restart(daemon)
            for load in (traffic, central, spread):
                load.flows()
        for load in (traffic, central, spread):
            load.end()
    assert_serves(cluster, checkpoint)


def test_a_worker_hands_over_its_only_copies_and_takes_a_share_again(start, checkpoint):
    cluster = start(2, coordinator_flags=["--heartbeat-timeout", "1m"])
    cluster.muster("model", "load", "tiny")
    leaving, staying = cluster.workers
    leaving.stop()
    assert len(holdings(cluster, staying)) == 8
    leaving.start()
    cluster.await_state(leaving, "active")
    await_shares(cluster, dict.fromkeys(cluster.workers, 4))


def test_a_worker_that_stops_while_the_coordinator_restarts_still_hands_over(start, checkpoint):
    cluster = start(2, coordinator_flags=["--heartbeat-timeout", "1m"])
    cluster.muster("model", "load", "tiny")
    leaving, staying = cluster.workers
    cluster.coordinator.stop()
    leaving.process.terminate()
    wait_until(lambda: "trying again" in leaving.log, "it has missed the coordinator")
    cluster.restart_coordinator()
    assert leaving.process.wait(PATIENCE) == 0
    assert len(holdings(cluster, staying)) == 8


def test_with_replicas_a_stop_moves_nothing_until_a_last_copy_would_go(start, checkpoint):
    cluster = start(3, coordinator_flags=["--heartbeat-timeout", "1m"])
    cluster.muster("model", "load", "tiny", "--replicas", 2)
    first, second, last = cluster.workers
    before = holdings(cluster, last)
    first.stop()
    assert holdings(cluster, last) == before
    second.stop()
    assert len(holdings(cluster, last)) == 8


def test_workers_that_stop_together_wait_for_nothing(start, checkpoint):
    cluster = start(3, worker_flags=["--drain-timeout", "1h"])
    cluster.muster("model", "load", "tiny")
    for worker in cluster.workers:
        worker.process.terminate()
    assert [worker.process.wait(PATIENCE) for worker in cluster.workers] == [0] * 3


@pytest.mark.parametrize("ending", ["timeout", "second signal"])
def test_a_handover_that_cannot_finish_is_given_up(start, checkpoint, ending):
    flags = [*HTTP, "--drain-timeout", "2" if ending == "timeout" else "1h"]
    cluster = start(2, coordinator_flags=["--heartbeat-timeout", "1m"], worker_flags=flags)
    cluster.muster("model", "load", "tiny")
    leaving, frozen = cluster.workers
    frozen.freeze()
    leaving.process.terminate()
    wait_until(lambda: HANDING_OVER in leaving.log, "it hands over")
    if ending == "second signal":
        assert leaving.get("/readyz") == (503, "it is stopping\n")
        cluster.await_state(leaving, "draining")
        leaving.process.terminate()
    assert leaving.process.wait(PATIENCE) == 0
    assert ("raise --drain-timeout" in leaving.log) == (ending == "timeout")


def test_sigint_does_not_wait(start, checkpoint):
    cluster = start(2)
    cluster.muster("model", "load", "tiny")
    cluster.workers[0].stop(signal.SIGINT)
    assert HANDING_OVER not in cluster.workers[0].log
