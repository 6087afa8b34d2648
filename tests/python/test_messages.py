"""A communicator's send and recv. Each rank is a communicator in this process."""

import asyncio
import contextlib
import itertools
import subprocess
import sys
import time

import numpy as np
import pytest

import muster
from harness import PATIENCE, wait_until
from muster._peers import inbox

LARGE = 3_000_001
_numbers = itertools.count()


@pytest.fixture
def ranks(cluster_of):
    cluster = cluster_of(0)
    with contextlib.ExitStack() as stack:

        def join(count, world_size=3, timeout=PATIENCE):
            job = f"messages-{next(_numbers)}"
            cluster.create_job(job, world_size, timeout=timeout)
            return [stack.enter_context(cluster.communicator(job, rank)) for rank in range(count)]

        yield join


def noise(size):
    return np.random.default_rng(size).bytes(size)


def test_messages_of_every_size_arrive_whole(ranks):
    a, b = ranks(2)
    for size in (0, 1, 65536, 65537, LARGE):
        sent = a.send_async(noise(size), 1, tag=size)
        assert b.recv(source=0, tag=size) == (noise(size), 0, size, size)
        sent.result(PATIENCE)


def test_arrays_of_any_layout_land_in_out(ranks):
    a, b = ranks(2)
    matrix = np.arange(12.0).reshape(3, 4)
    a.send(matrix.T, 1)
    out = np.zeros((3, 4)).T
    assert b.recv(out).data is out
    np.testing.assert_array_equal(out, matrix.T)

    a.send(np.array([1, 2], ">i4"), 1)
    strided = np.full(8, 7, "<i4")[::2]
    assert b.recv(strided).size == 8
    assert strided.tolist() == [1, 2, 7, 7]


@pytest.mark.parametrize("size", [10, LARGE])
def test_a_longer_message_is_truncated_and_consumed(ranks, size):
    a, b = ranks(2)
    sent, out = a.send_async(noise(size), 1), bytearray(size // 2)
    with pytest.raises(muster.MusterError, match=f"truncated: it has {size} bytes") as raised:
        b.recv(out)
    assert raised.value.code.name == "OUT_OF_RANGE"
    assert out == noise(size)[: size // 2]
    sent.result(PATIENCE)
    a.send(b"next", 1)
    assert b.recv().data == b"next"


def test_a_message_takes_the_earliest_receive_that_matches(ranks):
    a, b, c = ranks(3)
    from_b, wild = c.recv_async(source=1, tag=0x12), c.recv_async(tag=0x10, mask=0xF0)
    exact = c.recv_async(tag=0x12)
    for tag, text in [(0x21, b"unmatched"), (0x12, b"first"), (0x12, b"second"), (0x22, b"later")]:
        a.send(text, 2, tag)
    assert (wild.result(PATIENCE).data, exact.result(PATIENCE).data) == (b"first", b"second")
    assert [c.recv(mask=0).tag for _ in range(2)] == [0x21, 0x22]
    b.send(b"mine", 2, 0x12)
    assert from_b.result(PATIENCE)[:2] == (b"mine", 1)


def test_ranks_that_send_at_once_all_connect(ranks):
    comms = ranks(4, world_size=4)
    pairs = list(itertools.permutations(range(4), 2))
    for comm in comms:
        comm.recv_async(tag=9).cancel()
    for sender, receiver in pairs:
        comms[sender].send(bytes([sender, receiver]), receiver)
    for sender, receiver in pairs:
        assert comms[receiver].recv(source=sender).data == bytes([sender, receiver])


def test_a_small_send_needs_no_receiver_yet(ranks):
    a, b = ranks(2, world_size=2)
    array = np.ones(3)
    a.send(array, 1)
    array[:] = 0
    muster.gather([a.barrier_async(), b.barrier_async()])
    assert b.recv(np.empty(3)).data.tolist() == [1, 1, 1]


def test_asyncio_awaits_and_cancels(ranks):
    a, b = ranks(2, world_size=2)

    async def talk():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(b.recv_async(), 0.05)
        _, message = await asyncio.gather(a.send_async(noise(LARGE), 1), b.recv_async())
        totals = await asyncio.gather(*(comm.allreduce_async(np.ones(1)) for comm in (a, b)))
        return message.data, totals

    assert asyncio.run(talk()) == (noise(LARGE), [2, 2])


def test_a_cancelled_send_is_taken_back(ranks):
    a, b = ranks(2)
    large = a.send_async(noise(LARGE), 1, tag=1)
    a.send(b"", 1, tag=2)
    b.recv(tag=2)
    assert large.cancel()
    a.send(b"instead", 1, tag=1)
    a.send(b"", 1, tag=2)
    b.recv(tag=2)
    assert b.recv(tag=1).data == b"instead"


def test_senders_wait_at_the_bound_on_unmatched_messages(ranks, monkeypatch):
    monkeypatch.setattr(inbox, "UNMATCHED_BYTES", 1 << 20)
    a, b = ranks(2)
    b.recv_async(tag=9)
    a.send(b"", 1, tag=8)
    b.recv(tag=8)
    sends = [a.send_async(np.full(50_000, i, np.uint8), 1) for i in range(100)]
    wait_until(lambda: sum(send.done() for send in sends) >= 40, "the receiver is full")
    with pytest.raises(muster.DeadlineExceededError, match="rank 1 has not received the message"):
        a.send(bytes(LARGE), 1, tag=1, timeout=0.2)
    assert sum(send.done() for send in sends) < 64  # the pool, the window, and the sender's copies
    assert [b.recv().data[-1] for _ in sends] == list(range(100))


def test_what_was_sent_before_a_close_is_delivered(ranks):
    a, b = ranks(2)
    large = b.recv_async(tag=1)
    never = b.recv_async(source=0, tag=3)
    a.send_async(noise(LARGE), 1, tag=1)
    a.send(b"last", 1, tag=2)
    unwanted = a.recv_async()
    a.close()
    assert large.result(PATIENCE).data == noise(LARGE)
    assert isinstance(never.exception(PATIENCE), muster.AbortedError)
    assert b.recv(source=0, tag=2).data == b"last"
    assert unwanted.exception(0).code.name == "CANCELLED"
    with pytest.raises(muster.MusterError, match="has been closed"):
        a.send(b"", 1)


def test_a_script_that_just_exits_still_delivers(ranks):
    [comm] = ranks(1)
    script = f"import muster; muster.connect().communicator({comm.job!r}, 1).send(b'bye', 0)"
    received = comm.recv_async()
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True, timeout=PATIENCE)
    assert received.result(PATIENCE).data == b"bye"


def test_a_missing_rank_is_named_and_a_lost_message_is_warned_of(ranks):
    [comm] = ranks(1, timeout=1)
    comm.send(b"x", 2)
    with pytest.raises(
        muster.DeadlineExceededError, match=r"no rank has sent .* tag 4 within 0\.1 s"
    ):
        comm.recv(tag=4, timeout=0.1)
    with pytest.raises(
        muster.DeadlineExceededError, match=r"rank 1 .* it has made no send or recv"
    ):
        comm.recv(source=1)
    wait_until(lambda: not comm._messenger._links, "both dials are given up")
    with pytest.warns(
        RuntimeWarning, match="may not have been delivered: rank 2 .* did not connect"
    ):
        comm.close()


def test_a_rank_that_comes_after_the_timeout_can_still_connect(ranks):
    a, b = ranks(2, timeout=1)
    with pytest.raises(muster.DeadlineExceededError):
        a.recv(source=1)
    wait_until(lambda: not a._messenger._links, "the dial is given up")
    b.send(b"late", 0)
    assert a.recv(source=1, timeout=PATIENCE).data == b"late"


def test_a_small_send_has_the_whole_timeout_though_its_peer_was_dialled_long_ago(ranks):
    a, b = ranks(2)
    earlier = a.recv_async(source=1)
    a._messenger._links[1].needed_at -= PATIENCE
    a.send(b"kept", 1)
    earlier.cancel()
    with pytest.raises(muster.DeadlineExceededError):
        a.recv(timeout=0.01)  # by when it has looked at its dials
    assert b.recv(timeout=10).data == b"kept"


def test_a_rank_looks_at_its_deadlines_when_one_is_due_and_seldom_else(ranks, monkeypatch):
    [comm] = ranks(1)
    comm.recv_async(source=1)
    looks = []
    monkeypatch.setattr(comm._messenger, "_inspect", lambda link, now: looks.append(now))
    wait_until(lambda: len(looks) >= 2, "it has looked twice")
    assert looks[1] - looks[0] > 0.9
    start = time.monotonic()
    for _ in range(5):
        with pytest.raises(muster.DeadlineExceededError):
            comm.recv(timeout=0.01)
    assert time.monotonic() - start < 3  # it would be 5 s if each waited for the next look


def test_a_communicator_that_is_dropped_delivers_and_leaves(ranks, cluster_of):
    [comm] = ranks(1)
    sent = cluster_of(0).communicator(comm.job, 1).send_async(noise(LARGE), 0)
    assert comm.recv().data == noise(LARGE)
    sent.result(PATIENCE)
    with pytest.raises(muster.AbortedError, match="rank 1 has left"):
        comm.recv(source=1)


def test_bad_arguments_are_refused(ranks):
    [comm] = ranks(1)
    calls = {
        "rank 0 is not another": lambda: comm.send(b"", 0),
        "rank 3 is not another": lambda: comm.recv(source=3),
        "a tag is an integer": lambda: comm.send(b"", 1, 1 << 64),
        "a mask is an integer": lambda: comm.recv(mask=-1),
        "takes floats, integers or bools": lambda: comm.send("text", 1),
        "out is read-only": lambda: comm.recv(b"1234"),
        "out must be a numpy array": lambda: comm.recv([1, 2]),
        "timeout must be": lambda: comm.recv(timeout=0),
    }
    for words, call in calls.items():
        with pytest.raises(muster.InvalidArgumentError, match=words):
            call()
