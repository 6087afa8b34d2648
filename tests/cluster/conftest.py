import itertools
import socket

import pytest

from checkpoints import Checkpoint
from harness import Cluster, clean_environment


def pytest_itemcollected(item):
    if not item.get_closest_marker("heavy"):
        item.add_marker("sanitized")


@pytest.fixture
def checkpoint(models):
    return Checkpoint(models / "tiny")


@pytest.fixture
def start(stack, tmp_path, models):
    """Starts a cluster, which ends with the test."""
    folders = (tmp_path / f"cluster {number}" for number in itertools.count())

    def start(workers=0, **options):
        return stack.enter_context(Cluster(next(folders), workers, models, **options))

    return start


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    """A cluster that has nothing to do with the one under test."""
    with Cluster(tmp_path_factory.mktemp("stranger")) as cluster:
        yield cluster


@pytest.fixture
def env(tmp_path):
    """Of a user who has never met a cluster."""
    return clean_environment(tmp_path / "home")


@pytest.fixture
def closed_address():
    """Of a port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
