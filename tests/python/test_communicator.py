"""cluster.communicator, against numpy. One thread plays every rank, through the async forms."""

import contextlib
import functools
import itertools
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import muster
from harness import PATIENCE, Cluster, wait_until
from muster import _arrays, _parts, _wire
from relay import Relay

MB = 1 << 20
FLOATS = ["f2", "f4", "f8", "g"]
INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
FOLDS = {"sum": np.add, "min": np.minimum, "max": np.maximum, "product": np.multiply}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}

_numbers = itertools.count()


@pytest.fixture
def join():
    """Makes a job, and returns a communicator for each of its ranks."""

    def join(cluster, size=3, **settings):
        job = f"job-{next(_numbers)}"
        cluster.create_job(job, size, **{"timeout": PATIENCE} | settings)
        return [stack.enter_context(cluster.communicator(job, rank)) for rank in range(size)]

    with contextlib.ExitStack() as stack:
        yield join


@pytest.fixture
def ranks(cluster, join):
    return join(cluster)


@pytest.fixture(params=["through the coordinator", "spread"])
def any_ranks(request, cluster, join):
    return join(cluster, spread=request.param == "spread")


@pytest.fixture
def lone_daemons(tmp_path):
    """A coordinator that the test may break."""
    with Cluster(tmp_path) as daemons:
        yield daemons


def connect(daemons, address=None):
    return muster.connect(address or daemons.address, credentials=daemons.credentials)


def start(ranks, method, arrays, *arguments, **keywords):
    return [
        getattr(rank, f"{method}_async")(array, *arguments, **keywords)
        for rank, array in zip(ranks, arrays, strict=True)
    ]


def results(futures):
    return [future.result(PATIENCE) for future in futures]


def assert_all_get(futures, expected):
    for result in results(futures):
        np.testing.assert_array_equal(result, expected, strict=True)


def assert_all_fail(futures, kind, pattern):
    for future in futures:
        with pytest.raises(kind, match=pattern):
            future.result(PATIENCE)


def samples(shape, dtype="f4", count=3):
    random = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return [(random.standard_normal(shape) * 10).astype(dtype) for _ in range(count)]
    limits = np.iinfo(dtype)
    return [random.integers(limits.min, limits.max, shape, dtype) for _ in range(count)]


def reference(op, arrays):
    dtype = arrays[0].dtype
    if op == "average" and dtype.kind != "f":
        totals = sum(array.astype(object) for array in arrays)
        return (abs(totals) // len(arrays) * np.sign(totals)).astype(dtype)
    wide = [array.astype("f4") if dtype == "f2" else array for array in arrays]
    with np.errstate(over="ignore"):
        total = functools.reduce((FOLDS | BITWISE).get(op, np.add), wide)
        return (total / len(arrays) if op == "average" else total).astype(dtype)


def entry(cluster, job):
    return next(found for found in cluster.jobs() if found["settings"]["name"] == job)


def await_arrivals(cluster, job, arrived):
    def have_arrived():
        waiting = entry(cluster, job)["waiting"]
        return waiting and waiting["arrived"] == arrived

    wait_until(have_arrived, f"ranks {arrived} have arrived")


def test_every_type_and_operation_gives_numpy_s_result_in_rank_order(ranks):
    for dtype in FLOATS + INTEGERS:
        arrays = samples((7, 11), dtype)
        for op in [*FOLDS, "average", *(BITWISE if dtype in INTEGERS else ())]:
            assert_all_get(start(ranks, "allreduce", arrays, op), reference(op, arrays))


def test_bfloat16_is_summed_in_float32(ranks):
    bits = [_arrays.convert(array, np.dtype("u2")) for array in samples(100)]
    expected = _arrays.convert(reference("sum", [_arrays.widen(b) for b in bits]), np.dtype("u2"))
    assert_all_get(start(ranks, "allreduce", bits, as_bfloat16=True), expected)


def test_bools_are_reduced_as_numpy_does(ranks):
    arrays = list(np.array(list(itertools.product([False, True], repeat=3))).T)
    for op in FOLDS | BITWISE:
        assert_all_get(start(ranks, "allreduce", arrays, op), reference(op, arrays))


def test_operations_have_their_usual_names(ranks):
    arrays = samples(5, "i4")
    for alias, op in {"mean": "average", "PROD": "product", "bxor": "xor", np.add: "sum"}.items():
        assert_all_get(start(ranks, "allreduce", arrays, alias), reference(op, arrays))


@pytest.mark.parametrize(
    "shape",
    [
        lambda array: array.T,
        lambda array: array[::-2, 1],
        lambda array: array.astype(">f4"),
        lambda array: array[1, 1, ...],
        lambda array: array[:0],
        lambda array: np.broadcast_to(array[0], (2, 6)),
    ],
    ids=["transposed", "strided", "big-endian", "0-d", "empty", "read-only"],
)
def test_any_layout_of_an_array_works_and_is_left_alone(ranks, shape):
    arrays, originals = ([shape(array) for array in samples((4, 6))] for _ in range(2))
    dtype = arrays[0].dtype
    total = np.asarray(reference("sum", arrays), dtype)
    assert_all_get(start(ranks, "allreduce", arrays), total)
    assert_all_get(start(ranks, "allgather", arrays), np.stack(arrays).astype(dtype))
    assert_all_get(start(ranks, "broadcast", arrays, 1), arrays[1])
    joined = np.concatenate([np.atleast_1d(array) for array in arrays]).astype(dtype)
    assert_all_get(start(ranks, "allgatherv", arrays), joined)
    np.testing.assert_equal(arrays, originals)


def test_calls_of_many_parts_in_flight_at_once_keep_their_bits(any_ranks):
    arrays = samples(3 * MB + 5)
    rows = [array[: 3 * n].reshape(n, 3) for array, n in zip(arrays, (MB, 0, 70001), strict=True)]
    calls = [
        (start(any_ranks, "allreduce", arrays), reference("sum", arrays)),
        (start(any_ranks, "allgatherv", rows), np.concatenate(rows)),
        (start(any_ranks, "allreduce", [1, 2, 3]), np.array(6)),
        (start(any_ranks, "broadcast", arrays, 2), arrays[2]),
        (start(any_ranks, "allgather", arrays), np.stack(arrays)),
        (start(any_ranks, "allreduce", arrays, "average"), reference("average", arrays)),
    ]
    for futures, expected in calls:
        assert_all_get(futures, expected)


def test_a_spread_job_s_bytes_go_round_the_coordinator(cluster, join):
    ranks, arrays = join(cluster, spread=True), samples(2 * MB)
    assert_all_get(start(ranks, "allreduce", arrays), reference("sum", arrays))
    assert 0 < entry(cluster, ranks[0].job)["bytes_received"] < arrays[0].nbytes


@pytest.mark.heavy
def test_a_tensor_may_be_over_2_gib(cluster, join):
    root, other = join(cluster, 2)
    source = np.zeros(2**31 + MB, "u1")  # pages that are never written take no memory
    marks = [0, 2**31 - 1, 2**31, len(source) - 1]
    source[marks] = 1, 2, 3, 4
    target = np.zeros_like(source)
    futures = [root.broadcast_async(source, 0, source), other.broadcast_async(target, 0, target)]
    for future in futures:
        future.result(4 * PATIENCE)
    assert list(target[marks]) == [1, 2, 3, 4]
    assert np.count_nonzero(target) == len(marks)


def test_allgatherv_can_say_how_many_rows_each_rank_gave(ranks):
    arrays = [np.full((count, 2), count) for count in (2, 0, 5)]
    for joined, counts in results(start(ranks, "allgatherv", arrays, return_counts=True)):
        assert counts == [2, 0, 5]
        np.testing.assert_equal(np.split(joined, np.cumsum(counts)[:-1]), arrays)


def test_out_may_be_the_array_or_overlap_it_or_be_strided(ranks):
    size = 6 * MB
    arrays = samples(size)
    expected = reference("sum", arrays)
    shared = np.concatenate([arrays[1], arrays[1]])
    arrays[1] = shared[:size]
    outs = [arrays[0], shared[size - MB : -MB], np.empty(2 * size, "f4")[::2]]
    calls = zip(ranks, arrays, outs, strict=True)
    futures = [rank.allreduce_async(array, out=out) for rank, array, out in calls]
    assert_all_get(futures, expected)
    assert all(result is out for result, out in zip(results(futures), outs, strict=True))


def test_a_barrier_waits_for_the_last_rank_and_the_job_shows_it(cluster, ranks):
    job = ranks[0].job
    assert entry(cluster, job)["waiting"] is None
    early = [ranks[0].barrier_async(), ranks[2].barrier_async()]
    await_arrivals(cluster, job, [0, 2])
    assert not any(future.done() for future in early)
    ranks[1].barrier()
    assert results(early) == [None, None]


def test_a_wrong_argument_is_refused_and_the_communicator_goes_on(cluster, join):
    (alone,) = join(cluster, 1)
    ones = np.ones(3)
    for call, problem in (
        (lambda: alone.allreduce(ones, "median"), "op must be one of sum, .*'median'"),
        (lambda: alone.allreduce(ones > 0, "mean"), "bools have no average"),
        (lambda: alone.allreduce(ones, as_bfloat16=True), "uint16, not float64"),
        (lambda: alone.allreduce(ones, out=np.ones(4)), r"of the shape \(3,\), not .*\(4,\)"),
        (lambda: alone.allreduce(ones, out=[0, 0, 0]), "must be a numpy array, not list"),
        (lambda: alone.allreduce(ones, out=np.broadcast_to(1.0, 3)), "read-only"),
        (lambda: alone.allgather(["text"]), "floats, integers or bools, not <U4"),
        (lambda: alone.allgatherv(np.ones((3, 0))), "are empty"),
        (lambda: alone.broadcast(ones, -1), "root -1 is out of range"),
        (lambda: cluster.communicator(alone.job), "give a rank"),
        (lambda: cluster.create_token(rank=1), "a rank needs a job"),
        (lambda: cluster.create_job("brief", 1, expiry=0), "expiry must be a positive number"),
        (lambda: cluster.create_token(lifetime="1d"), "lifetime must be a positive number"),
        (lambda: cluster.delete_job(7), "a job's name must be a string, not 7"),
        (lambda: cluster.model(7), "a model's name must be a string, not 7"),
        (lambda: cluster.drain_worker(7), "a worker's name must be a string, not 7"),
    ):
        with pytest.raises(muster.InvalidArgumentError, match=problem):
            call()
    assert alone.allreduce(ones).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("odd", "problem"),
    [
        (lambda rank: rank.allreduce_async(np.ones(3, "f4")), "rank 1"),
        (lambda rank: rank.allreduce_async(np.ones(2, "i4")), "rank 1"),
        (lambda rank: rank.allreduce_async(np.ones(2, "f4"), "xor"), "(?i)xor|bitwise"),
        (lambda rank: rank.broadcast_async(np.ones(2, "f4"), 7), "root"),
    ],
    ids=["size", "type", "bitwise on floats", "root outside the world"],
)
def test_one_rank_s_mistake_ends_every_call_of_every_rank(cluster, ranks, odd, problem):
    usual = [rank.allreduce_async(np.ones(2, "f4")) for rank in ranks[::2]]
    later = [rank.barrier_async() for rank in ranks[::2]]
    await_arrivals(cluster, ranks[0].job, [0, 2])
    assert_all_fail([odd(ranks[1]), *usual, *later], muster.InvalidArgumentError, problem)
    for rank in ranks:
        with pytest.raises(muster.InvalidArgumentError, match=problem):
            rank.barrier()


def test_rows_of_another_width_are_an_error_that_names_their_rank(cluster, join):
    futures = start(join(cluster, 2), "allgatherv", [np.ones((1, 2)), np.ones((1, 3))])
    assert_all_fail(futures[:1], muster.InvalidArgumentError, "rank 1 sent 24 bytes")


def test_a_missing_rank_is_named_and_the_job_then_runs_again(cluster, join):
    ranks = join(cluster, timeout=1)
    futures = [rank.barrier_async() for rank in ranks[:2]]
    assert_all_fail(futures, muster.DeadlineExceededError, "rank 2 did not arrive within 1 s")
    again = [cluster.communicator(ranks[0].job, rank) for rank in range(3)]
    assert_all_get(start(again, "allreduce", [1, 2, 3]), np.array(6))


def test_a_rank_that_raises_fails_the_others_at_once_without_its_text(any_ranks):
    results(start(any_ranks, "allreduce", samples(MB)))
    futures = start(any_ranks[:2], "allreduce", samples(MB, count=2))
    with contextlib.suppress(KeyError), any_ranks[2]:
        raise KeyError("a patient's name")
    assert_all_fail(futures, muster.AbortedError, "rank 2 .*raised KeyError")
    assert "patient" not in str(futures[0].exception())


def test_closing_cancels_the_calls_in_flight(ranks):
    future = ranks[0].barrier_async()
    ranks[0].close()
    assert_all_fail([future], muster.MusterError, "has been closed")


def test_a_communicator_that_is_dropped_finishes_its_calls_and_leaves(cluster):
    cluster.create_job("dropped", 2)
    future = cluster.communicator("dropped", 0).allreduce_async(1)
    with cluster.communicator("dropped", 1) as other:
        assert other.allreduce(2) == future.result(PATIENCE) == 3
        assert_all_fail([other.barrier_async()], muster.AbortedError, "rank 0")


def test_jobs_are_made_listed_and_deleted(cluster):
    year = 365 * 86400
    made = cluster.create_job("kept", 4, timeout=6.5, spread=True, expiry=year)
    assert made == entry(cluster, "kept")
    wanted = {"world_size": 4, "timeout_seconds": 7, "spread": True, "expiry_seconds": year}
    assert made["settings"].items() >= wanted.items()
    with pytest.raises(muster.AlreadyExistsError, match="kept"):
        cluster.create_job("kept", 5)
    with pytest.raises(muster.InvalidArgumentError, match="rank 4"):
        cluster.communicator("kept", 4)
    cluster.delete_job("kept")
    with pytest.raises(muster.NotFoundError, match="kept"):
        cluster.communicator("kept", 0)


def test_a_site_s_token_gives_its_own_rank_and_no_other(cluster):
    cluster.create_job("sites", 2, spread=True)
    with contextlib.ExitStack() as stack:
        tokens = [cluster.create_token(job="sites", rank=rank) for rank in range(2)]
        sites = [stack.enter_context(muster.connect(token=token)) for token in tokens]
        with pytest.raises(muster.PermissionDeniedError):
            sites[1].communicator("sites", 0)
        ranks = [stack.enter_context(site.communicator("sites")) for site in sites]
        assert [(rank.rank, rank.world_size) for rank in ranks] == [(0, 2), (1, 2)]
        arrays = samples(MB, count=2)
        assert_all_get(start(ranks, "allreduce", arrays), reference("sum", arrays))


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_tensor_whose_connection_is_cut_is_resent_and_counted_once(
    cluster, shared_daemons, join, direction
):
    daemons = shared_daemons(2)
    with Relay(daemons.address) as relay, connect(daemons, relay.address) as relayed:
        ranks = join(relayed)
        for cuts, megabytes in enumerate((0.01, 5, 20), 1):  # the first is before any reply
            arrays = samples(3 * MB)
            expected = reference("sum", arrays)
            relay.cut_after(megabytes * MB, direction)
            calls = zip(ranks, arrays, strict=True)
            assert_all_get([rank.allreduce_async(own, out=own) for rank, own in calls], expected)
            assert relay.cuts == cuts
    job = entry(cluster, ranks[0].job)
    assert (job["calls"], job["failures"]) == (3, 0)


def test_an_idle_connection_that_was_cut_is_made_again(shared_daemons, join):
    daemons = shared_daemons(2)
    with Relay(daemons.address) as relay, connect(daemons, relay.address) as relayed:
        ranks = join(relayed)
        for _ in range(2):
            assert_all_get(start(ranks, "allreduce", [1, 2, 3]), np.array(6))
            relay.cut()


def test_a_run_goes_on_after_the_coordinator_restarts(lone_daemons, join):
    with connect(lone_daemons) as cluster:
        ranks, arrays = join(cluster), samples(MB)
    assert_all_get(start(ranks, "allreduce", arrays), reference("sum", arrays))
    lone_daemons.coordinator.kill()
    futures = start(ranks, "allreduce", arrays, "max")
    lone_daemons.restart_coordinator()
    assert_all_get(futures, reference("max", arrays))


def test_a_coordinator_that_is_frozen_or_gone_is_named(lone_daemons, join):
    with connect(lone_daemons) as cluster:
        (first,), (second,) = join(cluster, 1, timeout=1), join(cluster, 1, timeout=1)
    peer = f"the coordinator at {lone_daemons.address}"
    lone_daemons.coordinator.freeze()
    with pytest.raises(muster.DeadlineExceededError, match=f"{peer} did not answer within 6 s"):
        first.barrier()
    lone_daemons.coordinator.kill()
    with pytest.raises(muster.UnavailableError, match=f"cannot reach {peer}.*tried for 1 s"):
        second.barrier()


def run_rank_1(script, job):
    opening = f"import muster, os; rank = muster.connect().communicator({job!r}, 1); rank.barrier()"
    command = [sys.executable, "-c", f"{opening}\n{script}"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def test_a_fork_is_refused_and_only_the_parent_s_exit_is_the_rank_s_leaving(cluster, join):
    script = """
import signal
if not os.fork():
    signal.alarm(20)
    refusals = 0
    for call in (rank.barrier, lambda: rank.send(b"", 0)):
        try:
            call()
        except muster.FailedPreconditionError:
            refusals += 1
    rank.close()
    os._exit(refusals)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
rank.barrier()
"""
    first, _ = join(cluster, 2)
    with run_rank_1(script, first.job) as process:
        results([first.barrier_async(), first.barrier_async()])
        assert_all_fail([first.barrier_async()], muster.AbortedError, "rank 1")
        assert process.wait(PATIENCE) == 0, process.stderr.read()


def test_ctrl_c_ends_a_wait_and_the_run(cluster, join):
    first, _ = join(cluster, 2)
    with run_rank_1("rank.barrier()", first.job) as process:
        first.barrier()
        await_arrivals(cluster, first.job, [1])
        os.kill(process.pid, signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT
        assert process.stderr.read().endswith("KeyboardInterrupt\n")
    first.barrier()  # rank 1 had arrived
    with pytest.raises(muster.AbortedError, match=r"rank 1 .*KeyboardInterrupt"):
        first.barrier()


def schedule_of(spread=False):
    settings = SimpleNamespace(world_size=2, spread=spread)
    sizes = {"head_bytes": 2, "part_bytes": 4, "gather_part_bytes": 1}
    return _parts.Schedule(SimpleNamespace(settings=settings, window=2, **sizes), 0)


def add_allreduce(schedule, size):
    source = np.arange(size, dtype="u1")
    call = _parts.Call(_parts.ALLREDUCE, size, source, np.zeros_like(source), (size,))
    schedule.add(call)
    return call


def released(schedule):
    return [(part.position, part.server, len(part.data)) for part in schedule.release()]


def test_a_reply_that_overtakes_opens_no_window_and_a_duplicate_is_ignored():
    schedule, server = schedule_of(), _parts.COORDINATOR
    call = add_allreduce(schedule, 7)
    assert released(schedule) == [((0, 0), server, 2), ((0, 1), server, 4)]
    for value in (1, 9):
        assert schedule.answer(server, (0, 1), np.full(4, value, "u1"), ()) is None
    assert (released(schedule), schedule.acknowledge(server)) == ([], (0, 0))
    assert schedule.answer(server, (0, 0), np.full(2, 2, "u1"), ()) is None
    assert (released(schedule), schedule.acknowledge(server)) == ([((0, 2), server, 1)], (0, 2))
    assert schedule.answer(server, (0, 2), np.full(1, 3, "u1"), ()) is call
    assert (released(schedule), schedule.acknowledge(server)) == ([], (1, 0))
    assert call.result.tolist() == [2, 2, 1, 1, 1, 1, 3]


def test_a_spread_job_sends_one_part_until_it_knows_its_reducers():
    schedule = schedule_of(spread=True)
    add_allreduce(schedule, 1)
    add_allreduce(schedule, 7)
    assert released(schedule) == [((0, 0), _parts.COORDINATOR, 1)]
    schedule.reducer_count = 3
    assert released(schedule) == [((1, 0), _parts.COORDINATOR, 2), ((1, 1), 2, 4), ((1, 2), 0, 1)]


def test_a_reply_of_the_wrong_length_is_not_used():
    schedule = schedule_of()
    call = add_allreduce(schedule, 2)
    released(schedule)
    with pytest.raises(ValueError, match="1 bytes, not 2"):
        schedule.answer(_parts.COORDINATOR, (0, 0), np.ones(1, "u1"), ())
    assert not call.result.any()


def test_a_reply_s_data_is_split_from_its_other_fields():
    reply = _wire.message("CollectiveReply")
    fields = {"sequence": 2**40, "session": 2**64 - 1, "sizes": [1, 2], "reducers": b"\x22\x01"}
    for data in (b"", b"x" * 300):
        rest, found = _wire.split_field(reply(data=data, **fields).SerializeToString(), 4)
        assert (reply.FromString(rest), found) == (reply(**fields), data)
