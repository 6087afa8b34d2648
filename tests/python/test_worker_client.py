"""WorkerClient against a real worker."""

import os
import signal

import numpy as np
import pytest

import muster
from checkpoints import Checkpoint

PAIRS = [(0, 1), (2, 3), (1, 1)]


@pytest.fixture
def connect(private_cluster):
    """Connects to the only worker of a cluster that has one checkpoint."""
    (worker,) = private_cluster.status()["workers"]
    host, port = worker["address"].rsplit(":", 1)
    clients = []

    def connect(role="admin", model_type="mixtral", timeout=30, name=None):
        token = private_cluster.create_token(role)
        clients.append(muster.WorkerClient(host, int(port), token, model_type, timeout, name))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def worker(connect):
    client = connect(name="left")
    client.load({0: [1, 3], 1: range(4)})
    return client


def test_it_says_what_it_is_and_answers_pings(connect, private_cluster):
    client = connect()
    (listed,) = private_cluster.status()["workers"]
    assert (client.info["id"], client.info["pid"]) == (listed["id"], listed["pid"])
    assert client.info["hardware"]["cores"] >= 1
    assert "mixtral" in client.info["model_types"]
    assert client.stats()["name"] == listed["id"]
    assert [milliseconds > 0 for milliseconds in client.ping(3)] == [True] * 3


def test_a_family_that_it_cannot_compute_is_refused(connect):
    with pytest.raises(muster.MusterError, match=r"llama.*mixtral|mixtral.*llama"):
        connect(model_type="llama")


def test_loads_add_up(connect, checkpoint):
    client = connect()
    first = client.load({"0": np.array([1, 3])})
    second = client.load({1: [2]})
    assert (first["expert_count"], second["expert_count"]) == (2, 3)
    assert second["bytes"] == first["bytes"] * 3 / 2 > 0
    assert second["name"] == checkpoint.path.name
    assert second["seconds"] > 0
    for wrong in ([0, 1], {0: 1}, {0: [-1]}, {0: [99]}):
        with pytest.raises(muster.InvalidArgumentError):
            client.load(wrong)


def test_calls_in_flight_come_back_in_order_with_their_own_errors(worker, checkpoint, rows):
    scratch = rows.copy()
    worker.exec_async(0, scratch, PAIRS * 2000, "f32")
    scratch[:] = 0
    worker.exec_async(0, rows, [(0, 2)], "f32")
    worker.exec_async(1, rows, PAIRS, weights=[1, 2, 3])

    out, header = worker.exec_wait()
    np.testing.assert_allclose(out[-3:], checkpoint.exec(0, rows, PAIRS), atol=1e-4)
    assert (header["layer"], header["dtype"], header["shape"]) == (0, "float32", out.shape)
    assert 0 < header["compute_seconds"] < header["wall_seconds"]
    with pytest.raises(muster.MusterError, match="expert 2"):
        worker.exec_wait()
    out, _ = worker.exec_wait()
    np.testing.assert_allclose(out, checkpoint.exec(1, rows, PAIRS, [1, 2, 3]), atol=1e-4)
    with pytest.raises(muster.FailedPreconditionError, match="no call is in flight"):
        worker.exec_wait()


def test_dtype_is_the_width_on_the_wire(worker, rows):
    def run(given, dtype):
        worker.exec_async(0, given, PAIRS, dtype)
        return worker.exec_wait()[0]

    bits = (rows.view(np.uint32) >> 16).astype(np.uint16) | 1
    just_below = ((bits.astype(np.uint32) << 16) - 0x7FFF).view(np.float32)  # rounds up to `bits`
    widened = (run(bits, "bfloat16").astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_array_equal(run(just_below, "bf16"), widened, strict=True)
    halves = run(rows.astype(np.float16), None).astype(np.float64)
    np.testing.assert_array_equal(run(rows.astype(np.float64), np.float16), halves, strict=True)
    with pytest.raises(muster.InvalidArgumentError, match="not int8"):
        run(rows, "int8")

    stats = worker.stats()
    assert stats.pop("wall_seconds") > 0
    assert stats == {
        "name": "left",
        "calls": 4,
        "rows": 4 * len(rows),
        "pairs": 4 * len(PAIRS),
        "bytes_sent": 4 * rows.size * 2,
        "bytes_received": 4 * len(PAIRS) * rows.shape[1] * 2,
    }


def test_a_client_may_run_but_not_load(worker, connect, checkpoint, rows, folder):
    other = Checkpoint(folder / "other", seed=7)
    client = connect("client")
    with pytest.raises(muster.PermissionDeniedError):
        client.load({0: [0]})
    worker.load({0: [1, 3]}, path=other.path, model="second")
    for model, source in ((None, checkpoint), ("second", other)):
        client.exec_async(0, rows, PAIRS, model=model)
        np.testing.assert_allclose(client.exec_wait()[0], source.exec(0, rows, PAIRS), atol=1e-4)


def test_a_frozen_worker_is_late(worker, connect, rows, frozen):
    hasty = connect(timeout=1)
    with frozen(hasty.info["pid"]):
        hasty.exec_async(0, rows, PAIRS)
        for wait in (hasty.ping, hasty.exec_wait):
            with pytest.raises(muster.DeadlineExceededError, match=r"worker at .* within 1 s"):
                wait()


def test_a_killed_worker_fails_every_call_in_flight(worker, rows):
    os.kill(worker.info["pid"], signal.SIGSTOP)
    for _ in range(3):
        worker.exec_async(0, rows, PAIRS)
    os.kill(worker.info["pid"], signal.SIGKILL)
    for _ in range(3):
        with pytest.raises(muster.UnavailableError, match="cannot reach the worker"):
            worker.exec_wait()
