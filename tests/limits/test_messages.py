"""The limits on listeners and shared memory."""

import mmap
import re
from pathlib import Path

import pytest

from c_peers import start_peer
from harness import PATIENCE, wait_until
from limits.caps import capped
from limits.page import KIB, tries
from muster._peers.passport import Passport


@pytest.fixture
def peer(cluster, admin, stack, tmp_path):
    """Starts a rank of a job that is named as the test's folder is."""
    admin("CreateJob", settings={"name": tmp_path.name, "world_size": 2})

    def start(*ranks):
        env = cluster.env | {"MUSTER_SHARED_MEMORY": "1"}
        started = start_peer(tmp_path, env, tmp_path.name, *ranks, timeout=600, prefix=capped())
        return stack.enter_context(started)

    return start


@tries("Peers of one listener", "4,096")
def test_a_listener_takes_only_so_many_peers(admin, peer, connect, tmp_path, limit):
    peer(0)
    passport = Passport(admin.channel, tmp_path.name, 1, "", PATIENCE)
    (tmp_path / "cert.pem").write_bytes(passport.credentials.certificate)
    (tmp_path / "key.pem").write_bytes(passport.credentials.key)
    address = wait_until(lambda: passport.find(0)[0], "it listens").partition("@")[2]

    def greet(count):
        peers = connect(address, tmp_path, window=KIB)
        return peers.answered([peers.open("Peer/Talk", end=False) for _ in range(count)])

    assert not any(call.ended for _ in range(8) for call in greet(limit // 8))
    assert greet(1)[0].failed_with(f"at most {limit} peers")


@tries("Shared memory", "2 MiB")
def test_an_endpoint_shares_only_so_much_memory(peer, limit):
    peer(0)
    caller = peer(1, 0)
    caller.says("rank 0: shared memory")
    maps = Path(f"/proc/{caller.process.pid}/maps").read_text()
    ((start, end),) = re.findall(r"(?m)^(\w+)-(\w+) .*memfd:muster", maps)
    assert limit <= int(end, 16) - int(start, 16) <= limit + mmap.PAGESIZE  # with the rings' heads
