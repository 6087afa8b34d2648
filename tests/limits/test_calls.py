"""The limits on the size of a call, and on how many Exec calls are in hand."""

import pytest

from checkpoints import Checkpoint
from harness import wait_until
from limits.calls import HIDDEN, encode, exec_request, padded, whole, zeros
from limits.http2 import framed
from limits.page import GIB, KIB, MIB, case, tries
from limits.stand_ins import coordinator_stand_in
from raw import F32, fails

ROW = 4 * HIDDEN
F16 = "DATA_TYPE_F16"
HEALTH = "grpc.health.v1.Health/Check"
STREAM_WINDOW = 64


@pytest.fixture(params=["coordinator", "worker"])
def either(request, cluster, caller):
    return caller(cluster, cluster.workers[0] if request.param == "worker" else None)


@tries("Rows of an Exec, its output", "512 MiB")
def test_an_execs_rows_and_output_are_bounded(either, limit):
    def attempt(rows, pairs, dtype=F32, weighted=False):
        tensor = {"dtype": dtype, "shape": [rows, HIDDEN]}
        next(either.send("Exec", exec_request(tensor, pairs, weighted)))

    most = limit // ROW
    for fitting, excessive, what in (
        ((most, 1), (most + 1, 1), "input"),
        ((1, most), (1, most + 1), "output"),
        ((most, 1, F16, True), (most + 1, 1, F16, True), "output"),
    ):
        with fails("INVALID_ARGUMENT", "but 0 were sent"):  # which is checked next
            attempt(*fitting)
        with fails("RESOURCE_EXHAUSTED", f"the {what} of an Exec may take 512 MiB"):
            attempt(*excessive)


@tries("Pairs of an Exec", "4,194,304")
def test_an_execs_pairs_are_bounded(admin, limit):
    no_data = {"dtype": F32, "shape": [1, HIDDEN]}
    with fails("INVALID_ARGUMENT", "but 0 were sent"):
        next(admin.send("Exec", exec_request(no_data, limit, weighted=True)))
    with fails("RESOURCE_EXHAUSTED", f"may have {limit} pairs"):
        next(admin.send("Exec", exec_request(no_data, limit + 1, weighted=True)))


@pytest.mark.slow
@tries("An Exec's request, a unary collective's", "640 MiB")
@pytest.mark.parametrize("method", ["Exec", "Allreduce"])
def test_a_request_with_tensors_is_bounded(cluster, connect, limit, method):
    client = connect(cluster.address, cluster.credentials)
    absent = encode("ExecRequest", model="absent")  # a job's name is the same field
    for size, words in ((limit, "'absent'"), (limit + 1, f"vs. {limit}")):
        call = client.open_large(f"Coordinator/{method}", padded(absent, size), size)
        assert client.ended(call).failed_with(words), call


@pytest.mark.parametrize(
    ("method", "words"),
    [
        case("Any other request", "1 MiB", "ListModels", "1.00 MiB"),
        case("A request with no identity", "1 KiB", HEALTH, "1.00 KiB"),
    ],
)
def test_a_request_is_bounded(admin, limit, method, words):
    assert len(list(admin.send(method, whole(b"", limit)))) == 1
    with fails("RESOURCE_EXHAUSTED", f"may take at most {words}"):
        next(admin.send(method, whole(b"", limit + 1)))


@tries("A request with part of a push", "2,112 KiB")
def test_a_push_is_bounded(admin, limit):
    with fails("UNAVAILABLE", "the trainer is not in a run"):
        next(admin.send("Push", whole(b"", limit)))
    with fails("RESOURCE_EXHAUSTED", "may take at most 2.06 MiB"):
        next(admin.send("Push", whole(b"", limit + 1)))


@tries("A reply with no tensor", "16 MiB")
def test_a_reply_is_bounded(cluster, limit):
    with coordinator_stand_in(cluster) as server:
        command = "token", "list", "--address", server.address
        server.replies["ListTokens"] = whole(b"", limit)
        cluster.muster(*command)
        server.replies["ListTokens"] = whole(b"", limit + 1)
        assert "at most 16.0 MiB" in cluster.complaint(*command)


def assert_one_alone_is_refused(client, method, requests, words):
    """The others cannot finish."""
    for at in range(0, len(requests), STREAM_WINDOW):
        client.open(method, *requests[at : at + STREAM_WINDOW], end=False)
    calls = client.calls.values()
    client.wait(lambda: any(call.received for call in calls), "one is refused")
    client.settle()
    (reply,) = (call.received for call in calls if call.received)
    assert reply == framed(reply[5:])
    assert words.encode() in reply


@pytest.fixture
def busy_worker(start, stack, caller, models):
    """Its speed makes it take a call of minutes in one turn, so it only queues what follows."""
    Checkpoint(models / "tiny", layers=1, experts=1, hidden=HIDDEN, inner=512)
    cluster = start(1, cap=3 * GIB, worker_flags=["--threads", 1, "--speed", "1000T"])
    cluster.muster("model", "load", "tiny")
    (worker,) = cluster.workers
    admin = caller(cluster, worker)
    stack.callback(worker.kill)
    admin.send("Exec", exec_request(zeros(1), 1_000_000, weighted=True, timeout_ms=600_000))
    wait_until(lambda: admin("Hello").worker.usage.queued_calls == 1, "the long call runs")
    return cluster, admin


@tries("Exec calls in hand on a worker", "4,096")
def test_a_worker_queues_only_so_many_calls(busy_worker, connect, limit):
    cluster, admin = busy_worker
    client = connect(cluster.workers[0].address, cluster.credentials, window=KIB)
    requests = [exec_request(zeros(1))] * limit
    assert_one_alone_is_refused(client, "Worker/ExecStream", requests, f"it takes {limit} calls")
    assert admin("Hello").worker.usage.queued_calls == limit


@tries("Exec calls in hand on a worker", "2 GiB")
def test_a_worker_queues_only_so_many_bytes(busy_worker, limit):
    _, admin = busy_worker
    rows = limit // ROW - 2  # the long call has one each way
    for count, size in enumerate([rows // 4] * 3 + [rows // 4 + rows % 4], 2):
        admin.send("Exec", exec_request(zeros(1), size - 1))
        wait_until(lambda n=count: admin("Hello").worker.usage.queued_calls == n, "it is queued")
    with fails("RESOURCE_EXHAUSTED", "queue is full.* 2.00 GiB"):
        next(admin.send("Exec", exec_request(zeros(1))))


@pytest.fixture
def frozen(start, stack, models):
    """Starts a cluster whose worker answers nothing."""

    def frozen(hidden, cap=GIB):
        Checkpoint(models / "tiny", layers=1, experts=1, hidden=hidden, inner=1)
        cluster = start(1, "--heartbeat-timeout", "1d", cap=cap)
        cluster.muster("model", "load", "tiny")
        cluster.workers[0].freeze()
        stack.callback(cluster.workers[0].kill)
        return cluster

    return frozen


@tries("Exec calls in hand on the coordinator", "16,384")
def test_the_coordinator_relays_only_so_many_calls(frozen, connect, limit):
    cluster = frozen(1)
    client = connect(cluster.address, cluster.credentials, window=KIB)
    requests = [exec_request(zeros(1, hidden=1))] * (limit + 1)
    assert_one_alone_is_refused(client, "Coordinator/ExecStream", requests, f"takes {limit} calls")


@tries("Exec calls in hand on the coordinator", "4 GiB")
def test_the_coordinator_relays_only_so_many_bytes(frozen, connect, limit):
    cluster = frozen(HIDDEN, cap=5 * GIB)
    client = connect(cluster.address, cluster.credentials, window=KIB)
    sixteenth = exec_request(zeros(1), limit // 16 // ROW - 1)
    for _ in range(16):
        client.open("Coordinator/ExecStream", sixteenth, end=False)
    assert_one_alone_is_refused(client, "Coordinator/ExecStream", [sixteenth], "or 4.00 GiB")


@pytest.mark.slow
@tries("Unsent from a router to one worker", "1 GiB")
def test_a_router_gets_only_so_far_ahead_of_a_worker(frozen, caller, limit):
    cluster = frozen(HIDDEN, cap=4 * GIB)
    admin, rows = caller(cluster), 16 * MIB // ROW
    request = encode(
        "ExecRequest", rows=zeros(rows), pair_rows=range(rows), pair_experts=[0] * rows
    )
    nothing = encode("ExecRequest", id=1, cancel=True)  # whose refusal follows any of the request's

    def relay():
        replies, _ = admin.send("ExecStream", request, nothing, more=True)
        return next(replies)

    refusal = next(
        (n, reply) for n in range(limit // len(request) + 4) if (reply := relay()).id == 0
    )
    assert limit < refusal[0] * len(request) <= limit + 2 * len(request)
    assert "GiB behind" in refusal[1].error_message
