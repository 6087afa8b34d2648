"""The image, and the Compose cluster."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkpoints import Checkpoint
from harness import ROOT, wait_until
from machine import tool
from pages import command

CLIENT = ["--volume", f"{ROOT}/tests:/tests:ro", "--env", "PYTHONPATH=/tests"]


class Compose:
    def __init__(self, podman, **variables):
        self.podman, self.variables = podman, variables

    def __call__(self, *arguments, **options):
        words = [tool("docker-compose"), "-f", "deploy/compose.yaml", *arguments]
        return self.podman.call(*words, env=self.variables, cwd=ROOT, **options)

    def up(self, *arguments):
        """Podman has systemd make the health checks, and here there is none."""
        with ThreadPoolExecutor() as pool:
            starting = pool.submit(self, *arguments, timeout=120)
            while not starting.done():
                self.podman("healthcheck", "run", "muster-coordinator-1", check=False)
            starting.result()

    def muster(self, *arguments):
        return self("exec", "-T", "coordinator", "muster", *arguments)

    def status(self):
        return json.loads(self.muster("status", "--json"))

    def await_workers(self, count):
        def active():
            found = {each["id"] for each in self.status()["workers"] if each["state"] == "active"}
            return len(found) == count and found

        return wait_until(active, f"{count} workers are active", 60)


def test_the_image_is_small_has_no_compiler_and_is_not_roots(podman, stage):
    image = stage()
    (facts,) = json.loads(podman("image", "inspect", image))
    print(f"The image has {facts['Size'] / 1e6:.0f} MB")
    assert facts["Size"] < 150e6
    script = "id -u; for each in cc gcc clang as ld make python3; do command -v $each; done; true"
    assert podman("run", "--rm", "--read-only", image, "sh", "-c", script) == "10001\n"


@pytest.fixture
def compose(podman, stage, tmp_path):
    models = tmp_path / "my models"
    Checkpoint(models / "tiny")
    yield Compose(podman, MUSTER_IMAGE=stage(), MUSTER_MODELS=str(models))
    podman.clear()


def test_the_cluster_serves_across_containers_and_outlasts_a_killed_one(podman, stage, compose):
    typed = shlex.split(command("README.md", "docker compose"))
    assert typed[2:4] == ["-f", "deploy/compose.yaml"]
    compose.up(*typed[4:])
    workers = compose.await_workers(3)
    compose.muster("model", "load", "tiny", "--replicas", "2")
    assert "mu1." not in compose("logs")
    for name in ("muster-coordinator-1", "muster-worker-1"):
        podman("healthcheck", "run", name)
        assert "Read-only" in podman("exec", name, "sh", "-c", "touch /models/x /x 2>&1; true")
    assert "<title>Muster" in podman.call("curl", "-sS", "--noproxy", "*", "127.0.0.1:7180")

    token = compose.muster("token", "create", "--role", "client").strip()
    flags = ["--rm", "--network", "muster_default", "--env", f"MUSTER_TOKEN={token}", *CLIENT]
    python = stage("python")

    def client(*arguments):
        return podman("run", *flags, python, "python", "/tests/containers/client.py", *arguments)

    def assert_serves(job):
        compose.muster("job", "create", job, "--world-size", "2", "--spread", "--timeout", "60")
        with ThreadPoolExecutor() as pool:
            ranks = [pool.submit(client, "allreduce", job, rank) for rank in range(2)]
            assert [client("exec", "tiny"), *(each.result() for each in ranks)] == ["right\n"] * 3

    assert_serves("before")
    podman("kill", "muster-worker-2")
    assert client("exec", "tiny") == "right\n"
    compose.await_workers(2)
    assert_serves("after")

    # New containers on the same volumes are the same members.
    compose.up(*typed[4:], "--force-recreate")
    assert compose.await_workers(3) == workers
    assert client("exec", "tiny") == "right\n"


def test_the_image_with_python_runs_groups(stage, compose):
    compose.variables |= {"MUSTER_IMAGE": stage("python"), "MUSTER_ALLOW_RUN": "true"}
    compose.up("up", "--detach")
    compose.await_workers(2)
    script = """if True:
        import muster, socket
        with muster.WorkerGroup(2, placement="spread") as group:
            print(len({socket.gethostname(), *group.execute(socket.gethostname)}))
    """
    assert compose("exec", "-T", "coordinator", "python", "-c", script) == "3\n"


def test_a_backup_restores_into_new_volumes(podman, compose, tmp_path):
    compose.up("up", "--detach", "--scale", "worker=0")
    compose.muster("job", "create", "kept", "--world-size", "2")
    script = """
        "$@" exec -T coordinator muster backup - > "$0"
        "$@" down --volumes
        "$@" run --rm -T --no-deps coordinator muster restore - < "$0"
    """
    words = [tool("docker-compose"), "-f", ROOT / "deploy/compose.yaml"]
    podman.call("sh", "-ec", script, tmp_path / "backup", *words, env=compose.variables)
    compose.up("up", "--detach")
    compose.await_workers(2)
    assert [job["settings"]["name"] for job in compose.status()["jobs"]] == ["kept"]
