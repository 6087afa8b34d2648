"""The chart's pods, under a real kubelet."""

import json
import re
from pathlib import Path

import pytest

from checkpoints import Checkpoint
from harness import BIN, wait_until
from kubelet import Node
from kubernetes import ApiServer
from machine import tool
from namespaces import Host, Network
from serving import Traffic

SMALL = {"requests": {"cpu": "100m", "memory": "100Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
COORDINATOR = ["-n", "muster", "muster-coordinator-0"]


class Release:
    def __init__(self, node, image):
        self.api = node.api
        repository, tag = image.split(":")
        self.values = {
            "image": {"repository": repository, "tag": tag},
            "models": {
                "volume": {"persistentVolumeClaim": {"claimName": "models"}},
                "onWorkers": False,
            },
            "coordinator": {"resources": SMALL},
            "worker": {"resources": SMALL},
        }

    def apply(self, *flags):
        words = ["upgrade", "--install", "muster", "deploy/helm/muster", "-n", "muster", "-f", "-"]
        return self.api.quietly("helm", *words, *flags, input=json.dumps(self.values))

    def await_pods(self, only=""):
        def rolled_out():
            return all(
                owner["status"].get("observedGeneration") == owner["metadata"]["generation"]
                and owner["spec"]["replicas"]
                == owner["status"].get("readyReplicas")
                == owner["status"].get("updatedReplicas")
                for owner in self.api.get("statefulsets", "-n", "muster")["items"]
                if owner["metadata"]["name"].startswith(only)
            )

        wait_until(rolled_out, "the pods are new and ready", 240)

    def pods(self):
        return self.api.get("pods", "-n", "muster")["items"]


@pytest.fixture
def node(podman, stage, tmp_path):
    sleeping = ["--change", 'ENTRYPOINT ["sleep"]', "--change", 'CMD ["infinity"]']
    podman(
        "commit",
        "--format=docker",
        *sleeping,
        podman("create", stage()).strip(),
        "localhost/pause:1",
    )
    podman(
        "save", "--multi-image-archive", "-o", tmp_path / "images.tar", stage(), "localhost/pause:1"
    )
    with Network(tmp_path, as_root=True) as network:
        yield Node(
            ApiServer(Host(network, "control", "10.7.0.1")),
            tmp_path / "images.tar",
            "localhost/pause:1",
        )


def test_pods_join_serve_and_are_upgraded_and_restored(node, stage, tmp_path):
    api, host = node.api, node.host
    api.make_namespace("muster")
    node.add_volume(tmp_path / "models")
    Checkpoint(tmp_path / "models/tiny")
    wish = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "volumeName": "models",
    }
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "models"},
        "spec": wish,
    }
    api.quietly("kubectl", "create", "-n", "muster", "-f", "-", input=json.dumps(claim))
    wait_until(lambda: api.get("pv/models")["status"]["phase"] == "Bound", "the models are claimed")
    for number in range(4):
        node.add_volume(tmp_path / f"disk{number}")
    release = Release(node, stage())
    notes = release.apply()
    address = node.serve_name("muster-coordinator", "muster") + ":7100"
    release.await_pods()

    # As the notes say.
    path = f"{BIN}:{Path(tool('kubectl')).parent}:{host.env['PATH']}"
    forward, *logging_in = re.findall(r"^    (.*)", notes, re.MULTILINE)
    settings = {"PATH": path, "KUBECONFIG": str(api.config)}
    host.spawn("sh", "-c", f"exec {forward}", env=settings)
    host.await_listener(7100)
    assert host.spawn("sh", "-ec", "\n".join(logging_in), env=settings).wait() == 0

    def workers():
        return host.status("--address", address)["workers"]

    first = workers()
    offers = {
        (w["state"], w["host_name"], w["hardware"]["cores"], w["hardware"]["memory_bytes"] >> 20)
        for w in first
    }
    assert offers == {("active", "control", 1, 819)}
    host.muster("model", "load", "tiny")

    before = {pod["metadata"]["uid"] for pod in release.pods()}
    with Traffic(host.env | {"MUSTER_ADDRESS": address}, host.prefix) as traffic:
        for part in ("coordinator", "worker"):
            release.values[part]["extraArgs"] = ["--log-level=debug"]
        release.apply()
        release.await_pods()
        assert not before & {pod["metadata"]["uid"] for pod in release.pods()}
        assert [each["id"] for each in workers()] == [each["id"] for each in first]
        release.values["worker"]["replicas"] = 3
        release.apply()
        release.await_pods()
        traffic.end()
    restarts = [
        each["restartCount"]
        for pod in release.pods()
        for each in pod["status"]["containerStatuses"]
    ]
    assert set(restarts) == {0}

    def shell(script):
        assert (
            host.spawn("sh", "-ec", script, "sh", *COORDINATOR, env=settings, cwd=tmp_path).wait()
            == 0
        )

    shell('kubectl exec "$@" -- muster backup - > ~/backup')
    release.apply("--set", "coordinator.maintenance=true")
    release.await_pods(only="muster-coordinator")
    shell("""kubectl exec "$@" -- mv /var/lib/muster/coordinator /var/lib/muster/old
             kubectl exec -i "$@" -- muster restore - < ~/backup""")
    release.apply()
    release.await_pods()
    with Traffic(host.env | {"MUSTER_ADDRESS": address}, host.prefix) as traffic:
        traffic.end()
