"""The Helm chart and its manifests, against a real API server."""

import base64
import json
import re
import shlex
import subprocess

import pytest
import yaml

import muster
from harness import BIN, ROOT, wait_until
from kubernetes import PORT, ApiServer
from machine import tool
from namespaces import Host, Network
from pages import command

CHART = ROOT / "deploy/helm/muster"
MANIFESTS = ROOT / "deploy/kubernetes/muster.yaml"
EVERYTHING = {
    "image": {"pullSecrets": [{"name": "pull"}], "tag": "0.1.0-python"},
    "models": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}},
    "coordinator": {
        "sans": ["muster.example.org"],
        "service": {"type": "LoadBalancer", "extraPorts": [{"name": "flower", "port": 8080}]},
        "extraArgs": ["--log-level", "debug"],
        "nodeSelector": {"pool": "big"},
    },
    "worker": {"replicas": 5, "allowRun": True, "tolerations": [{"operator": "Exists"}]},
    "certManager": {"enabled": True, "issuer": {"name": "ca"}},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
}
VARIANTS = [
    {},
    EVERYTHING,
    {"coordinator": {"maintenance": True}, "worker": {"storage": {"enabled": False}}},
]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("network")) as network:
        api = ApiServer(Host(network, "control", "10.7.0.1"))
        # These stand in for the two projects' own definitions, and check no field.
        for group, kind in (
            ("cert-manager.io", "Certificate"),
            ("monitoring.coreos.com", "ServiceMonitor"),
        ):
            schema = {
                "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            }
            definition = {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{kind.lower()}s.{group}"},
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                    "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
                },
            }
            api.quietly("kubectl", "create", "-f", "-", input=json.dumps(definition))
        yield api


def documents(text):
    return [each for each in yaml.safe_load_all(text) if each]


def render(values):
    template = [tool("helm"), "template", "muster", CHART, "--namespace", "muster", "--values", "-"]
    return documents(subprocess.check_output(template, input=json.dumps(values), text=True))


def pod_of(objects, name):
    (found,) = (o for o in objects if (o["kind"], o["metadata"]["name"]) == ("StatefulSet", name))
    return found["spec"]["template"]["spec"]


def test_the_manifests_are_the_charts_and_all_name_this_release():
    assert documents(MANIFESTS.read_text()) == render({}), "run scripts/render"
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == muster.__version__
    for name in ("Dockerfile", "compose.yaml"):
        named = re.findall(r"muster:([\d.]+)", (ROOT / "deploy" / name).read_text())
        assert set(named) == {muster.__version__}


@pytest.mark.parametrize("values", VARIANTS)
def test_pods_name_only_flags_secrets_and_volumes_that_exist(values):
    objects = render(values)
    secrets = {each["metadata"]["name"] for each in objects if each["kind"] == "Secret"}
    secrets |= {each["spec"]["secretName"] for each in objects if each["kind"] == "Certificate"}
    for owner in (each["spec"] for each in objects if each["kind"] == "StatefulSet"):
        pod = owner["template"]["spec"]
        claims = [claim["metadata"] for claim in owner.get("volumeClaimTemplates", [])]
        mounted = {mount["name"] for each in pod["containers"] for mount in each["volumeMounts"]}
        assert mounted == {volume["name"] for volume in pod["volumes"] + claims}
        assert {v["secret"]["secretName"] for v in pod["volumes"] if "secret" in v} <= secrets
        daemon = pod["containers"][0]
        if "args" in daemon:
            usage = subprocess.check_output([BIN / daemon["command"][0], "--help"], text=True)
            assert set(re.findall(r"--[a-z-]+", " ".join(daemon["args"]))) <= set(usage.split())


def test_it_installs_upgrades_and_rolls_back_with_no_warning(api):
    api.make_namespace("muster")
    notes = api.quietly(*shlex.split(command("README.md", "helm install")))
    assert "muster token create --role admin" in notes
    place = ["muster", CHART, "--namespace", "muster"]
    notes = api.quietly("helm", "upgrade", *place, "--values", "-", input=json.dumps(EVERYTHING))
    assert "get secret muster-admin" in notes
    assert api.get("statefulset/muster-worker", "-n", "muster")["spec"]["replicas"] == 5
    api.quietly("helm", "upgrade", *place, "--set", "coordinator.maintenance=true")
    api.quietly("helm", "rollback", "muster", 1, "--namespace", "muster")
    assert api.get("statefulset/muster-worker", "-n", "muster")["spec"]["replicas"] == 2
    api.quietly("helm", "uninstall", "muster", "--namespace", "muster")
    api.quietly("kubectl", "apply", "--warnings-as-errors", "-f", MANIFESTS)

    # So the silence above means something.
    patch = '{"spec": {"template": {"spec": {"hostPID": true}}}}'
    patched = api.run("kubectl", "patch", "statefulset/muster-worker", "-n", "muster", "-p", patch)
    assert "would violate PodSecurity" in patched.stderr


def test_the_sidecar_publishes_the_token_and_may_do_nothing_else(api):
    api.make_namespace("other")
    release = ["a-release-with-the-longest-name-that-helm-will-accept", CHART, "-n", "other"]
    api.quietly("helm", "install", *release, "--set", "worker.storage.enabled=false")
    owners = api.get("statefulsets", "-n", "other")["items"]
    pod = owners[0]["spec"]["template"]["spec"]
    name, home = pod["serviceAccountName"], api.host.home
    account = home / "account"
    account.mkdir()
    (account / "ca.crt").write_bytes(api.ca.read_bytes())
    (account / "token").write_text(api.quietly("kubectl", "create", "token", name, "-n", "other"))
    mounts = {"/join/token": home / "token", "/account": account}
    sidecar = [mounts.get(word, word) for word in pod["containers"][1]["command"]]
    server = {"KUBERNETES_SERVICE_HOST": api.host.address, "KUBERNETES_SERVICE_PORT": str(PORT)}
    api.host.spawn(*sidecar, env=server)

    def published():
        return base64.b64decode(
            api.get("secret", name, "-n", "other").get("data", {}).get("token", "")
        )

    def is_published():
        return published() == (home / "token").read_bytes()

    coordinator = api.host.start("muster-coordinator", "--join-file", home / "token")
    wait_until(lambda: "listening" in coordinator.log and is_published(), "it is published")
    first = published()
    coordinator.stop()
    coordinator.start()
    wait_until(lambda: published() != first and is_published(), "the next is published")
    api.quietly("helm", "upgrade", *release, "--reuse-values", "--set", "worker.replicas=3")
    assert is_published()

    acting = ["--as", f"system:serviceaccount:other:{name}", "-n", "other"]
    for wish in (["get", f"secret/{name}"], ["patch", "secret/another"], ["create", "pods"]):
        assert api.run("kubectl", "auth", "can-i", *wish, *acting).stdout == "no\n"
