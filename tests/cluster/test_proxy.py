"""Clients behind a real HTTP proxy or a port forward, on hosts made of network namespaces."""

import json
import subprocess
import sys

import numpy as np
import pytest

from checkpoints import Checkpoint
from harness import BIN, PATIENCE
from namespaces import Host
from proxy import HEAD, HEAD_NAME, PROXY, PROXY_HOST, ProxiedCluster

COORDINATOR = f"{HEAD}:7100"
WORKER = "10.7.0.10:7101"
THROUGH = f"cannot reach the coordinator at {COORDINATOR} through the proxy"
NO_ROUTE = f"cannot reach the coordinator at {COORDINATOR}: there is no route"

# Prints the value of each line that it reads, or the error.
PYTHON = """
import json, os, sys, muster, numpy
from unittest.mock import patch
ones = numpy.ones((1, 32), numpy.float32)

def reach(variables):
    with patch.dict(os.environ, variables), muster.connect() as cluster:
        return cluster.address

for line in sys.stdin:
    try:
        print(json.dumps(eval(line), default=repr), flush=True)
    except muster.MusterError as error:
        print(json.dumps(error.message), flush=True)
"""


class Dialogue:
    """A long-lived program that answers each line with a line."""

    def __init__(self, host, *command):
        self.process = host.spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def tell(self, line):
        print(line, file=self.process.stdin, flush=True)

    def listen(self):
        return self.process.stdout.readline()

    def ask(self, line):
        self.tell(line)
        return self.listen()

    def close(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0


class Python(Dialogue):
    def __init__(self, host):
        super().__init__(host, sys.executable, "-c", PYTHON)

    def __call__(self, expression):
        return json.loads(self.ask(expression))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return Checkpoint(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, checkpoint):
    """Its daemons have a proxy in their environment, and have just had a model loaded."""
    flags = "--model-dir", checkpoint.path.parent
    folder = tmp_path_factory.mktemp("hosts")
    with ProxiedCluster(folder, 1, flags, {"https_proxy": PROXY}) as cluster:
        cluster.head.muster("model", "load", "tiny")
        cluster.daemons_tunnels = cluster.proxy.tunnels
        yield cluster


@pytest.fixture
def cluster(shared):
    shared.proxy.restart()
    return shared


@pytest.fixture(scope="module")
def site(shared):
    shared.proxy.restart()
    (site,) = shared.add_sites(1)
    site.muster("login", shared.token("--role", "admin"))
    return site


@pytest.fixture(scope="module")
def python(site):
    return Python(site)


@pytest.fixture(params=["cli", "python"])
def reach(request, cluster, site, python):
    """Connects from the site with some variables set. Gives the error, or None."""

    def with_cli(**variables):
        result = site.run("muster", "status", **variables)
        assert result.returncode in (0, 4), result.stderr
        return result.stderr.split(": ", 1)[1].strip() if result.returncode else None

    def with_python(**variables):
        answer = python(f"reach({variables!r})")
        return answer if " " in answer else None

    return with_cli if request.param == "cli" else with_python


def expected_row(checkpoint):
    return checkpoint.exec(0, np.ones((1, checkpoint.hidden), np.float32), [(0, 1)])[0]


def test_daemons_use_no_proxy_for_each_other(shared):
    assert shared.daemons_tunnels == []


def test_a_site_reaches_the_coordinator_through_the_proxy_alone(cluster, reach):
    assert reach(https_proxy="") == NO_ROUTE
    assert cluster.proxy.tunnels == []
    assert reach() is None
    assert set(cluster.proxy.tunnels) == {COORDINATOR}


def test_the_proxy_resolves_a_name_that_the_site_cannot(cluster, reach):
    assert reach(MUSTER_ADDRESS=HEAD_NAME) is None
    assert set(cluster.proxy.tunnels) == {f"{HEAD_NAME}:7100"}


def test_no_proxy_is_honoured_and_grpcs_own_reading_of_it_is_not(cluster, reach):
    assert reach(NO_PROXY="a.test, 10.7.0.0/24") == NO_ROUTE
    assert cluster.proxy.tunnels == []
    assert reach(no_proxy="0.1") is None


def test_a_password_is_sent_and_never_shown(cluster, reach):
    cluster.proxy.restart("BasicAuth ann open-sesame")
    assert reach(https_proxy=f"http://ann:open%2Dsesame@{PROXY}/") is None
    for login, status in (("", 407), ("ann:wrong@", 401)):
        assert reach(https_proxy=login + PROXY) == (
            f"{THROUGH} {PROXY} (https_proxy): the proxy answered {status}: it wants a valid user "
            f"name and password; without the proxy, {NO_ROUTE}"
        )


def test_a_forbidden_port_is_named(cluster, reach):
    cluster.proxy.restart("ConnectPort 443")
    assert f"{THROUGH} {PROXY} (https_proxy): the proxy answered 403: it forbids" in reach()


def test_a_coordinator_that_the_proxy_cannot_reach_is_named(reach):
    error = reach(MUSTER_ADDRESS=f"{HEAD}:1")
    assert f"{HEAD}:1 through the proxy {PROXY} (https_proxy): the proxy answered 5" in error


@pytest.mark.parametrize(
    ("proxy", "error"),
    [
        (
            f"{PROXY_HOST}:1",
            f"{THROUGH} {PROXY_HOST}:1 (GRPC_PROXY): the proxy refused the connection",
        ),
        ("10.7.0.9:1", f"{THROUGH} 10.7.0.9:1 (GRPC_PROXY): there is no route to the proxy"),
        ("p.test:1", f"{THROUGH} p.test:1 (GRPC_PROXY): the proxy's name does not resolve"),
        ("p.test:x", "cannot use the proxy in GRPC_PROXY: it is not of the form"),
    ],
    ids=["dead", "out of reach", "unknown", "malformed"],
)
def test_a_useless_proxy_is_named_without_its_password(reach, proxy, error):
    message = reach(GRPC_PROXY=f"http://ann:sesame@{proxy}")
    assert message.startswith(error)
    assert "sesame" not in message


def test_a_useless_proxy_does_not_keep_a_client_from_its_own_network(cluster):
    cluster.proxy.restart("ConnectPort 443")
    python = Python(cluster.head)
    # The last drops every packet.
    cluster.head.shell("ip neighbour replace 10.7.0.99 lladdr 02:00:00:00:00:99 dev eth0")
    for proxy in (PROXY, f"{PROXY_HOST}:1", "socks5://p.test:1", "10.7.0.99:1"):
        variables = {"https_proxy": proxy, "MUSTER_ADDRESS": COORDINATOR}
        cluster.head.muster("status", **variables)
        assert python(f"reach({variables!r})") == COORDINATOR
    assert set(cluster.proxy.tunnels) == {COORDINATOR}
    python.close()


@pytest.fixture(params=["restart", "forget_connections"])
def cut(request, cluster):
    return getattr(cluster.proxy, request.param)


@pytest.mark.parametrize(("mode", "peer"), [("direct", WORKER), ("relayed", COORDINATOR)])
def test_exec_in_c_survives_a_cut(cluster, site, checkpoint, cut, mode, peer):
    client = Dialogue(site, BIN / "test-c-client", "tiny", mode)
    for _ in range(3):
        code, *values = client.ask("0 20000 1").split()
        assert code == "0", values
        np.testing.assert_allclose(list(map(float, values)), expected_row(checkpoint), atol=1e-5)
        assert peer in cluster.proxy.tunnels
        cut()
    client.close()


def test_other_calls_in_c_survive_a_cut(cluster, site, checkpoint, cut):
    client = Dialogue(site, BIN / "test-c-client", "tiny", "direct")
    assert client.ask("load tiny") == "0 \n"
    for line in ("load spare", "open spare", "unload spare"):
        cut()
        assert client.ask(line) == "0 \n"
    client.close()


def test_python_survives_a_cut_and_does_nothing_twice(cluster, python, checkpoint, cut):
    def count_tokens():
        return len(json.loads(cluster.head.muster("token", "list", "--json"))["tokens"])

    python("(cluster := muster.connect()), (model := cluster.model('tiny'))")
    python("(worker := muster.WorkerClient('10.7.0.10'))")
    before = count_tokens()
    cut()
    assert python("cluster.create_token('client')").startswith("mu1.")
    assert count_tokens() == before + 1
    assert len(python("worker.ping(2)")) == 2
    cut()
    assert python("cluster.load_model('tiny').name") == "tiny"
    # The first opens a stream on the dead connection, and the others find their stream dead.
    for _ in range(3):
        cut()
        output = python("model.exec(0, ones, [(0, 1)]).tolist()")
        assert output == [pytest.approx(expected_row(checkpoint).tolist(), abs=1e-5)]
    python("cluster.close(), worker.close()")


@pytest.mark.parametrize(
    ("flags", "peers"),
    [([], {COORDINATOR}), (["--spread"], {COORDINATOR, WORKER})],
    ids=["central", "spread"],
)
def test_c_and_python_reduce_together_across_cuts(cluster, tmp_path, flags, peers):
    job, sites, path = tmp_path.name, cluster.add_sites(2), tmp_path / "values"
    cluster.head.muster("job", "create", job, "--world-size", 2, "--timeout", 20, *flags)
    for rank, site in enumerate(sites):
        site.muster("login", cluster.token("--job", job, "--rank", rank))
    in_c, in_python = Dialogue(sites[0], BIN / "test-c-rank", job, 0), Python(sites[1])
    assert in_c.listen() == "0 \n"
    in_python(f"(comm := muster.connect().communicator({job!r}))")
    values = np.arange(1_000_000, dtype=np.float32)

    for cut in (cluster.proxy.restart, cluster.proxy.forget_connections, cluster.proxy.restart):
        cut()
        values.tofile(path)
        in_c.tell(f"1 1 1 0 {values.size} {path}\n")  # Allreduce, float32, sum
        mine = f"numpy.arange({values.size}, dtype='f4')"
        assert in_python(f"numpy.array_equal(comm.allreduce(2 * {mine}), 3 * {mine})") is True
        assert in_c.listen() == "0 \n"
        np.testing.assert_array_equal(np.fromfile(path, np.float32), 3 * values)
        assert set(cluster.proxy.tunnels) == peers
    in_c.close()
    in_python.close()


def test_a_worker_in_no_proxy_is_not_reached_through_the_proxy(cluster, site):
    client = Dialogue(site, "env", "no_proxy=10.7.0.10", BIN / "test-c-client", "tiny", "direct")
    assert f"at {WORKER}: there is no route" in client.ask("0 20000 1")
    assert set(cluster.proxy.tunnels) == {COORDINATOR}
    client.close()


def test_a_coordinator_behind_a_port_forward_is_reached_at_the_gateway(cluster):
    gateway, outside = Host(cluster, "gateway", "10.9.0.1"), Host(cluster, "outside", "10.9.0.2")
    hidden = Host(cluster, "hidden", "10.10.0.2")
    gateway.shell("ip address add 10.10.0.1/24 dev eth0")
    for port in (7100, 443):
        gateway.spawn("socat", f"TCP4-LISTEN:{port},fork", "TCP4:10.10.0.2:7100")
        gateway.await_listener(port)
    hidden.start_coordinator("--san", "10.9.0.1")
    token = hidden.token("--role", "client")

    python = Python(outside)
    for flags, address in (([], "10.9.0.1:7100"), (["--address", "10.9.0.1:443"], "10.9.0.1:443")):
        outside.muster("login", token, *flags)
        outside.muster("status")
        assert python("reach({})") == address
    python.close()
