"""Runs and trainers on numpy arrays, against a real coordinator."""

import gc
import logging
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

import muster
from harness import Cluster, wait_until
from muster._training.compression import Compressor
from relay import Relay

PART = 262_144
# A step subtracts the mean push from the weights.
PLAIN = {"optimizer": "sgd", "learning_rate": 1, "lr_min": 1, "momentum": 0}
ZEROS = {"w": np.zeros(4, np.float32)}
ONES = {"w": np.ones(4, np.float32)}

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def cluster(cluster_of):
    cluster = cluster_of(0)
    yield cluster
    for run in cluster.runs():
        run.delete()


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def states(run):
    return [trainer["state"] for trainer in run.status()["trainers"]]


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, name, strict=True)


@pytest.mark.parametrize("source", ["file", "mapping", "trainer"])
def test_a_run_hands_out_the_weights_that_it_was_given(cluster, tmp_path, source):
    weights = {
        "big": noise(0, 3, PART // 2 + 1).T,
        "étape": np.array(7),
        "flags": np.array([True, False, True]),
        "none": np.zeros((0, 2), np.float32),
        "swapped": noise(1, 5).astype(">f2"),
        "table": np.arange(PART + 3, dtype=np.int32),
    }
    save_file({k: v.copy() for k, v in weights.items()}, path := tmp_path / "my weights")
    cluster.create_run("r", {"file": path, "mapping": weights, "trainer": None}[source])
    with cluster.trainer("r", weights if source == "trainer" else None) as trainer:
        pulled = trainer.pull().weights
        assert trainer.buffers == {"étape", "flags", "table"}
    assert_same(pulled, weights | {"swapped": weights["swapped"].astype(np.float32)})


def test_a_run_goes_through_its_life(cluster):
    run = cluster.create_run("r", ZEROS, **PLAIN, min_workers=2, compression="fp16")
    assert [found.name for found in cluster.runs()] == [cluster.run().name] == ["r"]
    assert run.status()["settings"]["compression"] == "fp16"
    with cluster.trainer("r", name="ann", profile={"max_batch_size": 5}) as trainer:
        with pytest.raises(muster.DeadlineExceededError, match=r"waiting at step 0 .*1 more"):
            run.wait(timeout=0.01)
        assert run.start()["state"] == "running"
        assert trainer.pull().batch_size == 5
        saved = run.checkpoint()["last_checkpoint"]
        assert run.pause()["state"] == "paused"
        assert run.resume()["state"] == "running"
        assert run.load(saved)["step"] == 0
        assert run.finish()["state"] == "finished"
        assert trainer.pull().finished
        (entry,) = run.wait()["trainers"]
        assert entry["name"] == "ann"
        assert 0 < entry["profile"]["cores"] <= os.cpu_count()
        assert entry["profile"]["memory_bytes"] > 1 << 20
        run.delete()
        with pytest.raises(muster.NotFoundError):
            trainer.pull()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lerning_rate": 1}, "'lerning_rate' is not a setting: did you mean 'learning_rate'"),
        ({"optimizer": "lion"}, "optimizer must be adamw, sgd, fedavg, fedadam, not 'lion'"),
        ({"total_steps": -1}, "total_steps cannot be -1"),
        ({"learning_rate": 0}, "learning_rate must be above 0"),
        ({"config": {"a": [1]}}, "the config's 'a' must be"),
        ({"weights": [np.ones(1)]}, "not be a list"),
        ({"weights": {"w": np.ones(1, complex)}}, "'w' is of complex128"),
        ({"weights": {"w": np.array([np.nan])}}, "'w'"),
        ({"weights": os.devnull}, "empty file"),
    ],
)
def test_a_bad_run_is_refused_with_the_cause(cluster, arguments, message):
    with pytest.raises(muster.InvalidArgumentError, match=message):
        cluster.create_run("r", **arguments)
    assert cluster.runs() == []


def test_a_config_keeps_its_types_and_an_evaluation_is_reported(cluster):
    config = {"epochs": 2, "rate": 1.0, "warm": True, "zip": "02134", "word": "true", "q": '"a"'}
    run = cluster.create_run("r", ZEROS, total_steps=1, evaluate_every=1, config=config)
    with cluster.trainer() as trainer:
        given = trainer.pull().config
        assert repr(sorted(given.items())) == repr(sorted((config | {"server_round": 1}).items()))
        trainer.push(ONES, 3, 0.5, {"top1": np.float32(0.25)})
        assert trainer.pull().evaluate
        assert trainer.report_evaluation(9, 1.5, {"top1": 0.75})
    status = run.status()
    assert status["last_step"]["metrics"] == [{"name": "top1", "value": 0.25}]
    assert (status["last_evaluation"]["loss"], status["last_evaluation"]["samples"]) == (1.5, 9)


def test_a_run_s_token_gives_its_run_and_shard_and_no_other(cluster):
    for name in ("a-run", "other"):
        cluster.create_run(name, ZEROS)
    with pytest.raises(muster.InvalidArgumentError, match="name one of the runs"):
        cluster.run()
    with muster.connect(token=cluster.create_token(run="a-run", rank=3)) as site:
        assert site.run().name == "a-run"
        with site.trainer() as trainer:
            assert (trainer.run, trainer.shard) == ("a-run", 3)
        with pytest.raises(muster.PermissionDeniedError):
            site.trainer("other")


def test_a_bad_push_names_its_cause_and_leaves_the_trainer_usable(cluster):
    cluster.create_run("r", ZEROS, **PLAIN)
    with pytest.raises(muster.InvalidArgumentError, match=r"'w'.*\[5\]"):
        cluster.trainer("r", {"w": np.zeros(5)})
    with cluster.trainer("r", compression="int8") as trainer:
        with pytest.raises(muster.FailedPreconditionError, match="has not pulled"):
            trainer.push(ONES, 1)
        trainer.pull()
        for arrays, samples, message in [
            ({}, 1, "lacks the run's tensor 'w'"),
            (ONES | {"v": None}, 1, "has no tensor 'v'"),
            ({"w": np.ones((2, 2))}, 1, r"shape \[2, 2\]"),
            ({"w": [0, 1, np.nan, 3]}, 1, "'w'.*NaN"),
            ({"w": [0, 1, 1e300, 3]}, 1, "'w'.*infinit"),
            (ONES, 0, "samples"),
        ]:
            with pytest.raises(muster.InvalidArgumentError, match=message):
                trainer.push(arrays, samples)
        assert trainer.push({"w": [127, 0, 0, -1]}, 1)
        assert trainer.pull().weights["w"].tolist() == [-127, 0, 0, 1]


def test_a_late_push_is_logged_and_leaves_no_residual(cluster, caplog):
    cluster.create_run("r", ZEROS, **PLAIN, pushes_per_step=1, compression="topk", topk_ratio=0.25)
    with cluster.trainer(name="slow") as slow, cluster.trainer() as fast:
        slow.pull()
        fast.pull()
        assert fast.push({"w": None}, 1)
        fast.pull()
        with caplog.at_level(logging.WARNING, "muster"):
            assert not slow.push({"w": [9, 8, 0, 0]}, 1)
        assert (slow.late_pushes, "'slow'" in caplog.text) == (1, True)
        slow.pull()
        assert slow.push({"w": [0, 0, 1, 0]}, 1)
        assert slow.pull().weights["w"].tolist() == [0, 0, -1, 0]


def descend(cluster, gradient, steps, **options):
    """How far the same gradient moves the weights in `steps` steps, and the bytes of its pushes."""
    run = cluster.create_run("r", {"w": np.zeros_like(gradient)}, **PLAIN, total_steps=steps)
    with cluster.trainer(**options) as trainer:
        while not (assignment := trainer.pull()).finished:
            trainer.push({"w": gradient}, 1)
    pushed = run.status()["trainers"][0]["bytes_received"]
    run.delete()
    return -assignment.weights["w"], pushed


@pytest.mark.parametrize(
    ("method", "share", "error"),
    [("fp16", 0.5, 2**-8), ("bf16", 0.5, 2**-5), ("int8", 0.254, 0.02)],
)
def test_feedback_keeps_the_error_of_many_pushes_to_that_of_one(cluster, method, share, error):
    gradient, steps = noise(0, PART + 300), 8
    moved, pushed = descend(cluster, gradient, steps, compression=method)
    drifted, _ = descend(cluster, gradient, steps, compression=method, error_feedback=False)
    assert np.abs(moved - steps * gradient).max() < error
    assert np.abs(drifted - steps * gradient).mean() > 6 * np.abs(moved - steps * gradient).mean()
    assert pushed == pytest.approx(share * steps * gradient.nbytes, rel=0.01)


def test_top_k_sends_the_largest_of_the_whole_model_and_the_rest_later(cluster):
    gradient = noise(0, 2 * PART + 5).round(1)  # so that there are ties
    gradient[PART : 2 * PART] = 0  # and a part with nothing to send
    count = int(np.ceil(0.01 * len(gradient)))
    expected, residual = np.zeros_like(gradient), np.zeros_like(gradient)
    for _ in range(3):
        residual += gradient
        largest = np.argsort(-np.abs(residual), kind="stable")[:count]
        expected[largest] += residual[largest]
        residual[largest] = 0
    moved, pushed = descend(cluster, gradient, 3, compression="topk")
    np.testing.assert_array_equal(moved, expected)
    assert pushed == 3 * 8 * count


def test_top_k_of_everything_equals_no_compression(cluster):
    gradient = noise(0, PART + 9)
    sparse, _ = descend(cluster, gradient, 3, compression="topk", topk_ratio=1)
    assert sparse.tobytes() == descend(cluster, gradient, 3)[0].tobytes()


def test_fp16_saturates_and_sends_the_rest_later():
    compressor = Compressor("fp16", 1, feedback=True)
    for value, sent in ((70000, 65504), (0, 4496)):
        _, (part,) = compressor.encode(np.array([value], np.float32))
        compressor.commit()
        assert part.view("<f2").tolist() == [sent]


def test_a_step_may_take_longer_than_the_heartbeat_timeout(cluster):
    run = cluster.create_run("r", ZEROS, heartbeat_timeout=1, allow_rejoin=False)
    with cluster.trainer() as trainer:
        trainer.pull()
        wait_until(lambda: run.status()["trainers"][0]["connected_ms"] > 1500, "time has passed")
        assert states(run) == ["active"]
        assert trainer.push(ONES, 1)


def test_a_pull_s_deadline_says_what_is_awaited_and_stops_while_the_run_is_paused(cluster):
    run = cluster.create_run("r", ZEROS, min_workers=2, quorum=1)
    with cluster.trainer() as trainer, ThreadPoolExecutor() as pool:
        with pytest.raises(muster.DeadlineExceededError, match=r"0\.05 s.*1 more of the 2"):
            trainer.pull(timeout=0.05)
        run.start()
        run.pause()
        pull = pool.submit(trainer.pull, timeout=0.2)
        until = run.status()["trainers"][0]["connected_ms"] + 500
        wait_until(lambda: run.status()["trainers"][0]["connected_ms"] > until, "time has passed")
        run.resume()
        assert pull.result().step == 0


def test_a_step_starts_no_thread_of_the_package_s(cluster, monkeypatch):
    def note_name(thread, start=threading.Thread.start):
        started.append(thread.name)
        start(thread)

    started = []
    cluster.create_run("r", ZEROS)
    with cluster.trainer() as trainer:
        monkeypatch.setattr(threading.Thread, "start", note_name)
        trainer.pull()
        assert trainer.push(ONES, 1)
    assert not [name for name in started if name.startswith("muster")]


def test_a_short_timeout_does_not_wait_for_the_next_heartbeat(cluster):
    cluster.create_run("r", ZEROS, manual_start=True, heartbeat_timeout=3600)
    with cluster.trainer() as trainer:
        start = time.monotonic()
        for _ in range(10):
            with pytest.raises(muster.DeadlineExceededError, match=r"no work within 0\.01 s"):
                trainer.pull(timeout=0.01)
        assert time.monotonic() - start < 5


def test_ctrl_c_interrupts_a_waiting_pull(cluster):
    run = cluster.create_run("r", ZEROS, manual_start=True)
    with cluster.trainer() as trainer:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            trainer.pull()
        run.start()
        assert trainer.pull().step == 0


def test_closing_ends_a_waiting_pull_and_a_dropped_trainer_leaves(cluster):
    run = cluster.create_run("r", ZEROS, manual_start=True)
    with ThreadPoolExecutor() as pool, cluster.trainer() as trainer:
        pull = pool.submit(trainer.pull)
        cluster.trainer()
        gc.collect()
        wait_until(lambda: states(run)[1] == "disconnected", "the dropped trainer has left")
    with pytest.raises(muster.MusterError, match="has been closed"):
        pull.result()


def test_no_step_waits_for_a_paused_trainer(cluster):
    run = cluster.create_run("r", ZEROS)
    with cluster.trainer() as resting, cluster.trainer() as working:
        resting.pull()
        resting.pause()
        working.pull()
        working.push(ONES, 1)
        assert working.pull().step == 1
        assert states(run)[0] == "paused"
        resting.resume()
        assert resting.pull().step == 1


def test_a_trainer_whose_name_is_taken_over_does_not_fight_back(cluster):
    cluster.create_run("r", ZEROS)
    with cluster.trainer(name="ann") as old, cluster.trainer(name="ann") as new:
        with pytest.raises(muster.FailedPreconditionError):
            old.pull()
        assert new.pull().step == 0


def test_each_push_counts_once_through_cut_connections(cluster, shared_daemons):
    ones = np.ones(3 * PART, np.float32)
    run = cluster.create_run("r", {"w": 0 * ones}, **PLAIN, total_steps=4)
    cuts = [(PART, "up"), (6 * PART, "up"), (1, "down"), (5 * PART, "down")]
    with (
        Relay(shared_daemons(0).address) as relay,
        muster.connect(relay.address) as distant,
        distant.trainer(shard=2) as trainer,
    ):
        assignment = trainer.pull()
        for cut in cuts:
            relay.cut_after(*cut)
            assert trainer.push({"w": ones}, 1)
            assignment = trainer.pull()
        assert relay.cuts == len(cuts)
    assert assignment.finished
    np.testing.assert_array_equal(assignment.weights["w"], -4 * ones)
    assert [(t["shard"], t["pushes"]) for t in run.status()["trainers"]] == [(2, 4)]


def test_a_trainer_gives_up_after_its_patience(cluster, shared_daemons):
    cluster.create_run("r", ZEROS)
    with Relay(shared_daemons(0).address) as relay, muster.connect(relay.address) as distant:
        trainer = distant.trainer(patience=0.5)
    with pytest.raises(muster.UnavailableError, match=r"refused \(tried for 0\.5 s\)"):
        trainer.pull()


def test_a_call_keeps_its_timeout_while_the_trainer_tries_to_join_again(cluster, shared_daemons):
    cluster.create_run("r", ZEROS)
    with Relay(shared_daemons(0).address) as relay, muster.connect(relay.address) as distant:
        trainer = distant.trainer()
        trainer.pull()
    with trainer:
        with pytest.raises(muster.DeadlineExceededError, match=r"no push within 0\.5 s: cannot"):
            trainer.push(ONES, 1, timeout=0.5)
        with pytest.raises(muster.DeadlineExceededError, match=r"no work within 0\.5 s: cannot"):
            trainer.pull(timeout=0.5)


def test_a_frozen_coordinator_counts_as_a_lost_connection(tmp_path, caplog):
    with (
        Cluster(tmp_path) as daemons,
        muster.connect(daemons.address, credentials=daemons.credentials) as cluster,
    ):
        cluster.create_run("r", ZEROS, heartbeat_timeout=1)
        with cluster.trainer() as trainer, ThreadPoolExecutor() as pool:
            daemons.coordinator.freeze()
            pull = pool.submit(trainer.pull)
            wait_until(lambda: "did not answer" in caplog.text, "the trainer has noticed")
            daemons.coordinator.thaw()
            assert pull.result().step == 0
