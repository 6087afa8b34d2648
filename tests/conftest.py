import contextlib
import signal

import pytest

from harness import Cluster

# A shell's `&` and nohup have these ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    """A coordinator with no workers, for a whole file's tests."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as daemons:
        yield daemons


@pytest.fixture(scope="module")
def cluster(daemons):
    """The same, for a file that does not use the name for a client's connection."""
    return daemons


@pytest.fixture
def stack():
    """What is put on it ends with the test, last first."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def models(tmp_path):
    """The --model-dir of every cluster that `start` starts."""
    folder = tmp_path / "my models"
    folder.mkdir()
    return folder
