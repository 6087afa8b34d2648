"""`muster backup` and `muster restore`."""

import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import muster
from callers import claims_of, login, member_id, refusal
from harness import BIN, PATIENCE, run, wait_until
from raw import assert_serves


def back_up(cluster, path):
    cluster.muster("backup", path, "--state-dir", cluster.coordinator.state)
    return path


def restore(cluster, path, folder):
    return cluster.muster("restore", path, "--state-dir", folder, check=False)


def train(admin, until):
    """Each step takes 1 from every weight."""
    with admin.trainer("r") as trainer:
        while (task := trainer.pull(timeout=PATIENCE)).step < until():
            trainer.push({"w": np.ones(1000, np.float32)}, 1)
        return task


def create_run(admin, **settings):
    weights = {"w": np.zeros(1000, np.float32)}
    plain = {"optimizer": "sgd", "learning_rate": 1, "lr_min": 1, "momentum": 0}
    return admin.create_run("r", weights, **plain, **settings)


@pytest.fixture(scope="module")
def backup(cluster, tmp_path_factory):
    return back_up(cluster, tmp_path_factory.mktemp("backups") / "my backup").read_bytes()


def test_a_cluster_whose_state_was_lost_comes_back_whole(start, checkpoint, tmp_path):
    cluster = start(2)
    cluster.muster("model", "load", "tiny")
    cluster.muster("job", "create", "j", "--world-size", 3)
    kept, removed = (login(cluster, tmp_path / name, "client") for name in ("kept", "removed"))
    cluster.muster("member", "remove", member_id(removed))
    token = cluster.token("client")
    with muster.connect(credentials=cluster.credentials) as admin:
        saved = create_run(admin)
        admin.create_run("unstarted")
        train(admin, lambda: 3)
        saved.checkpoint()
    path = back_up(cluster, tmp_path / "my backup")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    cluster.coordinator.kill()
    shutil.rmtree(cluster.coordinator.state)
    assert restore(cluster, path, cluster.coordinator.state).returncode == 0
    assert not any(each.stat().st_mode & 0o077 for each in cluster.coordinator.state.rglob("*"))
    cluster.restart_coordinator()
    for worker in cluster.workers:
        cluster.await_state(worker, "active")
    assert_serves(cluster, checkpoint)
    status = cluster.json("status", "--credentials", kept)
    assert [job["settings"]["world_size"] for job in status["jobs"]] == [3]
    assert {each["settings"]["name"] for each in status["runs"]} == {"r", "unstarted"}
    cluster.muster("status", "--token", token)
    assert "revoked" in cluster.complaint("status", "--credentials", removed)
    with muster.connect(credentials=cluster.credentials) as admin:
        assert (train(admin, lambda: 0).weights["w"] == -3).all()


def test_what_is_newer_than_a_restored_backup_can_still_be_shut_out(start, tmp_path):
    cluster = start()
    path = back_up(cluster, tmp_path / "backup")
    token, folder = cluster.token("admin"), login(cluster, tmp_path / "login", "admin")
    cluster.coordinator.stop()
    shutil.rmtree(cluster.coordinator.state)
    assert restore(cluster, path, cluster.coordinator.state).returncode == 0
    cluster.restart_coordinator()
    assert "log in again" in str(refusal(cluster, cluster.coordinator, folder, "Renew"))
    for source, words in (
        (token, ["token", "revoke", claims_of(token).id]),
        (folder, ["member", "remove", member_id(folder)]),
    ):
        assert "there is no" in cluster.complaint(*words)
        assert "itself" in cluster.complaint(*words[:2], "coordinator", "--force")
        cluster.muster(*words, "--force")
        assert "revoked" in str(refusal(cluster, cluster.coordinator, source, "Status"))


def test_a_backup_amid_checkpoints_that_come_and_go_has_a_whole_one(start, tmp_path):
    cluster = start()
    ending = []
    with muster.connect(credentials=cluster.credentials) as admin, ThreadPoolExecutor() as pool:
        busy = create_run(admin, checkpoint_every=1, keep_checkpoints=1)
        training = pool.submit(train, admin, lambda: 0 if ending else 1 << 60)
        try:
            busy.wait(step=3)
            paths = [back_up(cluster, tmp_path / f"backup{number}") for number in range(8)]
        finally:
            ending.append(True)
        training.result()
    for path in paths:
        folder = path.with_suffix(".state")
        assert restore(cluster, path, folder).returncode == 0
        steps = list(folder.glob("runs/*/checkpoints/*"))
        assert steps
        for step in steps:
            assert {"checkpoint.json", "model.safetensors"} <= set(os.listdir(step))


def test_backup_and_restore_work_through_a_pipe_and_find_the_default_folder(cluster, tmp_path):
    script = '"$0" backup - --state-dir "$1" | "$0" restore -'
    folder = tmp_path / "muster/coordinator"
    folder.mkdir(parents=True)
    env = cluster.env | {"XDG_STATE_HOME": str(tmp_path)}
    subprocess.run(
        ["sh", "-c", script, BIN / "muster", cluster.coordinator.state], env=env, check=True
    )
    assert (folder / "ca.pem").read_text() == (cluster.credentials / "ca.pem").read_text()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda good: good[: len(good) // 2], "cut short"),
        (lambda good: good[:-10], "cut short"),
        (lambda good: good[:5000] + bytes([good[5000] ^ 1]) + good[5001:], "damaged"),
        (lambda good: good.replace(b" ca.pem\n", b" ../ca.pem\n"), "damaged"),
        (lambda good: good.replace(b"\n", b"\r\n"), "line ends were changed"),
        (lambda good: good.replace(b"backup 1", b"backup 2"), "from a later release"),
        (lambda good: b"", "not a file from 'muster backup'"),
    ],
)
def test_a_bad_backup_leaves_no_file_and_a_good_one_can_follow(
    cluster, backup, tmp_path, spoil, cause
):
    folder = tmp_path / "state"
    (tmp_path / "bad").write_bytes(spoil(backup))
    result = restore(cluster, tmp_path / "bad", folder)
    assert result.returncode != 0
    assert cause in result.stderr
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["bad"]
    (tmp_path / "good").write_bytes(backup)
    assert restore(cluster, tmp_path / "good", folder).returncode == 0


def test_no_coordinator_starts_from_a_restore_that_was_killed(cluster, backup, tmp_path):
    folder = tmp_path / "state"
    command = [BIN / "muster", "restore", "-", "--state-dir", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(backup[:-100])
        process.stdin.flush()
        wait_until((folder / "muster.db").exists, "it has begun")
        process.kill()
    flags = ["--state-dir", folder, "--listen", "127.0.0.1:0"]
    assert "cut short" in run("muster-coordinator", *flags, env=cluster.base_env).stderr
    (tmp_path / "good").write_bytes(backup)
    assert restore(cluster, tmp_path / "good", folder).returncode == 0


def test_nothing_that_exists_is_overwritten(cluster, backup, tmp_path):
    path = tmp_path / "backup"
    path.write_bytes(backup)
    refused = cluster.complaint("backup", path, "--state-dir", cluster.coordinator.state)
    assert "exists already" in refused
    assert "is not empty" in restore(cluster, path, tmp_path).stderr
    assert "another process is using" in restore(cluster, path, cluster.coordinator.state).stderr
    assert os.listdir(tmp_path) == ["backup"]
    assert path.read_bytes() == backup


def test_a_folder_that_is_no_coordinators_gives_no_backup(cluster, tmp_path):
    refused = cluster.complaint("backup", tmp_path / "backup", "--state-dir", tmp_path)
    assert "as the coordinator's user" in refused
    assert os.listdir(tmp_path) == []
