"""Real grpcurl against the real daemons, with no flag that weakens or redirects verification."""

import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from callers import login, member_id
from checkpoints import Checkpoint
from harness import PATIENCE, ROOT, Cluster
from machine import tool

pytestmark = pytest.mark.heavy

REFLECTION = {"grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"}
HEALTH = "grpc.health.v1.Health"

either_daemon = pytest.mark.parametrize("service", ["Coordinator", "Worker"])


@pytest.fixture(scope="module")
def grpcurl():
    program = tool("grpcurl")

    def grpcurl(flags, address, *words, request=None, check=True):
        data = [] if request is None else ["-d", json.dumps(request)]
        result = subprocess.run(
            [program, *flags, *data, address, *words],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert (result.returncode == 0) == check, result.stdout + result.stderr
        return result.stdout if check else result.stderr

    return grpcurl


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return Checkpoint(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def cluster(grpcurl, tiny, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), 1, tiny.path.parent) as cluster:
        cluster.muster("model", "load", "tiny")
        yield cluster


def address_of(cluster, service):
    return cluster.address if service == "Coordinator" else cluster.workers[0].address


def anonymous(cluster):
    return ["-cacert", cluster.credentials / "ca.pem"]


def certified(folder):
    return ["-cacert", folder / "ca.pem", "-cert", folder / "cert.pem", "-key", folder / "key.pem"]


def bearer(cluster, role):
    return [*anonymous(cluster), "-H", f"authorization: Bearer {cluster.token(role)}"]


@pytest.fixture(params=["certificate", "bearer"])
def admin(request, cluster):
    return bearer(cluster, "admin") if request.param == "bearer" else certified(cluster.credentials)


def exec_request(model, layer, rows, pairs):
    data = base64.b64encode(rows.tobytes()).decode()
    return {
        "model": model,
        "layer": layer,
        "rows": {"dtype": "DATA_TYPE_F32", "shape": rows.shape, "data": data},
        "pair_rows": [row for row, _ in pairs],
        "pair_experts": [expert for _, expert in pairs],
    }


def output_of(reply):
    tensor = json.loads(reply)["output"]
    values = np.frombuffer(base64.b64decode(tensor["data"]), np.float32)
    return values.reshape([int(size) for size in tensor["shape"]])


@either_daemon
def test_list_names_the_daemons_own_services(grpcurl, cluster, admin, service):
    listed = grpcurl(admin, address_of(cluster, service), "list").split()
    assert set(listed) == {f"muster.v1.{service}", HEALTH, *REFLECTION}


@either_daemon
def test_describe_shows_services_methods_and_messages(grpcurl, cluster, admin, service):
    address = address_of(cluster, service)
    signature = "rpc Exec ( .muster.v1.ExecRequest ) returns ( .muster.v1.ExecReply )"
    assert signature in grpcurl(admin, address, "describe")
    assert signature in grpcurl(admin, address, "describe", f"muster.v1.{service}.Exec")
    assert "repeated uint64 shape = 2" in grpcurl(admin, address, "describe", "muster.v1.Tensor")
    assert "nowhere" in grpcurl(admin, address, "describe", "muster.v1.nowhere", check=False)


@either_daemon
def test_localhost_is_as_good_as_the_address(grpcurl, cluster, service):
    address = address_of(cluster, service).replace("127.0.0.1", "localhost")
    assert f"muster.v1.{service}" in grpcurl(certified(cluster.credentials), address, "list")


@either_daemon
def test_health_needs_no_identity_but_reflection_does(grpcurl, cluster, service):
    address = address_of(cluster, service)
    proto = ["-import-path", ROOT / "proto", "-proto", "compat/grpc/health/v1/health.proto"]
    for flags in ([*anonymous(cluster), *proto], certified(cluster.credentials)):
        assert json.loads(grpcurl(flags, address, f"{HEALTH}/Check")) == {"status": "SERVING"}
    assert "no identity" in grpcurl(anonymous(cluster), address, "list", check=False)


def test_a_worker_answers_hello(grpcurl, cluster, admin):
    worker = cluster.workers[0]
    request = {"model_type": "mixtral"}
    reply = json.loads(grpcurl(admin, worker.address, "muster.v1.Worker/Hello", request=request))
    assert reply["worker"]["id"] == worker.id
    assert "tiny" in [model["name"] for model in reply["models"]]


@pytest.mark.parametrize("proof", ["certificate", "bearer"])
def test_grpcurl_can_play_a_worker(grpcurl, start, tmp_path, proof):
    cluster = start()
    folder = login(cluster, tmp_path / "login", "worker")
    flags = certified(folder) if proof == "certificate" else bearer(cluster, "worker")
    heartbeat = flags, cluster.address, "muster.v1.Coordinator/Heartbeat"
    assert "say Hello" in grpcurl(*heartbeat, request={}, check=False)

    hello = {
        "model_types": ["mixtral"],
        "hardware": {"cores": 3, "memory_bytes": 1 << 30},
        "address": cluster.address,  # where no worker answers
    }
    reply = grpcurl(flags, cluster.address, "muster.v1.Coordinator/Hello", request=hello)
    reply = json.loads(reply)
    assert (reply["workerId"] == member_id(folder)) == (proof == "certificate")
    assert "dialled back" in reply["problem"]
    beat = {"session": reply["session"], "counters": {"calls": 7}}
    assert json.loads(grpcurl(*heartbeat, request=beat))["state"] == "WORKER_STATE_PENDING"
    (seen,) = cluster.status()["workers"]
    assert (seen["hardware"]["cores"], seen["counters"]["calls"]) == (3, 7)


def test_a_worker_loads_experts_and_computes_them(grpcurl, cluster, tiny, admin):
    address = cluster.workers[0].address
    load = {"model": "mine", "path": "tiny", "assignments": [{"layer": 1, "experts": [0, 3]}]}
    held = json.loads(grpcurl(admin, address, "muster.v1.Worker/Load", request=load))["model"]
    assert held["expertCount"] == 2

    rows = np.random.default_rng(1).standard_normal((2, tiny.hidden), np.float32)
    pairs = [(1, 0), (0, 3)]
    request = exec_request("mine", 1, rows, pairs)
    reply = grpcurl(admin, address, "muster.v1.Worker/Exec", request=request)
    np.testing.assert_allclose(output_of(reply), tiny.exec(1, rows, pairs), atol=1e-5)
    grpcurl(admin, address, "muster.v1.Worker/Unload", request={"model": "mine"})


@pytest.mark.parametrize("method", ["Exec", "ExecStream"])
def test_the_coordinator_gives_a_weighted_sum(grpcurl, cluster, tiny, admin, method):
    rows = np.random.default_rng(2).standard_normal((2, tiny.hidden), np.float32)
    pairs, weights = [(0, 1), (0, 2), (1, 3)], [0.25, 0.75, 1]
    request = exec_request("tiny", 0, rows, pairs) | {"weights": weights}
    reply = grpcurl(admin, cluster.address, f"muster.v1.Coordinator/{method}", request=request)
    np.testing.assert_allclose(output_of(reply), tiny.exec(0, rows, pairs, weights), atol=1e-5)


def test_a_refusal_reaches_grpcurl_with_its_cause(grpcurl, cluster):
    flags = bearer(cluster, "client")
    error = grpcurl(flags, cluster.workers[0].address, "muster.v1.Worker/Load", check=False)
    assert "PermissionDenied" in error
    assert "has the role client" in error


def test_two_grpcurls_make_a_job_and_reduce(grpcurl, cluster):
    def call(method, **request):
        flags = certified(cluster.credentials)
        path = f"muster.v1.Coordinator/{method}"
        return json.loads(grpcurl(flags, cluster.address, path, request=request))

    def add(rank):
        data = base64.b64encode(np.float32([rank + 1, 0.5])).decode()
        reply = call("Allreduce", job="j", rank=rank, dtype="DATA_TYPE_F32", data=data)
        return np.frombuffer(base64.b64decode(reply["data"]), np.float32).tolist()

    call("CreateJob", settings={"name": "j", "world_size": 2})
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(add, range(2))) == [[3, 1], [3, 1]]
