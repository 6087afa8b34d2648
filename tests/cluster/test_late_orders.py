"""Orders from an earlier coordinator that take effect after the next has heard from the worker."""

import pytest

from callers import call, certify, nobody
from checkpoints import Checkpoint
from harness import wait_until
from raw import assert_serves
from serving import holdings


@pytest.fixture
def checkpoint(models):
    return Checkpoint(models / "tiny")


def order(cluster, worker, method, **fields):
    earlier = nobody(cluster, **certify(cluster, "muster://coordinator/coordinator"))
    return call(cluster, worker, earlier, method, **fields)


def test_a_late_load_of_a_model_that_is_gone_is_unloaded(start, checkpoint):
    cluster = start(1)
    (worker,) = cluster.workers
    share = [{"layer": 0, "experts": [0, 1]}]
    call(cluster, worker, cluster.credentials, "Load", model="own", path="tiny", assignments=share)

    loaded = order(cluster, worker, "Load", model="gone", path="tiny", assignments=share)

    assert loaded.model.expert_count == 2
    wait_until(lambda: not holdings(cluster, worker, "gone"), "the stray experts have gone")
    assert holdings(cluster, worker, "own") == {(0, 0), (0, 1)}


def test_a_late_drop_is_made_good_before_any_call_misses_the_expert(start, checkpoint):
    cluster = start(1)
    (worker,) = cluster.workers
    cluster.muster("model", "load", "tiny")
    share = holdings(cluster, worker)

    left = order(cluster, worker, "Drop", model="tiny", assignments=[{"layer": 0, "experts": [1]}])

    assert left.expert_count == len(share) - 1
    wait_until(lambda: holdings(cluster, worker) == share, "the expert is back")
    assert_serves(cluster, checkpoint)
