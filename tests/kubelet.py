"""All that a real API server needs beside it to run pods on its own host. It needs root."""

import json

from harness import wait_until
from machine import tool

# The kubelet would set these for the whole machine, unless it finds them so.
TUNABLES = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
CONTAINERD = """
version = 2
root = "{home}/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{home}/cni"}}
[plugins."io.containerd.internal.v1.opt"]
path = "{home}/opt"
"""


class Node:
    """`images` is an archive of all that it will run, with `pause`, which only sleeps."""

    def __init__(self, api, images, pause):
        self.api, self.host, self.home = api, api.host, api.host.home
        self.isolate()
        self.start_containerd(images, pause)
        config = f"--kubeconfig={api.config}"
        alone = [config, "--leader-elect=false", "--secure-port=0"]
        api.spawn("kube-scheduler", *alone)
        api.spawn("kube-controller-manager", *alone, f"--root-ca-file={api.ca}")
        untuned = ["max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait"]
        api.spawn("kube-proxy", config, *(f"--conntrack-{name}=0" for name in untuned))
        self.start_kubelet(config)

    def isolate(self):
        self.host.shell("""
            for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
            ip route add 10.96.0.0/16 dev eth0
        """)
        for name, value in TUNABLES.items():
            script = 'echo $1 > "$2"; [ ! -e "$3" ] || mount --bind "$2" "$3"'
            self.host.shell(script, value, self.home / name.replace("/", "."), f"/proc/sys/{name}")

    def start_containerd(self, images, pause):
        places = {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": places}
        (self.home / "cni").mkdir()
        (self.home / "cni/pods.conf").write_text(json.dumps(network))
        (self.home / "containerd.toml").write_text(CONTAINERD.format(home=self.home, pause=pause))
        self.api.spawn("containerd", f"--config={self.home}/containerd.toml")
        self.host.network.callback(self.kill_containers)
        self.api.quietly("ctr", "--namespace=k8s.io", "images", "import", images)

    def kill_containers(self):
        script = """for id in $("$@" tasks list -q); do
            "$@" tasks delete -f $id; "$@" containers delete $id
        done"""
        self.api.run("sh", "-c", script, "sh", tool("ctr"), "--namespace=k8s.io")

    def start_kubelet(self, config):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "evictionHard": {"memory.available": "1Mi"},
            "failSwapOn": False,
            "imageGCHighThresholdPercent": 100,
            "clusterDNS": [self.host.address],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "volumePluginDir": "/var/lib/plugins",
        }
        (self.home / "kubelet.json").write_text(json.dumps(settings))
        own = [f"--config={self.home}/kubelet.json", f"--node-ip={self.host.address}"]
        self.api.spawn("kubelet", config, *own)
        ready = "kubectl", "wait", "--for=condition=Ready", "node/control", "--timeout=1s"
        wait_until(lambda: self.api.run(*ready).returncode == 0, "the node is ready", 60)

    def serve_name(self, service, namespace):
        """In place of the cluster's DNS."""
        address = self.api.get("service", service, "-n", namespace)["spec"]["clusterIP"]
        record = f"--host-record={service}.{namespace}.svc.cluster.local,{address}"
        self.api.spawn(
            "dnsmasq", "--no-daemon", "--conf-file=", "--no-resolv", "--local=/#/", record
        )
        return address

    def add_volume(self, folder):
        """One that any claim can have. It is root's, as a new disk is."""
        folder.mkdir()
        here = {"key": "kubernetes.io/hostname", "operator": "Exists"}
        volume = {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": folder.name},
            "spec": {
                "capacity": {"storage": "20Gi"},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": str(folder)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            },
        }
        self.api.quietly("kubectl", "create", "-f", "-", input=json.dumps(volume))
