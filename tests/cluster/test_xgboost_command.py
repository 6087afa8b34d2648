"""`muster xgboost`, as its operator and its sites use it: on hosts of their own."""

import json
import re
import shlex
import signal
from pathlib import Path

import pytest

from harness import PATIENCE, clean_environment, run, wait_until
from interop.peers import Sites, XGBoostFailure, listeners
from namespaces import Host, Network

SERVER = "10.0.0.1"
# As the kernel lists them: 127.0.0.1, and the same within IPv6.
LOOPBACK = "0100007F", "0000000000000000FFFF00000100007F"


class Server:
    """A running `muster xgboost`, and what it has told each site."""

    def __init__(self, host, *flags):
        (host.home / "muster.log").unlink(missing_ok=True)
        self.daemon = daemon = host.start("muster", "xgboost", *flags)
        wait_until(lambda: "Ctrl-C" in daemon.log or daemon.process.poll(), "it serves")
        self.log = daemon.log
        assert daemon.process.poll() is None, self.log
        self.logins = [shlex.split(line) for line in re.findall("muster (login .*)", self.log)]
        self.settings = [
            {name: json.loads(value) for name, value in re.findall(r"(\w+)=(.*),", arguments)}
            for arguments in re.findall(r"CommunicatorContext\((.*?)\):", self.log, re.DOTALL)
        ]
        self.host = host

    @property
    def job(self):
        hint = shlex.split(re.search("muster (job list .*)", self.log)[1])
        (job,) = json.loads(self.host.muster(*hint, "--json"))["jobs"]
        return job

    def ports_beyond_loopback(self):
        return {port for port, host in listeners(self.daemon.pid) if host not in LOOPBACK}


class Hospital(Host):
    """Has XGBoost for up to three ranks, which run in its home."""

    def __init__(self, network):
        super().__init__(network, "hospital", "10.0.0.2")
        self.prefix = [*self.prefix, "env", "-C", self.home]
        self.sites = network.enter_context(Sites(prefix=self.prefix))

    def log_in(self, server):
        for login in server.logins:
            self.muster(*login)

    def assert_trains(self, server):
        pairs = zip(self.sites.ranks, server.settings, strict=False)
        asked = [site.ask("train", settings=settings) for site, settings in pairs]
        results = [site.answer() for site in asked]
        assert len({result["model"] for result in results}) == 1
        assert min(result["accuracy"] for result in results) > 0.9


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("network")) as network:
        yield network


@pytest.fixture(scope="module")
def hospital(network):
    return Hospital(network)


@pytest.fixture(scope="module")
def operator(network):
    return Host(network, "operator", SERVER)


@pytest.fixture
def serve(operator):
    servers = []

    def serve(*flags):
        servers.append(Server(operator, *flags))
        return servers[-1]

    yield serve
    for server in servers:
        server.daemon.stop()


def test_sites_train_with_what_it_prints_and_their_logins_outlive_it(serve, operator, hospital):
    first = serve("--world-size", 3)
    assert first.ports_beyond_loopback() == {7100, 9091}
    assert [each["federated_server_address"] for each in first.settings] == [f"{SERVER}:9091"] * 3
    hospital.log_in(first)
    hospital.assert_trains(first)
    first.daemon.stop()

    for flags, size, timeout in [([], 3, 300), (["--timeout=7"], 2, 7), (["--listen=:99"], 2, 300)]:
        again = serve("--world-size", size, *flags)
        settings = again.job["settings"]
        assert (settings["world_size"], settings["timeout_seconds"]) == (size, timeout)
        hospital.assert_trains(again)
        again.daemon.stop()
    assert [path.name for path in (operator.home / ".local/state/muster").iterdir()] == ["xgboost"]


def test_plaintext_opens_one_port_warns_and_lasts_only_while_it_is_asked_for(serve, hospital):
    server = serve("--world-size", 3, "--plaintext")
    assert server.ports_beyond_loopback() == {9091}
    assert "admits anyone" in server.log
    assert server.logins == []
    hospital.assert_trains(server)
    server.daemon.stop()

    server = serve("--world-size", 3)
    assert not server.job["settings"]["plaintext"]
    assert "anyone" not in server.log


def test_a_printed_login_is_for_one_rank(serve, hospital):
    server = serve("--world-size", 2)
    assert len(server.logins) == 2
    for rank, login in enumerate(server.logins):
        result = hospital.run("muster", *login)
        assert f"job 'xgboost' rank {rank}" in result.stderr


@pytest.mark.parametrize(
    ("flags", "host"),
    [
        (["--san=fd00::1", "--san=xgboost.example"], "xgboost.example"),
        (["--listen=127.0.0.1"], "127.0.0.1"),
    ],
)
def test_it_prints_a_host_that_xgboost_can_dial(serve, flags, host):
    (settings,) = serve("--world-size=1", *flags).settings
    assert settings["federated_server_address"] == f"{host}:9091"


def test_a_port_that_it_picked_is_kept(serve, tmp_path):
    flags = "--world-size=1", "--listen=:0", "--state-dir", tmp_path
    first = serve(*flags)
    first.daemon.stop()
    assert serve(*flags).settings == first.settings


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=str)
def test_a_signal_stops_it_and_a_waiting_site_is_told(serve, hospital, number):
    server = serve("--world-size", 2, "--plaintext")
    site = hospital.sites.ranks[0].ask("train", settings=server.settings[0])
    wait_until(lambda: server.job["waiting"], "the site has arrived")
    daemon = server.daemon
    (child,) = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text().split()
    daemon.process.send_signal(number)
    assert daemon.process.wait(PATIENCE) == 0
    assert not Path("/proc", child).exists()
    with pytest.raises(XGBoostFailure, match="shutting down"):
        site.answer()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "port 7100, for logins, is in use; choose another with --login-port"),
        (["--login-port=0"], "port 9091 is in use"),
    ],
)
def test_a_port_in_use_is_named(serve, operator, tmp_path, flags, complaint):
    serve("--world-size", 2)
    flags = "--world-size=2", "--state-dir", tmp_path, *flags
    result = operator.run("muster", "xgboost", *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "missing --world-size"),
        (["--world-size=0"], "--world-size: 0 is not from 1"),
        (["--world-size=2", "--listen=127.0.0.1:port"], "--listen"),
        (["--world-size=2", "--listen=127.0.0.1:7100"], "both name port 7100"),
    ],
)
def test_a_mistake_starts_nothing(operator, tmp_path, flags, complaint):
    env = clean_environment(tmp_path)
    result = run("muster", "xgboost", *flags, env=env, prefix=operator.prefix)
    assert result.returncode == 2
    assert complaint in result.stderr
    assert not list(tmp_path.iterdir())
