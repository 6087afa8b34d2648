"""Workers that are lost, join or are drained, while calls go on."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
from checkpoints import Checkpoint
from harness import run, wait_until
from namespaces import Host, Network
from raw import assert_serves, fails
from serving import Traffic, await_shares, counters, holdings

IMPATIENT = ["--heartbeat-timeout", "2s"]
# No worker is missed, so only the router can cope.
UNAWARE = ["--heartbeat-timeout", "5m"]


@pytest.fixture
def checkpoint(models):
    """24 experts in all."""
    return Checkpoint(models / "tiny", experts=12)


def loaded(start, workers, replicas=1, **options):
    cluster = start(workers, **options)
    cluster.muster("model", "load", "tiny", "--replicas", replicas)
    return cluster


def test_with_a_replica_the_router_alone_rides_out_a_freeze_and_a_kill(start, checkpoint):
    cluster = loaded(start, 3, 2, coordinator_flags=UNAWARE)
    frozen, killed, _ = cluster.workers
    with Traffic(cluster.env) as traffic:
        frozen.freeze()
        traffic.flows()
        frozen.thaw()
        killed.kill()
        traffic.flows()
        served = counters(cluster, frozen).pairs
        traffic.end()
    assert counters(cluster, frozen).pairs > served
    assert_serves(cluster, checkpoint)


def test_a_join_a_drain_and_a_removal_fail_no_call_and_move_no_more_than_they_must(
    start, checkpoint
):
    cluster = loaded(start, 2)
    first, second = cluster.workers
    with Traffic(cluster.env) as traffic:
        before = [holdings(cluster, worker) for worker in cluster.workers]
        third = cluster.add_worker()
        await_shares(cluster, dict.fromkeys(cluster.workers, 8))
        assert holdings(cluster, first) < before[0]
        assert holdings(cluster, second) < before[1]
        assert sorted(layer for layer, _ in holdings(cluster, third)) == [0] * 4 + [1] * 4
        traffic.flows()

        kept = holdings(cluster, third)
        assert "Draining: 100%" in cluster.muster("worker", "drain", first.id).stderr
        assert holdings(cluster, first) == set()
        assert holdings(cluster, third) > kept
        cluster.await_state(first, "draining")
        traffic.flows()

        cluster.muster("worker", "resume", first.id)
        await_shares(cluster, dict.fromkeys(cluster.workers, 8))
        cluster.muster("worker", "remove", second.id)
        second.kill()
        traffic.end()
    assert traffic.reports[0].split() == [f"{first.id}:12", f"{third.id}:12", "missing:0"]
    assert_serves(cluster, checkpoint)


def test_a_lost_workers_experts_are_named_and_then_loaded_on_the_others(start, checkpoint):
    cluster = loaded(start, 3, coordinator_flags=IMPATIENT)
    *others, lost = cluster.workers
    missing = ", ".join(str(e) for layer, e in sorted(holdings(cluster, lost)) if layer == 0)
    lost.kill()
    with fails("UNAVAILABLE", f"layer 0 experts {missing}: no live worker holds them.*{lost.id}"):
        assert_serves(cluster, checkpoint)
    await_shares(cluster, dict.fromkeys(others, 12))
    assert_serves(cluster, checkpoint)


def test_a_worker_that_returns_with_its_experts_takes_its_share_without_a_load(start, checkpoint):
    cluster = loaded(start, 3, 2, coordinator_flags=IMPATIENT)
    *others, away = cluster.workers
    kept = holdings(cluster, away)
    with Traffic(cluster.env) as traffic:
        away.freeze()
        await_shares(cluster, dict.fromkeys(others, 24))
        shutil.rmtree(checkpoint.path)
        away.thaw()
        await_shares(cluster, dict.fromkeys(cluster.workers, 16))
        traffic.end()
    assert holdings(cluster, away) == kept


def test_without_room_a_loss_waits_and_a_drain_is_refused(start, checkpoint):
    cluster = start(2, worker_flags=["--memory", 14 * checkpoint.expert_bytes])
    cluster.muster("model", "load", "tiny")
    leaving = cluster.workers[1]
    for command in ("drain", "remove"):
        refused = cluster.complaint("worker", command, leaving.id)
        assert re.search(f"cannot leave worker {leaving.id}.*no room for 11", refused)
    cluster.await_state(leaving, "active")
    assert_serves(cluster, checkpoint)

    leaving.stop()
    wait_until(lambda: "11 experts have no live copy" in cluster.muster("status").stdout, "it says")
    assert f"11 experts on worker {leaving.id}" in cluster.muster("model", "list").stdout
    replacement = cluster.add_worker()
    cluster.await_model("tiny", "ready")
    assert len(holdings(cluster, replacement)) >= 11
    assert_serves(cluster, checkpoint)


def test_a_restarted_coordinator_adopts_what_workers_hold_and_no_call_fails(start, checkpoint):
    cluster = loaded(start, 2)
    cluster.add_worker()
    await_shares(cluster, dict.fromkeys(cluster.workers, 8))
    before = [holdings(cluster, worker) for worker in cluster.workers]
    shutil.rmtree(checkpoint.path)
    with Traffic(cluster.env) as traffic:
        cluster.coordinator.kill()
        traffic.flows("direct")
        cluster.restart_coordinator()
        traffic.flows()
        await_shares(cluster, dict.fromkeys(cluster.workers, 8))
        traffic.end()
    assert [holdings(cluster, worker) for worker in cluster.workers] == before
    assert "cannot load" not in cluster.coordinator.log


def test_a_drain_waits_for_workers_to_return_to_a_restarted_coordinator(start, checkpoint):
    cluster = loaded(start, 2, coordinator_flags=UNAWARE)
    staying, leaving = cluster.workers
    cluster.coordinator.kill()
    leaving.freeze()
    cluster.restart_coordinator()
    cluster.await_state(staying, "active")
    with muster.connect(credentials=cluster.credentials) as admin, ThreadPoolExecutor() as pool:
        drain = pool.submit(admin.drain_worker, leaving.id, timeout=30)
        wait_until(lambda: len(holdings(cluster, staying)) == 24, "the other has them all")
        assert not drain.done()
        leaving.thaw()
        drain.result()
    assert holdings(cluster, leaving) == set()


def test_c_plans_drains_and_removes(start, checkpoint):
    cluster = start(3)
    first, second, third = cluster.workers

    def admin(*words):
        return run("test-c-admin", *words, env=cluster.env)

    assert set(admin("plan", "tiny").stdout.splitlines()) == {f"{w.id} 16" for w in cluster.workers}
    cluster.muster("model", "load", "tiny")
    assert admin("drain", first.id).returncode == 0
    assert admin("remove", second.id).returncode == 0
    assert second.process.wait(30) == 3
    assert len(holdings(cluster, third)) == 24
    assert f"cannot leave worker {third.id}" in admin("remove", third.id).stderr
    assert "there is no worker 'nobody'" in admin("drain", "nobody").stderr


def test_a_worker_that_was_lost_with_the_coordinator_is_replaced(start, checkpoint):
    cluster = loaded(start, 2, coordinator_flags=["--heartbeat-timeout", "1s"])
    cluster.coordinator.kill()
    cluster.workers[1].kill()
    cluster.restart_coordinator()
    await_shares(cluster, {cluster.workers[0]: 24})
    assert_serves(cluster, checkpoint)


def test_replicas_are_on_different_hosts_and_a_partition_fails_no_call(tmp_path):
    Checkpoint(tmp_path / "models" / "tiny", experts=12)
    with Network(tmp_path) as network:
        hub, far = Host(network, "hub", "10.9.0.1"), Host(network, "far", "10.9.0.2")
        hub.start_coordinator("--model-dir", tmp_path / "models", *IMPATIENT)
        token = hub.token("--role", "worker")
        for number, host in enumerate([hub, hub, far]):
            place = "--state-dir", tmp_path / str(number), "--listen", f"0.0.0.0:{7101 + number}"
            host.start("muster-worker", "--join", token, *place)

        def by_host():
            status = hub.status()
            active = {w["id"]: w["host_name"] for w in status["workers"] if w["state"] == "active"}
            counts = {
                s["worker_id"]: s["expert_count"]
                for m in status["models"]
                if not m["moves"]
                for s in m["shares"]
            }
            return sorted((host, counts.get(worker, 0)) for worker, host in active.items())

        wait_until(lambda: len(by_host()) == 3, "the workers have joined")
        hub.muster("model", "load", "tiny", "--replicas", "2")
        spread = [("far", 24), ("hub", 12), ("hub", 12)]
        assert by_host() == spread
        with Traffic(hub.env, hub.prefix) as traffic:
            far.partition()
            traffic.flows()
            wait_until(lambda: by_host() == [("hub", 24)] * 2, "the hub has both replicas")
            far.rejoin()
            wait_until(lambda: by_host() == spread, "the far host has its share again")
            traffic.end()
