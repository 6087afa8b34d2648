"""Deadlines. Those of a daemon's own timers are reached by putting its clock forward, and those
that gRPC enforces are read by the server that is called. The rest are waited for."""

import contextlib
import ctypes
import inspect
import os
import signal
import socket
import time

import pytest

import muster
from c_peers import start_peer
from checkpoints import Checkpoint
from harness import PATIENCE, wait_until
from limits.calls import encode, exec_request, zeros
from limits.clock import Clock
from limits.page import KIB, MIB, case, tries
from limits.stand_ins import StandIn, coordinator_stand_in, worker_stand_in
from raw import fails

LATENESS = 5  # of a timer on a busy machine
PTRACE_SEIZE = 0x4206


@contextlib.contextmanager
def lasting(seconds, early=0.1):
    since = time.monotonic()
    yield
    assert seconds - early <= time.monotonic() - since <= seconds + LATENESS


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path / "clock")


@pytest.fixture
def hurried(start, stack, clock, models):
    """A cluster with the model "tiny", whose coordinator alone goes by `clock`."""
    Checkpoint(models / "tiny", layers=1, experts=1, hidden=1, inner=1)
    cluster = start(0, "--heartbeat-timeout", "1d", prefix=clock.prefix)
    stack.callback(cluster.coordinator.kill)  # gRPC's own timers would hold up a stop
    cluster.prefix = cluster.prefix[len(clock.prefix) :]
    return cluster


def ending_of(cluster, clock, client, seconds, method, request):
    """The call, which must not end until nearly `seconds` have passed, nor go on after that."""
    since = clock.now()
    call = client.open(f"Coordinator/{method}", request)
    client.settle()
    cluster.status()  # by when both of its threads have the call
    begun = clock.now()
    clock.advance(since + seconds - LATENESS - clock.now())
    cluster.status()
    client.settle()
    assert not call.ended or clock.now() >= since + seconds - 1
    clock.advance(begun + seconds - clock.now())
    cluster.status()
    client.wait(lambda: call.ended, "it gives up", timeout=LATENESS)
    return call


@tries("Exec", "1 minute")
def test_an_exec_with_no_deadline_is_given_one(hurried, clock, stack, connect, limit):
    worker = hurried.add_worker()
    hurried.muster("model", "load", "tiny")
    worker.freeze()
    stack.callback(worker.kill)
    client = connect(hurried.address, hurried.credentials, window=KIB)
    call = ending_of(hurried, clock, client, limit, "Exec", exec_request(zeros(1, hidden=1)))
    assert call.failed_with(worker.id), call


@tries("A collective call, or a peer's wait for a missing rank", "5 minutes")
def test_a_missing_rank_is_not_waited_for_for_ever(hurried, clock, connect, limit):
    hurried.muster("job", "create", "job", "--world-size", 2)
    client = connect(hurried.address, hurried.credentials, window=KIB)
    call = ending_of(
        hurried, clock, client, limit, "Barrier", encode("CollectiveRequest", job="job")
    )
    assert call.failed_with(f"rank 1 did not arrive within {limit} s"), call


@tries("Room for a group", "1 minute")
def test_room_is_not_waited_for_for_ever(hurried, clock, connect, limit):
    client = connect(hurried.address, hurried.credentials, window=KIB)
    call = ending_of(hurried, clock, client, limit, "Reserve", encode("ReserveRequest", slots=1))
    assert call.failed_with(f"{limit} s"), call


@tries("Connecting, and a short call from C or the CLI", "10 s")
def test_the_cli_gives_its_calls_a_deadline(cluster, limit):
    with coordinator_stand_in(cluster) as server:
        since = time.monotonic()
        cluster.muster("token", "list", "--address", server.address)
        for method in ("Check", "ListTokens"):
            server.assert_given(method, limit, since)


@tries("The dial-back to a worker", "4 s")
def test_the_dial_back_has_a_deadline(start, limit):
    cluster = start()
    since = time.monotonic()
    with worker_stand_in(cluster, ["w"]) as worker:
        worker.assert_given("Ping", limit, since)


@tries("One layer's load on a worker", "5 minutes", "2 s")
def test_a_larger_layer_has_longer_to_load(start, caller, models, limit):
    checkpoint = Checkpoint(models / "tiny", layers=1, experts=1, hidden=1024, inner=1024)
    cluster = start(0, "--heartbeat-timeout", "1d")
    with worker_stand_in(cluster, ["w"]) as worker:
        since = time.monotonic()
        caller(cluster).replies("LoadModel", path="tiny")
        worker.assert_given("Load", limit[0] + limit[1] * checkpoint.expert_bytes / MIB, since)


def fetch(worker, manifest, source):
    """Has a worker load an expert like that of `manifest`, which only `source` could have."""
    manifest.fingerprint = "0" * len(manifest.fingerprint)
    order = {"model": "elsewhere", "fingerprint": manifest.fingerprint, "manifest": manifest}
    worker("Load", **order, assignments=[{"experts": [0]}], sources=[source])


@tries("One read of experts from any source", "30 s")
def test_a_read_of_experts_has_a_deadline(cluster, caller, limit):
    manifest = caller(cluster)("GetModel", name="tiny").manifest
    with StandIn(cluster, "muster://worker/w", "w.worker.muster.internal") as source:
        since = time.monotonic()
        with fails("NOT_FOUND", "it sent 0 bytes"):
            fetch(
                caller(cluster, cluster.workers[0]),
                manifest,
                {"worker_id": "w", "address": source.address},
            )
        source.assert_given("ReadExpert", limit, since)


@pytest.mark.parametrize(
    ("method", "argument"),
    [
        case("A trainer's pull", "1 hour", muster.Trainer.pull, "timeout"),
        case("A trainer's tries to join again", "10 minutes", muster.Cluster.trainer, "patience"),
    ],
)
def test_a_trainers_waits_have_these_defaults(limit, method, argument):
    """python/test_trainer.py lets shorter ones run out."""
    assert inspect.signature(method).parameters[argument].default == limit


@pytest.mark.slow
@tries("Reaching the coordinator for experts", "5 s")
def test_a_frozen_coordinator_is_given_up_as_a_source(cluster, caller, stack, limit):
    manifest = caller(cluster)("GetModel", name="tiny").manifest
    stack.callback(cluster.coordinator.thaw)
    cluster.coordinator.freeze()
    with lasting(limit), fails("NOT_FOUND", "the coordinator: "):
        fetch(caller(cluster, cluster.workers[0]), manifest, {"complete": True})


@pytest.mark.slow
@tries("A worker's start of a member", "20 s")
def test_a_frozen_worker_does_not_hold_up_a_group_for_ever(start, limit):
    cluster = start(1, "--heartbeat-timeout", "1d", worker_flags=["--allow-run"])
    cluster.workers[0].freeze()
    with lasting(limit):
        assert cluster.muster("run", "--", "true", check=False).returncode


@pytest.mark.slow
@tries("A member's process that SIGKILL does not end", "10 s")
def test_a_process_that_outlasts_sigkill_is_named_and_left(cluster, stack, tmp_path, limit):
    """One that is traced stays until its tracer has seen it die."""
    pid, go = tmp_path / "pid", tmp_path / "go"
    script = f"sleep 600 >/dev/null 2>&1 & echo $! >{pid}; until [ -e {go} ]; do sleep 0.1; done"
    owner = stack.enter_context(cluster.running("run", "--", "sh", "-c", script))
    child = int(wait_until(lambda: pid.exists() and pid.read_text(), "it has a child"))
    assert ctypes.CDLL(None).ptrace(PTRACE_SEIZE, child, None, None) == 0
    stack.callback(os.waitpid, child, 0)
    with lasting(limit):
        go.touch()
        owner.wait(PATIENCE)
    assert f"pid {child}, which it started, cannot be killed" in cluster.workers[0].log


@pytest.mark.slow
@tries("A silent peer, or connecting to one", "40 s")
def test_a_frozen_peer_is_given_up(cluster, stack, tmp_path, limit):
    def peer(*ranks):
        return stack.enter_context(start_peer(tmp_path, cluster.env, "peers", *ranks, timeout=0))

    cluster.muster("job", "create", "peers", "--world-size", 2)
    frozen, watcher = peer(0), peer(1, 0)
    watcher.says("rank 0: ")
    with lasting(limit, early=1):  # it was last heard a moment ago
        frozen.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: "rank 0 ended" in watcher.log.read_text(), "it gives up", 2 * limit)


@pytest.mark.slow
@tries("A silent worker", "10 s")
def test_a_frozen_worker_is_taken_for_dead(start, limit):
    cluster = start(1)
    with lasting(limit, early=1.1):  # its last heartbeat was up to a second ago
        cluster.workers[0].freeze()
        wait_until(lambda: " dead" in cluster.coordinator.log, "it is dead")


def await_close(silent):
    silent.settimeout(3 * PATIENCE)
    with silent, contextlib.suppress(ConnectionError):
        while silent.recv(KIB):
            continue


@pytest.mark.slow
@tries("A TLS handshake", "20 s")
def test_a_handshake_that_never_begins_is_ended(cluster, limit):
    with lasting(limit):
        await_close(socket.create_connection(("127.0.0.1", cluster.coordinator.port)))


@pytest.mark.slow
@tries("A silent connection", "40 s")
def test_a_connection_that_answers_no_ping_is_closed(cluster, connect, limit):
    with lasting(limit):
        client = connect(cluster.address)
        client.settle()
        client.flush()
        await_close(client.socket)


@pytest.mark.slow
@tries("An idle HTTP connection", "10 s")
def test_an_idle_http_connection_is_closed(start, limit):
    address = start(0, "--http", "127.0.0.1:0").coordinator.http.split(":")
    with lasting(limit):
        await_close(socket.create_connection(address))
