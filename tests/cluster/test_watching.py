"""Probes, metrics and logs."""

import contextlib
import json
import os
import pty
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from callers import refusal
from harness import BIN, PATIENCE, free_port, run, wait_until
from watched import HTTP, NAME, busy_cluster, metrics_of, promtool


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    with busy_cluster(tmp_path_factory.mktemp("busy")) as cluster:
        yield cluster


def test_promtool_accepts_both_daemons_metrics(busy):
    for daemon in (busy.coordinator, busy.workers[0]):
        assert promtool("check", "metrics", input=daemon.get("/metrics")[1]) == ""


def test_the_coordinators_metrics_say_what_has_happened(busy):
    worker = busy.workers[0]
    refusal(busy, busy.coordinator, busy.token("client"), "ListTokens")
    denied = "muster_rpc_calls_total", "muster.v1.Coordinator/ListTokens", "PERMISSION_DENIED"
    expected = {
        ("muster_worker_state", worker.id, "active"): 1,
        ("muster_worker_state", worker.id, "dead"): 0,
        ("muster_worker_exec_calls_total", worker.id): 2,
        ("muster_worker_exec_pairs_total", worker.id): 4,
        ("muster_model_state", NAME, "ready"): 1,
        ("muster_model_missing_experts", NAME): 0,
        ("muster_job_ranks", NAME): 2,
        ("muster_run_step", NAME): 5,
        ("muster_run_loss", NAME): 0.2,
        denied: 1,
    }
    wait_until(lambda: expected.items() <= metrics_of(busy.coordinator).items(), "they are counted")
    metrics = metrics_of(busy.coordinator)
    assert metrics["muster_job_waiting_seconds", NAME] > 0
    assert 0 < metrics["muster_model_layer_compute_seconds", NAME] < PATIENCE
    own = metrics_of(worker)
    assert own["muster_exec_pairs_total",] == 4
    expiry = "certificate_expiry_timestamp_seconds"
    assert own[f"muster_{expiry}",] == metrics[f"muster_worker_{expiry}", worker.id] > 0


def test_the_overview_has_each_experts_traffic_and_place_and_the_loss_curve(busy):
    def overview():
        found = json.loads(busy.coordinator.get("/overview.json")[1])
        return found["heat_maps"][0]["traffic"] == [1] * 8 and found

    found = wait_until(overview, "the traffic is counted")
    (heat,), (curve,) = found["heat_maps"], found["loss_curves"]
    assert heat["copies"] == [1] * 8
    assert sorted(heat["holders"]) == [0] * 4 + [1] * 4
    assert curve["steps"] == [1, 2, 3, 4, 5]
    assert curve["losses"] == pytest.approx([1 / step for step in curve["steps"]])


def test_the_port_is_read_only_on_loopback_and_not_for_other_sites(busy):
    coordinator = busy.coordinator
    assert coordinator.http.startswith("127.0.0.1:")
    assert coordinator.get("/livez") == coordinator.get("/readyz") == (200, "ok\n")
    assert coordinator.get("/metrics", method="HEAD") == (200, "")
    assert coordinator.get("/metrics", method="DELETE")[0] == 405
    assert coordinator.get("/../ca-key.pem")[0] == 404
    assert coordinator.get("/", headers={"Host": "localhost:1"})[0] == 200
    assert coordinator.get("/", headers={"Host": "rebound.example"})[0] == 421
    assert busy.workers[0].get("/")[0] == 404


def test_callers_that_stall_or_talk_nonsense_hold_up_neither_others_nor_a_stop(start):
    cluster = start(coordinator_flags=HTTP)
    daemon = cluster.coordinator
    host, port = daemon.http.split(":")
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        body = b"GET /metrics HTTP/1.1\r\nContent-Length: 9\r\n\r\nabc"
        for said in (b"", b"GET /met", b"\xff" * 9999, body, b"GET /metrics HTTP/1.0\r\n\r\n"):
            stack.enter_context(socket.create_connection((host, port))).sendall(said)
        assert set(pool.map(daemon.get, ["/readyz"] * 50)) == {(200, "ok\n")}
        for _ in range(200):
            pool.submit(daemon.get, "/overview.json")
        daemon.stop()


def test_a_worker_is_alive_before_it_can_join_and_ready_only_while_it_has(start):
    cluster = start()
    token = cluster.token("worker")
    cluster.coordinator.stop()
    worker = cluster.add_worker(*HTTP, wait=False, token=token)
    assert worker.get("/livez")[0] == worker.get("/metrics")[0] == 200
    assert worker.get("/readyz") == (503, "it has not joined yet\n")
    cluster.restart_coordinator()
    wait_until(lambda: worker.get("/readyz")[0] == 200, "it is ready")
    cluster.coordinator.stop()
    wait_until(lambda: "cannot reach the coordinator" in worker.get("/readyz")[1], "it is not")


def test_a_worker_that_cannot_load_its_share_is_not_ready(start, checkpoint):
    cluster = start(1, worker_flags=[*HTTP, "--cache-size", "0"])
    cluster.muster("model", "load", "tiny")
    (worker,) = cluster.workers
    worker.stop()
    checkpoint.path.rename(checkpoint.path.parent.with_name("away"))
    worker.start()
    cluster.await_state(worker, "active")
    wait_until(lambda: "loading its experts" in worker.get("/readyz")[1], "it says why")


def test_a_new_worker_is_ready_only_once_it_has_its_share(start, checkpoint):
    cluster = start(1)
    cluster.muster("model", "load", "tiny")
    worker = cluster.add_worker(*HTTP, wait=False)
    wait_until(lambda: worker.get("/readyz")[0] == 200, "it is ready", pause=0)
    assert metrics_of(worker)["muster_expert_bytes",] > 0


@pytest.mark.parametrize("program", ["muster-coordinator", "muster-worker"])
def test_a_bad_http_address_is_refused_at_the_start(busy, tmp_path, program):
    place = ["--state-dir", tmp_path, "--listen", "127.0.0.1:0"]
    for address, cause in ((busy.coordinator.http, "another with --http"), ("a", "needs a port")):
        assert cause in run(program, *place, "--http", address, env=busy.base_env).stderr


def test_dev_serves_the_page(cluster):
    port = free_port()
    fetch = ["curl", "-fsS", "--noproxy", "*", f"http://127.0.0.1:{port}/"]
    result = cluster.muster("dev", "--workers", 1, "--http", port, "--", *fetch)
    assert f"http://127.0.0.1:{port}" in result.stderr
    assert "<title>Muster</title>" in result.stdout


def test_a_log_in_a_file_is_json_and_names_stay_text(busy):
    def logged(daemon):
        return [line for line in daemon.log.splitlines() if not line.startswith("muster-worker")]

    for daemon in (busy.coordinator, busy.workers[0]):
        entries = map(json.loads, logged(daemon))
        assert {tuple(entry) for entry in entries} == {("time", "level", "source", "message")}
    assert any(NAME in json.loads(line)["message"] for line in logged(busy.coordinator))


@pytest.mark.parametrize(("flags", "start_of_line"), [([], "20"), (["--log-format", "json"], "{")])
def test_a_log_on_a_terminal_is_text_unless_told(cluster, tmp_path, flags, start_of_line):
    ours, theirs = pty.openpty()
    command = [BIN / "muster-coordinator", "--state-dir", tmp_path, "--listen", "127.0.0.1:0"]
    with (
        open(ours) as terminal,
        subprocess.Popen(
            [*command, *flags], env=cluster.base_env, stdout=subprocess.DEVNULL, stderr=theirs
        ) as process,
    ):
        os.close(theirs)
        line = terminal.readline()
        process.kill()
    assert re.match(f"{re.escape(start_of_line)}.*listening at", line)
