"""muster train, as an operator uses it."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

import muster
from harness import PATIENCE

ONES = {"w": np.ones(300_000, np.float32)}


@pytest.fixture
def admin(daemons):
    with muster.connect(daemons.address, credentials=daemons.credentials) as admin:
        yield admin
        for run in admin.runs():
            run.delete()


@pytest.fixture
def train(daemons, admin):
    return lambda *words, **options: daemons.muster("train", *words, **options)


@pytest.fixture
def weights(tmp_path):
    save_file(ONES, path := tmp_path / "my weights.safetensors")
    return path


def test_every_setting_reaches_the_run(train, tmp_path):
    numbers = {"min_workers": 3, "total_steps": 90, "learning_rate": 0.5, "warmup_steps": 4}
    numbers |= {"lr_min": 0.25, "beta1": 0, "beta2": 0.5, "epsilon": 0.125, "weight_decay": 0.75}
    numbers |= {"clip_norm": 6, "local_steps": 7, "pushes_per_step": 8, "quorum": 2}
    numbers |= {"max_staleness": 9, "topk_ratio": 0.0625, "batch_size": 10, "max_accumulation": 11}
    numbers |= {"checkpoint_every": 0, "keep_checkpoints": 12, "evaluate_every": 13}
    numbers |= {"start_timeout": 14, "round_timeout": 1.5, "heartbeat_timeout": 16}
    words = {"optimizer": "fedadam", "compression": "topk", "checkpoint_dir": str(tmp_path / "a b")}
    switches = dict.fromkeys(["manual_start", "asynchronous", "fixed_batch"], True)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in (numbers | words).items()]
    flags += [f"--{key.replace('_', '-')}" for key in switches]
    flags += ["--no-rejoin", "--push-memory=1G", "--buffer=a*", "--buffer=b", "--config=2:x=y z"]
    others = {"allow_rejoin": False, "push_memory": 1 << 30, "buffers": ["a*", "b"]}
    others |= {"config": ["2:x=y z"], "deltas": True}
    expected = numbers | words | switches | others
    settings = json.loads(train("create", "r", *flags, "--json").stdout)["settings"]
    assert {key: settings[key] for key in expected} == expected


def test_a_run_is_steered_and_its_status_shows_its_trainers(train, admin, weights):
    assert "There is no run" in train("list").stdout
    train("create", "r", "--weights", weights, "--min-workers", 2, "--quorum", 1, "--fixed-batch")
    with admin.trainer(name="ann") as trainer:
        assert re.search(r"Waiting for +1 more of the 2", train("status").stdout)
        assert "running" in train("start").stdout
        np.testing.assert_array_equal(trainer.pull().weights["w"], ONES["w"])
        trainer.push(ONES, 32, 2.5, {"top1": 0.5})
        trainer.pull()
        with pytest.raises(muster.InvalidArgumentError):
            trainer.push(ONES, 0)
        shown = train("status").stdout
    assert "step 1: loss 2.5, top1 0.5 (32 samples in 1 report)" in shown
    assert re.search(r"ann +active +0 +32 x 1 +\d+ +1 +2\.5 ", shown)
    assert re.search(r"ann: 1 refused; the last: .*0 samples", shown)
    for verb, state in (("pause", "paused"), ("resume", "running"), ("finish", "finished")):
        train(verb, "r")
        assert re.search(rf"^r +{state} +adamw +1 ", train("list").stdout, re.M)
    assert "step-00000001" in train("checkpoint").stdout
    train("delete", "r")
    assert admin.runs() == []


def test_watching_follows_a_run_to_its_end(train, daemons, admin, weights):
    train("create", "r", "--weights", weights, "--total-steps", 1)
    with daemons.running("train", "status", "--watch") as watcher, admin.trainer() as trainer:
        assert "step 0 of 1" in watcher.stdout.readline()
        trainer.pull()
        trainer.push(ONES, 1, 0.25)
        assert "r: finished, step 1 of 1, loss 0.25" in watcher.stdout.read()
        assert watcher.wait(PATIENCE) == 0


def test_watching_a_run_that_fails_exits_with_the_cause(train):
    train("create", "r", "--start-timeout", 0.1)
    result = train("status", "--watch", check=False)
    assert (result.returncode, "in vain" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (lambda data: b"", "truncated"),
        (lambda data: data[:-4], "w: truncated"),
        (lambda data: b"PK\3\4" + data, "safetensors"),
        (lambda data: data[:-4] + b"\xff" * 4, "NaN"),
    ],
)
def test_bad_weights_are_named_and_leave_no_run(train, admin, daemons, weights, content, cause):
    bad = weights.with_name("bad one")
    if content:
        bad.write_bytes(content(weights.read_bytes()))
    result = train("create", "r", "--weights", bad, check=False)
    assert result.returncode != 0
    assert cause in result.stderr
    assert admin.runs() == []
    assert not list(daemons.coordinator.state.glob("uploads/*"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["create", "r", "--optimizer", "lion"], "adamw"),
        (["create", "r", "--learning-rate", "fast"], "--learning-rate"),
        (["create", "r", "--learning-rate", "0"], "--learning-rate"),
        (["create", "r", "--plaintext"], "--flower"),
        (["pause", "nothing"], "'nothing'"),
        (["status"], "no run"),
    ],
)
def test_a_mistake_is_named(train, words, cause):
    result = train(*words, check=False)
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert cause in result.stderr
