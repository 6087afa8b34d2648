"""The first start, logins, and tokens and certificates that must not be believed."""

import contextlib
import json
import re
import select
import shlex
import socket
import stat
import textwrap
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import muster
from callers import (
    altered,
    alternative_names,
    certify,
    claims_of,
    expired_token,
    login,
    member_id,
    nobody,
    refusal,
    revoked_token,
    unpack,
)
from harness import Cluster, Daemon, run


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), 1) as cluster:
        yield cluster


def join(token, env, *flags):
    """For a worker that is expected to give up."""
    return run("muster-worker", "--join", token, "--listen", "127.0.0.1:0", *flags, env=env)


def test_the_first_start_prints_a_join_command_that_works(start, models):
    cluster = start()
    (command,) = re.findall(r"^muster-worker .*", cluster.coordinator.log, re.MULTILINE)
    program, *arguments = (models if word == "DIR" else word for word in shlex.split(command))
    arguments += ["--listen", "127.0.0.1:0"]
    worker = Daemon(program, cluster.folder / "worker", arguments, cluster.base_env)
    cluster.workers.append(worker)
    cluster.await_state(worker, "active")

    cluster.coordinator.stop()
    cluster.restart_coordinator()
    assert cluster.coordinator.log.count("--join") == 1


def test_the_same_user_needs_no_settings_and_another_has_no_way_in(cluster, env):
    status = json.loads(cluster.muster("status", "--json", env=cluster.base_env).stdout)
    assert status["coordinator"]["pid"] == cluster.coordinator.pid
    result = run("muster", "status", "--address", cluster.address, env=env)
    assert result.returncode == 3
    assert "muster login" in result.stderr


def test_keys_are_for_their_owner_alone_whatever_the_umask(tmp_path, env):
    state = tmp_path / "state"
    script = 'muster login "$(muster token create --role client)"'
    run("muster", "dev", "--state-dir", state, "--", "sh", "-c", script, env=env, umask=0)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    keys = [path for path in files if b"PRIVATE KEY" in path.read_bytes()]
    assert sorted(f"{key.parent.name}/{key.name}" for key in keys) == [
        "admin/key.pem",
        "coordinator/ca-key.pem",
        "coordinator/token-key.pem",
        "login/key.pem",
        "peers/ca-key.pem",
        "worker-1/key.pem",
        "worker-2/key.pem",
    ]
    assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}
    assert {stat.S_IMODE(key.parent.stat().st_mode) for key in keys} == {0o700}


def test_a_login_becomes_the_default_and_outlives_its_token(cluster, env):
    token = cluster.token("client")
    result = cluster.muster("login", token, env=env)
    assert result.stdout == ""
    assert "as client" in result.stderr
    cluster.muster("token", "revoke", claims_of(token).id)
    assert cluster.workers[0].id in cluster.muster("status", env=env).stdout
    assert cluster.muster("token", "list", env=env, check=False).returncode == 3


def test_a_login_with_out_leaves_the_default_alone(cluster, env, tmp_path):
    out = tmp_path / "new folder" / "alice"
    cluster.muster("login", cluster.token("admin"), "--out", out, env=env)
    assert {path.name for path in out.iterdir()} == {"ca.pem", "cert.pem", "key.pem", "address"}
    assert cluster.muster("status", env=env, check=False).returncode == 3
    assert member_id(out) in cluster.muster("member", "list", "--credentials", out, env=env).stdout


def test_a_workers_certificate_names_itself_and_its_address(cluster):
    worker = cluster.workers[0]
    assert alternative_names((worker.state / "cert.pem").read_bytes()) == {
        f"muster://worker/{worker.id}",
        f"{worker.id}.worker.muster.internal",
        "worker.muster.internal",
        "127.0.0.1",
        "localhost",
    }


def promoted(cluster, _):
    token = cluster.token("client")
    claims = claims_of(token)
    claims.role = claims_of(cluster.token("worker")).role
    return altered(token, claims=claims.SerializeToString())


BAD_TOKENS = {
    "no token": (lambda *_: "hunter2", "starts with 'mu1.'"),
    "cut short": (lambda cluster, _: cluster.token("worker")[:-40], "damaged or cut short"),
    "wrong secret": (
        lambda cluster, _: altered(cluster.token("worker"), signature=bytes(64)),
        "secret is wrong",
    ),
    "changed role": (promoted, "secret is wrong"),
    "expired": (lambda cluster, _: expired_token(cluster, "worker"), "token expired at"),
    "revoked": (lambda cluster, _: revoked_token(cluster, "worker"), "was revoked"),
    "another cluster's": (
        lambda cluster, stranger: altered(stranger.token("worker"), addresses=[cluster.address]),
        "another cluster",
    ),
}


@pytest.mark.parametrize("kind", BAD_TOKENS)
def test_a_bad_token_is_refused_everywhere_with_its_cause(cluster, stranger, env, tmp_path, kind):
    make, cause = BAD_TOKENS[kind]
    token = make(cluster, stranger)
    members = cluster.muster("member", "list").stdout
    for result in (
        run("muster", "login", token, env=env),
        run("muster", "status", "--token", token, env=env),
        join(token, env),
    ):
        assert (result.returncode, result.stdout) == (3, ""), result.stderr
        assert cause in result.stderr
        assert token not in result.stderr
    for daemon in (cluster.coordinator, cluster.workers[0]):
        error = refusal(cluster, daemon, nobody(cluster, token=token), "Exec")
        assert isinstance(error, muster.UnauthenticatedError)
        assert cause in error.message
        assert token not in daemon.log
    assert cluster.muster("member", "list").stdout == members
    assert not list(tmp_path.rglob("*.pem"))


def test_a_worker_needs_a_workers_token(cluster, env):
    for token, cause in ((cluster.token("admin"), "has the role admin"), ("", "--join TOKEN")):
        result = join(token, env)
        assert result.returncode == 3
        assert cause in result.stderr


def test_a_member_does_not_take_another_clusters_token(cluster, stranger, env, tmp_path):
    state = login(cluster, tmp_path / "state", "worker")
    result = join(stranger.token("worker"), env, "--state-dir", state)
    assert result.returncode == 3
    assert "another cluster" in result.stderr


BAD_CERTIFICATES = {
    "another CA's": (True, "muster://admin/a", (-1, 1), "CA does not vouch"),
    "expired": (False, "muster://admin/a", (-2, -1), "expired at"),
    "early": (False, "muster://admin/a", (1, 2), "not valid until"),
    "no identity": (False, "https://example.invalid/", (-1, 1), "has no identity"),
    "unknown role": (False, "muster://root/a", (-1, 1), "is not an identity"),
}


@pytest.mark.parametrize("kind", BAD_CERTIFICATES)
def test_a_bad_certificate_is_refused_with_its_cause(cluster, stranger, tmp_path, kind):
    foreign, uri, days, cause = BAD_CERTIFICATES[kind]
    source = nobody(cluster, **certify(stranger if foreign else cluster, uri, days=days))
    for daemon in (cluster.coordinator, cluster.workers[0]):
        error = refusal(cluster, daemon, source, "Exec")
        assert isinstance(error, muster.UnauthenticatedError)
        assert cause in error.message

    for name, pem in (("ca", source.ca), ("cert", source.certificate), ("key", source.key)):
        (tmp_path / f"{name}.pem").write_bytes(pem)
    result = cluster.muster("status", "--credentials", tmp_path, check=False)
    assert result.returncode == 3
    assert cause in result.stderr


@contextlib.contextmanager
def impostor(certificate, key):
    """A TLS server that notes the headers of every call. Yields its address and those."""
    heard = []

    class Listener(grpc.GenericRpcHandler):
        def service(self, details):
            heard.extend(value for _, value in details.invocation_metadata)
            return grpc.unary_unary_rpc_method_handler(lambda *_: b"")

    server = grpc.server(ThreadPoolExecutor(1), [Listener()])
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, certificate)]))
    server.start()
    try:
        yield f"127.0.0.1:{port}", heard
    finally:
        server.stop(None).wait()


def test_a_token_is_sent_only_to_a_verified_coordinator(cluster, stranger, env):
    token = cluster.token("worker")
    coordinator = "muster://coordinator/coordinator", "coordinator.muster.internal"

    with impostor(**certify(stranger, *coordinator)) as (address, heard):
        assert run("muster", "login", token, "--address", address, env=env).returncode == 3
        assert join(token, env, "--coordinator", address).returncode == 3
        assert heard == []

    worker = cluster.workers[0].state
    pair = (worker / "cert.pem").read_bytes(), (worker / "key.pem").read_bytes()
    with impostor(*pair) as (address, heard):
        result = run("muster", "login", token, "--address", address, env=env)
        assert "another member answers there" in result.stderr
        assert heard == []

    with impostor(**certify(cluster, *coordinator)) as (address, heard):
        run("muster", "login", token, "--address", address, env=env)
        assert f"Bearer {token}" in heard


DISGUISES = {
    "newline": lambda token: f"{token}\n",
    "CRLF": lambda token: f"{token}\r\n",
    "BOM": lambda token: f"\ufeff{token}\r\n",
    "quoted": lambda token: f' "{token}" ',
    "wrapped": lambda token: "\r\n  ".join(textwrap.wrap(token, 72, break_on_hyphens=False)),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_token_works_as_people_paste_and_save_it(cluster, env, tmp_path, disguise):
    text = DISGUISES[disguise](cluster.token("client"))
    file = tmp_path / "my token.txt"
    file.write_bytes(text.encode())
    for given in (text, str(file)):
        cluster.muster("status", env=env | {"MUSTER_TOKEN": given})
        cluster.muster("login", given, env=env)


def test_a_worker_joins_with_a_token_in_a_file(start, tmp_path):
    cluster = start()
    file = tmp_path / "my token.txt"
    file.write_bytes(f"\ufeff{DISGUISES['wrapped'](cluster.token('worker'))}\r\n".encode())
    worker = cluster.add_worker("--join", file)

    # A careful operator deletes the file once it has served.
    worker.stop()
    file.unlink()
    worker.start()
    cluster.await_state(worker, "active")


def test_a_missing_token_file_is_not_taken_for_a_bad_token(env, tmp_path):
    result = run("muster", "login", tmp_path / "token.txt", env=env)
    assert result.returncode == 3
    assert "nor a file" in result.stderr


def test_a_token_holds_the_coordinators_other_names(start):
    cluster = start(coordinator_flags=["--san", "127.0.0.2"])
    port = cluster.coordinator.port
    assert unpack(cluster.token("client")).addresses == [f"127.0.0.2:{port}", cluster.address]


def test_a_proxy_in_the_environment_is_not_used(start, checkpoint, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "no_grpc_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        cluster = start(1)
        rows = np.ones((1, checkpoint.hidden), np.float32)
        with muster.connect(cluster.address, credentials=cluster.credentials) as connection:
            output = connection.load_model(checkpoint.path).exec(0, rows, [(0, 1)])
        np.testing.assert_allclose(output, checkpoint.exec(0, rows, [(0, 1)]), atol=1e-5)
        assert select.select([proxy], [], [], 0)[0] == []
