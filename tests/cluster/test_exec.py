"""Exec on the wire: what it refuses, and what a lost worker does to it."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import muster
from checkpoints import Checkpoint
from harness import wait_until
from processes import threads_of
from raw import F32, assert_serves, call, exec_fields, fails

ROWS = np.ones((2, 32), np.float32)
GOOD = exec_fields(0, ROWS, [(0, 0), (1, 1)])


def tensor(shape, size=ROWS.nbytes, dtype=F32):
    return {"rows": {"dtype": dtype, "shape": shape, "data": bytes(size)}}


BAD = [
    ({"layer": 2}, "INVALID_ARGUMENT", "no layer 2: the model has layers 0 to 1"),
    ({"pair_experts": [0, 4]}, "INVALID_ARGUMENT", "layer 0 has no expert 4"),
    ({"pair_rows": [0, 2]}, "INVALID_ARGUMENT", "pair 1 names row 2.*2 rows"),
    ({"pair_rows": [0]}, "INVALID_ARGUMENT", "1 rows but 2 experts"),
    ({"weights": [1]}, "INVALID_ARGUMENT", "2 pairs but 1 weights"),
    ({"weighted": True}, "INVALID_ARGUMENT", "2 pairs but 0 weights"),
    (tensor([2, 32], 255), "INVALID_ARGUMENT", "needs 256 bytes, but 255 were sent"),
    (tensor([4, 16]), "INVALID_ARGUMENT", "16 values each.*hidden size is 32"),
    (tensor([64]), "INVALID_ARGUMENT", r"shape \[rows, 32\]"),
    (tensor([1] * 9), "INVALID_ARGUMENT", "malformed"),
    (tensor([2**59 + 2, 32]), "RESOURCE_EXHAUSTED", "input of an Exec may take 512 MiB"),
    (tensor([2, 32], dtype=0), "INVALID_ARGUMENT", "type of the rows"),
    (tensor([2, 32], dtype=-5), "INVALID_ARGUMENT", "malformed"),
    ({"rows": None}, "INVALID_ARGUMENT", "shape"),
    ({"output_dtype": 99}, "INVALID_ARGUMENT", "type of the output"),
    ({"model": "absent"}, "NOT_FOUND", "no model 'absent'"),
    ({"fingerprint": "0" * 32}, "FAILED_PRECONDITION", "is now the checkpoint"),
]


def connect(cluster):
    return muster.connect(cluster.address, credentials=cluster.credentials)


def test_bad_input_is_named_and_the_daemons_go_on(start, checkpoint):
    cluster = start(1)
    cluster.muster("model", "load", "tiny")
    for daemon in (cluster.coordinator, *cluster.workers):
        for change, code, cause in BAD:
            with fails(code, cause):
                call(cluster, daemon, "Exec", **GOOD | change)
    assert_serves(cluster, checkpoint)


def test_no_rows_or_no_pairs_is_a_success(start, checkpoint):
    cluster = start(1)
    cluster.muster("model", "load", "tiny")
    for daemon in (cluster.coordinator, *cluster.workers):
        for rows, weighted, expected in [(0, False, 0), (0, True, 0), (2, False, 0), (2, True, 2)]:
            fields = exec_fields(1, ROWS[:rows], [], weighted=weighted)
            output = call(cluster, daemon, "Exec", **fields).output
            assert list(output.shape) == [expected, 32]
            assert output.data == bytes(expected * 32 * 4)


def test_a_worker_gets_only_its_rows_and_returns_their_sums(start, checkpoint):
    cluster = start(2)
    with connect(cluster) as admin:
        model = admin.load_model(checkpoint.path)
        rows = np.random.default_rng(0).standard_normal((100, 32), np.float32)
        (a, b), (c, d) = (share["assignments"][1]["experts"] for share in model.info["shares"])
        pairs = [(7, a), (7, b), (8, b), (8, c), (9, c), (9, d), (10, d)]
        weights = np.linspace(-1, 1, len(pairs))
        got = model.exec(1, rows, pairs, weights=weights)
    np.testing.assert_allclose(got, checkpoint.exec(1, rows, pairs, weights), atol=1e-5)
    counters = [call(cluster, worker, "Hello").worker.counters for worker in cluster.workers]
    traffic = sorted((c.pairs, c.bytes_received // 128, c.bytes_sent // 128) for c in counters)
    assert traffic == [(3, 2, 2), (4, 3, 3)]


def test_concurrent_calls_of_any_size_give_the_same_bits_each_time(start, models):
    wide = Checkpoint(models / "wide", experts=6, hidden=512, inner=32)
    cluster = start(3)
    random = np.random.default_rng(0)
    with connect(cluster) as admin, ThreadPoolExecutor(6) as pool:
        model = admin.load_model(wide.path)
        # The largest passes gRPC's usual cap of 4 MiB on a message.
        for count in (1, 17, 2100):
            rows = random.standard_normal((count, 512), np.float32)
            # Evenly, since a busy expert gets extra copies, and those regroup the sum.
            pairs = [(row, (row + step) % 6) for row in range(count) for step in (0, 2, 5)]
            weights = random.random(len(pairs))
            calls = [pool.submit(model.exec, 0, rows, pairs, weights=weights) for _ in range(8)]
            assert len({each.result().tobytes() for each in calls}) == 1
            expected = wide.exec(0, rows, pairs, weights)
            np.testing.assert_allclose(calls[0].result(), expected, atol=1e-4)


@pytest.mark.parametrize("limit", [{"timeout": 2}, {"timeout_ms": 300}])
def test_a_frozen_worker_is_named_by_the_deadline(start, checkpoint, limit):
    cluster = start(2, coordinator_flags=["--heartbeat-timeout", "1m"])
    cluster.muster("model", "load", "tiny")
    assert_serves(cluster, checkpoint)
    frozen = cluster.workers[1]
    frozen.freeze()
    with fails("DEADLINE_EXCEEDED", f"layer 0: .*worker {frozen.id} at .* did not answer within"):
        assert_serves(cluster, checkpoint, **limit)
    frozen.thaw()
    assert_serves(cluster, checkpoint)


def test_a_late_worker_is_named_once_however_many_hedges_it_was_sent(start, checkpoint):
    cluster = start(2, coordinator_flags=["--heartbeat-timeout", "1m"])
    cluster.muster("model", "load", "tiny", "--replicas", 2)
    for worker in cluster.workers:
        worker.freeze()
    with fails(
        "DEADLINE_EXCEEDED", r"^layer 0: worker \S+ at \S+( and worker \S+ at \S+)? did not"
    ):
        assert_serves(cluster, checkpoint, timeout_ms=1000)


@pytest.mark.parametrize("fate", ["killed", "silent", "removed"])
def test_a_call_with_a_long_deadline_ends_when_its_worker_is_known_to_be_lost(
    start, checkpoint, fate, monkeypatch
):
    if fate != "silent":
        monkeypatch.setenv("MUSTER_SHARED_MEMORY", "0")  # so that the call can be seen to arrive
    cluster = start(
        1, coordinator_flags=["--heartbeat-timeout", "2s" if fate == "silent" else "1m"]
    )
    cluster.muster("model", "load", "tiny")
    assert_serves(cluster, checkpoint)
    (worker,) = cluster.workers
    worker.freeze()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(assert_serves, cluster, checkpoint, timeout=120)
        if fate != "silent":
            wait_until(lambda: unread_bytes(worker) > 3 * 32 * 4, "the call has reached the worker")
        if fate == "killed":
            worker.kill()
        if fate == "removed":
            cluster.muster("worker", "remove", "--now", worker.id)
        with fails("UNAVAILABLE", worker.id):
            waiting.result()
    worker.kill()


def unread_bytes(worker):
    """What waits in the sockets that the worker has accepted."""
    lines = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*")).splitlines()
    own = [line.split() for line in lines if line.split()[1].endswith(f":{worker.port:04X}")]
    return sum(int(fields[4].partition(":")[2], 16) for fields in own)


def test_an_idle_workers_compute_threads_never_wake(start, models):
    big = Checkpoint(models / "big", hidden=256, inner=256)
    cluster = start(1, worker_flags=["--threads", 3])
    cluster.muster("model", "load", "big")
    assert_serves(cluster, big)

    def activity():
        ours = threads_of(cluster.workers[0].pid, "muster-co", "muster-po")
        assert len(ours) >= 3
        return [(task / "schedstat").read_text() for task in ours]

    def is_still():
        before = activity()
        time.sleep(0.3)
        return activity() == before

    wait_until(is_still, "no compute thread runs")


@pytest.mark.parametrize("shared", ["1", "0"])
def test_exec_to_a_worker_on_the_same_host_shares_memory(start, checkpoint, shared):
    cluster = start()
    cluster.base_env["MUSTER_SHARED_MEMORY"] = shared
    worker = cluster.add_worker()
    cluster.muster("model", "load", "tiny")
    assert_serves(cluster, checkpoint)
    assert ("memfd:muster" in Path(f"/proc/{worker.pid}/maps").read_text()) == (shared == "1")
