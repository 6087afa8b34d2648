"""Many callers on one worker: batching, long calls beside short ones, and cancelling."""

import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import muster
from checkpoints import Checkpoint
from harness import Cluster, wait_until
from raw import call
from serving import counters

HIDDEN = 512


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    """Its worker is slow, and knows it, so that a long call takes many slices."""
    folder = tmp_path_factory.mktemp("models")
    with Cluster(tmp_path_factory.mktemp("cluster"), 0, folder) as daemons:
        daemons.checkpoint = Checkpoint(folder / "tiny", experts=8, hidden=HIDDEN, inner=512)
        daemons.add_worker("--threads", 1, "--speed", "1G")
        daemons.muster("model", "load", "tiny")
        yield daemons


@pytest.fixture
def model(daemons):
    with muster.connect(credentials=daemons.credentials) as admin:
        yield admin.model("tiny")


def some_call(seed, count, dtype=np.float32):
    random = np.random.default_rng(seed)
    rows = random.standard_normal((count, HIDDEN), np.float32).astype(dtype)
    pairs = [(row, expert) for row in range(count) for expert in random.permutation(8)[:3]]
    return rows, pairs, random.random(len(pairs))


def long_call():
    """Minutes of work."""
    return np.ones((4, HIDDEN), np.float32), np.zeros((4_000_000, 2), np.uint8), np.ones(4_000_000)


def queued(daemons):
    return call(daemons, daemons.workers[0], "Hello").worker.usage.queued_calls


def test_calls_that_are_batched_keep_the_bits_that_they_have_alone(daemons, model):
    def make(seed):
        rows, pairs, weights = some_call(seed, 1 + seed % 3, np.float16 if seed % 5 == 0 else "f")
        weights = None if seed % 7 == 0 else weights
        return model.exec(seed % 4 // 3, rows, pairs, weights, ordered=seed % 6 == 1).tobytes()

    alone = list(map(make, range(48)))
    before = counters(daemons, daemons.workers[0]).batched_calls
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(make, list(range(48)) * 3)) == alone * 3
    assert counters(daemons, daemons.workers[0]).batched_calls > before


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_call_in_slices_gives_each_row_the_bits_that_it_has_alone(daemons, model, dtype):
    rows, pairs, weights = some_call(0, 400, dtype)
    whole, each = model.exec(0, rows, pairs, weights), model.exec(0, rows, pairs)
    for row in (0, 199, 399):
        own = slice(3 * row, 3 * row + 3)
        alone = rows[row : row + 1], [(0, expert) for _, expert in pairs[own]]
        assert whole[row].tobytes() == model.exec(0, *alone, weights[own]).tobytes()
        assert each[own].tobytes() == model.exec(0, *alone).tobytes()
        expected = daemons.checkpoint.exec(0, *alone, weights[own])[0]
        np.testing.assert_allclose(whole[row], expected, atol=5e-3)


def test_short_calls_pass_a_long_one_whose_work_stops_when_its_caller_leaves(daemons, model):
    with muster.connect(credentials=daemons.credentials) as other, ThreadPoolExecutor() as pool:
        long = pool.submit(other.model("tiny").exec, 0, *long_call(), timeout=600)
        wait_until(lambda: queued(daemons) == 1, "the long call runs")
        for seed in range(10):
            model.exec(1, *some_call(seed, 1), timeout=20)
        assert not long.done()
        other.close()
        wait_until(lambda: queued(daemons) == 0, "the work has stopped")


def test_a_full_queue_refuses_a_call_and_empties_when_its_callers_leave(daemons, model):
    rows, pairs = np.ones((1, HIDDEN), np.float32), np.zeros((250_000, 2), np.uint8)  # 512 MB out
    worker, token = daemons.workers[0], daemons.token("client")
    with contextlib.ExitStack() as stack:
        for count in range(5):
            wait_until(lambda: queued(daemons) == count, "the calls are queued")  # noqa: B023
            client = stack.enter_context(muster.WorkerClient("127.0.0.1", worker.port, token))
            client.exec_async(0, rows, pairs, model="tiny")
        with pytest.raises(muster.ResourceExhaustedError, match=r"queue is full.*2.00 GiB"):
            client.exec_wait()
    wait_until(lambda: queued(daemons) == 0, "the work has stopped")
    assert model.exec(0, *some_call(0, 1)).shape == (1, HIDDEN)


def test_an_interrupted_call_stops_its_work_and_the_connection_goes_on(daemons, model):
    def interrupt():
        wait_until(lambda: queued(daemons) == 1, "the long call runs")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        model.exec(0, *long_call(), timeout=600)
    wait_until(lambda: queued(daemons) == 0, "the work has stopped")
    assert model.exec(0, *some_call(0, 1)).shape == (1, HIDDEN)
