"""Model.exec against numpy, at its edges and with peers that fail."""

import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import muster
from checkpoints import Checkpoint
from harness import wait_until

PAIRS = [(0, 1), (2, 3), (0, 0), (2, 3)]


@pytest.fixture
def model(cluster, checkpoint):
    return cluster.load_model(checkpoint.path)


def assert_close(got, expected, tolerance=1e-5):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, atol=tolerance * np.abs(expected).max())


def test_each_pair_gives_a_row(model, checkpoint, rows):
    out = model.exec(1, rows, PAIRS)
    assert out.dtype == np.float32
    assert out.flags.writeable
    assert_close(out, checkpoint.exec(1, rows, PAIRS))


def test_weights_give_each_rows_sum(model, checkpoint, rows):
    weights = [0.5, -2, 1, 0.25]
    out = model.exec(1, rows, PAIRS, weights=weights)
    assert_close(out, checkpoint.exec(1, rows, PAIRS, weights))
    assert not out[1].any()


def test_float16_comes_back_as_float16(model, checkpoint, rows):
    rows = rows.astype(np.float16)
    out = model.exec(0, rows, PAIRS)
    assert out.dtype == np.float16
    assert_close(out, checkpoint.exec(0, rows.astype(np.float32), PAIRS), 2**-10)


def test_uint16_is_taken_as_bfloat16(model, checkpoint, rows):
    bits = (rows.view(np.uint32) >> 16).astype(np.uint16)
    out = model.exec(0, bits, PAIRS)
    assert out.dtype == np.uint16
    values, got = ((array.astype(np.uint32) << 16).view(np.float32) for array in (bits, out))
    assert_close(got, checkpoint.exec(0, values, PAIRS), 2**-7)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(array.dtype.newbyteorder()),
    ],
    ids=["columns first", "strided", "backwards", "other byte order"],
)
def test_the_layout_in_memory_does_not_matter(arrange, model, rows):
    arrays = rows, np.array(PAIRS), np.float32([1, 2, 3, 4])
    np.testing.assert_array_equal(model.exec(0, *map(arrange, arrays)), model.exec(0, *arrays))


def test_no_rows_or_no_pairs_is_a_success(model, rows):
    assert model.exec(0, rows[:0], []).shape == (0, model.hidden_size)
    assert model.exec(0, rows[:0], [], weights=[]).shape == (0, model.hidden_size)
    assert model.exec(0, rows, []).shape == (0, model.hidden_size)
    np.testing.assert_array_equal(model.exec(0, rows, [], weights=[]), np.zeros_like(rows))


def test_messages_may_be_larger_than_grpcs_default(model, rows):
    copies = (6 << 20) // rows.nbytes
    many = np.tile(rows, (copies, 1))
    out = model.exec(0, many, np.stack([np.arange(len(many)), np.ones(len(many), int)], axis=1))
    assert_close(out, np.tile(model.exec(0, rows, [(i, 1) for i in range(len(rows))]), (copies, 1)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer": -1}, "layer -1 is out of range"),
        ({"layer": 1.0}, "layer must be an integer"),
        ({"layer": 99}, "no layer 99"),
        ({"rows": np.zeros((3, 8))}, "rows are float64"),
        ({"rows": np.zeros((3, 8), np.int32)}, "rows are int32"),
        ({"rows": np.zeros(8, np.float32)}, r"shape \(rows, hidden size\), not \(8,\)"),
        ({"rows": np.zeros((3, 7), np.float32)}, "7 values each"),
        ({"pairs": [(0, 1), (-1, 0)]}, "pair 1: row -1 is out of range"),
        ({"pairs": [(0, 2**32)]}, "expert 4294967296 is out of range"),
        ({"pairs": [(0, 2**70)]}, "integers"),
        ({"pairs": [(0, 99)]}, "no expert 99"),
        ({"pairs": [(99, 0)]}, "row 99"),
        ({"pairs": [(0, 1.5)]}, "integers"),
        ({"pairs": [0, 1]}, r"shape \(pairs, 2\)"),
        ({"pairs": [(0, 1), (0,)]}, "pairs"),
        ({"weights": [1]}, "1 weights for 4 pairs"),
        ({"weights": list("abcd")}, "real numbers"),
        ({"timeout": 0}, "timeout must be a positive number"),
    ],
)
def test_a_mistake_names_its_cause_and_spoils_nothing(change, cause, model, rows):
    good = {"layer": 0, "rows": rows, "pairs": PAIRS}
    before = model.exec(**good)
    with pytest.raises(muster.InvalidArgumentError, match=cause) as caught:
        model.exec(**good | change)
    assert caught.value.code is grpc.StatusCode.INVALID_ARGUMENT
    np.testing.assert_array_equal(model.exec(**good), before)


def test_too_many_pairs_are_refused(model, rows):
    with pytest.raises(muster.ResourceExhaustedError, match="limit"):
        model.exec(0, rows, np.zeros((2**22 + 1, 2), np.uint8))


def test_each_thread_gets_its_own_answers(model, checkpoint, rows):
    def check(turn):
        scaled, pairs = rows * (1 + turn / 100), PAIRS * (1 + turn % 7)
        assert_close(model.exec(turn % 2, scaled, pairs), checkpoint.exec(turn % 2, scaled, pairs))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(200)))


def test_a_name_given_to_another_checkpoint_is_noticed(cluster, model, rows, folder):
    cluster.unload_model(model.name)
    with pytest.raises(muster.NotFoundError):
        model.exec(0, rows, PAIRS)
    cluster.load_model(Checkpoint(folder / "other", seed=7).path, model.name)
    with pytest.raises(muster.FailedPreconditionError, match="is now the checkpoint"):
        model.exec(0, rows, PAIRS)


def test_a_frozen_coordinator_is_late_and_its_late_reply_is_dropped(
    cluster, model, checkpoint, rows, frozen
):
    model.exec(0, rows, PAIRS)
    with (
        frozen(cluster.status()["coordinator"]["pid"]),
        pytest.raises(muster.DeadlineExceededError, match=r"coordinator .* within 0.2 s"),
    ):
        model.exec(0, rows, PAIRS, timeout=0.2)
    assert_close(model.exec(1, rows, PAIRS), checkpoint.exec(1, rows, PAIRS))


def test_a_frozen_worker_is_named_by_the_deadline(cluster, model, rows, frozen):
    worker = cluster.status()["workers"][0]
    everyone = [(0, expert) for expert in range(model.experts_per_layer)]
    with frozen(worker["pid"]), pytest.raises(muster.MusterError, match=worker["id"]):
        model.exec(0, rows, everyone, timeout=2)


def test_closing_ends_a_call_that_waits(cluster, model, rows, frozen):
    with frozen(cluster.status()["coordinator"]["pid"]), ThreadPoolExecutor() as pool:
        call = pool.submit(model.exec, 0, rows, PAIRS)
        wait_until(exec_threads, "the call is on its way")
        cluster.close()
        with pytest.raises(muster.MusterError, match="has been closed"):
            call.result()
    for later in (cluster.status, lambda: model.exec(0, rows, PAIRS)):
        with pytest.raises(muster.MusterError, match="has been closed"):
            later()


def exec_threads():
    return {thread for thread in threading.enumerate() if thread.name == "muster-exec"}


def test_a_forgotten_connection_leaves_no_thread(cluster, checkpoint, rows):
    before = exec_threads()
    model = muster.connect().load_model(checkpoint.path)
    model.exec(0, rows, PAIRS)
    (thread,) = exec_threads() - before
    del model
    gc.collect()
    thread.join()


PROGRAM = """
import os, signal, sys
import numpy as np
import muster

cluster = muster.connect()
(model,) = cluster.models()
rows = np.zeros((1, model.hidden_size), np.float32)
model.exec(0, rows, [(0, 0)])
assert "torch" not in sys.modules
"""


# What lets go of a frozen peer, which would take 20 s.
HASTE = """
from muster import _channel
options = dict(_channel._OPTIONS)
options["grpc.keepalive_timeout_ms"] //= 5
_channel._OPTIONS = options.items()
"""


def run_program(ending, opening=""):
    command = [sys.executable, "-c", opening + PROGRAM + ending]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_program_that_never_closes_exits_quietly(model):
    result = run_program("")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_program_exits_while_its_peer_is_frozen(cluster, model):
    pid = cluster.status()["coordinator"]["pid"]
    try:
        result = run_program(
            f"os.kill({pid}, signal.SIGSTOP)\n"
            "model.exec(0, rows.repeat(200_000, 0), [], timeout=0.2)",
            HASTE,
        )
    finally:
        os.kill(pid, signal.SIGCONT)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("muster.DeadlineExceededError")


def test_a_forked_child_is_told_to_connect_for_itself(model):
    result = run_program("os.wait() if os.fork() else model.exec(0, rows, [])")
    assert "does not survive fork()" in result.stderr


def test_calls_wait_for_a_coordinator_that_restarts(
    private_daemons, private_cluster, checkpoint, rows
):
    model = private_cluster.load_model(checkpoint.path)
    before = model.exec(0, rows, PAIRS)
    private_daemons.coordinator.kill()
    with pytest.raises(muster.UnavailableError, match="cannot reach the coordinator"):
        model.exec(0, rows, PAIRS, timeout=1)
    with ThreadPoolExecutor() as pool:
        output, models = (
            pool.submit(model.exec, 0, rows, PAIRS),
            pool.submit(private_cluster.models),
        )
        private_daemons.restart_coordinator()
        np.testing.assert_array_equal(output.result(), before)
        assert [each.name for each in models.result()] == [model.name]
