"""A caller that stalls, never reads or floods costs bounded memory, and stops nobody else."""

import contextlib
import select
import socket
import time

import pytest

from callers import login
from checkpoints import Checkpoint
from harness import PATIENCE, wait_until
from limits.calls import HIDDEN, exec_request, zeros
from limits.caps import in_small_machine
from limits.http2 import Connection, framed
from limits.page import GIB, KIB, MIB, tries
from processes import peak_megabytes

CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
REFLECT = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
LATENESS = 10  # of a timer on a busy machine
CONNECTION = 1000  # calls that fit on one


def reflect(client, count):
    """Streams that the server has answered once, and waits to hear more on."""
    return client.answered([client.open(REFLECT, b"", end=False) for _ in range(count)])


@tries("Open calls on a connection", "1,024")
def test_a_connection_has_only_so_many_calls(cluster, admin, connect, limit):
    client = connect(cluster.address, cluster.credentials, window=KIB)
    assert not any(call.ended for call in reflect(client, limit))
    assert reflect(client, 1)[0].ended
    assert admin("Status").workers


@pytest.mark.slow
@tries("Open calls of one identity", "20,000")
def test_an_identity_has_only_so_many_calls(start, connect, tmp_path, limit):
    cluster = start()
    member = login(cluster, tmp_path / "member", "client")
    clients = []
    for _ in range(limit // CONNECTION):
        clients.append(connect(cluster.address, member, window=KIB))
        calls = reflect(clients[-1], CONNECTION)
        assert not any(call.ended for call in calls)
        for client in clients:
            client.settle()  # which answers the server's pings
    late = connect(cluster.address, member, window=KIB)
    assert reflect(late, 1)[0].failed_with(f"has {limit} calls open already")
    assert cluster.status()["coordinator"]["pid"]
    assert peak_megabytes(cluster.coordinator.pid) < 500

    clients[-1].cancel(calls[0])
    clients[-1].flush()
    wait_until(lambda: not reflect(late, 1)[0].ended, "it has room for another")


@tries("Replies of one method that one identity has not read", "256 MiB")
@pytest.mark.parametrize("service", ["Coordinator", "Worker"])
def test_a_caller_that_does_not_read_is_answered_no_further(
    start, caller, connect, models, tmp_path, limit, service
):
    Checkpoint(models / "tiny", layers=1, experts=1, hidden=HIDDEN, inner=1)
    cluster = start(1)
    cluster.muster("model", "load", "tiny")
    daemon = cluster.coordinator if service == "Coordinator" else cluster.workers[0]
    member = login(cluster, tmp_path / "member", "client")
    deaf, method = connect(daemon.address, member), f"{service}/Exec"
    large = exec_request(zeros(1), limit // 16 // (4 * HIDDEN) - 1)
    unread = [deaf.answered([deaf.open(method, large)])[0] for _ in range(17)]
    assert not any(call.ended for call in unread)

    second = connect(daemon.address, member)
    waiting = [second.open(method, exec_request(zeros(1))) for _ in range(CONNECTION // 2)]
    second.settle()
    assert next(caller(cluster, daemon).send("Exec", exec_request(zeros(1)))).output.data
    assert caller(cluster, daemon, member)("Status" if service == "Coordinator" else "Hello").models
    second.settle()
    assert not any(call.answered or call.ended for call in waiting)
    assert peak_megabytes(daemon.pid) < limit / 1e6 + 150

    for call in waiting[::2]:
        second.cancel(call)
    second.settle()
    deaf.socket.close()
    assert not any(call.ended for call in second.answered(waiting[1::2]))


@tries("The time that such a call has to be sent and read", "2 s", "1 s")
def test_a_stranger_cannot_keep_a_call_unfinished(cluster, connect, limit):
    deaf, reading = connect(cluster.address), connect(cluster.address, window=KIB)
    since = time.monotonic()
    honest = reading.open(WATCH, b"")
    stalls = [
        (reading, reading.open(CHECK, end=False)),
        (reading, halfway := reading.open(CHECK, end=False)),
        (reading, reading.open(WATCH, b"", end=False)),
        (deaf, deaf.open(CHECK, b"")),
        (deaf, deaf.open(WATCH, b"")),
    ]
    reading.send(halfway, framed(b"x", GIB))
    deaf.flush()
    for client, call in stalls:
        client.ended(call)
        assert limit[0] <= time.monotonic() - since < sum(limit) + LATENESS
    assert halfway.failed_with(f"may take {limit[0]} s")
    reading.settle()
    assert (honest.answered, honest.ended) == (True, False)


def test_a_watch_takes_nothing_after_its_request(cluster, connect):
    client = connect(cluster.address, window=KIB)
    assert client.ended(client.open(WATCH, b"", b"more")).failed_with("more than one request")


@tries("Unfinished calls that have no identity or were refused", "1,024")
def test_among_too_many_strangers_the_oldest_gives_way(start, limit):
    cluster = start()

    def crowd():
        """On a busy machine, the first two may be overdue before the last has come."""
        with Connection(cluster.address) as first, Connection(cluster.address) as rest:
            calls = [first.open(CHECK, end=False) for _ in range(2)]
            first.settle()
            rest.answered([rest.open(CHECK, b"") for _ in range(limit - 1)])
            first.ended(calls[0])
            first.settle()
            return not any(call.failed_with("may take") for call in calls) and calls

    oldest, next_oldest = wait_until(crowd, "all are there at once")
    assert oldest.failed_with(f"{limit} later calls")
    assert not next_oldest.ended


def test_a_flood_of_strangers_takes_little_and_keeps_nobody_out(start, caller, connect):
    cluster = start()
    admin = caller(cluster)
    for _ in range(5):
        # It never acknowledges the server's settings, so gRPC lets it past their limit on calls.
        flood = connect(cluster.address)
        for path in [CHECK, REFLECT] * CONNECTION:
            flood.open(path, b"")
        flood.flush()
        assert admin(CHECK[1:]).status
        assert admin("Status").coordinator.pid
    assert peak_megabytes(cluster.coordinator.pid) < 100


@tries("Health watches", "1,024")
def test_only_so_many_watch_a_servers_health(start, connect, limit):
    cluster = start()
    watchers, late = (connect(cluster.address, window=KIB) for _ in range(2))
    for _ in range(8):
        calls = watchers.answered([watchers.open(WATCH, b"") for _ in range(limit // 8)])
        assert not any(call.ended for call in calls)
    assert late.ended(late.open(WATCH, b"")).failed_with(f"{limit} callers are watching")


@tries("Received by gRPC and not yet taken, from all callers", "50%")
def test_messages_that_never_end_take_only_a_share_of_memory(start, connect, tmp_path, limit):
    memory = 256 * MIB
    cluster = start(prefix=in_small_machine(tmp_path / "cgroup", memory))
    client, share = connect(cluster.address, cluster.credentials), int(limit * memory)
    call = client.open("Coordinator/Exec", end=False)
    client.send(call, framed(b"", 4 * GIB - 1))
    # gRPC's own buffers count too, and they grow when it falls behind.
    client.send_zeros(call, share // 2)
    client.settle()
    assert not call.ended
    client.send_zeros(call, share * 7 // 8)
    client.ended(call)
    assert peak_megabytes(cluster.coordinator.pid) < memory / 1e6
    assert cluster.status()["coordinator"]["pid"]


@pytest.fixture
def visit(start, stack):
    """Connects to a coordinator's HTTP port, from a loopback address of that number."""
    host, port = start(0, "--http", "127.0.0.1:0").coordinator.http.split(":")

    def visit(number):
        source = f"127.0.0.{2 + number}", 0
        return stack.enter_context(socket.create_connection((host, port), PATIENCE, source))

    return visit


def ask(visitor):
    with contextlib.suppress(ConnectionError):
        visitor.sendall(b"GET /livez HTTP/1.0\r\nHost: localhost\r\n\r\n")
    return visitor


def is_served(visitor):
    with contextlib.suppress(ConnectionError):
        return b" 200 " in visitor.recv(KIB)
    return False


@tries("HTTP connections from one address", "32")
def test_one_address_has_only_so_many_http_connections(visit, limit):
    visitors = [visit(0) for _ in range(limit + 1)]
    assert not is_served(ask(visitors[limit]))
    assert is_served(ask(visit(1)))
    assert is_served(ask(visitors[limit - 1]))


@tries("HTTP connections", "256")
def test_past_the_most_http_connections_a_visitor_waits(visit, limit):
    visitors = [visit(number // 16) for number in range(limit)]
    late = ask(visit(limit // 16))
    assert select.select([late], [], [], 0.2)[0] == []
    assert is_served(ask(visitors[-1]))
    assert is_served(late)
