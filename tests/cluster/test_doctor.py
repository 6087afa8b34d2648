"""`muster doctor`, on clusters that really have each trouble."""

import json

import pytest

from callers import call, hello_from, login
from harness import free_port, wait_until
from machine import shifted_clock
from relay import Relay


def findings(cluster, *flags, env=None):
    """By check and subject."""
    result = cluster.muster("doctor", "--json", *flags, check=False, env=env)
    found = {(f["check"], f["subject"]): f for f in json.loads(result.stdout)["findings"]}
    assert (result.returncode == 0) == (not found), result.stderr
    return found


def but_links(found):
    """Other tests may make any link slow."""
    return {key for key in found if key[0] != "link"}


def test_a_sound_cluster_has_no_trouble(start, checkpoint):
    cluster = start(2, coordinator_flags=["--certificate-lifetime", "1h"])
    cluster.muster("model", "load", "tiny")
    result = wait_until(
        lambda: (r := cluster.muster("doctor", check=False)).returncode == 0 and r, "all is well"
    )
    assert result.stdout == "Found no trouble with the coordinator or its 2 workers.\n"


def test_an_address_that_nobody_reaches_is_found(start, closed_address):
    cluster = start()
    worker = cluster.add_worker("--advertise", closed_address, wait=False)
    wait_until(lambda: "dialled back" in worker.log, "it has been dialled")
    result = cluster.muster("doctor", check=False)
    assert result.returncode == 1
    assert f"it advertises {closed_address}" in result.stdout
    assert "To mend it: restart it with --advertise" in result.stdout


def test_an_address_that_only_the_coordinator_has_reached_is_found(start):
    cluster = start()
    port = free_port()
    with Relay(f"127.0.0.1:{port}") as relay:
        worker = cluster.add_worker("--listen", f"127.0.0.1:{port}", "--advertise", relay.address)
    trouble = findings(cluster)["address", worker.id]["trouble"]
    assert "this machine cannot reach" in trouble


def test_a_name_that_the_certificate_lacks_is_found_and_san_mends_it(start):
    cluster = start()
    with Relay(cluster.address, "127.0.0.2") as relay:
        finding = findings(cluster, "--address", relay.address)["name", "the coordinator"]
        assert "does not name 127.0.0.2" in finding["trouble"]
        assert "--san" in finding["remedy"]
        cluster.coordinator.stop()
        cluster.coordinator.arguments += ["--san", "127.0.0.2"]
        cluster.restart_coordinator()
        assert findings(cluster, "--address", relay.address) == {}


@pytest.mark.heavy
def test_clocks_that_differ_are_found(start):
    cluster = start()
    cluster.base_env |= shifted_clock(90)
    worker = cluster.add_worker()
    found = findings(cluster, env=cluster.env | shifted_clock(-600))
    assert but_links(found) == {("clock", worker.id), ("clock", "this machine")}
    assert "90 s ahead of" in found["clock", worker.id]["trouble"]
    assert "600 s behind" in found["clock", "this machine"]["trouble"]


def test_slow_links_are_found_both_ways(start):
    cluster = start()
    port = free_port()
    with Relay(cluster.address) as up, Relay(f"127.0.0.1:{port}") as down:
        up.delay = down.delay = 0.01
        far = cluster.add_worker("--coordinator", up.address)
        thin = cluster.add_worker("--listen", f"127.0.0.1:{port}", "--advertise", down.address)

        def troubles():
            found = json.loads(cluster.muster("doctor", "--json", check=False).stdout)["findings"]
            return "\n".join(f"{each['subject']}: {each['trouble']}" for each in found)

        wait_until(
            lambda: f"{far.id}: a round trip to the coordinator takes" in troubles(), "found"
        )
        assert f"{thin.id}: from this machine a round trip takes" in troubles()


def test_a_worker_of_another_release_is_found(start, tmp_path):
    cluster = start()
    folder = login(cluster, tmp_path / "login", "worker")
    place = cluster, cluster.coordinator, folder
    reply = call(*place, "Hello", release="0.0.7", **hello_from(cluster.address))
    assert "runs Muster 0.0.7" in findings(cluster)["version", reply.worker_id]["trouble"]


def test_a_lost_worker_and_its_model_are_found(start, checkpoint):
    cluster = start(1, coordinator_flags=["--heartbeat-timeout", "1"])
    cluster.muster("model", "load", "tiny")
    (worker,) = cluster.workers
    worker.kill()
    cluster.await_model("tiny", "degraded")
    found = findings(cluster)
    assert found.keys() == {("absent", worker.id), ("model", "tiny")}
    assert "8 experts have none" in found["model", "tiny"]["trouble"]


def test_a_coordinator_that_is_down_is_a_finding_too(cluster, closed_address):
    result = cluster.muster("doctor", "--address", closed_address, check=False)
    assert result.returncode == 4
    assert "connection refused" in result.stdout
    assert "check that muster-coordinator is running" in result.stdout
