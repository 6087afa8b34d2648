"""Real XGBoost clients train through a job's port."""

import contextlib
import itertools
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from harness import PATIENCE, ROOT, Cluster
from interop import wire
from interop.peers import Job, Sites, XGBoost, XGBoostFailure, environment
from namespaces import Host, Network

SPLITS = {"3.2": ("horizontal", "vertical"), "2.0": ("horizontal",)}
TRAININGS = [(release, split) for release, splits in SPLITS.items() for split in splits]
either_security = pytest.mark.parametrize("plaintext", [True, False], ids=["plaintext", "TLS"])


@pytest.fixture
def new_job(cluster):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Job(cluster, **options))


@pytest.fixture(scope="module")
def releases():
    with Sites("3.2") as new, Sites("2.0") as old:
        yield {"3.2": new, "2.0": old}


@pytest.fixture
def sites(releases):
    return releases["3.2"]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """By release and split, each rank's model through that release's own server."""
    models, ports = {}, itertools.count(9091)
    with Network(tmp_path_factory.mktemp("network")) as network:
        prefix = Host(network, "apart", "10.0.0.1").prefix
        for release, splits in SPLITS.items():
            with (
                contextlib.closing(XGBoost(release, prefix)) as own,
                Sites(release, prefix) as sites,
            ):
                # A server of XGBoost's is good for one training.
                for split, port in zip(splits, ports, strict=False):
                    own.serve(port, 3)
                    models[release, split] = sites.train(f"localhost:{port}", split=split)
    return models


@either_security
@pytest.mark.parametrize(("release", "split"), TRAININGS)
def test_every_training_on_a_job_gives_the_model_of_xgboosts_own_server(
    releases, expected, new_job, release, split, plaintext
):
    job = new_job(plaintext=plaintext)
    for _ in range(2):
        models = releases[release].train(job.address, job.logins, split=split)
        assert models == expected[release, split]
    assert job.state().failures == 0


class Usher(grpc.GenericRpcHandler, contextlib.ExitStack):
    """Stands before a job. It holds each call until every rank has made it, and then lets the ranks
    in one at a time: each only once the server shows that it has the one before."""

    def __init__(self, job):
        contextlib.ExitStack.__init__(self)
        self.job = job
        logins = job.logins or [None] * 3
        self.channels = [self.enter_context(wire.connect(job.address, each)) for each in logins]
        self.everyone = threading.Barrier(3, self.admit, PATIENCE)
        self.held, self.order, self.calls = [None] * 3, (), []
        server = grpc.server(self.enter_context(ThreadPoolExecutor(3)), [self])
        self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        self.callback(server.stop, None)

    def service(self, details):
        def hold(request, context):
            rank = wire.decode(request).get(wire.RANK, 0)
            self.method, self.held[rank] = details.method.rpartition("/")[2], request
            self.everyone.wait()
            return wire.encode(self.replies[rank])

        return grpc.unary_unary_rpc_method_handler(hold)

    def admit(self):
        requests, futures = [wire.decode(request) for request in self.held], {}
        for rank in self.order:
            if futures:
                self.job.await_arrival(requests[0].get(wire.SEQUENCE, 0), *futures)
            futures[rank] = wire.start(self.channels[rank], self.method, self.held[rank])
        self.replies = [futures[rank].result() for rank in range(3)]
        self.calls.append((self.method, requests, self.replies))


def order_would_show(method, requests, replies):
    double = wire.TYPES[wire.NEW].index("float64")
    if method != "Allreduce" or requests[0].get(wire.TYPE) != double:
        return False
    a, b, c = (np.frombuffer(request.get(wire.BUFFER, b"")) for request in requests)
    return ((a + b) + c).tobytes() == replies[0] != ((c + b) + a).tobytes()


@either_security
@pytest.mark.parametrize("split", SPLITS["3.2"])
def test_a_training_repeats_bit_for_bit_whatever_the_order_of_arrival(
    sites, new_job, split, plaintext
):
    job = new_job(plaintext=plaintext)
    unforced = sites.train(job.address, job.logins, split=split, uneven=True)
    histories = []
    with Usher(job) as usher:
        # Each rank comes last once, which is all that can tell sums of three apart.
        for usher.order in (0, 1, 2), (2, 1, 0), (2, 0, 1):
            usher.calls = []
            assert sites.train(usher.address, split=split, uneven=True) == unforced
            histories.append([replies for _, _, replies in usher.calls])
    assert histories[0] == histories[1] == histories[2]
    # In vertical training a rank adds up its own columns.
    assert any(order_would_show(*call) for call in usher.calls) == (split == "horizontal")


@either_security
def test_a_killed_rank_is_named_and_the_next_training_works(sites, expected, new_job, plaintext):
    job = new_job(plaintext=plaintext, timeout=3)
    asked = [sites.ask(rank, "train", job.address, job.logins, die=rank == 1) for rank in range(3)]
    assert asked[1].process.wait(PATIENCE) == -signal.SIGKILL
    asked[1].ask("describe")
    for survivor in asked[0], asked[2]:
        with pytest.raises(XGBoostFailure, match="rank 1 "):
            survivor.answer()
    asked[1].answer()
    assert sites.train(job.address, job.logins) == expected["3.2", "horizontal"]


def test_the_same_port_and_logins_train_after_the_coordinator_is_killed(sites, expected, tmp_path):
    with Cluster(tmp_path) as cluster, Job(cluster) as job:
        sites.train(job.address, job.logins)
        cut_short = sites.ask(0, "train", job.address, job.logins)
        job.await_arrival(0, 0)
        cluster.coordinator.kill()
        with pytest.raises(XGBoostFailure):
            cut_short.answer()
        cluster.restart_coordinator()
        assert sites.train(job.address, job.logins) == expected["3.2", "horizontal"]


def test_a_site_cannot_train_as_another_rank_or_on_another_jobs_port(sites, expected, new_job):
    job, other = new_job(), new_job()
    honest = [sites.ask(rank, "train", job.address, job.logins) for rank in (0, 1)]
    job.await_arrival(0, 0, 1)
    for login, refusal in (job.logins[0], "rank 0"), (other.logins[2], other.name):
        with pytest.raises(XGBoostFailure, match=refusal):
            sites.ask(2, "train", job.address, {2: login}).answer()
    # Those who were waiting have not been disturbed.
    honest.append(sites.ask(2, "train", job.address, job.logins))
    assert [site.answer()["model"] for site in honest] == expected["3.2", "horizontal"]


def test_the_example_gives_each_site_what_only_the_other_could_teach(new_job, tmp_path):
    job = new_job(world_size=2)
    features = np.random.default_rng(3).standard_normal((200, 3))
    with contextlib.ExitStack() as stack:
        running = []
        for rank, login in enumerate(job.logins):
            # A site has rows of one label only, so it could make no split by itself.
            rows = features[(features[:, 2] > 0) == rank]
            np.savetxt(tmp_path / f"{rank}.csv", np.insert(rows, 0, rank, axis=1), delimiter=",")
            command = [sys.executable, ROOT / "examples/xgboost_site.py", f"{rank}.csv"]
            command += ["--server", job.address, "--world-size=2", f"--rank={rank}"]
            command += ["--credentials", login, "--out", f"{rank}.json"]
            site = stack.enter_context(subprocess.Popen(command, env=environment(), cwd=tmp_path))
            stack.callback(site.kill)
            running.append(site)
        assert [site.wait(PATIENCE * 2) for site in running] == [0, 0]
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second
    trees = first["learner"]["gradient_booster"]["model"]["trees"]
    assert [tree["split_indices"][0] for tree in trees] == [2] * 10
