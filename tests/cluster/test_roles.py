"""What an identity that is let in may do: enrolling, a model's scope, and --model-dir.
test_access.py has who is let in."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

import muster
from callers import (
    ExecStream,
    alternative_names,
    call,
    hello_from,
    login,
    new_key,
    public_pem,
    refusal,
)
from checkpoints import Checkpoint
from harness import Cluster
from raw import exec_fields

SCOPED = "client", "--model", "mine"
ROW = np.ones((1, 32), np.float32)

either_daemon = pytest.mark.parametrize("service", ["Coordinator", "Worker"])


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """Two under the --model-dir, and one beside it, in a folder whose name starts the same."""
    top = tmp_path_factory.mktemp("top")
    places = {"mine": "models", "other": "models", "secret": "models-private"}
    return {
        name: Checkpoint(top / folder / name, seed)
        for seed, (name, folder) in enumerate(places.items())
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, checkpoints):
    with Cluster(tmp_path_factory.mktemp("cluster"), 1, checkpoints["mine"].path.parent) as cluster:
        cluster.muster("model", "load", "mine")
        cluster.muster("model", "load", "other")
        yield cluster


def daemon_of(cluster, service):
    return cluster.coordinator if service == "Coordinator" else cluster.workers[0]


def test_no_token_has_the_coordinators_role(cluster):
    place = cluster, cluster.coordinator, cluster.credentials
    with pytest.raises(muster.InvalidArgumentError, match="admin, worker or client"):
        call(*place, "CreateToken", role="ROLE_COORDINATOR")


def test_enroll_needs_a_token_and_a_strong_key(cluster):
    def enroll(source, key):
        return str(refusal(cluster, cluster.coordinator, source, "Enroll", public_key=key))

    token = cluster.token("client")
    assert "needs a token" in enroll(cluster.credentials, public_pem(new_key()))
    assert "too weak" in enroll(token, public_pem(rsa.generate_private_key(65537, 1024)))
    assert "public key" in enroll(token, "not a key")


def test_a_worker_gets_no_certificate_for_another_workers_address(start, tmp_path):
    cluster = start(1)
    folder = login(cluster, tmp_path / "login", "worker")
    hello = hello_from(cluster.workers[0].address) | {"public_key": public_pem(new_key())}
    reply = call(cluster, cluster.coordinator, folder, "Hello", **hello)
    assert reply.certificate == ""
    assert "another member answers there" in reply.problem
    assert alternative_names((folder / "cert.pem").read_bytes()) == {
        f"muster://worker/{reply.worker_id}",
        f"{reply.worker_id}.worker.muster.internal",
        "worker.muster.internal",
    }


@pytest.fixture(params=["token", "certificate"])
def scoped(request, cluster, tmp_path):
    if request.param == "token":
        return cluster.token(*SCOPED)
    return login(cluster, tmp_path, *SCOPED)


@either_daemon
def test_a_scoped_client_runs_only_its_model(cluster, checkpoints, scoped, service):
    daemon = daemon_of(cluster, service)
    for name in ("mine", ""):
        reply = call(cluster, daemon, scoped, "Exec", **exec_fields(0, ROW, [(0, 0)], model=name))
        expected = checkpoints["mine"].exec(0, ROW, [(0, 0)])[0]
        np.testing.assert_allclose(np.frombuffer(reply.output.data, "f4"), expected, atol=1e-5)
    for name in ("other", "no such model"):
        with pytest.raises(muster.PermissionDeniedError, match="confined to model 'mine'"):
            call(cluster, daemon, scoped, "Exec", **exec_fields(0, ROW, [(0, 0)], model=name))

    stream = ExecStream(cluster, daemon, scoped)
    assert stream.exec(**exec_fields(0, ROW, [(0, 0)], model="mine")).error_message == ""
    assert (
        "confined to model 'mine'"
        in stream.exec(**exec_fields(0, ROW, [(0, 0)], model="other")).error_message
    )
    stream.close()


def test_a_scoped_client_sees_only_its_model(cluster, scoped):
    def names(source, daemon, method):
        return {model.name for model in call(cluster, daemon, source, method).models}

    for place in ((cluster.coordinator, "ListModels"), (cluster.workers[0], "Hello")):
        assert names(scoped, *place) == {"mine"}
        assert names(cluster.credentials, *place) == {"mine", "other"}
    assert call(cluster, cluster.coordinator, scoped, "GetModel", name="mine").name == "mine"
    for name in ("other", "no such model"):
        with pytest.raises(muster.PermissionDeniedError, match="confined"):
            call(cluster, cluster.coordinator, scoped, "GetModel", name=name)


@either_daemon
def test_an_error_tells_a_scoped_client_of_no_other_model(cluster, service):
    token = cluster.token("client", "--model", "absent")
    error = refusal(
        cluster, daemon_of(cluster, service), token, "Exec", **exec_fields(0, ROW, [(0, 0)])
    )
    assert isinstance(error, muster.NotFoundError)
    assert "other" not in error.message


@either_daemon
def test_a_job_is_not_the_model_of_the_same_name(cluster, service):
    token = cluster.token("client", "--job", "mine", "--rank", "2")
    for name in ("mine", ""):
        with pytest.raises(muster.PermissionDeniedError, match="confined to job 'mine' rank 2"):
            call(
                cluster,
                daemon_of(cluster, service),
                token,
                "Exec",
                **exec_fields(0, ROW, [(0, 0)], model=name),
            )


@pytest.mark.parametrize("way", ["absolute", "dots", "linked folder", "linked weights"])
def test_nothing_is_loaded_from_outside_the_model_dir(cluster, checkpoints, way):
    secret, models = checkpoints["secret"].path, checkpoints["mine"].path.parent
    path = {"absolute": str(secret), "dots": "../models-private/secret"}.get(way, way)
    if way == "linked folder":
        (models / way).symlink_to(secret)
    if way == "linked weights":
        weights = Checkpoint(models / way).path / "model.safetensors"
        weights.unlink()
        weights.symlink_to(secret / weights.name)

    load = {"model": "secret", "path": path, "assignments": [{"layer": 0, "experts": [0]}]}
    with pytest.raises(muster.PermissionDeniedError, match="outside the --model-dir"):
        call(cluster, cluster.workers[0], cluster.credentials, "Load", **load)
    result = cluster.muster("model", "load", path, check=False)
    assert result.returncode == 3
    assert "outside the --model-dir" in result.stderr
