"""Getting experts onto workers, and every way in which that is refused."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import muster
from checkpoints import Checkpoint
from harness import PATIENCE, wait_until
from raw import assert_serves, call, exec_fields, fails


def held(cluster, worker):
    return {model.name: model.expert_count for model in call(cluster, worker, "Hello").models}


def bytes_read(daemon):
    return int(Path(f"/proc/{daemon.pid}/io").read_text().split()[1])


def test_each_worker_reads_and_holds_only_its_share(start, models):
    big = Checkpoint(models / "big", experts=6, hidden=256, inner=256)
    cluster = start(3)
    daemons = [cluster.coordinator, *cluster.workers]
    before = [bytes_read(daemon) for daemon in daemons]
    loading = cluster.muster("model", "load", "big", "--json")
    read = [(bytes_read(d) - b) / big.expert_bytes for d, b in zip(daemons, before, strict=True)]
    assert [round(experts) for experts in read] == [0, 4, 4, 4]
    assert "Loading: 100%" in loading.stderr
    for share in json.loads(loading.stdout)["shares"]:
        assert [len(layer["experts"]) for layer in share["assignments"]] == [2, 2]
    assert_serves(cluster, big)


def test_loading_again_changes_nothing_and_a_name_is_not_taken_over(start, models, checkpoint):
    cluster = start(2)
    namesake = Checkpoint(models / "elsewhere" / "tiny", seed=1)
    for _ in range(2):
        cluster.muster("model", "load", checkpoint.path)
    refused = cluster.complaint("model", "load", namesake.path, "--name", "tiny")
    assert "unload it or choose another name" in refused
    cluster.muster("model", "load", namesake.path)
    first, second = (model["name"] for model in cluster.status()["models"])
    assert_serves(cluster, checkpoint, model=first)
    assert_serves(cluster, namesake, model=second)
    with fails("INVALID_ARGUMENT", "several models"):
        assert_serves(cluster, checkpoint)


def test_unloading_frees_the_name_and_the_memory_at_once(start, models, checkpoint):
    cluster = start(1, worker_flags=["--memory", 12 * checkpoint.expert_bytes])
    other = Checkpoint(models / "other", seed=1)
    for current in (checkpoint, other, checkpoint):
        cluster.muster("model", "load", current.path, "--name", "m")
        assert_serves(cluster, current)
        cluster.muster("model", "unload", "m")
    wait_until(lambda: not held(cluster, cluster.workers[0]), "the worker is empty")
    assert "no model 'm'" in cluster.complaint("model", "unload", "m")


def test_a_worker_that_missed_an_unload_drops_only_the_coordinators_model(start, checkpoint):
    cluster = start(1, coordinator_flags=["--heartbeat-timeout", "2s"])
    (worker,) = cluster.workers
    cluster.muster("model", "load", checkpoint.path)
    own = [{"layer": 0, "experts": [1]}]
    call(cluster, worker, "Load", model="own", path="tiny", assignments=own)
    worker.freeze()
    cluster.await_state(worker, "dead")
    cluster.muster("model", "unload", "tiny")
    worker.thaw()
    wait_until(lambda: held(cluster, worker) == {"own": 1}, "the stray is gone")


def test_with_two_replicas_either_worker_is_enough(start, checkpoint):
    cluster = start(2)
    refused = cluster.complaint("model", "load", "tiny", "--replicas", 3)
    assert "3 replicas need as many active workers, and there are 2" in refused
    cluster.muster("model", "load", "tiny", "--replicas", 2)
    cluster.workers[0].stop()
    cluster.await_model("tiny", "degraded")
    assert_serves(cluster, checkpoint)


def truncate(path):
    weights = path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])


def lie(path):
    weights = path / "model.safetensors"
    weights.write_bytes(weights.read_bytes().replace(b"[24, 32]", b"[99, 32]", 1))


def leave_a_pointer(path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    (path / "model.safetensors").write_text(pointer)


def lose_a_shard(path):
    (path / "model.safetensors").rename(path / "one.safetensors")
    shards = {Checkpoint.name(0, 0, "w1"): "one.safetensors"}
    shards[Checkpoint.name(1, 0, "w1")] = "two.safetensors"
    (path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


def configure(**changes):
    def spoil(path):
        config = json.loads((path / "config.json").read_text())
        (path / "config.json").write_text(json.dumps(config | changes))

    return spoil


SPOILED = [
    (truncate, "truncated"),
    (lie, "w1.weight"),
    (leave_a_pointer, "Git LFS pointer"),
    (lose_a_shard, "two.safetensors"),
    (configure(model_type="gpt2"), "gpt2.*mixtral"),
    (configure(hidden_act="mish"), "mish"),
    (shutil.rmtree, "spoiled"),
]


def test_a_bad_checkpoint_is_refused_by_name_and_the_loaded_one_stays(start, models, checkpoint):
    cluster = start(1)
    (worker,) = cluster.workers
    cluster.muster("model", "load", checkpoint.path)
    for number, (spoil, cause) in enumerate(SPOILED):
        path = Checkpoint(models / f"spoiled {number}", seed=1).path
        spoil(path)
        refused = cluster.muster("model", "load", path, check=False)
        assert refused.returncode == 1
        assert re.search(cause, refused.stderr)
        with pytest.raises(muster.MusterError, match=cause):
            call(cluster, worker, "Load", path=str(path), assignments=[{"experts": [0]}])
    assert held(cluster, worker) == {"tiny": 8}
    assert_serves(cluster, checkpoint)


def test_a_model_that_does_not_fit_is_refused_with_the_numbers(start, models, checkpoint):
    cluster = start(2, worker_flags=["--memory", "1M"])
    cluster.muster("model", "load", checkpoint.path)
    Checkpoint(models / "big", hidden=256, inner=256)
    refused = cluster.complaint("model", "load", "big")
    assert re.search(r"not fit: 8 experts of 7.. KiB need 6.0. MiB.*no room for 6", refused)
    with fails("RESOURCE_EXHAUSTED", r"do not fit: 2 of them need 1.5. MiB.*of its 1.00 MiB"):
        call(cluster, cluster.workers[0], "Load", path="big", assignments=[{"experts": [0, 1]}])
    assert_serves(cluster, checkpoint)


def test_a_workers_load_adds_all_or_nothing(start, checkpoint):
    cluster = start(1)
    (worker,) = cluster.workers

    def load(*assignments):
        layers = [{"layer": layer, "experts": experts} for layer, experts in assignments]
        return call(cluster, worker, "Load", model_type="mixtral", assignments=layers)

    reply = load((0, [1, 1, 2]))
    assert reply.model.expert_count == 2
    assert 2 * checkpoint.expert_bytes <= reply.model.bytes < 3 * checkpoint.expert_bytes
    assert reply.seconds > 0
    with fails("INVALID_ARGUMENT", "layer 1 has no expert 4"):
        load((0, [3]), (1, [4]))
    with fails("INVALID_ARGUMENT", "no layer 2"):
        load((0, [3]), (2, []))
    with fails("NOT_FOUND", f"worker {worker.id}: layer 0 expert 3: this worker does not hold it"):
        call(cluster, worker, "Exec", **exec_fields(0, np.ones((1, 32)), [(0, 1), (0, 3)]))
    assert load((0, [2, 3]), (1, [0])).model.expert_count == 4
    assert load().model.expert_count == load((0, [1])).model.expert_count == 4


def test_a_worker_with_another_checkpoint_fails_the_load_and_the_rest_is_undone(
    start, checkpoint, tmp_path
):
    cluster = start(1)
    Checkpoint(tmp_path / "other models" / "tiny", seed=1)
    cluster.model_flags = ["--model-dir", tmp_path / "other models"]
    lacking = cluster.add_worker()
    refused = cluster.muster("model", "load", "tiny", check=False)
    assert refused.returncode == 1
    assert lacking.id in refused.stderr
    assert len(set(re.findall("[0-9a-f]{32}", refused.stderr))) == 2
    assert cluster.status()["models"] == []
    wait_until(lambda: not held(cluster, cluster.workers[0]), "the other worker is empty")


def test_a_restarted_worker_whose_checkpoint_is_away_says_so_and_tries_again(
    start, checkpoint, tmp_path
):
    cluster = start(1)
    cluster.muster("model", "load", "tiny")
    cluster.workers[0].stop()
    checkpoint.path.rename(tmp_path / "away")
    cluster.workers[0].start()
    wait_until(lambda: "nobody could send" in cluster.muster("status").stdout, "status says why")
    assert "my models" in cluster.workers[0].log
    (tmp_path / "away").rename(checkpoint.path)
    assert cluster.await_model("tiny", "ready")["shares"][0]["problem"] == ""
    assert_serves(cluster, checkpoint)


@pytest.mark.parametrize("event", ["dies", "unloaded", "caller leaves", "coordinator restarts"])
def test_a_load_that_waits_for_a_frozen_worker_always_ends(start, checkpoint, event):
    cluster = start(2, coordinator_flags=["--heartbeat-timeout", "3s" if event == "dies" else "1m"])
    slow = cluster.workers[1]
    slow.freeze()
    with cluster.running("model", "load", "tiny") as loading:
        cluster.await_model("tiny", "loading")
        with fails("UNAVAILABLE", "still loading"):
            assert_serves(cluster, checkpoint)
        if event == "caller leaves":
            loading.kill()
        if event == "unloaded":
            cluster.muster("model", "unload", "tiny")
        if event == "coordinator restarts":
            cluster.coordinator.stop()
            cluster.restart_coordinator()
        errors = loading.communicate(timeout=PATIENCE)[1]
    slow.thaw()
    if event == "unloaded":
        assert "unloaded while" in errors
        wait_until(lambda: not held(cluster, cluster.workers[0]), "the first worker is empty")
        assert cluster.status()["models"] == []
    else:
        assert event == "caller leaves" or loading.returncode == 0, errors
        cluster.await_model("tiny", "ready")
        assert_serves(cluster, checkpoint)


def test_a_failed_load_spares_a_namesake_that_was_loaded_directly(start, models, checkpoint):
    cluster = start(1)
    (worker,) = cluster.workers
    call(cluster, worker, "Load", path="tiny", assignments=[{"experts": [0, 1]}])
    namesake = Checkpoint(models / "elsewhere" / "tiny", seed=1)
    assert "another name" in cluster.complaint("model", "load", namesake.path)
    # This load waits its turn behind the undoing of the one that failed.
    cluster.muster("model", "load", namesake.path, "--name", "other")
    assert held(cluster, worker) == {"tiny": 2, "other": 8}


def test_a_worker_that_is_away_can_be_removed_and_its_experts_go_to_the_others(start, checkpoint):
    cluster = start(2)
    cluster.muster("model", "load", "tiny")
    cluster.workers[0].stop()
    cluster.muster("worker", "remove", cluster.workers[0].id)
    cluster.await_model("tiny", "ready")
    assert_serves(cluster, checkpoint)
