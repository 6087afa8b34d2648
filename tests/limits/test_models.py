"""The limits on checkpoints and models."""

import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest

from checkpoints import Checkpoint, write_safetensors
from harness import clean_environment, run
from limits.caps import capped, in_small_machine
from limits.page import KIB, MIB, case, tries
from namespaces import with_mounts
from raw import call, exec_fields, fails

SMALLEST = {"layers": 1, "experts": 1, "hidden": 1, "inner": 1}


@pytest.fixture
def refusal(tmp_path):
    """What `muster model inspect` says against a checkpoint, or ""."""

    def refusal(path):
        env = clean_environment(tmp_path / "home")
        result = run("muster", "model", "inspect", path, env=env, prefix=capped())
        assert result.returncode == bool(result.stderr), result.stderr
        return result.stderr

    return refusal


@pytest.fixture
def smallest(models):
    return Checkpoint(models / "smallest", **SMALLEST)


def load(admin, path, **fields):
    return list(admin.replies("LoadModel", path=str(path), **fields))[-1].model


@pytest.mark.parametrize(
    ("size", "setting"),
    [
        case("Layers", "1,024", "layers", "num_hidden_layers"),
        case("Experts in a layer", "4,096", "experts", "num_local_experts"),
        case("Hidden size, inner size", "131,072", "hidden", "hidden_size"),
        case("Hidden size, inner size", "131,072", "inner", "intermediate_size"),
    ],
)
def test_the_last_expert_of_the_largest_shape_computes(
    cluster, admin, refusal, limit, size, setting
):
    checkpoint = Checkpoint(cluster.folder / "models" / size, **SMALLEST | {size: limit})
    load(admin, checkpoint.path)
    place = checkpoint.layers - 1, np.ones((1, checkpoint.hidden)), [(0, checkpoint.experts - 1)]
    output = admin("Exec", **exec_fields(*place, model=size)).output
    expected = checkpoint.exec(*place)[0]
    np.testing.assert_allclose(np.frombuffer(output.data, "f4"), expected, rtol=1e-3, atol=1e-4)

    (checkpoint.path / "config.json").write_text(
        json.dumps(checkpoint.config | {setting: limit + 1})
    )
    assert f"to {limit}" in refusal(checkpoint.path)


def write_index(checkpoint, shards):
    """The first shard has the experts."""
    first = checkpoint.path / "0.safetensors"
    if not first.exists():
        (checkpoint.path / "model.safetensors").rename(first)
    files = dict.fromkeys(checkpoint.tensors, first.name)
    files |= {f"t{shard}": f"{shard}.safetensors" for shard in range(1, shards)}
    index = checkpoint.path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": files}))
    return index


@tries("Shards", "16,384")
def test_shards_are_counted_before_any_is_opened(smallest, refusal, limit):
    write_index(smallest, limit)
    assert "1.safetensors" in refusal(smallest.path)
    write_index(smallest, limit + 1)
    assert f"limit of {limit} shards" in refusal(smallest.path)


@pytest.mark.slow
@tries("Shards", "16,384")
def test_the_most_shards_are_read(smallest, refusal, limit):
    write_index(smallest, limit)
    for shard in range(1, limit):
        write_safetensors(smallest.path / f"{shard}.safetensors", {f"t{shard}": np.ones(1, "f4")})
    assert refusal(smallest.path) == ""


@tries("A safetensors header", "32 MiB")
def test_a_safetensors_header_is_bounded(smallest, refusal, limit):
    file = smallest.path / "model.safetensors"
    whole = file.read_bytes()
    end = 8 + struct.unpack_from("<Q", whole)[0]
    file.write_bytes(struct.pack("<Q", limit) + whole[8:end].ljust(limit) + whole[end:])
    assert refusal(smallest.path) == ""
    file.write_bytes(struct.pack("<Q", limit + 1))
    assert f"the limit is {limit / MIB:.1f} MiB" in refusal(smallest.path)


@pytest.mark.parametrize(
    "name",
    [
        case("`config.json`", "16 MiB", "config.json"),
        case("The shard index", "64 MiB", "model.safetensors.index.json"),
    ],
)
def test_a_json_file_is_bounded(smallest, refusal, limit, name):
    write_index(smallest, 1)
    file = smallest.path / name
    file.write_bytes(file.read_bytes().ljust(limit))
    assert refusal(smallest.path) == ""
    os.truncate(file, limit + 1)
    assert f"{limit / MIB:.1f} MiB" in refusal(smallest.path)
    file.unlink()


def text(words):
    return struct.pack("<Q", len(words)) + words.encode()


def write_gguf(path, settings=5, tensors=3, header_bytes=None):
    """One expert, and filler. Its last setting is an array of bytes: a hole in the file."""
    u8, u32, string, array = (struct.pack("<I", kind) for kind in (0, 4, 8, 9))
    start = b"GGUF" + struct.pack("<IQQ", 3, tensors, settings)
    start += text("general.architecture") + string + text("qwen3moe")
    for key in ("block_count", "expert_count", "embedding_length"):
        start += text(f"qwen3moe.{key}") + u32 + struct.pack("<I", 1)
    start += (text("filler") + u8 + b"\0") * (settings - 5) + text("hole") + array + u8
    names = [f"blk.0.ffn_{name}_exps.weight" for name in ("gate", "up", "down")]
    end = b"".join(
        text(name) + struct.pack("<I3QIQ", 3, 1, 1, 1, 0, 32 * at) for at, name in enumerate(names)
    )
    empty = struct.pack("<IQIQ", 1, 0, 0, 96)
    end += b"".join(text(f"t{number}") + empty for number in range(tensors - 3))
    hole = header_bytes - len(start) - 8 - len(end) if header_bytes else 0
    with path.open("wb") as file:
        file.write(start + struct.pack("<Q", hole))
        file.seek(hole, os.SEEK_CUR)
        file.write(end + bytes(128))
    return path


@pytest.mark.parametrize(
    ("size", "words"),
    [
        case("A GGUF header", "256 MiB", "header_bytes", "at most 256 MiB"),
        case("Tensors in a GGUF file, settings in one", "262,144", "tensors", "limit is 262144"),
        case("Tensors in a GGUF file, settings in one", "262,144", "settings", "limit is 262144"),
    ],
)
def test_a_gguf_header_is_bounded(models, refusal, limit, size, words):
    assert refusal(write_gguf(models / "a.gguf", **{size: limit})) == ""
    assert words in refusal(write_gguf(models / "a.gguf", **{size: limit + 1}))


def find(worker, checkpoint):
    """Has a worker search for a checkpoint, of which it is told only the fingerprint."""
    command = "model", "inspect", "--json", checkpoint.path
    found = json.loads(run("muster", *command, env=clean_environment(checkpoint.path)).stdout)
    order = {"model": checkpoint.path.name, "fingerprint": found["fingerprint"]}
    worker("Load", **order, assignments=[{"experts": [0]}])
    worker("Unload", model=checkpoint.path.name)


@tries("Depth of a search under one `--model-dir`", "8")
def test_a_search_goes_only_so_deep(cluster, caller, limit):
    folder = cluster.folder.joinpath("models", *"x" * (limit - 1))
    worker = caller(cluster, cluster.workers[0])
    find(worker, Checkpoint(folder / "near", seed=1, **SMALLEST))
    with fails("NOT_FOUND", "too big to search in full"):
        find(worker, Checkpoint(folder / "x/far", seed=2, **SMALLEST))


@pytest.mark.slow
@tries("Entries in such a search", "200,000")
def test_a_search_reads_only_so_many_entries(start, caller, models, limit):
    hidden = Checkpoint(models / "folder/hidden", **SMALLEST)
    on_the_way = [".", "..", "folder", ".", "..", "hidden"]
    for number in range(limit - len(on_the_way)):
        os.mknod(models / str(number))

    def search():
        """With a new worker, which remembers nothing."""
        find(caller(cluster, cluster.add_worker()), hidden)

    cluster = start()
    search()
    for name in "abc":
        os.mknod(models / name)
    with fails("NOT_FOUND", "too big to search in full"):
        search()


@pytest.mark.slow
@tries("Models in a cluster", "256")
def test_a_cluster_holds_only_so_many_models(start, caller, smallest, limit):
    admin = caller(start(1))
    for number in range(limit):
        load(admin, smallest.path, name=str(number))
    with fails("RESOURCE_EXHAUSTED", f"{limit} models already"):
        load(admin, smallest.path, name="one more")


@tries("Replicas", "16")
def test_a_model_has_only_so_many_replicas(admin, limit):
    with fails("FAILED_PRECONDITION", f"{limit} replicas need as many active workers"):
        load(admin, "tiny", name="many", replicas=limit, dry_run=True)
    with fails("INVALID_ARGUMENT", f"may have {limit} replicas"):
        load(admin, "tiny", name="many", replicas=limit + 1, dry_run=True)


@tries("The name of a model, job, run or trainer", "128")
def test_a_name_is_counted_in_bytes(admin, limit):
    longest = "é" * (limit // 2)
    for make in (
        lambda name: load(admin, "tiny", name=name),
        lambda name: admin("CreateJob", settings={"name": name, "world_size": 1}),
        lambda name: admin("CreateRun", settings={"name": name}),
        lambda name: next(admin.replies("JoinRun", run=longest, name=name, client=1)),
    ):
        make(longest)
        for name in (longest + "x", "a\nb"):
            with fails("INVALID_ARGUMENT", f"{limit} bytes"):
                make(name)


@tries("Fetched experts on a worker's disk", "50%")
def test_the_cache_leaves_a_share_of_a_small_disk(start, tmp_path, models, limit):
    checkpoint = Checkpoint(models / "tiny", layers=1, experts=40, hidden=64, inner=32)
    cluster, disk, size = start(), tmp_path / "disk", 1000 * KIB
    disk.mkdir()
    cluster.model_flags = []
    cluster.prefix = [*with_mounts(f'mount -t tmpfs -o size={size} none "$0"', disk), *capped()]
    worker = cluster.add_worker("--cache-dir", disk)
    cluster.muster("model", "load", "tiny")
    kept = sum(file.stat().st_size for file in Path(f"/proc/{worker.pid}/root{disk}").iterdir())
    assert limit * size - 3 * checkpoint.expert_bytes < kept <= limit * size


@tries("Experts on a worker", "80%")
def test_a_worker_holds_experts_up_to_its_share_of_memory(start, tmp_path, models, limit):
    checkpoint = Checkpoint(models / "tiny", layers=1, experts=11, hidden=64, inner=32)
    memory = round(10.5 * checkpoint.expert_bytes / limit)  # packing adds a little to each
    cluster = start()
    cluster.prefix = [*in_small_machine(tmp_path / "cgroup", memory), *capped()]
    worker = cluster.add_worker()

    def hold(experts):
        assignments = [{"experts": experts}]
        return call(cluster, worker, "Load", model="m", path="tiny", assignments=assignments)

    assert hold(range(10)).model.expert_count == 10
    with fails("RESOURCE_EXHAUSTED", "--memory"):
        hold([10])
