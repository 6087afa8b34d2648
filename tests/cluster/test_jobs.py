"""Jobs and unary collectives: making and keeping jobs, who may use them, and shutting down."""

import socket
import time

import grpc
import numpy as np
import pytest

import muster
from callers import call, channel_to, login, member_id, refusal, service_of
from harness import PATIENCE, Cluster, wait_until
from muster import _wire
from raw import fails

DTYPES = {"f4": "DATA_TYPE_F32", "u1": "DATA_TYPE_U8"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), 1) as cluster:
        yield cluster


def create(cluster, name, world_size, *flags):
    return cluster.json("job", "create", name, "--world-size", world_size, *flags)


def jobs(cluster, *flags):
    listed = cluster.json("job", "list", *flags)["jobs"]
    return {job["settings"]["name"]: job for job in listed}


def await_arrival(cluster, name, ranks):
    def arrived():
        return (jobs(cluster)[name]["waiting"] or {}).get("arrived") == ranks

    wait_until(arrived, f"{ranks} have arrived")


class Rank:
    """Makes unary calls without waiting for them."""

    def __init__(self, cluster, job, rank, source=None):
        self.channel = channel_to(cluster, cluster.coordinator, source or cluster.credentials)
        self.fields = {"job": job, "rank": rank}

    def start(self, method, sequence=0, **fields):
        fields |= self.fields | {"sequence": sequence}
        started = self.channel.start(f"Coordinator/{method}", fields, PATIENCE, "unary_unary")
        return lambda: self.channel.result(started, PATIENCE)

    def sum(self, values, sequence=0, dtype="f4"):
        data = np.asarray(values, dtype).tobytes()
        finish = self.start("Allreduce", sequence, data=data, dtype=DTYPES[dtype])
        return lambda: np.frombuffer(finish().data, dtype)


def ranks(cluster, name, world_size, *flags):
    create(cluster, name, world_size, *flags)
    return [Rank(cluster, name, rank) for rank in range(world_size)]


def test_all_five_calls_may_be_in_flight_at_once(cluster):
    calls = [
        [
            rank.start("Barrier", 4),
            rank.start("Broadcast", 3, root=1, data=b"root" if number == 1 else b""),
            rank.start("AllgatherV", 2, data=b"x" * number),
            rank.start("Allgather", 1, data=bytes([number])),
            rank.start(
                "Allreduce", data=b"\2\7", dtype=DTYPES["u1"], operation="OPERATION_PRODUCT"
            ),
        ]
        for number, rank in enumerate(ranks(cluster, "five", 3))
    ]
    for of_a_rank in calls:
        replies = [finish() for finish in of_a_rank]
        assert [reply.data for reply in replies] == [b"", b"root", b"xxx", b"\0\1\2", b"\x08\x57"]
        assert list(replies[2].sizes) == [0, 1, 2]
    job = jobs(cluster)["five"]
    assert (job["calls"], job["bytes_received"], job["bytes_sent"]) == (5, 16, 36)


def test_a_call_repeated_after_its_result_gets_that_result(cluster):
    first, second = ranks(cluster, "repeat", 2)
    waiting = first.sum([1])
    assert second.sum([2])() == waiting() == first.sum([1])() == 3
    assert jobs(cluster)["repeat"]["calls"] == 1


def test_status_and_list_say_who_is_awaited_and_for_how_long(cluster):
    name = "a <b> 'c' %s é"
    first, *others = ranks(cluster, name, 3)
    before = time.monotonic()
    waiting = first.start("Barrier")
    await_arrival(cluster, name, [0])
    (job,) = (job for job in cluster.status()["jobs"] if job["settings"]["name"] == name)
    assert (job["waiting"]["method"], job["waiting"]["awaited"]) == ("Barrier", [1, 2])
    assert 0 < job["waiting"]["waited_ms"] <= 1000 * (time.monotonic() - before)
    for command in (["status"], ["job", "list"]):
        text = cluster.muster(*command).stdout
        assert f"{name}: call 0 (Barrier) has waited" in text
        assert "for ranks 1, 2; rank 0 arrived" in text
    for finish in [waiting, *(rank.start("Barrier") for rank in others)]:
        finish()
    assert jobs(cluster)[name]["waiting"] is None


def test_a_missing_rank_fails_its_own_job_and_no_other(cluster):
    alone, _ = ranks(cluster, "alone", 2, "--timeout", 1)
    first, second = ranks(cluster, "neighbour", 2)
    waiting = first.sum([1])
    with fails("DEADLINE_EXCEEDED", "job 'alone', call 0: rank 1 did not arrive within 1 s"):
        alone.sum([1])()
    assert second.sum([2])() == waiting() == 3
    assert "alone: 1 failed; the last: " in cluster.muster("job", "list").stdout


def test_deleting_a_job_fails_its_calls_and_frees_its_name(cluster):
    first, _ = ranks(cluster, "doomed", 2)
    waiting = first.sum([1])
    await_arrival(cluster, "doomed", [0])
    cluster.muster("job", "delete", "doomed")
    with fails("ABORTED", "job 'doomed' was deleted"):
        waiting()
    with fails("NOT_FOUND", "there is no job 'doomed'"):
        first.sum([1])()
    create(cluster, "doomed", 1)
    assert first.sum([5])() == 5


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["create", "x"], 2, "missing --world-size"),
        (["create", "x", "--world-size", "0"], 2, "--world-size"),
        (["create", "x", "--world-size", "4097"], 2, "4096"),
        (["create", "", "--world-size", "1"], 2, "is not a name"),
        (["create", "x", "--world-size", "1", "--plaintext"], 2, "--plaintext needs --xgboost"),
        (["create", "x", "--world-size", "1", "--xgboost", "a:b"], 2, "--xgboost"),
        (["create", "x", "--world-size", "1", "--timeout", "31d"], 1, "at most 30 days"),
        (["delete", "x"], 1, "there is no job 'x'"),
    ],
)
def test_a_mistake_is_named_and_makes_no_job(cluster, words, status, cause):
    result = cluster.muster("job", *words, check=False)
    assert (result.returncode, cause in result.stderr) == (status, True), result.stderr
    assert "x" not in jobs(cluster)


def test_a_name_or_a_port_in_use_is_refused(cluster):
    port = create(cluster, "taken", 2, "--xgboost", "127.0.0.1:0")["settings"]["xgboost"]
    again = ["job", "create", "--world-size", 3]
    assert "a job 'taken' already" in cluster.complaint(*again, "taken")
    assert "in use" in cluster.complaint(*again, "x", "--xgboost", port)
    assert jobs(cluster)["taken"]["settings"]["world_size"] == 2
    assert "x" not in jobs(cluster)


def test_a_site_has_its_own_rank_and_sees_nothing_else(cluster, tmp_path):
    create(cluster, "ours", 2)
    create(cluster, "theirs", 2)
    site = login(cluster, tmp_path, "client", "--job", "ours", "--rank", 1)
    waiting = Rank(cluster, "ours", 0).sum([1])
    for job, rank in (("ours", 0), ("theirs", 1), ("no such job", 1)):
        with fails("PERMISSION_DENIED", "is confined to job 'ours' rank 1"):
            Rank(cluster, job, rank, site).sum([100])()
        with fails("PERMISSION_DENIED", "is confined to job 'ours' rank 1"):
            call(cluster, cluster.coordinator, site, "JoinJob", job=job, rank=rank)
    assert Rank(cluster, "ours", 1, site).sum([2])() == waiting() == 3
    seen = jobs(cluster, "--credentials", site)
    assert list(seen) == ["ours"]
    assert seen["ours"]["owners"] == []
    assert jobs(cluster)["ours"]["owners"] == [member_id(cluster.credentials), member_id(site)]
    assert cluster.muster("status", "--credentials", site, check=False).returncode == 3


def test_a_rank_belongs_to_its_first_claimant_until_an_admin_says_otherwise(cluster, tmp_path):
    create(cluster, "open", 2)
    token = cluster.muster("token", "create", "--job", "open").stdout.strip()
    first, second = tmp_path / "first", tmp_path / "second"
    for folder in (first, second):
        cluster.muster("login", token, "--out", folder)

    def refused(site, rank):
        return refusal(cluster, cluster.coordinator, site, "JoinJob", job="open", rank=rank)

    assert not refused(first, 0)
    assert "belongs to the identity that claimed it first" in str(refused(second, 0))
    assert not refused(second, 1)
    assert not refused(cluster.token("client", "--job", "open", "--rank", 1), 1)
    assert refused(second, 1)
    cluster.muster("member", "remove", member_id(first))
    assert not refused(second, 0)


def test_removing_a_member_ends_its_waiting_call(cluster, tmp_path):
    create(cluster, "removal", 2)
    site = login(cluster, tmp_path, "client", "--job", "removal")
    waiting = Rank(cluster, "removal", 0, site).sum([1])
    await_arrival(cluster, "removal", [0])
    cluster.muster("member", "remove", member_id(site))
    with fails("UNAUTHENTICATED", "was revoked"):
        waiting()


def test_a_worker_takes_a_ticket_only_from_its_holder_for_its_rank_and_session(cluster):
    create(cluster, "tickets", 1, "--spread")
    holder, other = (cluster.token("client") for _ in range(2))

    def stream(daemon, source, **fields):
        fields = {"job": "tickets", "client": 1, "data": b"x", "size": 1} | fields
        part = _wire.message("CollectiveRequest")(method="COLLECTIVE_ALLGATHER", **fields)
        method = f"{service_of(cluster, daemon)}/CollectiveStream"
        requests = iter([part.SerializeToString()])
        return channel_to(cluster, daemon, source).start(method, requests, PATIENCE, "stream_unary")

    first = stream(cluster.coordinator, holder)
    right = {"ticket": first.ticket, "session": first.session}
    for source, wrong in (
        (other, {}),
        (holder, {"rank": 1}),
        (holder, {"session": first.session + 2}),
        (holder, {"ticket": first.ticket.replace(b"tickets", b"tockets")}),
        (holder, {"ticket": first.ticket[:-1]}),
    ):
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
            stream(cluster.workers[0], source, **right | wrong)
    assert stream(cluster.workers[0], holder, **right).data == b"x"
    assert stream(cluster.coordinator, holder, client=2, session=77).session == 77
    assert stream(cluster.coordinator, holder, client=2, sequence=1).ticket == b""


def test_a_job_with_an_expiry_goes_once_it_is_unused_and_not_before(cluster):
    with muster.connect(credentials=cluster.credentials) as admin:
        admin.create_job("used", 1, expiry=2)
        with admin.communicator("used", 0) as rank:
            rank.barrier()
            admin.create_job("unused", 1, expiry=2)
            wait_until(lambda: "unused" not in jobs(cluster), "the unused job has expired")
            rank.barrier()
    wait_until(lambda: "used" not in jobs(cluster), "the other has too")


@pytest.mark.heavy
def test_bytes_that_a_waiting_call_has_no_use_for_are_not_held(start):
    cluster = start()
    first, second = ranks(cluster, "padded", 2)
    waiting = []
    for _ in range(20):
        waiting.append(first.start("Barrier", data=bytes(16 << 20)))
        received = len(waiting) * (16 << 20)
        wait_until(lambda n=received: jobs(cluster)["padded"]["bytes_received"] == n, "it waits")
    assert cluster.status()["coordinator"]["resident_bytes"] < received / 2
    for finish in [*waiting, second.start("Barrier")]:
        finish()


def test_jobs_their_ports_and_their_claims_outlive_a_kill(start):
    cluster = start()
    kept = create(cluster, "kept", 2, "--timeout", "2h", "--spread", "--xgboost", "127.0.0.1:0")
    blocked = create(cluster, "blocked", 1, "--xgboost", "127.0.0.1:0")["settings"]["xgboost"]
    create(cluster, "deleted", 1)
    cluster.muster("job", "delete", "deleted")
    first, second = (cluster.token("client", "--job", "kept") for _ in range(2))
    call(cluster, cluster.coordinator, first, "JoinJob", rank=1)
    cluster.coordinator.kill()
    with socket.create_server(("127.0.0.1", int(blocked.rpartition(":")[2]))):
        cluster.restart_coordinator()
    after = jobs(cluster)
    assert list(after) == ["kept", "blocked"]
    assert (after["kept"]["settings"], after["kept"]["problem"]) == (kept["settings"], "")
    assert "in use" in after["blocked"]["problem"]
    assert "claimed it first" in str(
        refusal(cluster, cluster.coordinator, second, "JoinJob", rank=1)
    )


def test_past_the_budget_all_are_refused_and_the_job_goes_on(start):
    cluster = start(coordinator_flags=["--collective-memory", "8M"])
    pair = ranks(cluster, "big", 2)
    for finish in [rank.sum(np.ones(3 << 20), dtype="u1") for rank in pair]:
        with fails("RESOURCE_EXHAUSTED", "may hold 4.00 MiB.*--collective-memory"):
            finish()
    assert [finish() for finish in [rank.sum([1]) for rank in pair]] == [2, 2]


def test_shutting_down_delivers_finished_replies_and_tells_the_rest(start):
    cluster = start()
    unfinished = ranks(cluster, "unfinished", 2)[0].sum([1])
    await_arrival(cluster, "unfinished", [0])
    finished = [rank.sum(np.ones(64 << 20, "u1"), dtype="u1") for rank in ranks(cluster, "big", 4)]
    watcher = channel_to(cluster, cluster.coordinator, cluster.credentials)
    wait_until(
        lambda: watcher.call("Coordinator/ListJobs", PATIENCE).jobs[1].calls,
        "the replies are on their way",
        pause=0,
    )
    cluster.coordinator.stop()
    for finish in finished:
        assert (finish() == 4).sum() == 64 << 20
    with fails("UNAVAILABLE", "shutting down"):
        unfinished()
