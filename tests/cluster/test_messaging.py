"""Engines in processes of their own: dead and revoked peers, and a peer that breaks the rules.
tests/unit/messaging has the C API itself."""

import itertools
import os
import queue
import signal

import grpc
import numpy as np
import pytest

import muster
from c_peers import start_peer
from callers import claims_of
from harness import BIN, PATIENCE, Cluster, wait_until
from muster._channel import Channel
from muster._peers import items
from muster._peers.passport import Passport
from namespaces import Host, Network

STOP = 999
_numbers = itertools.count()


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    with Cluster(
        tmp_path_factory.mktemp("cluster"), 1, worker_flags=["--allow-run", "--resource", "CPU=2"]
    ) as daemons:
        yield daemons


@pytest.fixture
def admin(daemons):
    with muster.connect(daemons.address, credentials=daemons.credentials) as cluster:
        yield cluster


@pytest.fixture
def job(admin):
    return admin.create_job(f"job {next(_numbers)}", 4, timeout=PATIENCE)["settings"]["name"]


@pytest.fixture
def peer(stack, daemons, job, tmp_path):
    def start(*ranks, timeout=40, prefix=(), **variables):
        env = daemons.env | variables
        started = start_peer(tmp_path, env, job, *ranks, timeout=timeout, prefix=prefix)
        return stack.enter_context(started)

    return start


def assert_echoes(comm, rank, size=100):
    sent = np.random.default_rng(size).bytes(size)
    comm.send(sent, rank, tag=size % 900)
    assert comm.recv(source=rank, tag=size % 900).data == sent


def test_the_pipeline_example_adds_up(daemons):
    output = daemons.muster("run", "-n", 2, "--", BIN / "example-pipeline").stdout
    total = sum(int(((np.arange(50000) + batch) ** 2).sum()) for batch in range(200))
    assert f"200 batches add up to {total}" in output


@pytest.mark.parametrize("dialler", ["python", "c"])
def test_python_and_c_talk(admin, job, peer, dialler):
    echo = peer(1, *[0] * (dialler == "c"))
    with admin.communicator(job, 0) as comm:
        if dialler == "c":
            assert comm.recv(tag=1 << 63).source == 1
            echo.says("rank 0: TLS")
        for size in (0, 1, 65536, 65537, 5_000_000):
            assert_echoes(comm, 1, size)
        with pytest.raises(muster.ResourceExhaustedError, match="rank 1 takes at most 33554432"):
            comm.send(np.empty(33 << 20, np.uint8), 1)
        comm.send(b"", 1, STOP)
        with pytest.raises(muster.AbortedError, match="rank 1 has left"):
            comm.recv(source=1)
    assert echo.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("shared", ["1", "0"])
def test_a_killed_or_frozen_peer_fails_its_own_transfers_and_no_others(admin, job, peer, shared):
    victims = [peer(rank, timeout=2) for rank in (1, 2)]
    survivor = peer(0, 1, 2, timeout=2, MUSTER_SHARED_MEMORY=shared)
    for rank in (1, 2):
        survivor.says(f"rank {rank}: {'shared memory' if shared == '1' else 'TLS'}")
    with admin.communicator(job, 3) as comm:
        waiting = comm.recv_async(source=1, tag=5)
        assert_echoes(comm, 1)
        victims[0].process.kill()
        survivor.says(r"rank 1 ended with 14: lost rank 1 at 127\.0\.0\.1:\d+: it has died")
        with pytest.raises(muster.UnavailableError, match="lost rank 1"):
            waiting.result(PATIENCE)
        assert "rank 2 ended" not in survivor.log.read_text()
        victims[1].process.send_signal(signal.SIGSTOP)
        survivor.says("rank 2 ended with 14: .* has not answered for 2 s")
        assert_echoes(comm, 0)


def test_a_revoked_peer_is_cut_off(daemons, admin, job, peer):
    token = admin.create_token(job=job, rank=1)
    revoked = peer(1, MUSTER_TOKEN=token)
    other = peer(0, 1)
    other.says("rank 1: shared memory")
    with admin.communicator(job, 2) as comm:
        assert_echoes(comm, 1)
        waiting = comm.recv_async(source=1)
        daemons.muster("token", "revoke", claims_of(token).id)
        other.says("rank 1 ended with 16: .* was revoked")
        with pytest.raises(muster.UnauthenticatedError, match=r"lost rank 1: .* was revoked"):
            waiting.result(PATIENCE)
    assert revoked.process.poll() is None


def test_a_credential_gets_no_other_rank_or_job(admin, job, peer):
    peer(2, MUSTER_TOKEN=admin.create_token(job=job, rank=1)).says("is confined to job .* rank 1")
    peer(2, MUSTER_TOKEN=admin.create_token(job="other")).says("is confined to job 'other'")
    peer(2, MUSTER_TOKEN=admin.create_token(model="m")).says("is confined to model 'm'")


class Intruder:
    """Calls Talk on the listener of rank 0, and says what it likes."""

    def __init__(self, admin, job):
        self.passport = Passport(admin._connection.channel, job, 3, "", PATIENCE)
        address = wait_until(lambda: self.passport.find(0)[0], "rank 0 listens")
        name, _, place = address.partition("@")
        self.channel = Channel(self.passport.credentials, place, "peer", name)

    def outcome(self, *parcels):
        """How the call ends, if it is kept open after these."""
        outbox = queue.SimpleQueue()
        for parcel in parcels:
            outbox.put(parcel)
        call = self.channel.start("Peer/Talk", iter(outbox.get, None), PATIENCE, "stream_stream")
        try:
            with pytest.raises(grpc.RpcError) as raised:
                list(call)
        finally:
            outbox.put(None)
            self.channel.close()
        return f"{raised.value.code().name}: {raised.value.details()}"


def test_a_peer_that_breaks_the_rules_loses_only_its_own_endpoint(admin, job, peer):
    peer(0)
    hello, unwanted = items.opener(items.PAIR), 1 << 63
    full = items.pack([items.header(items.TAGGED, unwanted, 65536), bytes(65536)] * 15)
    cases = {
        "opens with one item": [b""],
        "version 7": [items.pack([items.header(items.PAIR, detail=7)])],
        "takes no such hello": [items.opener(items.WELCOME)],
        "malformed": [hello, b"\x0a\x7f"],
        "an item is cut short": [hello, items.pack([b"12345"])],
        "unknown kind 77": [hello, items.pack([items.header(77)])],
        "is cut short": [hello, items.pack([items.header(items.TAGGED, unwanted, 9), b"1"])],
        "too large": [hello, items.pack([items.header(items.OFFER, unwanted, 1 << 62)])],
        "a chunk is too large": [hello, items.pack([items.header(items.CHUNK, 1, items.EXACT)])],
        "after a goodbye": [hello, items.pack([items.header(items.BYE)] * 2)],
        "without credit": [hello, *[full] * 80],
    }
    for words, parcels in cases.items():
        assert words in Intruder(admin, job).outcome(*parcels)
    floods = (Intruder(admin, job).outcome(*cases["without credit"]) for _ in range(80))
    assert "takes no peer until it has" in next(
        each for each in floods if "without credit" not in each
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_on_the_host_gets_tls(admin, job, peer):
    nobody = ["setpriv", "--euid=65534", "--securebits=+no_setuid_fixup", "--ruid=65534"]
    keeping = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    peer(1, prefix=nobody + keeping, MUSTER_TOKEN=admin.create_token(job=job, rank=1))
    peer(0, 1).says("rank 1: TLS")


def test_ranks_on_other_hosts_find_each_other_and_notice_a_partition(stack, tmp_path):
    network = stack.enter_context(Network(tmp_path))
    first, second = Host(network, "first", "10.7.0.1"), Host(network, "second", "10.7.0.2")
    first.start_coordinator()
    first.muster("job", "create", "far", "--world-size", 2)

    def start(host, *ranks, **variables):
        env = host.env | variables
        started = start_peer(tmp_path, env, "far", *ranks, timeout=2, prefix=host.prefix)
        return stack.enter_context(started)

    start(first, 0)  # which reaches the coordinator over loopback
    watcher = start(second, 1, 0, MUSTER_TOKEN=first.token("--job", "far"))
    watcher.says("rank 0: TLS")
    first.partition()
    watcher.says(r"rank 0 ended with 14: lost rank 0 at 10\.7\.0\.1")
