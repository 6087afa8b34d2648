"""A cluster on four hosts, the sites that keep it busy, and the harm that can be done to them."""

import collections
import contextlib
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np

from chaos import terms
from checkpoints import Checkpoint, write_safetensors
from harness import PATIENCE, ROOT, Daemon, wait_until
from namespaces import Host

# Whoever is out of touch for half of this may expire, which no run of faults comes near.
CERTIFICATE_LIFETIME = 50

# Otherwise each thread's arena keeps the most that it ever held, which looks like a slow leak. The
# daemons run as they are shipped.
THRIFTY_MALLOC = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": "131072"}

# Processes on one host use shared memory, so each steady one has a mortal neighbour.
HOSTS = {
    "head": ("coordinator", "worker 1"),
    "left": ("worker 0", "python site 0", "c site 3"),
    "middle": ("worker 2", "c site 2"),
    "right": ("worker 3", "python site 1"),
}


def write_reference(checkpoint, path):
    """Some rows, and then what each expert makes of each."""
    rows = np.random.default_rng(0).standard_normal((terms.ROWS, terms.HIDDEN), np.float32)
    places = np.ndindex(terms.LAYERS, terms.EXPERTS)
    outputs = [checkpoint.expert(*place, row) for place in places for row in rows]
    np.array([*rows, *outputs], np.float32).tofile(path)


class Arena:
    """It ends with `network`. `processes` and `hosts` are by the names that a schedule uses."""

    def __init__(self, network):
        self.hosts = {name: Host(network, name, f"10.7.0.{n}") for n, name in enumerate(HOSTS, 1)}
        self.processes = {}
        self.freezes = collections.defaultdict(list)
        self.inflicted = []
        self._turns = {name: threading.Lock() for name in (*HOSTS, *sum(HOSTS.values(), ()))}
        self._network = network
        self._head = self.hosts["head"]
        self._start_daemons()
        self._create_jobs()
        self.sites = {name: self._start_site(name, host) for name, host in self._placed("site")}
        self.processes |= self.sites

    def _placed(self, kind):
        return [(name, self.hosts[at]) for at in HOSTS for name in HOSTS[at] if kind in name]

    def _start_daemons(self):
        """Only the coordinator has the checkpoint, so workers fetch their experts."""
        self.processes["coordinator"] = self._head.start_coordinator(
            *("--model-dir", self._head.home),
            *("--certificate-lifetime", CERTIFICATE_LIFETIME),
            *("--heartbeat-timeout", terms.HEARTBEAT_TIMEOUT),
        )
        token = self._head.token("--role", "worker")
        flags = ["--join", token, "--threads", 1, "--drain-timeout", 2]
        for name, host in self._placed("worker"):
            self.processes[name] = host.start(
                "muster-worker", *flags, "--allow-run", "--resource", "CPU=8"
            )
        wait_until(self._has_every_worker, "the workers are active")

    def _has_every_worker(self):
        states = [worker["state"] for worker in self._head.status()["workers"]]
        return states == ["active"] * len(HOSTS)

    def is_whole(self):
        return self._has_every_worker() and self._head.status()["models"][0]["state"] == "ready"

    def count_renewals(self):
        """Of logins and workers, apart from the certificate that comes with each Hello."""
        return self.processes["coordinator"].log.count("renewing the certificate")

    def _create_jobs(self):
        head = self._head
        checkpoint = Checkpoint(head.home / "tiny", 0, terms.LAYERS, terms.EXPERTS, terms.HIDDEN)
        write_reference(checkpoint, head.home / "reference")
        head.muster("model", "load", checkpoint.path, "--replicas", 2)
        for job in (["collectives"], ["spread", "--spread"], ["messaging"]):
            head.muster(
                "job", "create", *job, "--world-size", terms.SITES, "--timeout", terms.TIMEOUT
            )
        write_safetensors(head.home / "weights", {"w": terms.weights_at(0)})
        head.muster(
            *("train", "create", "training", "--weights", head.home / "weights"),
            *("--optimizer", "sgd", "--learning-rate", 1, "--momentum", terms.MOMENTUM),
            *("--min-workers", terms.SITES, "--checkpoint-every", 10),
            *("--heartbeat-timeout", terms.HEARTBEAT_TIMEOUT),
        )

    def _start_site(self, name, host):
        language, _, rank = name.split()
        folder = host.home / name
        host.muster("login", self._head.token("--role", "admin"), "--out", folder)
        shutil.copy(self._head.home / "reference", folder)
        (folder / "journal").touch()
        program, interpreter = {
            "c": ("test-c-site", []),
            "python": (Path(__file__).with_name("python_site.py"), [sys.executable]),
        }[language]
        env = host.env | THRIFTY_MALLOC | {"PYTHONPATH": f"{ROOT / 'tests'}:{ROOT / 'python'}"}
        site = Daemon(program, folder, ["--rank", rank], env, [*host.prefix, *interpreter])
        self._network.callback(site.kill)
        return site

    def assert_nothing_has_crashed(self):
        for name in self.processes:
            if self._turns[name].acquire(blocking=False):
                try:
                    self._living(name)
                finally:
                    self._turns[name].release()

    def _living(self, name):
        found = self.processes[name]
        status = found.process.poll()
        assert status is None, f"{name} has ended with {status}\n{found.log[-3000:]}"
        return found

    def inflict(self, fault):
        """Returns when it is over. Faults of one target take turns."""
        with self._turns[fault.target], getattr(self, f"_{fault.kind}")(fault.target):
            self.inflicted.append(fault)
            time.sleep(fault.seconds)

    @contextlib.contextmanager
    def _kill(self, name):
        victim = self._living(name)
        victim.kill()
        yield
        victim.start()

    @contextlib.contextmanager
    def _restart(self, name):
        daemon = self._living(name)
        daemon.process.terminate()
        # One that has only just been started may not hold its signals yet.
        assert daemon.process.wait(PATIENCE) in (0, -signal.SIGTERM), daemon.log[-3000:]
        yield
        daemon.start()

    @contextlib.contextmanager
    def _freeze(self, name):
        victim, since = self._living(name), time.monotonic()
        victim.freeze()
        yield
        self.freezes[name].append((since, time.monotonic()))
        victim.thaw()

    @contextlib.contextmanager
    def _partition(self, name):
        self.hosts[name].partition()
        yield
        self.hosts[name].rejoin()
