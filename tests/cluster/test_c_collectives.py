"""libmuster's communicator, with a process for each rank."""

import itertools
import re
import signal
import subprocess

import numpy as np
import pytest

from harness import BIN, PATIENCE, Cluster, assert_no_sanitizer_report, run, wait_until
from processes import peak_megabytes
from relay import Relay

METHODS = {"allreduce": 1, "allgather": 2, "allgatherv": 3, "broadcast": 4, "barrier": 5}
DTYPES = {"float32": 1, "float16": 2, "float64": 4, "int64": 9, "uint8": 10}
SUM, MAX, XOR = 1, 3, 8
OK = "0 "
NAMES = (f"job {number}" for number in itertools.count())


class Rank:
    def __init__(self, job, rank, folder, env):
        self.files = (folder / f"{job} {rank} {number}" for number in itertools.count())
        self.calls = []
        self.process = subprocess.Popen(
            [BIN / "test-c-rank", job, str(rank)],
            env=env,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        assert self.outcome() == OK

    def start(self, method, values=(), op=SUM, root=0):
        values, path = np.asarray(values), next(self.files)
        values.tofile(path)
        self.calls.append((path, values.dtype))
        words = METHODS[method], DTYPES[values.dtype.name], op, root, values.size, path
        print(*words, file=self.process.stdin)
        return self

    def go(self):
        print(file=self.process.stdin, flush=True)
        return self

    def outcome(self):
        return self.process.stdout.readline().rstrip("\n")

    def results(self):
        assert self.outcome() == OK
        calls, self.calls = self.calls, []
        return [np.fromfile(path, dtype) for path, dtype in calls]

    def close(self):
        if self.process.stdout.closed:
            return
        try:
            assert_no_sanitizer_report(self.process.communicate(timeout=PATIENCE)[1])
        finally:
            self.process.kill()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), 2) as cluster:
        yield cluster


@pytest.fixture
def world(stack, tmp_path):
    """Makes a job, whose ranks have met. `address` is where rank 0 dials."""

    def world(cluster, size, *flags, address=None):
        job = next(NAMES)
        cluster.muster("job", "create", job, "--world-size", size, *flags)
        ranks = []
        for rank in range(size):
            detour = {"MUSTER_ADDRESS": address} if address and rank == 0 else {}
            ranks.append(Rank(job, rank, tmp_path, cluster.env | detour))
            stack.callback(ranks[-1].close)
        for rank in [rank.start("barrier").go() for rank in ranks]:
            rank.results()
        return ranks

    return world


def newest_job(cluster):
    return cluster.json("job", "list")["jobs"][-1]


def noise(count, seed, dtype="f4"):
    generator = np.random.default_rng(seed)
    return (generator.standard_normal(count) * 10 ** generator.uniform(-3, 3, count)).astype(dtype)


def assert_sums(ranks, count):
    inputs = [noise(count, seed) for seed in range(len(ranks))]
    for rank, values in zip(ranks, inputs, strict=True):
        rank.start("allreduce", values).go()
    for rank in ranks:
        assert rank.results()[0].tobytes() == sum(inputs[1:], inputs[0]).tobytes()


@pytest.mark.parametrize("flags", [[], ["--spread"]], ids=["coordinator", "workers"])
def test_every_method_in_flight_at_once_gives_numpys_bits(cluster, world, flags):
    ranks = world(cluster, 3, *flags)
    expected = []
    for count in (0, 1, 4096, 4097, 700_001):
        a, b, c = inputs = [noise(count, seed) for seed in range(3)]
        halves = [values.astype("f2") for values in inputs]
        uneven = [a[: count // 3], b[:0], c]
        for number, rank in enumerate(ranks):
            rank.start("allreduce", inputs[number]).start("allreduce", halves[number])
            rank.start("allreduce", inputs[number].view("u1"), XOR)
            rank.start("allgather", inputs[number]).start("allgatherv", uneven[number])
            rank.start("broadcast", inputs[number], root=2).start("barrier")
        x, y, z = (values.astype("f4") for values in halves)
        expected += [
            a + b + c,
            (x + y + z).astype("f2"),
            a.view("u1") ^ b.view("u1") ^ c.view("u1"),
        ]
        expected += [np.concatenate(inputs), np.concatenate(uneven), c, np.empty(0)]
    for rank in [rank.go() for rank in ranks]:
        assert [got.tobytes() for got in rank.results()] == [each.tobytes() for each in expected]


def test_a_spread_tensor_is_sent_once_and_shared_out_over_the_workers(start, world):
    cluster = start(workers=2)
    size = 16 << 20
    assert_sums(world(cluster, 3, "--spread"), size // 4)
    here = newest_job(cluster)["bytes_received"]
    assert here <= 3 * (16 << 10)

    def shares():
        counts = [worker["counters"]["collective_bytes"] for worker in cluster.status()["workers"]]
        return counts if sum(counts) + here == 3 * size else None

    assert min(wait_until(shares, "the workers report every byte")) > 0.45 * 3 * size


def test_a_spread_job_with_no_workers_uses_the_coordinator(start, world):
    assert_sums(world(start(), 2, "--spread"), 1 << 20)


def test_a_small_budget_makes_ranks_wait_their_turn(start, world):
    assert_sums(world(start(coordinator_flags=["--collective-memory", "1M"]), 3), 2 << 20)


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_cut_in_mid_tensor_is_resent_and_counted_once(cluster, world, direction):
    with Relay(cluster.address) as relay:
        ranks = world(cluster, 2, address=relay.address)
        relay.cut_after(9 << 20, direction)
        assert_sums(ranks, 5 << 20)
        assert relay.cuts == 1
        relay.cut()
        assert_sums(ranks, 1)
    assert newest_job(cluster)["calls"] == 3


def test_a_run_goes_on_through_a_restart_of_the_coordinator(start, world):
    cluster = start()
    first, second = world(cluster, 2)
    first.start("allreduce", [1]).go()
    wait_until(lambda: newest_job(cluster)["waiting"], "rank 0 waits")
    cluster.coordinator.kill()
    cluster.restart_coordinator()
    assert second.start("allreduce", [2]).go().results() == first.results() == [3]


def test_a_dead_rank_is_named_and_the_failure_is_final(cluster, world):
    survivor, victim = world(cluster, 2, "--timeout", 2)
    victim.process.send_signal(signal.SIGKILL)
    failure = survivor.start("barrier").go().outcome()
    assert re.fullmatch(r"4 job '.*', call 1: rank 1 did not arrive within 2 s", failure)
    assert survivor.start("barrier").go().outcome() == failure


def test_a_rank_that_closes_fails_the_others_at_once(cluster, world):
    survivor, leaver = world(cluster, 2, "--timeout", "1h")
    leaver.close()
    assert survivor.start("barrier").go().outcome().endswith("call 1: rank 1 has left")


@pytest.mark.parametrize("flags", [[], ["--spread"]], ids=["coordinator", "workers"])
def test_ranks_that_disagree_on_a_large_size_are_told_who_sent_what(cluster, world, flags):
    ranks = world(cluster, 2, *flags)
    for rank, count in zip(ranks, (3 << 20, 5 << 20), strict=True):
        rank.start("allreduce", np.ones(count, "u1"), MAX).go()
    for rank in ranks:
        assert re.search(
            f"rank 0 sent .* {3 << 20} bytes.* rank 1 sent .* {5 << 20}", rank.outcome()
        )


def test_a_dead_worker_is_named_and_the_next_run_does_without_it(start, world):
    cluster = start(workers=2, coordinator_flags=["--heartbeat-timeout", "2"])
    ranks = world(cluster, 2, "--spread", "--timeout", 1)
    dead = cluster.workers[0]
    dead.kill()
    for rank in [rank.start("allreduce", np.ones(1 << 20)).go() for rank in ranks]:
        assert f"cannot reach worker {dead.id}" in rank.outcome()
    cluster.await_state(dead, "dead")
    assert_sums(world(cluster, 2, "--spread"), 1 << 20)


def test_the_example_runs_twice_on_one_job(cluster):
    cluster.muster("job", "create", "sum", "--world-size", 2)
    command = [BIN / "example-allreduce", "sum", "0"]
    for _ in range(2):
        with subprocess.Popen(command, env=cluster.env, stdout=subprocess.PIPE, text=True) as other:
            own = run("example-allreduce", "sum", 1, env=cluster.env)
            assert own.stdout == other.stdout.read() == "2 1 0.5\n"


@pytest.mark.heavy
def test_a_tensor_past_2_gib_takes_little_of_the_coordinators_memory(start):
    cluster = start()
    cluster.muster("job", "create", "huge", "--world-size", 2)
    result = run("bench-allreduce", "--job=huge", "--bytes=2.1G", env=cluster.env, timeout=150)
    assert result.returncode == 0, result.stderr
    assert newest_job(cluster)["bytes_received"] > 2 * 2**31
    assert peak_megabytes(cluster.coordinator.pid) < 125
