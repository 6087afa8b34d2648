"""A cluster, a real HTTP proxy, and sites that reach nothing but that proxy.

with ProxiedCluster(tmp_path, workers=2) as cluster:
    cluster.head.muster("job", "create", ...)  # as the admin
    for site in cluster.add_sites(3):
        site.muster("login", cluster.token("--role", "client"))
        site.spawn(sys.executable, "train.py", env={"RANK": ...})
"""

import subprocess

from harness import wait_until
from machine import tool
from namespaces import Host, Network

HEAD = "10.7.0.1"
HEAD_NAME = "head.cluster.test"  # only the proxy can resolve it
PROXY_HOST = "10.7.0.254"
PROXY_PORT = 3128
PROXY = f"{PROXY_HOST}:{PROXY_PORT}"


class Proxy:
    """tinyproxy, on a host of its own. `settings` are lines of its configuration."""

    def __init__(self, network, *settings):
        self.network = network
        self.log_path = network.folder / "proxy.log"
        self._boot()
        self.start(*settings)

    def _boot(self):
        self.host = Host(self.network, "proxy", PROXY_HOST)
        self.host.know_names(f"{HEAD} {HEAD_NAME}\n")
        self.host.shell(
            "ip link set eth0 address 02:00:00:00:00:fe; ip route add 10.8.0.0/16 dev eth0"
        )

    def start(self, *settings):
        lines = [f"Listen {PROXY_HOST}", f"Port {PROXY_PORT}", "LogLevel Connect", *settings]
        configuration = self.host.home / "tinyproxy.conf"
        configuration.write_text("\n".join([*lines, ""]))
        with self.log_path.open("w") as log:
            self.process = self.host.spawn(
                tool("tinyproxy"), "-d", "-c", configuration, stdout=log, stderr=subprocess.STDOUT
            )
        self.host.await_listener(PROXY_PORT)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self, *settings):
        """Closes every connection."""
        self.stop()
        self.start(*settings)

    def forget_connections(self):
        """As a NAT does: nobody is told, and the next packet of each is answered with a reset."""
        self.network.switch.shell("ip link delete to-proxy")
        self.stop()
        self._boot()
        self.start()

    @property
    def tunnels(self):
        """The HOST:PORT of each CONNECT since it last started."""
        requests = self.log_path.read_text().split("): CONNECT ")[1:]
        return [request.split()[0] for request in requests]


class ProxiedCluster(Network):
    """The coordinator runs on `head`, and each worker on a host of its own. Every daemon gets
    `flags`, and `variables` in its environment."""

    def __init__(self, folder, workers=0, flags=(), variables=None):
        super().__init__(folder)
        self.sites = []
        try:
            self.proxy = Proxy(self)
            self._start_daemons(workers, flags, variables or {})
        except BaseException:
            self.close()
            raise

    def _start_daemons(self, workers, flags, variables):
        self.head = Host(self, "head", HEAD)
        self.coordinator = self.head.start_coordinator(*flags, **variables)
        for index in range(workers):
            host = Host(self, f"worker{index}", f"10.7.0.{10 + index}")
            host.start(
                "muster-worker", "--join", self.token("--role", "worker"), *flags, **variables
            )

        def states():
            return [worker["state"] for worker in self.head.status()["workers"]]

        wait_until(lambda: states() == ["active"] * workers, "the workers are active")

    def token(self, *flags):
        return self.head.token(*flags)

    def add_sites(self, count):
        """Hosts with https_proxy set, which reach neither the cluster nor each other."""
        for index in range(len(self.sites), len(self.sites) + count):
            site = Host(self, f"site{index}", f"10.8.{index}.1")
            site.shell('ip route add "$1" dev eth0', PROXY_HOST)
            site.env["https_proxy"] = f"http://{PROXY}"
            self.sites.append(site)
        return self.sites[-count:]
