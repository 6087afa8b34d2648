import pytest

from checkpoints import Checkpoint
from harness import Cluster
from limits.calls import HIDDEN, Caller
from limits.caps import capped
from limits.http2 import Connection
from limits.page import GIB, value_of


def pytest_collection_modifyitems(config, items):
    if "slow" not in config.option.markexpr:
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


@pytest.fixture
def limit(request):
    """The value of the figure that the test says it tries, or a list if there are several."""
    marks = request.node.iter_markers("tries")
    values = [value_of(figure) for mark in marks for figure in mark.args[1:]]
    return values[0] if len(values) == 1 else values


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A coordinator and a worker with the model "tiny", for a whole file's tests."""
    folder = tmp_path_factory.mktemp("cluster")
    Checkpoint(folder / "models/tiny", layers=1, experts=1, hidden=HIDDEN, inner=1)
    options = {"worker_flags": ["--allow-run"], "prefix": capped()}
    with Cluster(folder, 1, folder / "models", **options) as cluster:
        cluster.muster("model", "load", "tiny")
        yield cluster


@pytest.fixture
def start(stack, tmp_path, models):
    """Starts a cluster, in which no daemon can take more than `cap` bytes."""

    def start(workers=0, *flags, cap=GIB, prefix=(), worker_flags=()):
        options = {"coordinator_flags": flags, "worker_flags": worker_flags}
        cluster = Cluster(tmp_path, workers, models, prefix=[*prefix, *capped(cap)], **options)
        return stack.enter_context(cluster)

    return start


@pytest.fixture
def caller(stack):
    return lambda *arguments: stack.enter_context(Caller(*arguments))


@pytest.fixture
def admin(cluster, caller):
    return caller(cluster)


@pytest.fixture
def connect(stack):
    return lambda *arguments, **options: stack.enter_context(Connection(*arguments, **options))
