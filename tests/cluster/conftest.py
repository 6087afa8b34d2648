import contextlib

import pytest

from checkpoints import Checkpoint
from harness import Cluster


def pytest_itemcollected(item):
    if not item.get_closest_marker("heavy"):
        item.add_marker("sanitized")


@pytest.fixture
def models(tmp_path):
    """The --model-dir of every cluster that `start` starts."""
    folder = tmp_path / "my models"
    folder.mkdir()
    return folder


@pytest.fixture
def checkpoint(models):
    return Checkpoint(models / "tiny")


@pytest.fixture
def start(tmp_path, models):
    """Starts a cluster, which ends with the test."""
    clusters = []
    with contextlib.ExitStack() as stack:

        def start(workers=0, **options):
            folder = tmp_path / f"cluster {len(clusters)}"
            clusters.append(stack.enter_context(Cluster(folder, workers, models, **options)))
            return clusters[-1]

        yield start
