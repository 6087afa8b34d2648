"""Shutting out a token, a member and a worker."""

import contextlib

import grpc
import numpy as np
import pytest

import muster
from callers import ExecStream, call, claims_of, login, member_id, refusal
from harness import PATIENCE, wait_until
from raw import exec_fields

REQUEST = exec_fields(0, np.ones((1, 32)), [(0, 0)])


@pytest.fixture
def cluster(start, checkpoint):
    cluster = start(1)
    cluster.muster("model", "load", checkpoint.path)
    return cluster


@contextlib.contextmanager
def open_streams(cluster, source):
    """One to the coordinator and one to the worker, each known to work."""
    with contextlib.ExitStack() as stack:
        streams = [
            stack.enter_context(contextlib.closing(ExecStream(cluster, daemon, source)))
            for daemon in (cluster.coordinator, *cluster.workers)
        ]
        assert_working(streams)
        yield streams


def assert_working(streams):
    for stream in streams:
        assert stream.exec(**REQUEST).output.shape == [1, 32]


def assert_closed(streams, cause):
    """Sends nothing: an idle stream must end too."""
    for stream in streams:
        with pytest.raises(grpc.RpcError) as ended:
            next(stream.call)
        assert ended.value.code() == grpc.StatusCode.UNAUTHENTICATED
        assert cause in ended.value.details()


@pytest.mark.parametrize("kind", ["token", "member"])
def test_revoking_closes_streams_everywhere_and_for_good(cluster, tmp_path, kind):
    token = cluster.token("client")
    cluster.muster("login", token, "--out", tmp_path / "login")
    sources = {"token": token, "member": tmp_path / "login"}
    victim = sources.pop(kind)
    (bystander,) = sources.values()
    with open_streams(cluster, victim) as doomed, open_streams(cluster, bystander) as spared:
        if kind == "token":
            cluster.muster("token", "revoke", claims_of(token).id)
        else:
            cluster.muster("member", "remove", member_id(victim))
        assert_closed(doomed, "revoked")
        assert_working(spared)

    worker = cluster.workers[0]
    cluster.coordinator.kill()
    worker.kill()
    cluster.restart_coordinator()
    worker.start()
    cluster.await_state(worker, "active")
    for daemon, method in ((cluster.coordinator, "Status"), (worker, "Ping")):
        with pytest.raises(muster.UnauthenticatedError, match="revoked"):
            call(cluster, daemon, victim, method)
        assert refusal(cluster, daemon, bystander, method) is None


def test_a_stream_ends_when_its_token_expires(cluster):
    with open_streams(cluster, cluster.token("client", "--ttl", "5s")) as streams:
        assert_closed(streams, "expired")


def test_a_worker_that_has_not_heard_the_revocations_admits_no_client(start):
    cluster = start(1)
    worker = cluster.workers[0]
    worker.stop()
    cluster.coordinator.freeze()
    worker.arguments += ["--listen", worker.address]
    worker.start()
    wait_until(
        lambda: "has not heard" in str(refusal(cluster, worker, cluster.credentials, "Ping")),
        "the worker turns the admin away",
    )
    cluster.coordinator.thaw()
    cluster.await_state(worker, "active")
    assert refusal(cluster, worker, cluster.credentials, "Ping") is None


def test_a_removed_worker_exits_and_cannot_come_back_as_itself(start):
    cluster = start(1)
    worker = cluster.workers[0]
    cluster.muster("worker", "remove", worker.id)
    assert worker.process.wait(PATIENCE) == 3
    assert "was revoked" in worker.log.splitlines()[-1]
    worker.start()
    assert worker.process.wait(PATIENCE) == 3
    assert cluster.status()["workers"] == []


def test_a_removed_first_admin_is_replaced_at_the_next_start(start, tmp_path):
    cluster = start()
    first = member_id(cluster.credentials)
    assert "cannot remove itself" in cluster.complaint("member", "remove", first)
    second = login(cluster, tmp_path / "second", "admin")
    cluster.muster("member", "remove", first, "--credentials", second)
    assert cluster.muster("status", check=False).returncode == 3

    cluster.coordinator.stop()
    cluster.restart_coordinator()
    members = cluster.json("member", "list")["members"]
    assert {member["id"] for member in members} == {*map(member_id, (cluster.credentials, second))}
    assert member_id(cluster.credentials) != first


def test_workers_know_of_a_removal_when_it_returns_and_a_frozen_one_delays_nothing_long(
    start, tmp_path
):
    cluster = start(3, coordinator_flags=["--heartbeat-timeout", "1m"])
    frozen, *others = cluster.workers
    for number in range(6):  # heartbeats, a second apart, could not bring every one in time
        victim = login(cluster, tmp_path / f"login{number}", "client")
        if number == 5:
            frozen.freeze()
        call(
            cluster, cluster.coordinator, cluster.credentials, "RemoveMember", id=member_id(victim)
        )
        for worker in others:
            assert "revoked" in str(refusal(cluster, worker, victim, "Ping"))
    frozen.thaw()
    wait_until(lambda: refusal(cluster, frozen, victim, "Ping"), "it learns too")
