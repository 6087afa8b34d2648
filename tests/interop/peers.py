"""Other projects' real clients, each in a process of its own, and jobs for them."""

import contextlib
import itertools
import json
import os
import select
import subprocess
import sys
from pathlib import Path

from callers import channel_to
from harness import PATIENCE, wait_until
from machine import lacking

RELEASES = {"3.2": "3.2.0", "2.0": "2.0.3"}
TLS_FILES = {"server_cert": "ca.pem", "client_cert": "cert.pem", "client_key": "key.pem"}


def peer_environment(peer):
    """For a Python that finds what scripts/test installed."""
    folder = Path(sys.prefix, "peers", peer)
    if not folder.is_dir():
        lacking(f"{peer}, which scripts/test installs")
    kept = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    return kept | {"PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def environment(release="3.2"):
    """FLARE is beside XGBoost 3.2."""
    return peer_environment(f"xgboost-{release}")


def flower_environment(home):
    """Flower reports to nobody, and keeps its files in `home`."""
    quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    return peer_environment("flower") | quiet | {"FLWR_HOME": str(home)}


class XGBoostFailure(Exception):
    pass


class Peer:
    """Runs a script that answers questions. Its imports take longer than those, so it is reused."""

    failure = RuntimeError

    def __init__(self, script, env, prefix=()):
        self.command = [*prefix, sys.executable, Path(__file__).with_name(script)]
        self.env = env
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            self.command,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.busy = False

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self.process.stdin.close()

    def ask(self, function, **arguments):
        """Replaces the process first, if it never answered the last question."""
        if self.busy:
            self.close()
            self.start()
        print(json.dumps([function, arguments], default=str), file=self.process.stdin, flush=True)
        self.busy = True
        return self

    def answer(self, timeout=PATIENCE * 2):
        assert select.select([self.process.stdout], [], [], timeout)[0], "the peer did not answer"
        line = self.process.stdout.readline()
        assert line, f"the peer ended with status {self.process.wait()}"
        self.busy = False
        answer = json.loads(line)
        if "error" in answer:
            raise self.failure(answer["error"])
        return answer["result"]


class Flower(Peer):
    def __init__(self, home):
        super().__init__("flower_process.py", flower_environment(home))

    def serve(self, **options):
        """Starts Flower's own server, and returns its address. The answer comes at its end."""
        port = self.ask("free_port").answer()
        self.ask("serve", address=f"127.0.0.1:{port}", **options)
        wait_until(lambda: port in dict(listeners(self.process.pid)), "Flower's server listens")
        return f"127.0.0.1:{port}"


class XGBoost(Peer):
    failure = XGBoostFailure

    def __init__(self, release="3.2", prefix=()):
        super().__init__("xgboost_process.py", environment(release), prefix)
        self.release = release

    def serve(self, port, world_size, **tls):
        """Only inside a network namespace: XGBoost's own server listens on every interface."""
        self.ask("describe").answer()
        network = os.readlink(f"/proc/{self.process.pid}/ns/net")
        assert network != os.readlink("/proc/self/ns/net")
        self.ask("serve", port=port, world_size=world_size, **tls).answer()
        wait_until(lambda: port in dict(listeners(self.process.pid)), "XGBoost's server listens")


def listeners(pid):
    """(port, host in the kernel's hexadecimal) of each listener in a process's network."""
    tables = [Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6")]
    rows = [
        row.split() for each in tables if each.exists() for row in each.read_text().splitlines()
    ]
    places = [row[1].split(":") for row in rows if row[3] == "0A"]
    return [(int(port, 16), host) for host, port in places]


class Sites(contextlib.ExitStack):
    """An XGBoost for each rank."""

    def __init__(self, release="3.2", prefix=(), count=3):
        super().__init__()
        self.ranks = [XGBoost(release, prefix) for _ in range(count)]
        for site in self.ranks:
            self.callback(site.close)
        built, *_ = [site.answer() for site in [site.ask("describe") for site in self.ranks]]
        assert built["version"] == RELEASES[release]
        if not built["federated"]:
            self.close()
            lacking("a wheel of XGBoost that has the federated client")

    def ask(self, rank, function, address, logins=None, **arguments):
        old = self.ranks[rank].release == "2.0"
        settings = {
            "xgboost_communicator" if old else "dmlc_communicator": "federated",
            "federated_server_address": address,
            "federated_world_size": len(self.ranks),
            "federated_rank": rank,
        }
        for name, file in TLS_FILES.items() if logins else ():
            settings[f"federated_{name}{'' if old else '_path'}"] = logins[rank] / file
        return self.ranks[rank].ask(function, settings=settings, **arguments)

    def run(self, function, address, logins=None, **arguments):
        """On every rank at once."""
        ranks = range(len(self.ranks))
        asked = [self.ask(rank, function, address, logins, **arguments) for rank in ranks]
        return [site.answer() for site in asked]

    def train(self, address, logins=None, **options):
        """Each rank's model, once it is seen to have learnt."""
        results = self.run("train", address, logins, **options)
        assert min(result["accuracy"] for result in results) > 0.75, results
        return [result["model"] for result in results]


class Job(contextlib.ExitStack):
    """A job with a port for XGBoost, and unless that is plaintext, a login for each rank."""

    numbers = itertools.count()

    def __init__(self, cluster, world_size=3, plaintext=False, timeout=PATIENCE):
        super().__init__()
        self.cluster, self.name = cluster, f"job-{next(self.numbers)}"
        self.admin = channel_to(cluster, cluster.coordinator, cluster.credentials)
        self.callback(self.admin.close)
        flags = ["--world-size", world_size, "--timeout", timeout, "--xgboost", "127.0.0.1:0"]
        flags += ["--plaintext"] if plaintext else []
        made = json.loads(cluster.muster("job", "create", self.name, *flags, "--json").stdout)
        self.address = made["settings"]["xgboost"]
        self.logins = None if plaintext else [self.login(rank) for rank in range(world_size)]

    def state(self):
        jobs = self.admin.call("Coordinator/ListJobs", PATIENCE).jobs
        return next(job for job in jobs if job.settings.name == self.name)

    def await_arrival(self, sequence, *ranks):
        """Until the server has that call from these ranks, and from no other."""

        def arrived():
            waiting = self.state().waiting
            return (waiting.sequence, set(waiting.arrived)) == (sequence, set(ranks))

        wait_until(arrived, f"ranks {ranks} have arrived at call {sequence}")

    def login(self, rank):
        token = self.cluster.muster("token", "create", "--job", self.name, "--rank", rank).stdout
        folder = self.cluster.folder / f"{self.name} {rank}"
        self.cluster.muster("login", token.strip(), "--out", folder)
        return folder
