"""A worker's states, and what survives when daemons stop, die or freeze."""

import contextlib
import sqlite3
import time

import pytest

from callers import hello_from, revoked_token
from harness import wait_until
from raw import assert_serves, call, fails

IMPATIENT = ["--heartbeat-timeout", "2s"]


@pytest.fixture
def hello(closed_address):
    return hello_from(closed_address)


def test_status_shows_hardware_load_and_counters(start, checkpoint):
    cluster = start(1, worker_flags=["--threads", 3, "--memory", "1.5G"])
    cluster.muster("model", "load", checkpoint.path)
    assert_serves(cluster, checkpoint)
    wait_until(lambda: cluster.status()["workers"][0]["counters"]["calls"] == 2, "counters arrive")
    (worker,) = cluster.status()["workers"]
    assert worker["hardware"]["cores"] == 3
    assert worker["hardware"]["memory_bytes"] == 3 << 29
    assert worker["hardware"]["instruction_sets"][0] == "reference"
    assert (worker["counters"]["rows"], worker["counters"]["pairs"]) == (6, 8)
    assert worker["usage"]["resident_bytes"] > worker["usage"]["expert_bytes"]
    assert worker["usage"]["expert_bytes"] >= 8 * checkpoint.expert_bytes


@pytest.mark.parametrize(
    ("change", "both_sides"),
    [
        ({"protocol": {"oldest": 7, "newest": 9}}, "worker speaks 7 to 9.*coordinator.*1 to 1"),
        ({"model_types": ["gpt2"]}, "worker computes gpt2.*coordinator reads.*mixtral"),
        ({"hardware": {"cores": 4}}, "offers 4 cores and 0 B.*coordinator needs"),
    ],
)
def test_hello_refuses_what_cannot_work(start, hello, change, both_sides):
    cluster = start()
    with fails("FAILED_PRECONDITION", both_sides):
        call(cluster, cluster.coordinator, "Hello", cluster.token("worker"), **hello | change)
    assert cluster.status()["workers"] == []


def test_a_newer_worker_agrees_on_the_common_version_and_waits_to_be_reached(start, hello):
    cluster = start()
    token = cluster.token("worker")
    with fails("FAILED_PRECONDITION", "say Hello"):
        call(cluster, cluster.coordinator, "Heartbeat", token)
    hello["protocol"] = {"oldest": 1, "newest": 2}
    first = call(cluster, cluster.coordinator, "Hello", token, **hello)
    assert first.protocol == 1
    assert hello["address"] in first.problem
    call(cluster, cluster.coordinator, "Heartbeat", token, session=first.session)
    assert [worker["state"] for worker in cluster.status()["workers"]] == ["pending"]
    call(cluster, cluster.coordinator, "Hello", token, **hello)
    with fails("FAILED_PRECONDITION", "two workers"):
        call(cluster, cluster.coordinator, "Heartbeat", token, session=first.session)


@pytest.mark.parametrize(("ending", "state"), [("stop", "disconnected"), ("kill", "dead")])
def test_a_worker_comes_back_as_itself_with_no_token_and_gets_its_experts(
    start, checkpoint, ending, state
):
    cluster = start(1, coordinator_flags=IMPATIENT)
    cluster.muster("model", "load", checkpoint.path)
    (worker,) = cluster.workers
    identity = worker.id
    getattr(worker, ending)()
    cluster.await_state(worker, state)
    assert f"experts on worker {identity}" in cluster.muster("model", "list").stdout
    with fails(
        "UNAVAILABLE", rf"layer 0 experts 0, 1, 2, 3: no live worker holds them.*{identity}"
    ):
        assert_serves(cluster, checkpoint)

    assert worker.arguments[0] == "--join"
    del worker.arguments[:2]
    worker.start()
    assert cluster.await_state(worker, "active")["id"] == identity
    cluster.await_model("tiny", "ready")
    assert_serves(cluster, checkpoint)


def test_a_worker_restarted_on_its_port_before_it_is_missed_is_loaded_again(start, checkpoint):
    cluster = start(1)
    cluster.muster("model", "load", checkpoint.path)
    assert_serves(cluster, checkpoint)
    (worker,) = cluster.workers
    worker.kill()
    worker.arguments += ["--listen", worker.address]
    worker.start()
    wait_until(lambda: cluster.coordinator.log.count("is serving") == 2, "it is back")
    cluster.await_model("tiny", "ready")
    assert_serves(cluster, checkpoint)


def test_a_frozen_worker_dies_and_rejoins_with_the_experts_it_kept(start, checkpoint):
    cluster = start(1, coordinator_flags=IMPATIENT)
    cluster.muster("model", "load", checkpoint.path)
    (checkpoint.path / "model.safetensors").unlink()
    (worker,) = cluster.workers
    worker.freeze()
    cluster.await_state(worker, "dead")
    worker.thaw()
    cluster.await_model("tiny", "ready")
    assert_serves(cluster, checkpoint)


def test_a_paused_worker_serves_what_it_has_and_gets_no_more(start, checkpoint):
    cluster = start(2)
    paused, other = cluster.workers
    cluster.muster("model", "load", checkpoint.path)
    cluster.muster("worker", "pause", paused.id)
    cluster.await_state(paused, "paused")
    assert_serves(cluster, checkpoint)
    cluster.muster("model", "load", checkpoint.path, "--name", "second")
    assert [s["worker_id"] for s in cluster.await_model("second", "ready")["shares"]] == [other.id]
    cluster.muster("worker", "resume", paused.id)
    cluster.await_state(paused, "active")


def test_a_killed_coordinator_keeps_members_tokens_pauses_and_models(start, checkpoint):
    cluster = start(3)
    staying, paused, absent = cluster.workers
    cluster.muster("worker", "pause", absent.id)
    cluster.muster("model", "load", checkpoint.path)
    cluster.muster("worker", "pause", paused.id)
    token = cluster.token("client")
    members = cluster.muster("member", "list").stdout
    cluster.coordinator.kill()
    absent.kill()
    (checkpoint.path / "model.safetensors").unlink()

    cluster.restart_coordinator()
    cluster.await_state(staying, "active")
    cluster.await_state(paused, "paused")
    cluster.await_state(absent, "disconnected")
    cluster.await_model("tiny", "ready")
    assert_serves(cluster, checkpoint, token=token)
    assert cluster.muster("member", "list").stdout == members


def test_a_new_worker_waits_for_a_coordinator_that_is_down(start):
    cluster = start()
    token = cluster.token("worker")
    cluster.coordinator.stop()
    patient, interrupted = (cluster.add_worker(wait=False, token=token) for _ in range(2))
    wait_until(lambda: "connection refused; trying again" in patient.log, "it has tried")
    wait_until(lambda: "trying again" in interrupted.log, "the other has tried")
    interrupted.stop()
    cluster.restart_coordinator()
    cluster.await_state(patient, "active")


def test_a_frozen_coordinator_does_not_blame_its_workers(start):
    cluster = start(1, coordinator_flags=["--heartbeat-timeout", "1s"])
    cluster.coordinator.freeze()
    time.sleep(1.5)  # the freeze is the input: longer than the timeout
    cluster.coordinator.thaw()
    cluster.await_state(cluster.workers[0], "active")
    assert "is dead" not in cluster.coordinator.log


def test_a_worker_learns_a_revocation_after_the_coordinator_lost_an_earlier_one(start):
    cluster = start(1)
    revoked_token(cluster, "client")
    cluster.coordinator.stop()
    with contextlib.closing(sqlite3.connect(cluster.coordinator.state / "muster.db")) as store:
        store.executescript("DELETE FROM revocations")  # as restoring a backup would
    cluster.restart_coordinator()
    revoked_token(cluster, "client")
