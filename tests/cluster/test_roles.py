"""What each identity may do: every method of both services, scopes, and --model-dir."""

import contextlib

import grpc
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from google.protobuf import descriptor_pb2

import muster
from callers import (
    ExecStream,
    alternative_names,
    call,
    certify,
    channel_to,
    login,
    new_key,
    nobody,
    public_pem,
    refusal,
)
from checkpoints import Checkpoint
from harness import PATIENCE, Cluster
from muster import _wire
from raw import exec_fields

# "scoped" is a client confined to a model, and "site" one confined to a job. This is not derived
# from the protos, on purpose: a new method, or a change of who may call one, fails until it is
# repeated here.
RIGHTS = {
    "Coordinator": {
        "Enroll": "admin worker client scoped site",
        "Renew": "admin worker client scoped site",
        "CreateToken": "admin",
        "ListTokens": "admin",
        "RevokeToken": "admin",
        "ListMembers": "admin",
        "RemoveMember": "admin",
        "Hello": "worker",
        "Heartbeat": "worker",
        "PauseWorker": "admin",
        "DrainWorker": "admin",
        "ReadExpert": "worker",
        "Status": "admin client",
        "LoadModel": "admin",
        "UnloadModel": "admin",
        "GetModel": "admin client scoped",
        "ListModels": "admin client scoped site",
        "Exec": "admin client scoped",
        "ExecStream": "admin client scoped site",  # each request is refused
        "CreateJob": "admin",
        "DeleteJob": "admin",
        "ListJobs": "admin client scoped site",
        "JoinJob": "admin client site",
        "Allreduce": "admin client site",
        "Allgather": "admin client site",
        "AllgatherV": "admin client site",
        "Broadcast": "admin client site",
        "Barrier": "admin client site",
        "CollectiveStream": "admin client site",
        "CertifyPeer": "admin client site",
        "AttendPeers": "admin client site",
        "FindPeer": "admin client scoped site",  # an empty request names no place
        "UploadWeights": "admin",
        "CreateRun": "admin",
        "ControlRun": "admin",
        "DeleteRun": "admin",
        "ListRuns": "admin client scoped site",
        "JoinRun": "admin client",
        # These need a seat, which only JoinRun gives.
        "TrainerHeartbeat": "admin client scoped site",
        "Pull": "admin client scoped site",
        "PushStream": "admin client scoped site",
        "Push": "admin client scoped site",
        "ReportEvaluation": "admin client scoped site",
        "Reserve": "admin",
        "RunGroup": "admin",
    },
    "Worker": {
        "Hello": "coordinator admin client scoped",
        "Ping": "coordinator admin client scoped site",
        "LearnRevocations": "coordinator",
        "Load": "coordinator admin",
        "Unload": "coordinator admin",
        "Drop": "coordinator",
        "Inventory": "coordinator",
        "Inspect": "coordinator",
        "ReadExpert": "worker",
        "Exec": "coordinator admin client scoped",
        "ExecStream": "coordinator admin client scoped site",  # likewise
        "CollectiveStream": "admin client scoped site",  # with a ticket
        "RunMember": "",  # the coordinator's, once the worker has --allow-run
    },
}
TOKEN_FLAGS = {
    "admin": ["admin"],
    "worker": ["worker"],
    "client": ["client"],
    "scoped": ["client", "--model", "mine"],
    "site": ["client", "--job", "mine"],
}
ROW = np.ones((1, 32), np.float32)

either_daemon = pytest.mark.parametrize("service", RIGHTS)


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


def outcomes(cluster, service, source):
    """The status code of an empty request to each method that the descriptors list."""
    pool = _wire.Method(f"{service}/Exec").request.DESCRIPTOR.file.pool
    described = descriptor_pb2.ServiceDescriptorProto()
    pool.FindServiceByName(f"muster.v1.{service}").CopyToProto(described)
    channel = channel_to(cluster, daemon_of(cluster, service), source)
    codes = {}
    for method in described.method:
        # On the wire, every kind of call is a stream.
        started = channel.start(f"{service}/{method.name}", iter([b""]), PATIENCE, "stream_stream")
        with contextlib.suppress(grpc.RpcError):
            if any(method.name == "AttendPeers" for _ in started):  # it would never end
                codes[method.name] = grpc.StatusCode.OK
                continue
        answered = "muster-answered" in dict(started.trailing_metadata())
        assert answered or started.code() == grpc.StatusCode.OK, started.details()
        codes[method.name] = started.code()
    channel.close()
    assert codes.keys() == RIGHTS[service].keys()
    return codes


def admitted(cluster, service, source):
    codes = outcomes(cluster, service, source)
    assert grpc.StatusCode.UNAUTHENTICATED not in codes.values()
    return {name for name, code in codes.items() if code != grpc.StatusCode.PERMISSION_DENIED}


def allowed(service, caller):
    return {name for name, callers in RIGHTS[service].items() if caller in callers.split()}


@either_daemon
def test_no_method_serves_a_caller_without_an_identity(cluster, service):
    codes = outcomes(cluster, service, nobody(cluster))
    assert set(codes.values()) == {grpc.StatusCode.UNAUTHENTICATED}


@either_daemon
@pytest.mark.parametrize("caller", TOKEN_FLAGS)
def test_a_token_opens_just_its_roles_methods_but_for_renew(cluster, service, caller):
    token = cluster.token(*TOKEN_FLAGS[caller])
    assert admitted(cluster, service, token) == allowed(service, caller) - {"Renew"}


@either_daemon
@pytest.mark.parametrize("caller", TOKEN_FLAGS)
def test_a_certificate_opens_the_same_but_for_enroll(cluster, tmp_path, service, caller):
    folder = login(cluster, tmp_path, *TOKEN_FLAGS[caller])
    assert admitted(cluster, service, folder) == allowed(service, caller) - {"Enroll"}


@either_daemon
def test_the_coordinators_role_opens_only_workers(cluster, service):
    source = nobody(cluster, **certify(cluster, "muster://coordinator/coordinator"))
    assert admitted(cluster, service, source) == allowed(service, "coordinator")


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
    hello = {
        "model_types": ["mixtral"],
        "hardware": {"cores": 1, "memory_bytes": 1},
        "address": cluster.workers[0].address,
        "public_key": public_pem(new_key()),
    }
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
        return cluster.token(*TOKEN_FLAGS["scoped"])
    return login(cluster, tmp_path, *TOKEN_FLAGS["scoped"])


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
