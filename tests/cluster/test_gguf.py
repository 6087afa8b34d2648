"""Finding and reading GGUF models, whole and damaged."""

import json
import random
import shutil
import struct

import numpy as np
import pytest

import muster
from ggufs import TYPES, dequantized, exact_experts, random_layer, write_gguf
from harness import run

LAYERS = [
    None,
    random_layer(1, ["Q4_K", "Q4_K", "Q6_K"], hidden=256),
    random_layer(2, ["Q8_0", "Q8_0", "Q5_0"], hidden=256),
]
DOWN = b"blk.1.ffn_down_exps.weight"


@pytest.fixture
def inspect(env):
    return lambda *words, **options: run("muster", "model", "inspect", *words, env=env, **options)


def facts(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_computes(model):
    rows = np.random.default_rng(0).standard_normal((1, 256), np.float32)
    for layer in (1, 2):
        for expert, output in enumerate(model.exec(layer, rows, [(0, 0), (0, 1), (0, 2)])):
            (exact,) = exact_experts(dequantized(LAYERS[layer], expert), rows)
            assert np.linalg.norm(output - exact) < 0.03 * np.linalg.norm(exact)


def test_inspect_says_what_a_model_is(inspect, models, checkpoint):
    write_gguf(models / "my model.gguf", LAYERS)
    found = facts(inspect("my model.gguf", "--json", cwd=models))
    assert (found["model_type"], found["layers"], found["layers_with_experts"]) == (
        "qwen3_moe",
        3,
        2,
    )
    assert (found["experts_per_layer"], found["hidden_size"], found["inner_size"]) == (3, 256, 256)
    sizes = {"q4_k": 2 * 144, "q6_k": 210, "q8_0": 2 * 272, "q5_0": 176}
    assert found["bytes_by_format"] == {name: 3 * 256 * size for name, size in sizes.items()}
    assert 1 <= found["worker_bytes"] / sum(found["bytes_by_format"].values()) < 1.1
    assert "In q6_k" in inspect(models / "my model.gguf").stdout
    assert "Worker memory" in inspect(checkpoint.path).stdout
    assert "neither here nor" in inspect("no/such").stderr


def test_a_model_is_the_same_however_it_is_split_fused_or_aligned(inspect, models):
    def add_vocabulary(writer):
        writer.add_token_list([f"token {number}" for number in range(70_000)])
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_custom_alignment(256)

    plain = write_gguf(models / "plain.gguf", LAYERS)
    other = write_gguf(models / "other.gguf", [None, LAYERS[2], LAYERS[1]])
    write_gguf(models / "split.gguf", LAYERS, split_max_tensors=4)
    same = [
        write_gguf(models / "fused.gguf", LAYERS, fused=True, edit=add_vocabulary),
        models / "split-00002-of-00003.gguf",
    ]
    prints = [facts(inspect(path, "--json"))["fingerprint"] for path in (plain, *same, other)]
    assert prints[0] == prints[1] == prints[2] != prints[3]
    assert "4 GGUF models" in inspect(models).stderr


def test_workers_find_their_own_copies_and_a_snapshots_links_are_followed(start, models, tmp_path):
    repository = models / "hub/models--org--name"
    (snapshot := repository / "snapshots/abc").mkdir(parents=True)
    for folder in ("refs", "blobs"):
        (repository / folder).mkdir()
    (repository / "refs/main").write_text("abc")
    write_gguf(snapshot / "Q4.gguf", LAYERS, split_max_tensors=5)
    for number, part in enumerate(sorted(snapshot.iterdir())):
        shutil.move(part, repository / f"blobs/{number}")
        part.symlink_to(f"../../blobs/{number}")
    (snapshot / "Q4.imatrix.gguf").touch()
    (snapshot / "sub").mkdir()
    write_gguf(snapshot / "sub/many.gguf", LAYERS + [None] * 3, split_max_tensors=1)
    (elsewhere := tmp_path / "elsewhere/deep down").mkdir(parents=True)
    (elsewhere / "broken.gguf").write_text("<html>")
    write_gguf(elsewhere / "renamed.gguf", LAYERS, fused=True)

    cluster = start(1)
    cluster.muster("model", "load", "org/name/sub")
    cluster.muster("model", "unload", "many")
    cluster.model_flags = []
    cluster.add_worker("--model-dir", elsewhere.parent)
    assert "q8_0, q5_0, q4_k, q6_k" in cluster.muster("model", "load", "org/name").stdout
    cluster.muster("model", "load", "org/name/Q4-00001-of-00002.gguf")
    cluster.muster("model", "load", "Q4-00002-of-00002.gguf", cwd=snapshot)
    (loaded,) = cluster.status()["models"]
    assert (loaded["name"], len(loaded["shares"])) == ("Q4", 2)
    with muster.connect(credentials=cluster.credentials) as admin:
        assert_computes(admin.model("Q4"))
        (models / "link.gguf").symlink_to(write_gguf(tmp_path / "outside.gguf", LAYERS))
        for outside in (tmp_path / "outside.gguf", "link.gguf"):
            with pytest.raises(muster.PermissionDeniedError):
                admin.load_model(outside)


def overwrite(after, skip, form, value):
    """Changes the number that lies `skip` bytes past the bytes `after`."""

    def damage(data):
        data = bytearray(data)
        struct.pack_into(form, data, data.index(after) + len(after) + skip, value)
        return data

    return damage


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:300], "tensor 3 of 9: truncated"),
        (lambda data: data[:-1], "blk.2.ffn_down_exps.weight: truncated"),
        (lambda data: b"version https://git-lfs", "not a GGUF file"),
        (overwrite(b"GGUF", 0, ">I", 3), "big-endian"),
        (overwrite(b"GGUF", 0, "<I", 4), "version 4"),
        (overwrite(b"GGUF", 4, "<Q", 2**63), "it claims 9223372036854775808 tensors"),
        (overwrite(b"GGUF", 20, "<Q", 2**64 - 1), "setting 1 of 4: truncated"),
        (overwrite(b"general.architecture", 0, "<I", 99), "unknown type 99"),
        (lambda data: data.replace(b"qwen3moe", b"mamba9xl"), "unknown architecture 'mamba9xl'"),
        (overwrite(b"expert_count", 4, "<I", 0), "dense model"),
        (overwrite(b"expert_count", 4, "<I", 4), "dimension 2 is 3, but the model calls for 4"),
        (overwrite(b"block_count", 4, "<I", 9999), "block_count is not a number from 1 to 1024"),
        (overwrite(DOWN, 0, "<I", 70), "70 dimensions"),
        (overwrite(DOWN, 4, "<Q", 100), "not whole blocks of q6_k"),
        (overwrite(DOWN, 12, "<Q", 2**62), "impossibly large"),
        (overwrite(DOWN, 28, "<I", TYPES.IQ2_XXS), "its type is iq2_xxs"),
        (overwrite(DOWN, 28, "<I", 77), "unknown (number 77)"),
        (overwrite(DOWN, 32, "<Q", 128), "inside another tensor"),
        (overwrite(DOWN, 32, "<Q", 2**64 - 32), "truncated"),
        (lambda data: data.replace(DOWN, b"blk.1.ffn_down_shex.weight"), "its down projection"),
        (lambda data: data.replace(DOWN, b"blk.1.ffn_down_exps.biases"), "only gate, up and down"),
        (lambda data: data.replace(b"_exps.", b"_expz."), "no tensor like"),
    ],
)
def test_damage_is_named_with_its_file(inspect, models, damage, cause):
    path = write_gguf(models / "bad.gguf", LAYERS)
    path.write_bytes(damage(path.read_bytes()))
    result = inspect(path)
    assert (result.returncode, result.stdout) == (1, "")
    assert str(path) in result.stderr
    assert cause in result.stderr


def test_a_part_that_is_missing_or_misnamed_is_named(inspect, models):
    first = write_gguf(models / "split.gguf", LAYERS, split_max_tensors=4)
    (models / "split-00003-of-00003.gguf").unlink()
    assert "split-00003-of-00003.gguf is missing" in inspect(first).stderr
    assert "must end in -00001-of-00003.gguf" in inspect(first.rename(models / "one.gguf")).stderr


def test_no_damage_to_a_header_crashes_the_reader(inspect, models):
    path = write_gguf(models / "fuzzed.gguf", LAYERS)
    sound, luck, statuses = path.read_bytes(), random.Random(1), set()
    for _ in range(60):
        data = bytearray(sound)
        data[luck.randrange(800)] = luck.choice([0, 1, 9, 0x7F, 0xFF])
        path.write_bytes(data)
        statuses.add(inspect(path).returncode)
    assert statuses == {0, 1}
