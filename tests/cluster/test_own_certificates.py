"""A cluster on an operator's certificates, made by the very commands in docs/security.md."""

import contextlib
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

import muster
from harness import ROOT, Daemon, clean_environment, run, wait_until
from serving import Traffic


def make_certificates(folder, intermediate=False, more=""):
    manual = (ROOT / "docs/security.md").read_text().partition("## Your own certificates")[2]
    ca, issuer, members = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)[:3]
    script = ca + (issuer if intermediate else "") + members + more
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


class OwnCluster(contextlib.ExitStack):
    """A coordinator and the worker w1, with alice as the admin."""

    def __init__(self, folder, models):
        super().__init__()
        self.folder, self.models = folder, models
        self.env = clean_environment(folder / "home")

    def start(self):
        coordinator = self.daemon("muster-coordinator", "coordinator")
        self.address = coordinator.says(r"listening at (\S+),")[1]
        self.daemons = (
            coordinator,
            self.daemon("muster-worker", "w1", "--coordinator", self.address),
        )
        (self.worker,) = wait_until(self.active_workers, "the worker is active")

    def daemon(self, program, name, *flags):
        flags += ("--tls-dir", self.folder / name, "--model-dir", self.models)
        flags += ("--listen", "127.0.0.1:0")
        daemon = Daemon(program, self.folder / f"{name}-state", flags, self.env)
        self.callback(daemon.stop)
        return daemon

    def muster(self, *arguments, user="alice"):
        variables = {"MUSTER_ADDRESS": self.address, "MUSTER_CREDENTIALS": str(self.folder / user)}
        return run("muster", *arguments, env=self.env | variables)

    def active_workers(self):
        result = self.muster("status", "--json")
        assert result.returncode == 0, result.stderr
        return [w for w in json.loads(result.stdout)["workers"] if w["state"] == "active"]


@pytest.fixture
def cluster(tmp_path, models):
    with OwnCluster(tmp_path, models) as cluster:
        yield cluster


@pytest.mark.parametrize("variant", ["plain", "intermediate", "saved on Windows"])
def test_own_certificates_and_bearer_tokens_reach_an_exec(cluster, checkpoint, tmp_path, variant):
    make_certificates(tmp_path, intermediate=variant != "plain")
    if variant == "saved on Windows":
        for pem in tmp_path.glob("*/*.pem"):
            pem.write_text(pem.read_text(), encoding="utf-8-sig", newline="\r\n")
    before = {pem: pem.read_bytes() for pem in tmp_path.glob("*/*.pem")}
    cluster.start()
    assert cluster.worker["id"] == "w1"
    assert cluster.muster("model", "load", "tiny").returncode == 0

    token = cluster.muster("token", "create", "--role", "client").stdout
    rows, pairs = np.ones((1, checkpoint.hidden), np.float32), [(0, 2)]
    expected = checkpoint.exec(1, rows, pairs)
    for identity in ({"credentials": tmp_path / "bob"}, {"token": token}):
        with muster.connect(cluster.address, **identity) as connection:
            output = connection.model("tiny").exec(1, rows, pairs)
        np.testing.assert_allclose(output, expected, atol=1e-5)
    host, port = cluster.worker["address"].split(":")
    with contextlib.closing(muster.WorkerClient(host, int(port), token)) as worker:
        assert len(worker.ping(1)) == 1

    assert {pem: pem.read_bytes() for pem in before} == before
    made = [pem for pem in tmp_path.glob("*-state/**/*.pem") if pem.parent.name != "peers"]
    assert [pem.name for pem in made] == ["token-key.pem"]


def test_the_coordinator_issues_nothing_but_can_shut_out_an_id(cluster, tmp_path):
    make_certificates(tmp_path)
    cluster.start()
    result = cluster.muster("login", cluster.muster("token", "create", "--role", "client").stdout)
    assert result.returncode == 1
    assert "operator's certificates" in result.stderr

    assert cluster.muster("status", user="bob").returncode == 0
    assert cluster.muster("member", "remove", "bob").returncode == 0
    assert "was revoked" in cluster.muster("status", user="bob").stderr
    assert "is not an id" in cluster.muster("member", "remove", "Bob Smith").stderr
    assert "the coordinator itself" in cluster.muster("member", "remove", "main").stderr


MISTAKES = {
    "a role": ("muster-coordinator", "cp -r alice bad", "has the role admin"),
    "a worker's role": ("muster-worker", "cp -r alice bad", "has the role admin"),
    "a key": ("muster-coordinator", "cp -r coordinator bad; cp w1/key.pem bad", "is not the key"),
    "a file": ("muster-coordinator", "cp -r coordinator bad; rm bad/ca.pem", "bad/ca.pem"),
    "a passphrase": (
        "muster-coordinator",
        "cp -r coordinator bad; openssl pkey -in coordinator/key.pem -out bad/key.pem -aes256 "
        "-passout pass:secret",
        "key.pem",
    ),
    "a name": (
        "muster-coordinator",
        "issue bad URI:muster://coordinator/main",
        "coordinator.muster.internal",
    ),
    "a usage": (
        "muster-coordinator",
        "cp -r coordinator bad; $new -subj /CN=bad -CA ca.pem -CAkey ca-key.pem "
        "-keyout bad/key.pem -out bad/cert.pem -addext extendedKeyUsage=serverAuth",
        "must allow clientAuth",
    ),
    "a worker's usage": (
        "muster-worker",
        "cp -r w1 bad; $new -subj /CN=bad -CA ca.pem -CAkey ca-key.pem "
        "-keyout bad/key.pem -out bad/cert.pem -addext extendedKeyUsage=clientAuth "
        "-addext subjectAltName=URI:muster://worker/w",
        "must allow serverAuth",
    ),
    "a worker's name": (
        "muster-worker",
        "issue bad URI:muster://worker/w2,DNS:worker.muster.internal",
        "w2.worker.muster.internal",
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_daemon_names_the_mistake_in_its_certificates(env, tmp_path, mistake):
    program, command, cause = MISTAKES[mistake]
    make_certificates(tmp_path, more=command)
    flags = "--tls-dir", tmp_path / "bad", "--listen", "127.0.0.1:0"
    result = run(program, *flags, env=env)
    assert result.returncode in (1, 3)
    assert cause in result.stderr


def test_new_certificates_are_taken_up_with_no_restart_and_bad_ones_are_not(cluster, checkpoint):
    folder = cluster.folder
    again = """
        openssl() { command openssl "$@" -days 700; }
        issue coordinator2 URI:muster://coordinator/main,DNS:coordinator.muster.internal
        issue w12 URI:muster://worker/w1,DNS:w1.worker.muster.internal,DNS:worker.muster.internal
    """
    make_certificates(folder, more=again)
    cluster.start()
    assert cluster.muster("model", "load", "tiny").returncode == 0

    def expiries():
        status = json.loads(cluster.muster("status", "--json").stdout)
        return [each["certificate_expires"] for each in (status["coordinator"], *status["workers"])]

    def install(source, name):
        for file in ("key.pem", "cert.pem"):
            shutil.copy(folder / source / file, folder / name)

    before = expiries()
    variables = {"MUSTER_ADDRESS": cluster.address, "MUSTER_CREDENTIALS": str(folder / "alice")}
    with Traffic(cluster.env | variables) as traffic:
        install("bob", "w1")
        wait_until(lambda: "it is for muster://client/bob" in cluster.daemons[1].log, "it objects")
        assert expiries() == before
        install("coordinator2", "coordinator")
        install("w12", "w1")
        wait_until(lambda: min(expiries()) > max(before) + 86400, "both have the new ones")
        traffic.end()
