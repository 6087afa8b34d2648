"""Every RPC in the descriptor set, on every kind of port, called by every kind of caller."""

import contextlib
from dataclasses import replace

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2

import muster
from c_peers import start_peer
from callers import (
    call,
    certify,
    claims_of,
    credentials_of,
    expired_token,
    new_key,
    nobody,
    private_pem,
    public_pem,
)
from checkpoints import Checkpoint
from harness import BIN, PATIENCE, Cluster, wait_until
from muster import _wire
from muster._channel import Channel
from muster._peers.passport import Passport
from raw import exec_fields, fails
from seats import Seat

# A model, a job and a run are all named "ours", so that no kind of scope can pass for another.
CALLERS = {
    "admin": {"role": "admin"},
    "worker": {"role": "worker"},
    "client": {},
    "model": {"model": "ours"},
    "job": {"job": "ours"},
    "rank": {"job": "ours", "rank": 0},
    "run": {"run": "ours"},
    "shard": {"run": "ours", "rank": 0},
    "other-model": {"model": "theirs"},
    "other-job": {"job": "theirs"},
    "other-rank": {"job": "ours", "rank": 1},
    "other-run": {"run": "theirs"},
    "other-shard": {"run": "ours", "rank": 1},
}
CLIENTS = " ".join(caller for caller in CALLERS if caller != "worker")
MODEL = "admin client model"
RANK = "admin client job rank"
JOB = f"{RANK} other-rank"
SHARD = "admin client run shard"
RUN = f"{SHARD} other-shard"
MEMBERS = f"{CLIENTS} worker coordinator peer"
ANYONE = f"{MEMBERS} stranger"

# Who may make each call on what is "ours", as rank or shard 0. This is not derived from the protos,
# on purpose: a new method, or a change of who may call one, fails until it is repeated here.
RIGHTS = {
    "muster.v1.Coordinator": {
        "Enroll": f"{CLIENTS} worker",
        "Renew": f"{CLIENTS} worker",
        "CreateToken": "admin",
        "ListTokens": "admin",
        "RevokeToken": "admin",
        "ListMembers": "admin",
        "RemoveMember": "admin",
        "Hello": "worker",
        "Heartbeat": "worker",
        "HeartbeatStream": "worker",
        "PauseWorker": "admin",
        "DrainWorker": "admin",
        "ReadExpert": "worker",
        "Status": "admin client",
        "LoadModel": "admin",
        "UnloadModel": "admin",
        "GetModel": MODEL,
        "ListModels": MODEL,
        "Exec": MODEL,
        "ExecStream": MODEL,
        "CreateJob": "admin",
        "DeleteJob": "admin",
        "ListJobs": JOB,
        "JoinJob": RANK,
        "Allreduce": RANK,
        "Allgather": RANK,
        "AllgatherV": RANK,
        "Broadcast": RANK,
        "Barrier": RANK,
        "CollectiveStream": RANK,
        "CertifyPeer": RANK,
        "AttendPeers": RANK,
        "FindPeer": JOB,
        "UploadWeights": "admin",
        "CreateRun": "admin",
        "ControlRun": "admin",
        "DeleteRun": "admin",
        "ListRuns": RUN,
        "JoinRun": SHARD,
        # These need a seat, which only JoinRun gives.
        "TrainerHeartbeat": CLIENTS,
        "Pull": CLIENTS,
        "PushStream": CLIENTS,
        "Push": CLIENTS,
        "ReportEvaluation": CLIENTS,
        "Reserve": "admin",
        "RunGroup": "admin",
    },
    "muster.v1.Worker": {
        "Hello": f"{MODEL} coordinator",
        "Ping": f"{CLIENTS} coordinator",
        "LearnRevocations": "coordinator",
        "Load": "admin coordinator",
        "Unload": "admin coordinator",
        "Drop": "coordinator",
        "Inventory": "coordinator",
        "Inspect": "coordinator",
        "ReadExpert": "worker",
        "Exec": f"{MODEL} coordinator",
        "ExecStream": f"{MODEL} coordinator",
        "CollectiveStream": CLIENTS,  # it needs a ticket, which test_jobs.py tries
        "RunMember": "coordinator",
    },
    "muster.v1.Peer": {"Talk": "peer"},
    "xgboost.collective.federated.Federated": {
        "Allgather": RANK,
        "AllgatherV": RANK,
        "Allreduce": RANK,
        "Broadcast": RANK,
    },
    "xgboost.federated.Federated": {"Allgather": RANK, "Allreduce": RANK, "Broadcast": RANK},
    "flwr.proto.FlowerService": {"Join": ANYONE},
    "grpc.health.v1.Health": {"Check": ANYONE, "Watch": ANYONE},
    "grpc.reflection.v1.ServerReflection": {"ServerReflectionInfo": MEMBERS},
    "grpc.reflection.v1alpha.ServerReflection": {"ServerReflectionInfo": MEMBERS},
}

ENROLL, RENEW, TALK = (
    f"/muster.v1.{name}" for name in ("Coordinator/Enroll", "Coordinator/Renew", "Peer/Talk")
)

# The start of the name of each port's own services. Every port in C has gRPC's too.
GUARDED = {
    "coordinator": "muster.v1.Coordinator",
    "worker": "muster.v1.Worker",
    "xgboost": "xgboost.",
}
OPEN = {"plaintext xgboost": "xgboost.", "flower": "flwr.", "plaintext flower": "flwr."}
SERVICES = GUARDED | OPEN | {"C peer": "muster.v1.Peer"}

# By the type of a request. Any other is sent empty, which in XGBoost's protocol is from rank 0.
AIMS = {
    "GetModelRequest": {"name": "ours"},
    "ExecRequest": exec_fields(0, np.ones((1, 32)), [(0, 0)], model="ours"),
    "JoinJobRequest": {"job": "ours"},
    "CollectiveRequest": {"job": "ours"},
    "CertifyPeerRequest": {"job": "ours"},
    "AttendPeersRequest": {"place": {"job": "ours"}},
    "FindPeerRequest": {"place": {"job": "ours"}},
    "JoinRunRequest": {"run": "ours", "name": "walker", "client": 1, "shard": 0},
}
# These leave out what their caller may not see.
LISTS = {"ListModelsReply", "ListJobsReply", "ListRunsReply", "WorkerHelloReply"}

DESCRIPTORS = BIN.parent / "generated/muster.binpb"
DENIED = grpc.StatusCode.PERMISSION_DENIED
UNREACHED = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED
REFUSALS = {
    DENIED: "denied",
    grpc.StatusCode.UNAUTHENTICATED: "unknown",
    grpc.StatusCode.UNIMPLEMENTED: "absent",
}


@pytest.fixture(scope="module")
def methods():
    """All that the daemons were built from, by path."""
    return {
        f"/{file.package}.{service.name}/{method.name}": method
        for file in descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS.read_bytes()).file
        for service in file.service
        for method in service.method
    }


def allowed(caller):
    return {
        f"/{service}/{method}"
        for service, rights in RIGHTS.items()
        for method, callers in rights.items()
        if caller in callers.split()
    }


def short_name(message_type):
    return message_type.rpartition(".")[2]


def verdict(started, method):
    """One of "admitted", "denied", "unknown" for a caller, and "absent" for a method."""
    reply = None
    with contextlib.suppress(grpc.RpcError):
        reply = next(started, b"")
    if reply is None:
        assert started.code() not in UNREACHED or "muster-answered" in dict(
            started.trailing_metadata()
        )
        return REFUSALS.get(started.code(), "admitted")
    kind = short_name(method.output_type)
    if kind == "ExecReply" and _wire.message(kind).FromString(reply).error_code == DENIED.value[0]:
        return "denied"
    return "denied" if kind in LISTS and b"ours" not in reply else "admitted"


class Scene(contextlib.ExitStack):
    """A cluster with a port of each kind."""

    def __init__(self, folder, methods):
        super().__init__()
        self.folder, self.methods = folder, methods

    def open(self):
        models = self.folder / "models"
        self.cluster = self.enter_context(
            Cluster(self.folder, 1, Checkpoint(models / "tiny").path, worker_flags=["--allow-run"])
        )
        self.admin = self.enter_context(muster.connect(credentials=self.cluster.credentials))
        for name in ("ours", "theirs"):
            self.admin.load_model(models / "tiny", name)
            self.admin.create_run(name, manual_start=True)
        self.ports = {
            "coordinator": self.cluster.address,
            "worker": self.cluster.workers[0].address,
            "xgboost": self._open_job("ours"),
            "plaintext xgboost": self._open_job("theirs", plaintext=True),
            "flower": self._open_run("flower"),
            "plaintext flower": self._open_run("plaintext flower", plaintext=True),
        }
        self._open_peers()

    def _open_job(self, name, **options):
        job = self.admin.create_job(name, 1, xgboost="127.0.0.1:0", **options)
        return job["settings"]["xgboost"]

    def _open_run(self, name, **options):
        run = self.admin.create_run(name, flower="127.0.0.1:0", **options)
        return run.status()["settings"]["flower"]

    def _open_peers(self):
        self.admin.create_job("peers", 4)
        self.enter_context(start_peer(self.folder, self.cluster.env, "peers", 0))
        self.enter_context(self.admin.communicator("peers", 1)).recv_async(timeout=600)
        self.passport = self.certify_peer("peers", 2)
        for rank, port in enumerate(("C peer", "Python peer")):
            self.ports[port] = wait_until(lambda r=rank: self.passport.find(r)[0], "it listens")

    def certify_peer(self, job, rank=0, source=None):
        credentials = credentials_of(source or self.cluster.credentials)
        channel = self.enter_context(contextlib.closing(Channel(credentials, self.cluster.address)))
        return Passport(channel, job, rank, "", PATIENCE)

    def connect(self, port, source):
        """gRPC's own channel, and the headers of its calls."""
        name, _, address = self.ports[port].rpartition("@")
        if port.startswith("plaintext"):
            return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]), ()
        credentials = credentials_of(source)
        if name:
            channel = Channel(
                replace(credentials, ca=self.passport.credentials.ca), address, "peer", name
            )
        else:
            channel = Channel(credentials, address, port if port == "worker" else "coordinator")
        return channel.core, channel.metadata

    def served(self, port):
        return {path for path in self.methods if path[1:].startswith((SERVICES[port], "grpc."))}

    def walk(self, port, source, paths=None):
        """Makes every call of that port, and gives the paths that met each verdict."""
        channel, headers = self.connect(port, source)
        found = {}
        with channel:
            for path in sorted(paths or self.served(port)):
                kind = short_name(self.methods[path].input_type)
                request = _wire.message(kind)(**AIMS[kind]) if kind in AIMS else None
                requests = iter([request.SerializeToString() if request else b""])
                # On the wire, every kind of call is a stream.
                started = channel.stream_stream(path)(requests, PATIENCE, headers)
                found.setdefault(verdict(started, self.methods[path]), set()).add(path)
                started.cancel()
        return found

    def assert_admits(self, port, source, rights, others="denied"):
        served = self.served(port)
        expected = {"admitted": served & rights, others: served - rights}
        assert self.walk(port, source) == {key: paths for key, paths in expected.items() if paths}

    def enrol(self, token):
        """A new member's id and credentials."""
        key = new_key()
        place = self.cluster, self.cluster.coordinator, token
        reply = call(*place, "Enroll", public_key=public_pem(key))
        pair = {"certificate": reply.certificate.encode(), "key": private_pem(key)}
        return reply.member.id, nobody(self.cluster, **pair)

    def revoke(self, source, member=None):
        """A token, or a member's credentials. That also frees the ranks that it has claimed."""
        method = "RemoveMember" if member else "RevokeToken"
        self.admin._call(method, id=member or claims_of(source).id)
        ping = {"/muster.v1.Worker/Ping"}
        wait_until(lambda: "unknown" in self.walk("worker", source, ping), "the worker has heard")
        return source


@pytest.fixture(scope="module")
def scene(tmp_path_factory, methods):
    with Scene(tmp_path_factory.mktemp("cluster"), methods) as scene:
        scene.open()
        yield scene


def test_the_rights_are_stated_for_every_method_that_was_built(methods):
    stated = {f"/{service}/{method}" for service, rights in RIGHTS.items() for method in rights}
    assert methods.keys() == stated


@pytest.mark.parametrize("port", SERVICES)
def test_a_port_serves_its_own_services_and_no_others(scene, port):
    found = scene.walk(port, nobody(scene.cluster), scene.methods)
    assert found["absent"] == scene.methods.keys() - scene.served(port)


@pytest.mark.parametrize("port", OPEN)
def test_a_port_that_an_admin_has_opened_to_all_admits_all(scene, port):
    scene.assert_admits(port, nobody(scene.cluster), scene.served(port))


@pytest.mark.parametrize("caller", CALLERS)
def test_a_token_opens_just_its_own_calls_but_for_renew(scene, request, caller):
    token = scene.admin.create_token(**CALLERS[caller])
    request.addfinalizer(lambda: scene.revoke(token))
    for port in GUARDED:
        scene.assert_admits(port, token, allowed(caller) - {RENEW})


@pytest.mark.parametrize("caller", CALLERS)
def test_a_certificate_opens_the_same_but_for_enroll(scene, request, caller):
    id, source = scene.enrol(scene.admin.create_token(**CALLERS[caller]))
    request.addfinalizer(lambda: scene.revoke(source, id))
    for port in GUARDED:
        scene.assert_admits(port, source, allowed(caller) - {ENROLL})


@pytest.mark.parametrize("port", GUARDED)
def test_the_coordinators_role_opens_only_workers(scene, port):
    source = nobody(scene.cluster, **certify(scene.cluster, "muster://coordinator/coordinator"))
    scene.assert_admits(port, source, allowed("coordinator"))


@pytest.mark.parametrize("port", GUARDED)
def test_a_token_gains_nothing_from_a_certificate_beside_it(scene, port):
    token = scene.admin.create_token(**CALLERS["other-job"])
    both = replace(credentials_of(scene.cluster.credentials), token=token)
    scene.assert_admits(port, both, allowed("other-job") - {RENEW})


def key_pair(source):
    credentials = credentials_of(source)
    return {"certificate": credentials.certificate, "key": credentials.key}


def removed_member(scene, _):
    id, source = scene.enrol(scene.admin.create_token("admin"))
    return key_pair(scene.revoke(source, id))


ADMIN = "muster://admin/a"
OUTSIDERS = {
    "nothing": lambda *_: {},
    "another CA's certificate": lambda _, stranger: key_pair(stranger.credentials),
    "another cluster's token": lambda _, stranger: {"token": stranger.token("admin")},
    "an expired certificate": lambda scene, _: certify(scene.cluster, ADMIN, days=(-2, -1)),
    "an expired token": lambda scene, _: {"token": expired_token(scene.cluster, "admin")},
    "a removed member's certificate": removed_member,
    "a revoked token": lambda scene, _: {"token": scene.revoke(scene.admin.create_token("admin"))},
    "a peer's certificate": lambda scene, _: key_pair(scene.passport.credentials),
    "a bad token beside a good certificate": lambda scene, _: (
        key_pair(scene.cluster.credentials) | {"token": "mu1.bad"}
    ),
}


@pytest.mark.parametrize("brings", OUTSIDERS)
def test_an_outsider_can_only_ask_after_health(scene, stranger, brings):
    source = nobody(scene.cluster, **OUTSIDERS[brings](scene, stranger))
    for port in GUARDED:
        scene.assert_admits(port, source, allowed("stranger"), others="unknown")


def test_a_seat_serves_only_the_identity_that_took_it(scene):
    paths = [path for path in scene.methods if path.startswith("/muster.v1.Coordinator/")]
    seated = [
        name
        for name in (path.removeprefix("/muster.v1.") for path in paths)
        if "seat" in _wire.Method(name).request.DESCRIPTOR.fields_by_name
    ]
    assert len(seated) == 5
    owner, other = (scene.admin.create_token(run="theirs") for _ in range(2))
    with (
        contextlib.closing(Seat(scene.cluster, "theirs", "a", owner)) as seat,
        contextlib.closing(Channel(credentials_of(other), scene.cluster.address)) as thief,
    ):
        for name in seated:
            with fails("UNAVAILABLE", "the trainer is not in a run"):
                next(thief.replies(name, PATIENCE, seat=seat.welcome.seat))
        seat.call("TrainerHeartbeat")


def talk(scene, port, source):
    """The error with which a listener ends a call, or None if it greets."""
    channel, headers = scene.connect(port, source)
    with channel:
        try:
            next(channel.stream_stream(TALK)(iter([]), PATIENCE, headers))
        except grpc.RpcError as error:
            return error
    return None


def expired_peer(scene, _):
    uri = f"muster://client/c/job/{scene.passport.terms.realm}/rank/3"
    peers = scene.cluster.coordinator.state / "peers"
    return certify(scene.cluster, uri, days=(-2, -1), authority=peers)


def removed_peer(scene, _):
    token = scene.admin.create_token("client")
    pair = key_pair(scene.certify_peer("peers", 3, token).credentials)
    scene.revoke(token)
    for port in ("C peer", "Python peer"):
        wait_until(lambda p=port: talk(scene, p, nobody(scene.cluster, **pair)), "it has heard")
    return pair


def foreign_peer(scene, stranger):
    uri = f"muster://client/c/job/{scene.passport.terms.realm}/rank/3"
    return certify(stranger, uri, authority=stranger.coordinator.state / "peers")


def peer_of(job):
    return lambda scene, _: key_pair(scene.certify_peer(job).credentials)


# What each brings, and what a listener in C says. One in Python leaves all it can to TLS.
NOT_PEERS = {
    "nothing": (lambda *_: {}, "no identity"),
    "a token": (lambda scene, _: {"token": scene.admin.create_token("admin")}, "no token is taken"),
    "an admin": (lambda scene, _: key_pair(scene.cluster.credentials), "does not vouch"),
    "another cluster's peer": (foreign_peer, "does not vouch"),
    "an expired peer": (expired_peer, "expired"),
    "a removed peer": (removed_peer, "was revoked"),
    "another job's peer": (peer_of("theirs"), "of the same job"),
    "a peer with no job": (peer_of(""), "of the same job"),
}


def test_a_listener_greets_a_peer_of_its_job(scene):
    scene.assert_admits("C peer", scene.passport.credentials, allowed("peer"))
    assert talk(scene, "Python peer", scene.passport.credentials) is None


@pytest.mark.parametrize("brings", NOT_PEERS)
def test_a_listener_greets_nobody_else(scene, stranger, brings):
    make, cause = NOT_PEERS[brings]
    source = nobody(scene.cluster, **make(scene, stranger))
    assert cause in talk(scene, "C peer", source).details()
    error = talk(scene, "Python peer", source)
    assert cause in error.details() or error.code() is grpc.StatusCode.UNAVAILABLE
