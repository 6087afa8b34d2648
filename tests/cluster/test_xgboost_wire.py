"""XGBoost's protocol call by call, with each fault of XGBoost's own server."""

import functools

import grpc
import numpy as np
import pytest

from harness import PATIENCE
from interop import wire
from interop.peers import Job
from interop.wire import AND, MAX, MIN, NEW, OLD, OR, SUM, TYPES, XOR

OPERATIONS = {MAX: np.maximum, MIN: np.minimum, SUM: np.add}
BITWISE = {AND: np.bitwise_and, OR: np.bitwise_or, XOR: np.bitwise_xor}
either_package = pytest.mark.parametrize("package", [NEW, OLD])


class World(Job):
    """A job, and a connection for each rank. A call is a method, a buffer, and the later fields."""

    def __init__(self, cluster, size=3, package=NEW, plaintext=True, **options):
        super().__init__(cluster, size, plaintext, **options)
        self.size, self.package = size, package
        self.reconnect()

    def connect(self, rank):
        return self.enter_context(wire.connect(self.address, self.logins and self.logins[rank]))

    def reconnect(self):
        """As a new training does."""
        self.channels = [self.connect(rank) for rank in range(self.size)]
        self.sequence = 0

    def start(self, rank, method, *fields, channel=None):
        request = wire.encode(self.sequence, rank, *fields)
        return wire.start(channel or self.channels[rank], method, request, self.package)

    def start_all(self, calls):
        futures = [self.start(rank, *call) for rank, call in enumerate(calls)]
        self.sequence += 1
        return futures

    def call(self, method, buffers, *fields):
        """The bytes that every rank gets."""
        futures = self.start_all((method, bytes(buffer), *fields) for buffer in buffers)
        (result,) = {future.result() for future in futures}
        return result

    def assert_works(self):
        assert self.call("Allreduce", [ints(rank + 1) for rank in range(3)], *INT_SUM) == ints(6)


def ints(*values):
    return np.array(values, "<i4").tobytes()


INT_SUM = TYPES[NEW].index("int32"), SUM


def assert_fails(future, code, *words):
    assert future.code().name == code, future.details()
    assert all(word in future.details() for word in words), future.details()


@pytest.fixture
def new_world(stack, cluster):
    return lambda *arguments, **options: stack.enter_context(World(cluster, *arguments, **options))


@pytest.fixture
def world(new_world):
    return new_world()


def contributions(dtype, count):
    random = np.random.default_rng(count)
    if dtype.kind == "f":
        # Dividing uses every bit of a long double.
        return random.standard_normal((3, count)).astype(dtype) / dtype.type(3)
    return np.frombuffer(random.bytes(3 * count * dtype.itemsize), dtype).reshape(3, count)


@either_package
def test_every_type_and_operation_agrees_with_numpy(new_world, package):
    world = new_world(package=package)
    for number, dtype in enumerate(map(np.dtype, TYPES[package])):
        operations = OPERATIONS if dtype.kind == "f" else OPERATIONS | BITWISE
        for count in 0, 1, 1003:
            values = contributions(dtype, count)
            wide = values.astype(np.float32) if dtype == np.float16 else values
            for operation, function in operations.items():
                got = world.call("Allreduce", [row.tobytes() for row in values], number, operation)
                np.testing.assert_array_equal(
                    np.frombuffer(got, dtype),
                    functools.reduce(function, wide).astype(dtype),
                    f"{function.__name__} of {count} {dtype}",
                )


@pytest.mark.parametrize("plaintext", [True, False], ids=["plaintext", "TLS"])
def test_buffers_far_past_grpcs_default_limit_are_whole(new_world, plaintext):
    world = new_world(plaintext=plaintext)
    values = contributions(np.dtype("float64"), 1_200_001)
    a, b, c = buffers = [row.tobytes() for row in values]
    total = world.call("Allreduce", buffers, TYPES[NEW].index("float64"), SUM)
    assert total == (values[0] + values[1] + values[2]).tobytes()
    assert world.call("AllgatherV", [a, b[:5], c]) == a + b[:5] + c
    assert world.call("Broadcast", [b"", b, b""], 1) == b


def test_gathers_join_the_buffers_in_rank_order(world):
    assert world.call("Allgather", [b"ab", b"cd", b"ef"]) == b"abcdef"
    assert world.call("AllgatherV", [b"abc", b"", b"d"]) == b"abcd"


def test_the_old_allgather_takes_each_ranks_own_slice_of_a_whole_buffer(new_world):
    world = new_world(package=OLD)
    assert world.call("Allgather", [b"ab????", b"!!cd!!", b"....ef"]) == b"abcdef"
    for future in world.start_all([("Allgather", b"four")] * 3):
        assert_fails(future, "INVALID_ARGUMENT", "4 bytes")


def test_the_old_package_has_no_allgatherv(new_world):
    assert_fails(new_world(package=OLD).start(0, "AllgatherV", b"a"), "UNIMPLEMENTED")


@either_package
def test_a_broadcast_gives_the_roots_bytes(new_world, package):
    world = new_world(package=package)
    for root in range(3):
        buffers = [b"from %d" % root if rank == root else b"" for rank in range(3)]
        assert world.call("Broadcast", buffers, root) == buffers[root]


@pytest.mark.parametrize("method", ["Allgather", "AllgatherV", "Allreduce", "Broadcast"])
def test_a_request_of_no_bytes_at_all_is_rank_0s_first_call(world, method):
    assert wire.encode(world.sequence, 0, b"") == b""
    assert world.call(method, [b""] * 3) == b""
    world.assert_works()


@either_package
def test_a_world_of_one_gets_its_own_bytes_whatever_the_sequence_and_root(new_world, package):
    world = new_world(1, package)
    for world.sequence, method, *fields in (
        (7, "Allgather"),
        (3, "Broadcast", 3),
        (3, "Allreduce", TYPES[package].index("float64"), SUM),
    ):
        own = method[:8].encode()
        assert world.call(method, [own], *fields) == own


def test_floats_are_summed_in_rank_order_whatever_the_order_of_arrival(world):
    a, b, c = values = np.array([[1e16, 1], [1, 1e16], [-1e16, -1e16]])
    assert len({((x + y) + z).tobytes() for x, y, z in [(a, b, c), (a, c, b), (c, b, a)]}) == 3
    for order in (0, 1, 2), (0, 2, 1), (2, 1, 0):
        futures = {}
        for rank in order:
            if futures:
                world.await_arrival(world.sequence, *futures)
            futures[rank] = world.start(rank, "Allreduce", values[rank].tobytes(), 2, SUM)
        assert {future.result() for future in futures.values()} == {((a + b) + c).tobytes()}
        world.sequence += 1


def test_a_rank_that_never_comes_is_named_and_the_next_training_works(new_world):
    world = new_world(timeout=2)
    for future in [world.start(rank, "Allgather", b"a") for rank in (0, 1)]:
        assert_fails(future, "DEADLINE_EXCEEDED", "rank 2 did not arrive within 2 s")
    world.reconnect()
    world.assert_works()


def test_a_rank_that_dies_between_calls_is_named(new_world):
    world = new_world(timeout=2)
    world.assert_works()
    world.channels[0].close()
    for future in [world.start(rank, "Allgather", b"a") for rank in (1, 2)]:
        assert future.code().name in ("DEADLINE_EXCEEDED", "ABORTED")
        assert "rank 0" in future.details()


def test_a_rank_that_gives_up_on_call_0_leaves_nothing_in_the_next_training(world):
    given_up = world.start(0, "Allreduce", ints(100), *INT_SUM)
    world.await_arrival(0, 0)
    given_up.cancel()
    world.channels[0].close()
    world.await_arrival(0)
    world.reconnect()
    world.assert_works()


@pytest.mark.parametrize("reconnect", [True, False], ids=["new connections", "the same ones"])
@pytest.mark.parametrize("calls", [1, 3])
def test_a_second_training_may_start_with_the_very_same_bytes(world, calls, reconnect):
    for last in b"c", b"c", b"x":
        for _ in range(calls):
            # The last rank comes late, so an answer from the training before would show.
            early = [world.start(rank, "Allgather", b"ab"[rank : rank + 1]) for rank in (0, 1)]
            world.await_arrival(world.sequence, 0, 1)
            futures = [*early, world.start(2, "Allgather", last)]
            assert {future.result() for future in futures} == {b"ab" + last}
            world.sequence += 1
        world.sequence = 0
        if reconnect:
            world.reconnect()


@pytest.mark.parametrize("earlier_calls", [0, 1])
def test_a_resent_request_counts_once(world, earlier_calls):
    for _ in range(earlier_calls):
        world.assert_works()
    first = world.start(0, "Allreduce", ints(1), *INT_SUM)
    world.await_arrival(world.sequence, 0)
    again = world.start(0, "Allreduce", ints(1), *INT_SUM)
    second = world.start(1, "Allreduce", ints(20), *INT_SUM, channel=world.channels[0])
    world.await_arrival(world.sequence, 0, 1)
    third = world.start(2, "Allreduce", ints(300), *INT_SUM)
    assert [future.result() for future in (again, second, third)] == [ints(321)] * 3
    assert first.exception() or first.result() == ints(321)


def test_two_clients_on_one_rank_with_different_data_are_both_told(world):
    world.assert_works()
    futures = [world.start(rank, "Allreduce", ints(1), *INT_SUM) for rank in (0, 1)]
    world.await_arrival(1, 0, 1)
    futures.append(world.start(1, "Allreduce", ints(2), *INT_SUM, channel=world.connect(1)))
    for future in futures:
        assert_fails(future, "ABORTED", "rank 1")


DISAGREEMENTS = {
    "method": (("Allgather", b"a"), ("Broadcast", b"a"), "Allgather", "Broadcast"),
    "type": (("Allreduce", ints(1), 6, SUM), ("Allreduce", ints(1), 1, SUM), "i32", "f32"),
    "operation": (("Allreduce", ints(1), 6, SUM), ("Allreduce", ints(1), 6, MIN), "sum", "min"),
    "length": (("Allreduce", ints(1), 6, SUM), ("Allreduce", ints(1, 2), 6, SUM), "4", "8"),
    "slice": (("Allgather", b"four"), ("Allgather", b"seven.."), "4", "7"),
    "root": (("Broadcast", b"", 1), ("Broadcast", b"a", 2), "root 1", "root 2"),
}


@pytest.mark.parametrize("what", DISAGREEMENTS)
def test_ranks_that_disagree_are_all_told_who_sent_what(world, what):
    usual, odd, *words = DISAGREEMENTS[what]
    world.assert_works()
    for future in world.start_all([usual, usual, odd]):
        assert_fails(future, "INVALID_ARGUMENT", "rank 2", *words)
    world.reconnect()
    world.assert_works()


MISTAKES = {
    "a root past the world": (("Broadcast", b"a", 3), "root"),
    "a negative root": (("Broadcast", b"a", -1), "root"),
    "a length that is no multiple of the type": (("Allreduce", b"12345", 6, SUM), "5"),
    "a bitwise operation on floats": (("Allreduce", ints(1), 1, XOR), "f32"),
    "an unknown type": (("Allreduce", ints(1), 12, SUM), "12"),
    "an unknown operation": (("Allreduce", ints(1), 6, 6), "6"),
}


@pytest.mark.parametrize("what", MISTAKES)
def test_one_ranks_mistake_fails_the_call_for_all(world, what):
    mistake, word = MISTAKES[what]
    world.assert_works()
    waiting = [world.start(rank, "Allreduce", ints(1), *INT_SUM) for rank in (0, 1)]
    world.await_arrival(1, 0, 1)
    assert_fails(world.start(2, *mistake), "INVALID_ARGUMENT", word)
    for future in waiting:
        assert_fails(future, "INVALID_ARGUMENT", "rank 2")
    world.reconnect()
    world.assert_works()


@pytest.mark.parametrize("rank", [3, -1])
def test_a_rank_outside_the_world_is_refused(world, rank):
    stranger = world.start(rank, "Allgather", b"a", channel=world.connect(0))
    assert_fails(stranger, "INVALID_ARGUMENT", f"rank {rank}")
    world.assert_works()


def test_a_request_that_is_cut_short_is_refused(world):
    cut = wire.encode(0, 1, b"a buffer")[:-1]
    assert_fails(wire.start(world.channels[1], "Allgather", cut), "INVALID_ARGUMENT")
    world.assert_works()


def test_one_jobs_fault_leaves_another_jobs_call_alone(new_world):
    calm, troubled = new_world(), new_world()
    futures = [calm.start(rank, "Allgather", b"a") for rank in (0, 1)]
    calm.await_arrival(0, 0, 1)
    for future in troubled.start_all([("Allgather", b"a" * (rank + 1)) for rank in range(3)]):
        assert_fails(future, "INVALID_ARGUMENT")
    futures.append(calm.start(2, "Allgather", b"b"))
    assert {future.result() for future in futures} == {b"aab"}


def test_a_login_is_refused_another_rank_and_another_job(new_world):
    world, other = new_world(plaintext=False), new_world(plaintext=False)
    assert_fails(world.start(1, "Allgather", b"a", channel=world.channels[0]), "PERMISSION_DENIED")
    elsewhere = world.enter_context(wire.connect(world.address, other.logins[1]))
    assert_fails(world.start(1, "Allgather", b"a", channel=elsewhere), "PERMISSION_DENIED")
    world.assert_works()


def test_a_tls_port_refuses_plaintext_and_a_caller_with_no_certificate(new_world):
    world = new_world(plaintext=False)
    with wire.connect(world.address) as channel:
        assert_fails(world.start(0, "Allgather", b"a", channel=channel), "UNAVAILABLE")
    trust = grpc.ssl_channel_credentials((world.logins[0] / "ca.pem").read_bytes())
    with grpc.secure_channel(world.address, trust, wire.OPTIONS) as channel:
        assert_fails(world.start(0, "Allgather", b"a", channel=channel), "UNAUTHENTICATED")


def test_a_plaintext_port_serves_nothing_of_the_coordinators(world):
    call = world.channels[0].unary_unary("/muster.v1.Coordinator/ListJobs")
    assert_fails(call.future(b"", timeout=PATIENCE), "UNIMPLEMENTED")


def test_deleting_the_job_ends_its_calls_and_closes_its_port(cluster, world):
    waiting = world.start(0, "Allgather", b"a")
    world.await_arrival(0, 0)
    cluster.muster("job", "delete", world.name)
    assert "deleted" in waiting.details()
    world.reconnect()
    assert_fails(world.start(0, "Allgather", b"a"), "UNAVAILABLE")
