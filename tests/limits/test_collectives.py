"""The limits on jobs and their calls."""

import struct

import pytest

from harness import wait_until
from limits.calls import encode, padded
from limits.page import GIB, KIB, MIB, tries
from limits.stand_ins import worker_stand_in
from muster import _wire
from raw import fails

DATA = 4  # the number of that field of a request


def create(admin, name, world_size, **settings):
    return admin("CreateJob", settings={"name": name, "world_size": world_size} | settings)


def await_received(admin, name, count):
    def received():
        return next(j.bytes_received for j in admin("ListJobs").jobs if j.settings.name == name)

    wait_until(lambda: received() == count, f"{count} bytes have arrived")


def part(job, data=b"x", **fields):
    fields = {"method": "COLLECTIVE_ALLGATHER", "client": 1, "size": len(data)} | fields
    return encode("CollectiveRequest", job=job, data=data, **fields)


@tries("Jobs in a cluster", "1,024")
def test_a_cluster_holds_only_so_many_jobs(start, caller, limit):
    admin = caller(start())
    admin.each("CreateJob", ({"settings": {"name": str(n), "world_size": 1}} for n in range(limit)))
    with fails("RESOURCE_EXHAUSTED", f"{limit} jobs already"):
        create(admin, "one more", 1)


@tries("Ranks in a job", "4,096")
def test_the_most_ranks_gather_in_order(cluster, admin, connect, limit):
    with fails("INVALID_ARGUMENT", f"from 1 to {limit}"):
        create(admin, "wide", limit + 1)
    create(admin, "wide", limit)
    numbers = [struct.pack("<H", rank) for rank in range(limit)]
    for first in range(1, limit, 1000):
        ranks = connect(cluster.address, cluster.credentials)
        for rank in range(first, min(first + 1000, limit)):
            request = encode("CollectiveRequest", job="wide", rank=rank, data=numbers[rank])
            ranks.open("Coordinator/Allgather", request)
        ranks.flush()
    assert admin("Allgather", job="wide", data=numbers[0]).data == b"".join(numbers)


@tries("A job's timeout", "30 days")
def test_a_jobs_timeout_is_bounded(admin, limit):
    with fails("INVALID_ARGUMENT", "at most 30 days"):
        create(admin, "patient", 1, timeout_seconds=limit + 1)
    assert create(admin, "patient", 1, timeout_seconds=limit).settings.timeout_seconds == limit


@tries("A part of one", "1 MiB")
def test_a_part_is_bounded(admin, limit):
    create(admin, "parts", 1)
    assert len(next(admin.send("CollectiveStream", part("parts", bytes(limit)))).data) == limit
    with fails("INVALID_ARGUMENT", "a part may take at most 1.00 MiB"):
        next(admin.send("CollectiveStream", part("parts", bytes(limit + 1), client=2)))


@pytest.mark.slow
@tries("A request from XGBoost or Flower", "2 GiB")
@pytest.mark.parametrize("port", ["xgboost", "flower"])
def test_a_request_of_another_project_is_bounded(start, caller, connect, limit, port):
    admin = caller(start(cap=4 * GIB))
    settings = {port: "127.0.0.1:0", "plaintext": True}
    if port == "xgboost":
        address = create(admin, "job", 1, **settings).settings.xgboost
        path, outcome = "/xgboost.collective.federated.Federated/Allgather", "grpc-status\x010"
    else:
        address = admin("CreateRun", settings={"name": "run"} | settings).settings.flower
        path, outcome = "/flwr.proto.FlowerService/Join", "was not asked for"
    for size, words in ((limit - 1, outcome), (limit, f"vs. {limit - 1}")):
        client = connect(address, window=KIB, tls=False)
        call = client.open_large(path, padded(b"", size), size)
        assert client.ended(call).failed_with(words), call


@pytest.mark.slow
@tries("The result of a unary or XGBoost call", "2 GiB", "64 KiB")
def test_a_result_fits_one_reply(start, caller, connect, limit):
    cluster = start(0, "--collective-memory", "16G", cap=6 * GIB)
    admin, most = caller(cluster), limit[0] - limit[1] - 1

    def gather(total):
        create(admin, "job", 4)
        ranks = connect(cluster.address, cluster.credentials, window=KIB)
        for rank, size in enumerate([total // 4] * 3 + [total // 4 + total % 4]):
            head = encode("CollectiveRequest", job="job", rank=rank)
            head += _wire.field_prefix(DATA, size)
            call = ranks.open_large("Coordinator/AllgatherV", head, len(head) + size)
        ranks.wait(lambda: call.received or call.ended, "it is answered")
        ranks.socket.close()
        admin("DeleteJob", name="job")
        return call

    assert gather(most + 1).failed_with(f"a reply holds at most {most} bytes")
    assert struct.unpack_from(">xI", gather(most).received)[0] > most


@tries("Runs of a job with a call waiting", "64")
def test_only_so_many_runs_of_a_job_wait(cluster, admin, connect, limit):
    create(admin, "runs", 2)
    ranks = connect(cluster.address, cluster.credentials)
    for session in range(1, limit + 1):
        ranks.open("Coordinator/CollectiveStream", part("runs", session=session), end=False)
    ranks.flush()
    await_received(admin, "runs", limit)
    with fails("RESOURCE_EXHAUSTED", f"{limit} runs under way"):
        next(admin.send("CollectiveStream", part("runs", session=limit + 1)))
    ranks.settle()
    assert not any(call.ended for call in ranks.calls.values())


@tries("A run's unary calls in flight, or with a result kept", "1,024")
def test_only_so_many_calls_of_a_run_wait(cluster, admin, connect, limit):
    create(admin, "eager", 2)
    rank = connect(cluster.address, cluster.credentials)
    for sequence in range(limit):
        request = encode("CollectiveRequest", job="eager", sequence=sequence, data=b"x")
        rank.open("Coordinator/Allgather", request)
    rank.flush()
    await_received(admin, "eager", limit)
    with fails("RESOURCE_EXHAUSTED", f"call {limit}: {limit} calls are in flight"):
        admin("Allgather", job="eager", sequence=limit, data=b"x")


@pytest.mark.slow
@tries("Workers that reduce for a run", "64")
def test_only_the_first_workers_reduce(start, stack, caller, limit):
    cluster = start(0, "--heartbeat-timeout", "1d")
    ids = [f"w{number:02}" for number in range(limit + 1)]
    stack.enter_context(worker_stand_in(cluster, ids))
    admin = caller(cluster)
    create(admin, "spread", 1, spread=True)
    admin("JoinJob", job="spread")
    reply = next(admin.send("CollectiveStream", part("spread")))
    reducers = _wire.message("Reducers").FromString(reply.reducers).workers
    assert [reducer.worker_id for reducer in reducers] == ids[:limit]


@tries("Held for one job", "50%")
def test_a_job_holds_its_share_of_what_others_leave(start, caller, limit):
    admin = caller(start(0, "--collective-memory", 8 * MIB))
    create(admin, "other", 2)
    waiting = admin.start("Allgather", job="other", data=bytes(2 * MIB))
    await_received(admin, "other", 2 * MIB)
    share, bookkeeping = int(limit * 6 * MIB), 16 * KIB
    create(admin, "job", 1)
    with fails("RESOURCE_EXHAUSTED", "may hold 3.00 MiB"):
        admin("Allgather", job="job", data=bytes(share))
    assert admin("Allgather", job="job", data=bytes(share - bookkeeping)).data
    admin("DeleteJob", name="other")
    with fails("ABORTED", "was deleted"):
        waiting()
