"""Workers that have no copy of the checkpoint, and their caches."""

import re
import shutil

import numpy as np
import pytest

import muster
from checkpoints import Checkpoint
from ggufs import random_layer, write_gguf
from harness import Cluster, wait_until
from raw import assert_serves, call, exec_fields, fails
from serving import await_shares, counters, holdings, model_of


@pytest.fixture
def checkpoint(models):
    """A matrix takes several reads."""
    return Checkpoint(models / "tiny", experts=3, hidden=640, inner=512)


def add_bare_worker(cluster, *flags):
    cluster.model_flags = []
    return cluster.add_worker(*flags)


def cached(worker):
    return sorted((worker.state / "cache").glob("*-*-*"))


def restart(cluster, worker):
    worker.kill()
    worker.start()
    cluster.await_state(worker, "active")


def test_each_fetches_only_its_own_and_later_only_what_its_cache_lacks(start, checkpoint):
    cluster = start()
    workers = [add_bare_worker(cluster) for _ in range(2)]
    cluster.muster("model", "load", "tiny")
    assert_serves(cluster, checkpoint)
    for worker in workers:
        assert counters(cluster, worker).fetched_bytes == 3 * checkpoint.expert_bytes
        names = {tuple(map(int, path.name.split("-")[1:])) for path in cached(worker)}
        assert names == holdings(cluster, worker)

    worker = workers[0]
    damaged, interrupted, _ = cached(worker)
    with damaged.open("r+b") as file:
        file.seek(2_000_000)
        file.write(b"rot")
    interrupted.rename(f"{interrupted}.part")
    (worker.state / "cache" / "notes.txt").write_text("mine")
    restart(cluster, worker)
    wait_until(lambda: len(holdings(cluster, worker)) == 3, "it has its experts again")
    assert counters(cluster, worker).fetched_bytes == 2 * checkpoint.expert_bytes
    assert f"{damaged.name} was damaged" in worker.log
    assert len(cached(worker)) == 3
    assert (worker.state / "cache" / "notes.txt").exists()
    cluster.await_model("tiny", "ready")
    assert_serves(cluster, checkpoint)


@pytest.mark.parametrize("room", [0, 2.5])
def test_the_cache_keeps_to_its_size(start, checkpoint, room):
    cluster = start()
    worker = add_bare_worker(cluster, "--cache-size", int(room * checkpoint.expert_bytes))
    cluster.muster("model", "load", "tiny")
    assert_serves(cluster, checkpoint)
    assert len(cached(worker)) == int(room)
    assert "warning" not in worker.log.lower()


def test_one_copy_on_a_worker_is_enough(tmp_path, models, checkpoint):
    with Cluster(tmp_path / "cluster") as cluster:
        bare = cluster.add_worker()
        holder = cluster.add_worker("--model-dir", models)
        cluster.muster("model", "load", "tiny")
        assert_serves(cluster, checkpoint)
        assert counters(cluster, bare).fetched_bytes == 3 * checkpoint.expert_bytes
        assert counters(cluster, holder).fetched_bytes == 0
        assert "no worker has it" in cluster.complaint("model", "load", "absent")


def test_peers_caches_serve_once_the_checkpoint_is_gone_but_never_a_damaged_file(start, checkpoint):
    cluster = start()
    first = add_bare_worker(cluster)
    cluster.muster("model", "load", "tiny")
    shutil.rmtree(checkpoint.path)
    second = add_bare_worker(cluster)
    await_shares(cluster, {first: 3, second: 3})
    assert_serves(cluster, checkpoint)

    for path in cached(first) + cached(second):
        path.write_bytes(b"rot" + path.read_bytes()[3:])
    third = add_bare_worker(cluster)
    wait_until(lambda: "nobody could send it" in cluster.muster("status").stdout, "it says why")
    await_shares(cluster, {first: 3, second: 3, third: 0})
    assert_serves(cluster, checkpoint)


def test_a_source_that_is_gone_is_passed_over(start, checkpoint):
    cluster = start(1, coordinator_flags=["--heartbeat-timeout", "5m"])
    cluster.muster("model", "load", "tiny")
    cluster.workers[0].kill()
    bare = add_bare_worker(cluster)
    wait_until(lambda: len(holdings(cluster, bare)) == 3, "it has its share")


def test_a_latecomer_with_another_checkpoint_is_refused_with_both_fingerprints(
    start, checkpoint, tmp_path
):
    cluster = start(1)
    cluster.muster("model", "load", "tiny")
    Checkpoint(tmp_path / "others" / "tiny", seed=1)
    odd = add_bare_worker(cluster, "--model-dir", tmp_path / "others")
    shown = wait_until(
        lambda: re.search(f"{odd.id} failed.*", cluster.muster("status").stdout), "it says why"
    )
    assert len(set(re.findall("[0-9a-f]{32}", shown[0]))) == 2
    await_shares(cluster, {cluster.workers[0]: 6})
    assert_serves(cluster, checkpoint)


def test_mixed_types_biases_and_quantising_are_fetched_as_they_are_read(start, models):
    def add_biases(writer):
        for layer, (name, rows) in ((n, p) for n in range(2) for p in sizes.items()):
            values = np.random.default_rng(rows).standard_normal((3, rows), np.float32)
            writer.add_tensor(f"blk.{layer}.ffn_{name}_exps.bias", values)

    sizes = {"gate": 256, "up": 256, "down": 512}
    layers = [random_layer(0, ["MXFP4", "Q4_K", "F16"]), random_layer(1, ["Q8_0"] * 3)]
    write_gguf(models / "oss.gguf", layers, "gpt-oss", edit=add_biases)
    write_gguf(models / "floats.gguf", [random_layer(2, ["BF16"] * 3)] * 2, "llama4")
    cluster = start(1)
    add_bare_worker(cluster)
    rows = np.random.default_rng(0).standard_normal((2, 512), np.float32)
    with muster.connect(credentials=cluster.credentials) as admin:
        names = [
            admin.load_model("oss.gguf", replicas=2).name,
            admin.load_model("floats.gguf", replicas=2, quantize=4).name,
        ]
    assert [counters(cluster, w).fetched_bytes > 0 for w in cluster.workers] == [False, True]
    fields = exec_fields(0, rows, [(0, 2), (1, 0), (1, 1)], weights=[0.5, 2, -1])
    for name in names:
        read, fetched = (call(cluster, w, "Exec", model=name, **fields) for w in cluster.workers)
        assert read.output.data == fetched.output.data


def test_a_read_needs_the_fingerprint_and_whole_rows(start, checkpoint):
    cluster = start(1)
    cluster.muster("model", "load", "tiny")
    token, row = cluster.token("worker"), 4 * checkpoint.hidden
    good = {"fingerprint": model_of(cluster)["manifest"]["fingerprint"], "path": "tiny"}
    good |= {"layer": 1, "expert": 2, "offset": row, "size": row}
    for daemon in (cluster.coordinator, *cluster.workers):
        data = call(cluster, daemon, "ReadExpert", token, **good).data
        assert data == checkpoint.tensors[checkpoint.name(1, 2, "w1")][1].tobytes()
        for change, code, cause in [
            ({"fingerprint": "0" * 32}, "NOT_FOUND", "^it has no copy of the checkpoint$"),
            ({"fingerprint": "../key.pem"}, "INVALID_ARGUMENT", "not a fingerprint"),
            ({"offset": 1}, "OUT_OF_RANGE", "not rows"),
            ({"offset": 2**64 - row}, "OUT_OF_RANGE", "not rows"),
            ({"offset": 511 * row, "size": 2 * row}, "OUT_OF_RANGE", "do not fit"),
            ({"size": 500 * row}, "RESOURCE_EXHAUSTED", "1.00 MiB"),
            ({"layer": 2}, "INVALID_ARGUMENT", "layer 2"),
            ({"expert": 3}, "INVALID_ARGUMENT", "expert 3"),
        ]:
            with fails(code, cause):
                call(cluster, daemon, "ReadExpert", token, **good | change)
