"""`muster dev`: a cluster that lasts as long as one command."""

import contextlib
import json
import os
import select
import shlex
import signal
import subprocess
import sys

import pytest

from checkpoints import Checkpoint
from harness import BIN, PATIENCE, assert_no_sanitizer_report, run

STATUS = "--", BIN / "muster", "status", "--json"


@pytest.fixture
def temporary(tmp_path):
    folder = tmp_path / "it's temporary"
    folder.mkdir()
    return folder


@pytest.fixture
def env(env, temporary):
    return env | {"TMPDIR": str(temporary)}


@pytest.fixture
def dev(env, models):
    def dev(*arguments, status=0, variables=None, **options):
        result = run(
            "muster", "dev", *arguments, env=env | (variables or {}), cwd=models, **options
        )
        assert result.returncode == status, result.stderr
        return result

    return dev


class Running:
    """A `muster dev` in the background, whose first two lines give its cluster's variables."""

    def __init__(self, env, *arguments):
        self.process = subprocess.Popen(
            [BIN / "muster", "dev", *arguments],
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.env = env
        self.watched = []

    def watch(self):
        lines = [shlex.split(self.process.stdout.readline()) for _ in range(2)]
        self.env = self.env | dict(assignment.split("=", 1) for _, assignment in lines)
        status = json.loads(run("muster", "status", "--json", env=self.env).stdout)
        pids = [entry["pid"] for entry in (status["coordinator"], *status["workers"])]
        self.watched = [os.pidfd_open(pid) for pid in pids]

    def survivors(self, timeout=0):
        return [fd for fd in self.watched if not select.select([fd], [], [], timeout)[0]]

    def close(self):
        self.process.kill()
        for fd in self.survivors():
            signal.pidfd_send_signal(fd, signal.SIGKILL)
        for fd in self.watched:
            os.close(fd)
        assert_no_sanitizer_report(self.process.communicate(timeout=PATIENCE)[1])


@pytest.fixture
def background(stack, env):
    def background(*arguments):
        running = stack.enter_context(contextlib.closing(Running(env, *arguments)))
        running.watch()
        return running

    return background


WAITER = """
import os, shlex, signal
signal.signal(signal.SIGINT, signal.SIG_DFL)
for name in "MUSTER_ADDRESS", "MUSTER_CREDENTIALS":
    print(f"export {name}={shlex.quote(os.environ[name])}", flush=True)
signal.pause()
"""
WAIT = "--", sys.executable, "-c", WAITER


@pytest.mark.parametrize(("flags", "count"), [([], 2), (["--workers=0"], 0), (["--workers=3"], 3)])
def test_the_command_finds_its_workers_active_on_loopback(dev, temporary, flags, count):
    result = dev(*flags, *STATUS)
    status = json.loads(result.stdout)
    assert [worker["state"] for worker in status["workers"]] == ["active"] * count
    addresses = status["coordinator"]["addresses"] + [w["address"] for w in status["workers"]]
    assert {address.split(":")[0] for address in addresses} == {"127.0.0.1"}
    assert result.stderr == ""
    assert not list(temporary.iterdir())


def test_the_command_has_the_variables_the_input_and_the_last_word(dev):
    script = 'echo "$MUSTER_ADDRESS"; ls "$MUSTER_CREDENTIALS"; cat; echo "$1"; exit 42'
    result = dev("--", "sh", "-c", script, "sh", "--help", input="typed\n", status=42)
    address, *rest = result.stdout.split()
    assert address.startswith("127.0.0.1:")
    assert rest == ["address", "ca.pem", "cert.pem", "key.pem", "typed", "--help"]


def test_a_missing_command_is_named(dev, temporary):
    result = dev("--workers=0", "--", "no-such-program", status=1)
    assert "cannot run no-such-program" in result.stderr
    assert not list(temporary.iterdir())


def test_settings_for_another_cluster_do_not_leak_in(dev):
    names = "ADDRESS CREDENTIALS TOKEN JOIN COORDINATOR LISTEN ADVERTISE SAN TLS_DIR"
    variables = {f"MUSTER_{name}": "not valid" for name in names.split()}
    assert len(json.loads(dev(*STATUS, variables=variables).stdout)["workers"]) == 2


def test_a_daemon_that_cannot_start_ends_the_run(dev, temporary):
    result = dev(*STATUS, variables={"MUSTER_MEMORY": "lots"}, status=1)
    assert "MUSTER_MEMORY" in result.stderr
    assert "did not start" in result.stderr
    assert not list(temporary.iterdir())


def test_it_never_becomes_the_users_default_cluster(dev, tmp_path):
    dev("--state-dir", tmp_path / "state", "--", "true")
    assert not list((tmp_path / "home").iterdir())


def test_it_reads_the_working_folder_and_the_cache_unless_told_otherwise(dev, checkpoint, tmp_path):
    cached = Checkpoint(tmp_path / "home/.cache/huggingface/hub/cached", seed=1)
    load = "--", BIN / "muster", "model", "load"
    for path in (checkpoint.path, cached.path):
        assert "ready" in dev(*load, path).stdout
    result = dev("--model-dir", cached.path, *load, checkpoint.path, status=3)
    assert "outside the --model-dir" in result.stderr


def test_a_state_folder_brings_back_the_workers_and_the_model(dev, models, tmp_path):
    # With this many layers, loading takes longer than starting the command.
    checkpoint = Checkpoint(models / "tiny", layers=200)
    state = "--state-dir", tmp_path / "state"
    script = "muster model load tiny >&2 && muster status --json"
    first = json.loads(dev(*state, "--", "sh", "-c", script).stdout)
    second = json.loads(dev(*state, *STATUS).stdout)
    assert {w["id"] for w in second["workers"]} == {w["id"] for w in first["workers"]}
    assert [(model["name"], model["state"]) for model in second["models"]] == [("tiny", "ready")]

    # A model that cannot come back does not hold up the command.
    assert json.loads(dev(*state, "--workers=1", *STATUS).stdout)["models"][0]["state"] != "ready"
    (checkpoint.path / "model.safetensors").unlink()
    assert json.loads(dev(*state, *STATUS).stdout)["models"][0]["state"] != "ready"


def test_a_state_folder_serves_one_run_at_a_time(dev, background, tmp_path):
    first = background("--state-dir", tmp_path / "state")
    result = dev("--state-dir", tmp_path / "state", *STATUS, status=1)
    assert "another process is using the state folder" in result.stderr
    assert len(first.survivors()) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=str)
@pytest.mark.parametrize("command", [(), WAIT], ids=["alone", "with a command"])
def test_a_signal_ends_everything(background, temporary, command, number):
    running = background(*command)
    assert len(running.survivors()) == 3
    running.process.send_signal(number)
    assert running.process.wait(PATIENCE) == (128 + number if command else 0)
    assert running.survivors() == []
    assert not list(temporary.iterdir())


def test_even_a_kill_leaves_no_process(background):
    running = background(*WAIT)
    running.process.kill()
    assert running.survivors(PATIENCE) == []
    # The pipe closes only once the command has gone too.
    assert running.process.communicate(timeout=PATIENCE)[0] == ""


def test_the_death_of_the_coordinator_ends_a_run_with_no_command(background):
    running = background()
    signal.pidfd_send_signal(running.watched[0], signal.SIGKILL)
    assert running.process.wait(PATIENCE) == 1
    assert running.survivors() == []


@pytest.mark.parametrize(("own", "expected"), [({}, "10000"), ({"GOMP_SPINCOUNT": "7"}, "7")])
def test_openmp_is_told_to_share_the_cores_unless_the_user_has_chosen(env, own, expected):
    env = {name: value for name, value in env.items() if "OMP_" not in name} | own
    result = run("muster", "dev", "--workers", 0, "--", "printenv", "GOMP_SPINCOUNT", env=env)
    assert result.stdout.strip() == expected
