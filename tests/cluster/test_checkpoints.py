"""A run's checkpoints: what they hold, when they are written, and what a bad disk does."""

import contextlib
import ctypes
import json
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import muster
from harness import PATIENCE, wait_until
from machine import lacking
from namespaces import Namespace, find_privilege
from processes import threads_of

VALUES = 300_000
WEIGHTS = {
    "w": np.linspace(-1, 1, VALUES, dtype=np.float32).reshape(3, -1),
    "half": np.ones(3, np.float16),
    "norm.running_var": np.ones(3, np.float16),
    "norm.seen": np.array(0),
}


class Site:
    """One run with one trainer, whose pushes depend on the step alone."""

    def __init__(self, cluster, folder, weights=WEIGHTS, name="r", **settings):
        self.cluster, self.folder = cluster, folder
        self.admin = muster.connect(cluster.address, credentials=cluster.credentials)
        settings = {"checkpoint_every": 0, "checkpoint_dir": folder} | settings
        self.run = self.admin.create_run(name, weights, **settings)
        self.trainer = self.admin.trainer(None if name == "r" else name, patience=PATIENCE)

    def close(self):
        self.trainer.close()
        self.admin.close()

    def train(self, until):
        while (task := self.trainer.pull(timeout=PATIENCE)).step < until:
            push = {name: np.cos(array + task.step) for name, array in task.weights.items()}
            self.trainer.push(push | {"norm.seen": task.step + 1}, 10)
        return task.weights

    def save_at(self, *steps):
        for step in steps:
            self.train(step)
            path = Path(self.run.checkpoint()["last_checkpoint"])
        return path

    def listing(self):
        return sorted(path.name for path in self.folder.iterdir() if path.is_dir())

    def restart(self):
        self.cluster.restart_coordinator()
        (status,) = self.cluster.status()["runs"]
        return status


@pytest.fixture
def site(start, tmp_path):
    cluster, sites = start(), []

    def site(folder="my checkpoints", **settings):
        sites.append(Site(cluster, tmp_path / folder, **settings))
        return sites[-1]

    yield site
    for each in sites:
        each.close()


def names(*steps):
    return [f"step-{step:08}" for step in steps]


def flip_a_bit(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def test_safetensors_loads_the_weights_and_the_optimisers_state(site):
    here = site(total_steps=9, warmup_steps=4, learning_rate=0.5)
    path = here.save_at(1)
    saved = load_file(path / "model.safetensors")
    pulled = here.train(1)
    assert saved.keys() == pulled.keys()
    for name, array in pulled.items():
        np.testing.assert_array_equal(saved[name], array, strict=True)
    assert (saved["half"].dtype, saved["norm.running_var"].dtype) == (np.float32, np.float16)

    moments = load_file(path / "optimizer.safetensors")
    assert sorted(moments) == ["half.exp_avg", "half.exp_avg_sq", "w.exp_avg", "w.exp_avg_sq"]
    np.testing.assert_allclose(moments["w.exp_avg"], 0.1 * np.cos(WEIGHTS["w"]), rtol=1e-6)
    manifest = json.loads((path / "checkpoint.json").read_text())
    assert (manifest["version"], manifest["step"], manifest["samples"]) == (1, 1, 10)
    assert manifest["schedule"]["next_rate"] == 0.25


def test_checkpoints_come_every_n_steps_and_at_the_end_and_the_last_k_stay(site):
    here = site(checkpoint_every=2, keep_checkpoints=3, total_steps=7)
    (here.folder / "step-mine").mkdir()
    for step in (2, 4, 6):
        here.train(step)
        wait_until((here.folder / names(step)[0]).exists, "it is saved")
    here.train(7)
    here.run.wait(timeout=PATIENCE)
    assert here.listing() == [*names(4, 6, 7), "step-mine"]


def test_sigterm_loses_no_step_and_the_trainer_comes_back(site):
    here = site()
    here.train(3)
    here.cluster.coordinator.stop()
    assert here.restart()["step"] == 3
    np.testing.assert_equal(here.train(6), site("other", name="unbroken").train(6))


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("model.safetensors", lambda path: flip_a_bit(path, -9), "checksum"),
        ("optimizer.safetensors", lambda path: os.truncate(path, 999), "999 bytes"),
        ("optimizer.safetensors", Path.unlink, "missing"),
        ("checkpoint.json", lambda path: flip_a_bit(path, 64), "checksum"),
    ],
)
def test_a_corrupt_newest_is_reported_and_the_one_before_is_used(site, file, damage, cause):
    here = site()
    newest = here.save_at(2, 4)
    expected = here.train(5)
    here.cluster.coordinator.kill()
    damage(newest / file)
    (here.folder / "step-00000005.partial").mkdir()
    status = here.restart()
    assert status["step"] == 2
    for words in (newest.name, file, cause):
        assert words in status["problem"]
        assert words in here.cluster.coordinator.log
    np.testing.assert_equal(here.train(5), expected)
    here.save_at(5)
    assert here.listing() == [*names(0, 2), "step-00000004.corrupt", *names(5)]


def test_with_none_sound_the_run_fails_and_nothing_is_touched(site, tmp_path):
    here = site(keep_checkpoints=1)
    only = here.save_at(2)
    shutil.copytree(only, backup := tmp_path / "backup")
    manifest = backup / "checkpoint.json"
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n"))
    here.trainer.close()
    here.cluster.coordinator.kill()
    flip_a_bit(only / "model.safetensors", -1)
    status = here.restart()
    assert (status["state"], here.listing()) == ("failed", names(2))
    assert "no checkpoint in" in status["problem"]
    here.cluster.muster("train", "load", "r", backup)
    with here.admin.trainer() as trainer:
        assert trainer.pull().weights["norm.seen"] == 2


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 8 MB, seen through the process that has it mounted."""
    making, entering = find_privilege()
    with contextlib.closing(Namespace(["unshare", *making], entering)) as holder:
        (tmp_path / "disk").mkdir()
        holder.shell('mount -t tmpfs -o size=8000000 none "$1"', tmp_path / "disk")
        yield Path(f"/proc/{holder.holder.pid}/root{tmp_path}/disk")


def test_a_full_disk_fails_the_checkpoint_and_not_the_run(small_disk, site):
    here = site(small_disk, checkpoint_every=2)
    (ballast := small_disk / "ballast").write_bytes(bytes(5_000_000))
    here.train(3)
    with pytest.raises(muster.ResourceExhaustedError, match=r"step 3 failed.*No space left"):
        here.run.checkpoint()
    assert here.listing() == names(0)
    here.train(5)
    status = here.run.status()
    assert (status["state"], "No space left" in status["problem"]) == ("running", True)
    wait_until(lambda: "step 4 failed" in here.run.status()["problem"], "it has tried again")
    ballast.unlink()
    assert here.run.checkpoint()["problem"] == ""
    assert here.listing() == names(0, 5)


def test_a_run_that_can_write_nothing_trains_on_and_tells_that_its_result_is_unsaved(site):
    here = site(total_steps=2, push_memory=1)
    coordinator = here.cluster.coordinator
    resource.prlimit(coordinator.pid, resource.RLIMIT_FSIZE, (VALUES, VALUES))
    assert here.train(2)["norm.seen"] == 2
    with pytest.raises(muster.MusterError, match=r"has finished, but .*File too large"):
        here.run.wait()
    assert here.cluster.muster("train", "status", "--watch", check=False).returncode == 1
    coordinator.process.terminate()
    assert coordinator.process.wait(PATIENCE) == 1
    assert "run 'r' is not saved" in coordinator.log


def test_a_restart_keeps_an_admins_start_and_a_trainers_run(site):
    here = site(min_workers=3, manual_start=True)
    here.run.start()
    expected = here.train(2)
    here.admin.create_run("another")
    here.cluster.coordinator.kill()
    here.cluster.restart_coordinator()
    np.testing.assert_equal(here.train(2), expected)


@contextlib.contextmanager
def stalled(pid, thread_name):
    """Holds one thread still, as a disk that does not answer would."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    (thread,) = (int(task.name) for task in threads_of(pid, thread_name))

    def ptrace(request):
        return ctypes.CDLL(None).ptrace(request, thread, None, None) == 0

    if not (ptrace(seize) and ptrace(interrupt)):
        lacking("leave to trace a child process")
    os.waitpid(thread, any_thread)
    try:
        yield
    finally:
        ptrace(detach)


def test_steps_go_on_while_the_disk_is_busy_and_it_gets_their_snapshot(site):
    here = site(checkpoint_every=2)
    here.train(1)
    with stalled(here.cluster.coordinator.pid, "muster-save"):
        expected = here.train(2)
        here.train(3)
        assert here.listing() == names(0)
    wait_until((here.folder / names(2)[0]).exists, "it is saved")
    np.testing.assert_equal(load_file(here.folder / names(2)[0] / "model.safetensors"), expected)


def test_going_back_sets_later_ones_aside_so_that_a_restart_stays_there(site):
    here = site()
    here.save_at(2, 4)
    expected = here.train(5)
    assert here.run.load("step-00000002")["step"] == 2
    assert here.listing() == [*names(0, 2), "step-00000004.abandoned"]
    here.cluster.coordinator.kill()
    assert here.restart()["step"] == 2
    np.testing.assert_equal(here.train(5), expected)


def test_a_folder_serves_one_run_at_a_time_and_outlasts_it(site):
    here = site()
    expected = here.train(3)
    with pytest.raises(muster.AlreadyExistsError, match="another run keeps"):
        site(name="second", weights=None)
    here.run.finish()
    here.run.delete()
    with pytest.raises(muster.AlreadyExistsError, match="holds checkpoints already"):
        site()
    with pytest.raises(muster.MusterError, match="optimi"):
        site(weights=None, optimizer="sgd")
    heir = site(weights=None, min_workers=2)
    assert heir.run.status()["awaited"] == "1 more of the 2 trainers that it needs"
    heir.run.start()
    np.testing.assert_equal(heir.train(3), expected)


def test_a_checkpoint_of_another_model_is_not_loaded(site):
    here = site()
    other = site("other", name="other", weights={"w": np.ones(2, np.float32)})
    here.train(1)
    with pytest.raises(muster.InvalidArgumentError, match="not of this run's model"):
        here.run.load(other.folder / names(0)[0])
    assert here.run.status()["step"] == 1
