"""Certificates and the join file's token, over more than their lifetimes."""

import datetime
import socket
import ssl
import stat

import pytest
from cryptography import x509

import muster
from callers import alternative_names, claims_of, login, member_id, refusal
from harness import PATIENCE, run, wait_until
from serving import Traffic

LIFETIME = 10
SHORT_LIVED = ["--certificate-lifetime", LIFETIME]


def expiry_of(pem):
    return x509.load_pem_x509_certificate(pem).not_valid_after_utc


def served_by(cluster, daemon):
    """Its certificate, verified by its address as grpcurl would."""
    context = ssl.create_default_context(cafile=cluster.credentials / "ca.pem")
    context.set_alpn_protocols(["h2"])
    with (
        socket.create_connection(("127.0.0.1", daemon.port), PATIENCE) as plain,
        context.wrap_socket(plain, server_hostname="127.0.0.1") as secure,
    ):
        return ssl.DER_cert_to_PEM_cert(secure.getpeercert(True)).encode()


def has_passed(moment, seconds=0):
    return datetime.datetime.now(datetime.timezone.utc) > moment + datetime.timedelta(0, seconds)


def test_daemons_outlive_their_certificates_and_drop_no_call(start, checkpoint):
    cluster = start(2, coordinator_flags=SHORT_LIVED, worker_flags=["--allow-run"])
    cluster.muster("model", "load", "tiny")
    daemons = [cluster.coordinator, *cluster.workers]
    token = cluster.token("admin")
    with (
        Traffic(cluster.env | {"MUSTER_TOKEN": token}) as traffic,
        muster.connect(cluster.address, token=token) as admin,
        muster.WorkerGroup(num_workers=1, cluster=admin) as group,
    ):
        first = [served_by(cluster, daemon) for daemon in daemons]
        wait_until(lambda: has_passed(max(map(expiry_of, first)), 2), "they have all expired")
        traffic.end()
        assert group.execute(lambda: 1) == [1]
    for daemon, old in zip(daemons, first, strict=True):
        assert alternative_names(served_by(cluster, daemon)) == alternative_names(old)
        assert "warning" not in daemon.log

    # The first admin's has been renewed, and the coordinator's old connections still give orders.
    cluster.muster("model", "load", "tiny", "--name", "again")
    worker = cluster.workers[0]
    assert not has_passed(expiry_of((worker.state / "cert.pem").read_bytes()))
    assert worker.log.count("joined the coordinator") == 1


def test_a_login_renews_itself_when_it_is_used_unless_it_was_removed(start, tmp_path):
    cluster = start(coordinator_flags=SHORT_LIVED)
    folders = [login(cluster, tmp_path / name, "client") for name in ("c", "python", "removed")]
    cluster.muster("member", "remove", member_id(folders[2]))
    first = [(folder / "cert.pem").read_bytes() for folder in folders]

    def use():
        cluster.muster("status", "--credentials", folders[0])
        with muster.connect(credentials=folders[1]) as client:
            client.status()
        assert cluster.muster("status", "--credentials", folders[2], check=False).returncode == 3
        return has_passed(max(map(expiry_of, first)))

    wait_until(use, "the first certificates have expired")
    for folder, old in zip(folders[:2], first, strict=False):
        assert alternative_names((folder / "cert.pem").read_bytes()) == alternative_names(old)
        assert stat.S_IMODE((folder / "cert.pem").stat().st_mode) == 0o600
    assert (folders[2] / "cert.pem").read_bytes() == first[2]
    assert 2 <= cluster.coordinator.log.count("renewing the certificate of client") <= 6


def test_a_token_is_not_renewed(cluster):
    error = refusal(cluster, cluster.coordinator, cluster.token("client"), "Renew")
    assert "needs a certificate" in str(error)


def test_the_join_file_always_has_a_token_that_works(start, tmp_path):
    path = tmp_path / "shared folder" / "token"
    cluster = start(coordinator_flags=["--join-file", path])
    first = path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.unlink()
    wait_until(path.exists, "it is written again")
    cluster.muster("token", "revoke", claims_of(first).id)
    wait_until(lambda: path.read_text() != first, "it is replaced")
    cluster.add_worker("--join", path)
    assert "mu1." not in cluster.coordinator.log
    members = cluster.json("member", "list")["members"]
    assert members[-1]["token_id"] == claims_of(path.read_text()).id


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--join-file", "/dev/null/token"], "--join-file: cannot make the folder /dev/null"),
        (["--join-file", "token", "--tls-dir", "."], "has no use"),
        (["--certificate-lifetime", "1"], "is not from 8 to"),
    ],
)
def test_bad_settings_are_refused_at_the_start(cluster, tmp_path, flags, cause):
    place = ["--state-dir", tmp_path, "--listen", "127.0.0.1:0"]
    result = run("muster-coordinator", *place, *flags, env=cluster.base_env)
    assert result.returncode != 0
    assert cause in result.stderr
