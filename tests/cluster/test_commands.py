"""What the commands of `muster` must all do alike: signals, and names that are not text."""

import contextlib
import json
import signal
import subprocess

import pytest

from checkpoints import Checkpoint
from harness import BIN, PATIENCE, Cluster, assert_no_sanitizer_report, clean_environment, run
from raw import call, fails


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    Checkpoint(models / "tiny")
    folder = tmp_path_factory.mktemp("cluster")
    with Cluster(folder, 1, models, worker_flags=["--allow-run"]) as cluster:
        yield cluster


@pytest.fixture
def env(tmp_path):
    return clean_environment(tmp_path / "home") | {"TMPDIR": str(tmp_path)}


@contextlib.contextmanager
def started(command, env):
    """From when it has printed a line."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.terminate()
            try:
                assert_no_sanitizer_report(process.communicate(timeout=PATIENCE)[1])
            finally:
                process.kill()


@pytest.mark.parametrize(
    "words", ["dev --workers 0", "xgboost --world-size 1 --plaintext --listen 127.0.0.1:0"]
)
def test_a_server_under_nohup_outlives_a_hangup(env, words):
    with started(["nohup", BIN / "muster", *words.split()], env) as server:
        server.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            server.wait(1)
    assert server.returncode == 0


def test_dev_sees_its_command_end_though_its_parent_ignored_children(env):
    command = "--workers=0", "--", "sh", "-c", "sleep 0.1; exit 42"
    prefix = "env", "--ignore-signal=CHLD"
    assert run("muster", "dev", *command, env=env, prefix=prefix, timeout=PATIENCE).returncode == 42


def test_run_passes_on_sigusr1_and_ends(cluster):
    command = BIN / "muster", "run", "--", "sh", "-c", "echo ready; exec sleep 600"
    with started(command, cluster.env) as owner:
        owner.send_signal(signal.SIGUSR1)
        assert owner.wait(PATIENCE) == 128 + signal.SIGUSR1


@pytest.mark.parametrize(
    ("kind", "make", "remove", "listed"),
    [
        ("model", "load tiny --name", "unload", "models"),
        ("job", "create --world-size 1", "delete", "jobs"),
        ("train", "create", "delete", "runs"),
    ],
)
def test_a_name_with_a_bad_byte_does_not_stand_for_another(cluster, kind, make, remove, listed):
    cluster.muster(kind, *make.split(), "a?")
    results = [cluster.muster(kind, *w.split(), "a\udcff", check=False) for w in (remove, make)]
    assert len(json.loads(cluster.muster(kind, "list", "--json").stdout)[listed]) == 1
    assert all("is not a name" in result.stderr for result in results)
    assert [result.returncode for result in results] == [2, 2]


def test_no_client_deletes_another_job_by_a_name_with_a_control_character(cluster):
    cluster.muster("job", "create", "c?", "--world-size", 1)
    with fails("INVALID_ARGUMENT", "no control characters"):
        call(cluster, cluster.coordinator, "DeleteJob", name="c\x1b")
    cluster.muster("job", "delete", "c?")
