"""Clusters and checkpoints for the package's tests."""

import contextlib
import itertools
import os
import signal

import numpy as np
import pytest

import muster
from checkpoints import Checkpoint
from harness import Cluster

_numbers = itertools.count()


@pytest.fixture(scope="session")
def model_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture
def folder(model_dir):
    """A new folder that the shared clusters may read."""
    path = model_dir / f"model-{next(_numbers)}"
    path.mkdir()
    return path


@pytest.fixture
def checkpoint(folder):
    return Checkpoint(folder)


@pytest.fixture
def rows(checkpoint):
    return np.random.default_rng(0).standard_normal((3, checkpoint.hidden), np.float32)


@pytest.fixture(scope="module")
def shared_daemons(tmp_path_factory, model_dir):
    """Gives the cluster that has so many workers, started on first use."""
    started = {}

    def daemons(workers):
        if workers not in started:
            state = tmp_path_factory.mktemp("cluster")
            started[workers] = stack.enter_context(Cluster(state, workers, model_dir))
        return started[workers]

    with contextlib.ExitStack() as stack:
        yield daemons


@pytest.fixture
def cluster_of(shared_daemons, monkeypatch):
    """Connects as the admin of a shared cluster with no models, which `connect()` then finds."""

    def connect(workers):
        monkeypatch.delenv("MUSTER_TOKEN", raising=False)
        for name, value in shared_daemons(workers).variables.items():
            monkeypatch.setenv(name, value)
        cluster = stack.enter_context(muster.connect())
        for model in cluster.models():
            cluster.unload_model(model.name)
        return cluster

    with contextlib.ExitStack() as stack:
        yield connect


@pytest.fixture
def cluster(cluster_of):
    return cluster_of(2)


@pytest.fixture
def private_daemons(tmp_path, checkpoint):
    """A cluster that the test may break. Its one worker sees `checkpoint` alone."""
    with Cluster(tmp_path / "private", 1, checkpoint.path) as daemons:
        yield daemons


@pytest.fixture
def private_cluster(private_daemons):
    with muster.connect(
        private_daemons.address, credentials=private_daemons.credentials
    ) as cluster:
        yield cluster


@pytest.fixture
def frozen():
    """Stops a daemon for the length of a `with` block."""

    @contextlib.contextmanager
    def frozen(pid):
        os.kill(pid, signal.SIGSTOP)
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    return frozen
