"""Many workers at once, and the connections that a busy daemon gives up on. bench/members.py has
the figures."""

import contextlib
import resource
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from callers import call, channel_to, claims_of, hello_from, login, refusal
from checkpoints import Checkpoint
from harness import PATIENCE, Daemon, wait_until
from relay import Relay

EMPTY_SETTINGS_FRAME = bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0), backlog=1000) as listener:
        listener.settimeout(PATIENCE)
        yield listener


def address_of(listener):
    return f"127.0.0.1:{listener.getsockname()[1]}"


@contextlib.contextmanager
def soft_descriptor_limit(count):
    """For the processes that are started meanwhile."""
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)


def await_active(cluster, count):
    def active():
        ids = {each["id"] for each in cluster.status()["workers"] if each["state"] == "active"}
        return len(ids) == count and ids

    return wait_until(active, f"{count} workers are active", 2 * PATIENCE)


def add_crowd(cluster, count, stack):
    """Of light members, which refuse all but a dial-back."""
    flags = ["--join", cluster.token("worker"), "--count", count]
    crowd = Daemon("bench-members", cluster.folder / "members", flags, cluster.base_env)
    stack.callback(crowd.kill)
    return crowd


@pytest.mark.heavy
def test_more_members_than_the_soft_limit_on_descriptors_join_and_return_after_a_kill(start, stack):
    count = 80
    with soft_descriptor_limit(count):
        cluster = start()
    add_crowd(cluster, count, stack)
    first = await_active(cluster, count)
    cluster.coordinator.kill()
    cluster.restart_coordinator()
    assert await_active(cluster, count) == first


@pytest.mark.heavy
def test_the_last_worker_of_a_crowd_is_searched_and_hears_of_a_revocation(start, stack, tmp_path):
    cluster = start()
    crowd = add_crowd(cluster, 40, stack)
    await_active(cluster, 40)
    rare = Checkpoint(tmp_path / "elsewhere/rare")
    last = cluster.add_worker("--model-dir", rare.path.parent)

    assert cluster.json("model", "load", "rare", "--dry-run")["name"] == "rare"

    token = cluster.token("client")
    cluster.muster("token", "revoke", claims_of(token).id)
    wait_until(lambda: refusal(cluster, last, token, "Ping"), "the worker refuses the token")
    assert "Inspect" in crowd.log
    assert "LearnRevocations" not in crowd.log, "each was dialled to be told"


def test_a_worker_keeps_its_certificate_through_a_restart_of_the_coordinator(start):
    cluster = start(1)
    (worker,) = cluster.workers
    before = (worker.state / "cert.pem").read_bytes()
    cluster.coordinator.kill()
    cluster.restart_coordinator()
    cluster.await_state(worker, "active")
    assert (worker.state / "cert.pem").read_bytes() == before


def test_workers_wait_for_a_coordinator_that_is_behind_with_its_handshakes(start):
    """If they all gave up in the queue and came again, it would never catch up."""
    cluster = start()
    with Relay(cluster.address) as relay:
        member = cluster.add_worker("--coordinator", relay.address)
        relay.queueing = 6
        relay.cut()
        newcomer = cluster.add_worker("--coordinator", relay.address, wait=False)
        member.says("(?s)did not answer within.*joined the coordinator")
        wait_until((newcomer.state / "cert.pem").exists, "the newcomer has enrolled")


def test_a_newcomer_that_is_stopped_does_not_wait_for_its_handshake(start, listener):
    newcomer = start().add_worker("--coordinator", address_of(listener), wait=False)
    with listener.accept()[0]:
        newcomer.stop()
    assert "did not answer" not in newcomer.log


def test_a_worker_that_is_turned_away_asks_again_on_the_same_connection(start, listener):
    cluster = start()
    token = cluster.token("worker")
    with (
        contextlib.closing(channel_to(cluster, cluster.coordinator, token)) as crowd,
        Relay(cluster.address) as relay,
    ):
        worker = cluster.add_worker("--coordinator", relay.address)
        worker.stop()
        hellos, most = [], 32

        def is_turned_away():
            """Each dial-back lasts until its deadline, as nobody accepts it."""
            hellos[:] = [each for each in hellos if not each.done()]
            for _ in range(most + 1 - len(hellos)):
                wish = hello_from(address_of(listener))
                hellos.append(crowd.start("Coordinator/Hello", wish, PATIENCE, "unary_unary"))
            return f"admits {most} workers at a time" in worker.log

        is_turned_away()
        wait_until(lambda: any(each.done() for each in hellos), "there is no room")
        worker.start()
        wait_until(is_turned_away, "the worker is turned away")
        connections = relay.connections
        listener.close()
        cluster.await_state(worker, "active")
        # A joiner's new certificate takes one.
        assert relay.connections <= connections + 1


def test_a_connection_that_is_given_up_just_after_its_handshake_is_closed(
    start, listener, tmp_path
):
    cluster = start()
    folder = login(cluster, tmp_path / "slow", "worker")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    tls.set_alpn_protocols(["h2"])
    with ThreadPoolExecutor() as pool:
        hello = pool.submit(
            call, cluster, cluster.coordinator, folder, "Hello", **hello_from(address_of(listener))
        )
        with tls.wrap_socket(listener.accept()[0], server_side=True) as dial_back:
            assert "did not answer" in hello.result().problem
            dial_back.sendall(EMPTY_SETTINGS_FRAME)
            dial_back.settimeout(15)  # unanswered pings would end it in any case, but later
            with contextlib.suppress(ConnectionResetError):
                while dial_back.recv(4096):
                    pass
