"""The README's steps for real machines, on hosts made of network namespaces."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from callers import alternative_names, unpack
from checkpoints import Checkpoint
from harness import PATIENCE, wait_until
from namespaces import Host, Network

pytestmark = pytest.mark.heavy

EXEC = """
import json, sys, muster, numpy
rows, pairs = json.load(sys.stdin)
output = muster.connect().model("tiny").exec(1, numpy.array(rows, numpy.float32), pairs)
print(json.dumps(output.tolist()))
"""


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as network:
        yield network


def start_coordinator(host):
    """Returns the words of the join command that it prints."""
    coordinator = host.start_coordinator("--model-dir", host.home / "models")
    return shlex.split(coordinator.says(r"(?m)^muster-worker .*\n")[0])


def join(host, command, models, *flags):
    return host.start(*(models if word == "DIR" else word for word in command), *flags)


def await_workers(host, expected):
    """`expected` gives the state and address of the worker on each host, by the host's name."""

    def matching():
        workers = {worker["host_name"]: worker for worker in host.status()["workers"]}
        seen = {name: (worker["state"], worker["address"]) for name, worker in workers.items()}
        return seen == expected and workers

    return wait_until(matching, f"the workers are {expected}")


def assert_every_expert_computes(host, checkpoint):
    rows = np.random.default_rng(0).standard_normal((2, checkpoint.hidden), np.float32)
    pairs = [(expert % 2, expert) for expert in range(checkpoint.experts)]
    result = subprocess.run(
        [*host.prefix, sys.executable, "-c", EXEC],
        input=json.dumps([rows.tolist(), pairs]),
        env=host.env,
        stdout=subprocess.PIPE,
        text=True,
        timeout=PATIENCE,
        check=True,
    )
    expected = checkpoint.exec(1, rows, pairs)
    np.testing.assert_allclose(json.loads(result.stdout), expected, atol=1e-5)


def certified_addresses(worker):
    names = alternative_names((worker.state / "cert.pem").read_bytes())
    return {name for name in names if "muster" not in name}


def test_three_hosts_run_a_model_and_one_changes_its_address(network):
    head = Host(network, "head", "10.7.0.1", useless="172.17.0.1")
    # As with Docker's bridge, the useless network is the same one on both hosts.
    left = Host(network, "left", "10.7.0.2", useless="172.17.0.2")
    right = Host(network, "right", "10.7.0.3")
    checkpoint = Checkpoint(head.home / "models/tiny")
    shutil.copytree(checkpoint.path, left.home / "data/a copy")
    shutil.copytree(checkpoint.path, right.home / "disk/deep/v2")
    for host in (left, right):
        host.shell('mount -t tmpfs none "$1"', head.home / "models")

    command = start_coordinator(head)
    assert unpack(command[2]).addresses[0] == "172.17.0.1:7100"
    steady = join(left, command, left.home / "data")
    roaming = join(right, command, right.home / "disk")
    expected = {"left": ("active", "10.7.0.2:7101"), "right": ("active", "10.7.0.3:7101")}
    workers = await_workers(head, expected)
    assert re.search(r"active +10\.7\.0\.2:7101 +left", head.muster("status"))
    assert certified_addresses(steady) == {"10.7.0.2"}

    assert re.search(r"tiny +ready", head.muster("model", "load", "tiny"))
    assert [share["expert_count"] for share in head.status()["models"][0]["shares"]] == [4, 4]
    assert_every_expert_computes(head, checkpoint)

    # With its copy gone, the worker can serve only what it still holds.
    shutil.rmtree(right.home / "disk/deep")
    right.set_address("10.7.0.33")
    moved = await_workers(head, expected | {"right": ("active", "10.7.0.33:7101")})["right"]
    assert (moved["id"], moved["pid"]) == (workers["right"]["id"], roaming.pid)
    assert certified_addresses(roaming) == {"10.7.0.33"}
    wait_until(lambda: head.status()["models"][0]["state"] == "ready", "the model is ready")
    assert_every_expert_computes(head, checkpoint)

    left.muster("login", head.muster("token", "create", "--role", "client"))
    assert_every_expert_computes(left, checkpoint)
    figures = json.loads(left.muster("bench", "exec", "--json"))
    assert figures["direct"]["calls"] > 0
    assert figures["relayed"]["calls"] > 0


def test_a_worker_that_cannot_be_dialled_back_is_pending_until_it_can(network):
    head, hidden = Host(network, "head", "10.7.0.1"), Host(network, "hidden", "10.7.0.2")
    flags = "--advertise", "10.7.0.20"
    worker = join(hidden, start_coordinator(head), hidden.home, *flags)
    wait_until(lambda: "dialled back and failed" in worker.log, "the worker logs the problem")
    await_workers(head, {"hidden": ("pending", "10.7.0.20:7101")})
    assert re.search(r"dialled back and failed.*10\.7\.0\.20:7101", head.muster("status"))
    assert certified_addresses(worker) == set()

    hidden.shell("ip address add 10.7.0.20/24 dev eth0")
    assert await_workers(head, {"hidden": ("active", "10.7.0.20:7101")})["hidden"]["problem"] == ""
    assert certified_addresses(worker) == {"10.7.0.20"}


def test_a_worker_gets_no_reserved_name_even_if_it_answers_there(network):
    head, odd = Host(network, "head", "10.7.0.1"), Host(network, "odd", "10.7.0.2")
    head.know_names("10.7.0.2 coordinator.muster.internal\n")
    flags = "--advertise", "Coordinator.Muster.Internal"
    worker = join(odd, start_coordinator(head), odd.home, *flags)
    assert worker.process.wait(PATIENCE) == 1
    assert "cannot go in a certificate" in worker.log
    names = alternative_names((worker.state / "cert.pem").read_bytes())
    assert not any("coordinator" in name.lower() for name in names)
    assert [entry["state"] for entry in head.status()["workers"]] != ["active"]


def test_a_worker_that_reaches_the_coordinator_by_loopback_still_advertises_an_interface(network):
    """As happens when the first address in its token is slow to answer."""
    head = Host(network, "head", "10.7.0.1")
    flags = "--coordinator", "127.0.0.1:7100,10.7.0.1:7100"
    join(head, start_coordinator(head), head.home, *flags)
    await_workers(head, {"head": ("active", "10.7.0.1:7101")})


def test_a_second_worker_on_a_host_finds_a_port_of_its_own(network):
    host = Host(network, "solo", "10.7.0.1")
    command = start_coordinator(host)
    join(host, command, host.home)
    await_workers(host, {"solo": ("active", "10.7.0.1:7101")})
    join(host, command, host.home, "--state-dir", host.home / "second")

    def active():
        return {
            entry["address"] for entry in host.status()["workers"] if entry["state"] == "active"
        }

    wait_until(lambda: len(active()) == 2, "two workers are active at different addresses")
