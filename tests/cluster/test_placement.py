"""How speed, memory and traffic decide each worker's share, and how a slow worker shows."""

import re

import numpy as np
import pytest

import muster
from checkpoints import Checkpoint
from harness import wait_until
from raw import assert_serves
from serving import Traffic, await_shares, holdings, model_of


@pytest.fixture
def checkpoint(models):
    """24 experts in all."""
    return Checkpoint(models / "tiny", experts=12)


def test_a_dry_run_shows_shares_by_speed_and_memory_and_loads_nothing(start, checkpoint):
    cluster = start()
    slow, fast = (cluster.add_worker("--speed", speed) for speed in ("2G", "8G"))
    small = cluster.add_worker("--speed", "8G", "--memory", 5 * checkpoint.expert_bytes)
    shown = cluster.muster("model", "load", "tiny", "--dry-run").stdout
    assert re.search(rf"{fast.id} +{fast.address} +8.00 GiB/s +16 ", shown)
    assert cluster.status()["models"] == []
    with muster.connect(credentials=cluster.credentials) as admin:
        plan = admin.plan_model("tiny")
        admin.load_model("tiny")
    await_shares(cluster, {slow: 4, fast: 16, small: 4})
    for share, worker in zip(plan["shares"], cluster.workers, strict=True):
        planned = {(held["layer"], e) for held in share["assignments"] for e in held["experts"]}
        assert planned == holdings(cluster, worker)


def test_a_worker_measures_its_speed_and_slow_kernels_get_less(start, checkpoint):
    cluster = start(worker_flags=["--threads", 1])
    del cluster.base_env["MUSTER_SPEED"]
    fast = cluster.add_worker()
    if len(cluster.await_state(fast, "active")["hardware"]["instruction_sets"]) == 1:
        pytest.skip("this CPU has only the reference kernels")
    cluster.base_env["MUSTER_ISA"] = "reference"
    slow = cluster.add_worker()
    speeds = [cluster.await_state(each, "active")["hardware"]["speed"] for each in (fast, slow)]
    cluster.muster("model", "load", "tiny")
    assert 1e6 < speeds[1] < speeds[0] < 1e12
    assert len(holdings(cluster, slow)) == pytest.approx(24 * speeds[1] / sum(speeds), abs=2)


def test_a_busy_expert_gets_an_extra_copy_which_makes_way_for_a_new_model(start, checkpoint):
    size = checkpoint.expert_bytes
    cluster = start(2, worker_flags=["--memory", 25 * size])
    cluster.muster("model", "load", "tiny")
    with muster.connect(credentials=cluster.credentials) as admin:
        rows = np.ones((1, checkpoint.hidden), np.float32)
        admin.model("tiny").exec(1, rows, [(0, 7)] * 500 + [(0, e) for e in range(12)] * 20)
    wait_until(lambda: all((1, 7) in holdings(cluster, w) for w in cluster.workers), "both have it")
    assert sum(share["extra_count"] for share in model_of(cluster)["shares"]) == 1
    cluster.muster("model", "load", "tiny", "--name", "second")
    await_shares(cluster, dict.fromkeys(cluster.workers, 12))
    assert_serves(cluster, checkpoint, model="second")


@pytest.mark.parametrize("path", ["direct", "relayed"])
def test_status_names_the_straggler_and_where_the_time_goes(start, checkpoint, path):
    cluster = start(2)
    cluster.muster("model", "load", "tiny")
    slow = cluster.workers[1]

    def is_named():
        slow.freeze()
        cluster.muster("status")  # the time that this takes is the delay
        slow.thaw()
        return model_of(cluster)["straggler"] == slow.id

    with Traffic(cluster.env, paths=[path]):
        wait_until(is_named, "the straggler is named", pause=0.02)
    shown = cluster.muster("status").stdout
    assert re.search(r"tiny: a layer takes \S+ ms: network \S+, queue \S+, compute \S+", shown)
