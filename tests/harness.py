"""Real clusters for tests: real processes, real TLS, on loopback."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / os.environ.get("MUSTER_TEST_BIN", "build/release/bin")
PATIENCE = 30


def wait_until(condition, what, timeout=PATIENCE, pause=None):
    """Polls until `condition()` gives something true, and returns that. Unless a `pause` is given,
    a costly condition is tried less often, so that it leaves the cores to what it waits for."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if result := condition():
            return result
        ended = time.monotonic()
        assert ended < deadline, f"timed out waiting until {what}"
        time.sleep(min(max(2 * (ended - began), 0.02), 0.25) if pause is None else pause)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def clean_environment(home):
    """This process's environment, with a home of its own and none of its Muster settings. Workers
    declare one speed, since a busy machine would have them measure all sorts."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("MUSTER_", "XDG_", "HF_"))}
    Path(home).mkdir(parents=True, exist_ok=True)
    shared = {"MUSTER_SHARED_MEMORY": os.environ.get("MUSTER_SHARED_MEMORY", "1")}
    return kept | shared | {"HOME": str(home), "MUSTER_SPEED": "10G"}


def run(program, *arguments, env, prefix=(), timeout=PATIENCE * 2, **options):
    """Runs one of Muster's programs to its end."""
    result = subprocess.run(
        [*prefix, BIN / program, *map(str, arguments)],
        env=env,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )
    assert_no_sanitizer_report(result.stderr)
    return result


def assert_no_sanitizer_report(text):
    assert "Sanitizer" not in text, text
    assert "runtime error:" not in text, text


class Daemon:
    """A coordinator or a worker, whose output goes to a file. It can be started again."""

    def __init__(self, program, state, arguments, env, prefix=()):
        self.state = Path(state)
        self.command = [*prefix, BIN / program, "--state-dir", self.state]
        self.arguments = list(arguments)
        self.env = env
        self.log_path = self.state.with_suffix(".log")
        self.id = None
        self.address = None
        self.start()

    def start(self):
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [*self.command, *map(str, self.arguments)],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def pid(self):
        return self.process.pid

    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def says(self, pattern):
        """Waits for a match in what it has written since it last started, and returns that."""

        def found():
            news = self.log_path.read_bytes()[self._log_start :]
            return re.search(pattern, news.decode(errors="replace"))

        return wait_until(found, f"{self.log_path} says {pattern}")

    @property
    def http(self):
        """The HOST:PORT that its --http got."""
        return self.says(r"serving http://([\w.:]+)")[1]

    def get(self, path, **request):
        """The status and the text of its answer over HTTP."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        wish = urllib.request.Request(f"http://{self.http}{path}", **request)
        try:
            with opener.open(wish, timeout=PATIENCE) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOWAIT)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self, how=signal.SIGTERM):
        """Asks it to end, and checks that it ends well. One that has ended is left alone."""
        if self.process.returncode is None:
            self.thaw()  # first: a SIGCONT during its exit would hang LeakSanitizer
            self.process.send_signal(how)
            try:
                status = self.process.wait(PATIENCE)
            finally:
                self.kill()
            assert status in (0, -signal.SIGKILL), f"exit status {status}\n{self.log}"
        assert_no_sanitizer_report(self.log)


class Cluster:
    """A coordinator and its workers, with all their state under `folder`. `prefix` is a command
    that runs each."""

    def __init__(
        self, folder, workers=0, model_dir=None, coordinator_flags=(), worker_flags=(), prefix=()
    ):
        self.folder = Path(folder)
        self.prefix = prefix
        self.home = self.folder / "home"
        self.base_env = clean_environment(self.home)
        self.model_flags = ["--model-dir", model_dir] if model_dir else []
        self.worker_flags = list(worker_flags)
        self.workers = []
        self.credentials = self.folder / "coordinator" / "admin"
        flags = ["--listen", "127.0.0.1:0", *self.model_flags, *coordinator_flags]
        self.coordinator = Daemon(
            "muster-coordinator", self.folder / "coordinator", flags, self.base_env, prefix
        )
        try:
            self._await_coordinator()
            token = self.token("worker") if workers else None
            for _ in range(workers):
                self.add_worker(wait=False, token=token)
            for worker in self.workers:
                self.await_state(worker, "active")
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        try:
            for daemon in [*self.workers, self.coordinator]:
                daemon.stop(signal.SIGINT)
        finally:
            for daemon in [*self.workers, self.coordinator]:
                daemon.kill()

    def _await_coordinator(self):
        def answers():
            assert self.coordinator.process.poll() is None, self.coordinator.log
            if not (self.credentials / "cert.pem").exists():
                return False
            self.coordinator.address = (self.credentials / "address").read_text().split()[0]
            return self.muster("status", check=False).returncode == 0

        wait_until(answers, "the coordinator answers")
        self.coordinator.arguments[1] = self.address

    def restart_coordinator(self):
        """On the same port. Stop or kill it first."""
        self.coordinator.start()
        self._await_coordinator()

    @property
    def address(self):
        return self.coordinator.address

    @property
    def variables(self):
        """What makes a client this cluster's admin."""
        return {"MUSTER_ADDRESS": self.address, "MUSTER_CREDENTIALS": str(self.credentials)}

    @property
    def env(self):
        return self.base_env | self.variables

    def muster(self, *arguments, check=True, env=None, **options):
        result = run("muster", *arguments, env=self.env if env is None else env, **options)
        assert not check or result.returncode == 0, result.stderr
        return result

    def json(self, *arguments):
        """What a command prints with --json."""
        return json.loads(self.muster(*arguments, "--json").stdout)

    def complaint(self, *arguments, **options):
        """What a command that must fail says."""
        result = self.muster(*arguments, check=False, **options)
        assert result.returncode != 0, result.stdout + result.stderr
        return result.stderr

    @contextlib.contextmanager
    def running(self, *arguments):
        """A command in the background, with both its outputs piped. It is killed at the end."""
        command = [BIN / "muster", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=self.env, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def status(self):
        return self.json("status")

    def token(self, role, *flags):
        return self.muster("token", "create", "--role", role, *flags).stdout.strip()

    def add_worker(self, *flags, wait=True, token=None):
        """Later flags override earlier ones, but for --model-dir, which adds to them."""
        arguments = ["--join", token or self.token("worker"), "--listen", "127.0.0.1:0"]
        arguments += [*self.model_flags, *self.worker_flags, *flags]
        state = self.folder / f"worker{len(self.workers)}"
        worker = Daemon("muster-worker", state, arguments, self.base_env, self.prefix)
        self.workers.append(worker)
        if wait:
            self.await_state(worker, "active")
        return worker

    def await_state(self, worker, state):
        """Waits until the status shows `worker`'s process in `state`, and returns that entry."""

        def entry():
            found = [w for w in self.status()["workers"] if w["pid"] == worker.pid]
            return found[0] if found and found[0]["state"] == state else None

        found = wait_until(entry, f"the worker is {state}")
        worker.id, worker.address = found["id"], found["address"]
        return found

    def await_model(self, name, state):
        def entry():
            found = [m for m in self.status()["models"] if m["name"] == name]
            return found[0] if found and found[0]["state"] == state else None

        return wait_until(entry, f"the model is {state}")
