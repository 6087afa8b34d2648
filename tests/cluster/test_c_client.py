"""libmuster, from C programs."""

import contextlib
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from grpc import StatusCode

from harness import BIN, PATIENCE, run

CODES = {code.value[0]: code.name for code in StatusCode}


@contextlib.contextmanager
def c_client(cluster, path):
    """Gives a function that has tests/cluster/c_client.c make a call."""
    command = [BIN / "test-c-client", "tiny", path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=cluster.env, text=True, **pipes) as program:

        def ask(*words):
            print(*words, file=program.stdin, flush=True)
            code, _, rest = program.stdout.readline().partition(" ")
            return CODES[int(code)], rest

        def call(layer, experts, timeout=PATIENCE):
            return ask(layer, int(timeout * 1000), *experts)

        call.ask = ask
        yield call
    assert program.returncode == 0


def assert_right(call, checkpoint):
    code, numbers = call(1, range(4))
    assert code == "OK", numbers
    expected = checkpoint.exec(1, np.ones((1, 32)), [(0, e) for e in range(4)], [1] * 4)
    np.testing.assert_allclose(np.array(numbers.split(), float), expected[0], atol=1e-5)


@pytest.fixture
def cluster(start, checkpoint):
    cluster = start(2, coordinator_flags=["--heartbeat-timeout", "1m"])
    cluster.muster("model", "load", "tiny")
    return cluster


def test_the_example_loads_a_model_and_prints_a_weighted_sum(start, checkpoint):
    cluster = start(2)
    result = run("example-exec", checkpoint.path, env=cluster.env)
    expected = checkpoint.exec(0, np.ones((1, 32)), [(0, 0), (0, 3)], [0.75, 0.25])
    np.testing.assert_allclose(np.array(result.stdout.split(), float), expected[0], atol=1e-4)
    assert "absent" in run("example-exec", "absent", env=cluster.env).stderr


@pytest.mark.parametrize("path", ["direct", "relayed"])
def test_a_client_outlives_bad_input_a_freeze_and_a_move(cluster, checkpoint, path):
    worker = cluster.workers[0]
    with c_client(cluster, path) as call:
        assert_right(call, checkpoint)
        assert call(0, [9]) == (
            "INVALID_ARGUMENT",
            "layer 0 has no expert 9: it has experts 0 to 3\n",
        )

        worker.freeze()
        code, message = call(0, range(4), timeout=1)
        assert code == "DEADLINE_EXCEEDED"
        assert worker.id in message
        worker.thaw()
        assert_right(call, checkpoint)

        worker.stop(signal.SIGINT)  # which hands nothing over
        code, message = call(0, range(4))
        assert code == "UNAVAILABLE"
        assert worker.id in message
        worker.start()
        cluster.await_model("tiny", "ready")
        assert_right(call, checkpoint)


def test_a_direct_client_goes_on_without_the_coordinator(cluster, checkpoint):
    with c_client(cluster, "direct") as call:
        assert_right(call, checkpoint)
        cluster.coordinator.kill()
        assert_right(call, checkpoint)


def test_a_stream_that_died_unnoticed_costs_no_call(cluster, checkpoint):
    with c_client(cluster, "relayed") as call:
        assert_right(call, checkpoint)
        cluster.coordinator.kill()
        cluster.restart_coordinator()
        cluster.await_model("tiny", "ready")
        assert_right(call, checkpoint)


def test_a_short_call_waits_out_a_restart_of_the_coordinator(cluster, checkpoint):
    with c_client(cluster, "direct") as call, ThreadPoolExecutor() as pool:
        assert_right(call, checkpoint)
        cluster.coordinator.kill()
        opening = pool.submit(call.ask, "open", "tiny")
        assert not wait([opening], 0.5).done, opening.result()
        cluster.restart_coordinator()
        assert opening.result() == ("OK", "\n")


def test_the_exec_benchmark_times_both_paths(cluster):
    lines = cluster.muster("bench", "exec", "--rows", 3).stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == [
        "Through the coordinator",
        "Straight to the workers",
    ]
    assert all(float(line.split()[-8]) > 0 for line in lines)
