"""Clusters and checkpoints for the package's tests."""

import contextlib
import itertools
import os
import signal
import sys

import numpy as np
import pytest

import muster
from checkpoints import Checkpoint
from families import COMMON, FAMILIES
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


# These are fixtures so that a run without the heavy tests does not import them.
@pytest.fixture(scope="module")
def torch():
    import torch

    import muster.transformers  # noqa: F401

    torch.set_num_threads(1)  # the models are tiny, and a second thread would only spin
    return torch


@pytest.fixture(scope="module")
def transformers(torch):
    return sys.modules["transformers"]


@pytest.fixture(scope="module")
def save(torch, transformers):
    """Has transformers save a model with random weights."""

    def save(folder, family="mixtral", dtype="float32", seed=0, saving=None, **fields):
        torch.manual_seed(seed)
        config = transformers.AutoConfig.for_model(family, **COMMON | FAMILIES[family] | fields)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
        for name, parameter in model.named_parameters():
            if name.endswith("_proj_bias"):  # large enough to reach gpt-oss's clamps
                parameter.data.normal_(std=4)
        model.save_pretrained(folder, **saving or {})
        return folder

    return save


@pytest.fixture(scope="module")
def alone(transformers):
    def load(folder, **options):
        return transformers.AutoModelForCausalLM.from_pretrained(
            folder, experts_implementation="eager", **options
        )

    return load


@pytest.fixture(scope="module")
def tokens(torch):
    return torch.randint(3, 97, (2, 23), generator=torch.Generator().manual_seed(1))


@pytest.fixture(scope="module")
def error(torch, tokens):
    """The largest difference between two models' logits, relative to the largest logit."""

    def error(model, reference):
        with torch.no_grad():
            got, expected = model(tokens).logits.float(), reference(tokens).logits.float()
        return float((got - expected).abs().max() / expected.abs().max())

    return error


@pytest.fixture
def load(cluster):
    return lambda name, **options: muster.transformers.from_pretrained(
        name, **{"cluster": cluster} | options
    )
