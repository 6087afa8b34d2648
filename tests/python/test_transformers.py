"""Models through Muster against the same checkpoints in transformers alone."""

import copy
import ctypes
import json
import mmap
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

import muster
from families import COMMON, EXPERTS, FAMILIES, TOLERANCE, remote_layers
from ggufs import write_gguf

pytestmark = pytest.mark.heavy

Q4_0 = gguf.GGMLQuantizationType.Q4_0


def cache_as_hub_would(source, cache, name, commit, branch):
    repository = cache / f"models--{name.replace('/', '--')}"
    snapshot = repository / "snapshots" / commit
    for folder in (snapshot, repository / "blobs", repository / "refs"):
        folder.mkdir(parents=True, exist_ok=True)
    for file in source.iterdir():
        blob = f"{commit[:8]}{file.name.encode().hex()}"
        shutil.copy(file, repository / "blobs" / blob)
        (snapshot / file.name).symlink_to(f"../../blobs/{blob}")
    (repository / "refs" / branch).write_text(commit)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_and_one_misrouted_expert_would_show(
    family, workers, cluster_of, folder, save, alone, error
):
    cluster = cluster_of(workers)
    reference = alone(save(folder, family))
    model = muster.transformers.from_pretrained(folder, cluster=cluster)

    shares = cluster.model(folder.name).info["shares"]
    assert len([share for share in shares if share["expert_count"]]) == workers
    assert error(model, reference) < TOLERANCE

    def misroute_one_expert(module, arguments):
        rows, experts, weights = arguments
        victim = experts[0, 0]
        return rows, experts.where(experts != victim, (victim + 1) % EXPERTS), weights

    remote_layers(model)[-1].register_forward_pre_hook(misroute_one_expert)
    assert error(model, reference) > 10 * TOLERANCE


def test_ordered_logits_have_the_same_bits_on_any_workers(cluster_of, folder, save, tokens):
    save(folder, "granitemoe", num_experts_per_tok=4)
    first, second = (
        muster.transformers.from_pretrained(folder, cluster=cluster_of(workers), ordered=True)
        for workers in (1, 3)
    )
    assert first(tokens).logits.equal(second(tokens).logits)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("family", ["granitemoe", "qwen3_moe"])
def test_narrow_weights_give_the_same_f32_logits(family, dtype, folder, save, load, alone, error):
    save(folder, family, dtype)
    assert error(load(folder, dtype="float32"), alone(folder, dtype="float32")) < TOLERANCE


def test_a_host_uses_experts_that_the_workers_hold_as_gguf(
    folder, save, load, alone, error, cluster
):
    reference = alone(save(folder, "qwen3_moe", hidden_size=64, moe_intermediate_size=32))
    layers = []
    for block in reference.model.layers:
        experts = block.mlp.experts.requires_grad_(False)
        matrices = [*experts.gate_up_proj.chunk(2, dim=1), experts.down_proj]
        layers.append([(Q4_0, gguf.quantize(each.numpy(), Q4_0)) for each in matrices])
        for matrix, (_, blocks) in zip(matrices, layers[-1], strict=True):
            matrix.numpy()[...] = gguf.dequantize(blocks, Q4_0)
    host = load(folder, model=cluster.load_model(write_gguf(folder / "experts.gguf", layers)))
    assert error(host, reference) < error(host, alone(folder)) / 3


@pytest.mark.parametrize(("dtype", "rounding"), [("bfloat16", 2**-8), ("float16", 2**-11)])
def test_a_narrow_checkpoint_runs_in_its_own_dtype(
    dtype, rounding, torch, folder, save, load, alone, error
):
    # Every expert is chosen, as rounding could otherwise change the router's choice.
    model = load(save(folder, dtype=dtype, num_experts_per_tok=EXPERTS))
    assert model.dtype is getattr(torch, dtype)
    assert error(model, alone(folder)) < 16 * rounding


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}], ids=["greedy", "beams"])
def test_generate_gives_the_same_tokens(options, folder, save, load, alone, tokens):
    save(folder, "granitemoe")
    (folder / "generation_config.json").write_text('\ufeff{"max_new_tokens": 7, "pad_token_id": 0}')
    got = load(folder).generate(tokens, **options)
    (folder / "generation_config.json").unlink()
    assert got.tolist() == alone(folder).generate(tokens, max_new_tokens=7, **options).tolist()


def test_transformers_keywords_apply(folder, save, load, alone, error, tokens):
    save(folder / "inner")
    options = {"subfolder": "inner", "num_experts_per_tok": 3, "attn_implementation": "eager"}
    model = load(folder, **options)
    assert error(model, alone(folder, **options)) < TOLERANCE
    outputs = model(tokens, output_router_logits=True, output_attentions=True)
    assert len(outputs.router_logits) == len(outputs.attentions) == COMMON["num_hidden_layers"]


def test_a_long_prefill_goes_in_bounded_calls(torch, folder, save, load, alone, monkeypatch):
    model = load(save(folder, num_hidden_layers=1))
    sizes = []
    original = muster.Model.exec

    def note_size(self, layer, rows, *rest, **options):
        sizes.append(len(rows))
        return original(self, layer, rows, *rest, **options)

    monkeypatch.setattr(muster.Model, "exec", note_size)
    batch = torch.randint(3, 97, (90, 100))
    with torch.no_grad():
        got, expected = model(batch).logits, alone(folder)(batch).logits
    assert sizes == [4096, 4096, 808]
    assert (got - expected).abs().max() < TOLERANCE * expected.abs().max()


def test_training_and_saving_are_refused(folder, save, load, tokens, tmp_path):
    model = load(save(folder))
    loss = model(tokens, labels=tokens).loss
    with pytest.raises(muster.FailedPreconditionError, match="inference only"):
        loss.backward()
    with pytest.raises(muster.FailedPreconditionError, match="inference only"):
        model.train()(tokens)
    with pytest.raises(muster.FailedPreconditionError, match="would lack them"):
        model.save_pretrained(tmp_path)


def test_a_deep_copy_shares_the_experts(folder, save, load, error):
    model = load(save(folder))
    assert error(copy.deepcopy(model), model) == 0


def test_a_hub_name_resolves_by_cache_and_revision(
    folder, tmp_path, save, load, alone, error, cluster
):
    old, new = save(tmp_path / "old", seed=1), save(tmp_path / "new", seed=2)
    cache_as_hub_would(old, folder, "acme/tiny", "a" * 40, "v1")
    cache_as_hub_would(new, folder, "acme/tiny", "b" * 40, "main")
    offline = {"cache_dir": folder, "local_files_only": True}

    assert error(load("acme/tiny", revision="v1", **offline), alone(old)) < TOLERANCE
    with (
        muster.connect(token=cluster.create_token("client")) as client,
        pytest.raises(muster.FailedPreconditionError, match=f"has revision {'a' * 40}"),
    ):
        load("acme/tiny", cluster=client, **offline)
    cluster.unload_model("acme/tiny")
    assert error(load("acme/tiny", **offline), alone(new)) < TOLERANCE


def test_a_host_with_another_path_finds_the_model_by_name(
    folder, tmp_path, save, load, alone, error, monkeypatch
):
    shutil.copytree(save(folder), tmp_path / folder.name)
    monkeypatch.chdir(tmp_path)
    assert error(load(folder.name), alone(folder)) < TOLERANCE


def test_a_client_uses_what_an_admin_has_loaded(folder, save, load, alone, error, cluster):
    save(folder)
    with muster.connect(token=cluster.create_token("client", model=folder.name)) as client:
        with pytest.raises(muster.PermissionDeniedError, match=f"no model '{folder.name}'"):
            load(folder, cluster=client)
        cluster.load_model(folder)
        assert error(load(folder, cluster=client), alone(folder)) < TOLERANCE


def test_with_a_named_model_the_host_needs_no_shard_of_experts(
    folder, tmp_path, save, load, alone, error, cluster
):
    cluster.load_model(save(folder, saving={"max_shard_size": "30KB"}), "named")
    files = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    needed = {file for tensor, file in files.items() if ".experts." not in tensor}
    unneeded = set(files.values()) - needed
    assert unneeded
    shutil.copytree(folder, tmp_path / "host", ignore=shutil.ignore_patterns(*unneeded))
    assert error(load(tmp_path / "host", model="named"), alone(folder)) < TOLERANCE


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"family": "granitemoe"}, "model_type is mixtral, and here it is granitemoe"),
        ({"num_local_experts": 5}, "experts_per_layer is 6, and here it is 5"),
        ({"intermediate_size": 32}, "inner_size is 40, and here it is 32"),
        ({"num_hidden_layers": 2}, "sparse_layers"),
    ],
)
def test_a_model_that_does_not_fit_the_config_is_refused(
    fields, cause, folder, tmp_path, save, load, cluster
):
    loaded = cluster.load_model(save(folder))
    with pytest.raises(muster.FailedPreconditionError, match=cause):
        load(save(tmp_path, **fields), model=loaded)


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("config.json", lambda data: data.replace(b'"mixtral"', b'"llama"'), "family 'llama'"),
        ("config.json", lambda data: data[:-9], "is not JSON"),
        ("model.safetensors", lambda data: data[:-9], "cut short"),
        ("model.safetensors", lambda data: data[:99], "header claims"),
        ("model.safetensors", lambda data: data.replace(b"[97,", b"[98,"), "match its shape"),
        ("model.safetensors", lambda data: b"version https://git-lfs", "Git LFS pointer"),
    ],
)
def test_a_damaged_copy_on_the_host_names_the_cause(
    file, damage, cause, folder, tmp_path, save, load, cluster
):
    loaded = cluster.load_model(save(folder))
    damaged = save(tmp_path) / file
    damaged.write_bytes(damage(damaged.read_bytes()))
    with pytest.raises(muster.MusterError, match=cause):
        load(tmp_path, model=loaded)


def test_mistaken_arguments_name_the_cause(folder, save, load):
    with pytest.raises(muster.NotFoundError, match="no folder"):
        load(folder / "absent")
    with pytest.raises(muster.InvalidArgumentError, match="variant"):
        load(save(folder), variant="fp16")


def cached_bytes(path):
    """How much of a file is in the page cache."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        pages = np.zeros(-(-len(mapped) // mmap.PAGESIZE), np.uint8)
        start = ctypes.c_void_p(np.frombuffer(mapped, np.uint8).ctypes.data)
        status = ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapped)), pages.ctypes)
    assert status == 0
    return int((pages & 1).sum()) * mmap.PAGESIZE


def process_figure(file, name):
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name))


@pytest.fixture
def mostly_experts(folder, tmp_path, save, load, cluster):
    """The host's own copy of a checkpoint with 64 MB of experts, and under 1 MB of the rest."""
    load(save(tmp_path / "warm"), model=cluster.load_model(save(folder / "warm")))  # for imports
    save(folder / "big", intermediate_size=6144)
    return shutil.copytree(folder / "big", tmp_path / "big"), cluster.load_model(folder / "big")


def test_the_host_neither_reads_nor_allocates_experts(mostly_experts, load):
    path, loaded = mostly_experts
    try:
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak
        peak, read = process_figure("status", "VmHWM"), process_figure("io", "rchar")
    except OSError as error:
        pytest.skip(f"this kernel does not give the figures: {error}")
    load(path, model=loaded)
    assert (process_figure("status", "VmHWM") - peak) * 1024 < loaded.info["bytes"] / 8
    assert process_figure("io", "rchar") - read < loaded.info["bytes"] / 8


def test_the_kernel_does_not_read_ahead_into_experts(mostly_experts, load):
    path, loaded = mostly_experts
    weights = path / "model.safetensors"
    with open(weights, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes(weights):
        pytest.skip("this file system keeps its files in memory")
    load(path, model=loaded)
    expert_bytes = 3 * loaded.hidden_size * loaded.info["manifest"]["inner_size"] * 4
    not_experts = weights.stat().st_size - len(loaded.sparse_layers) * EXPERTS * expert_bytes
    shared_pages = 2 * (COMMON["num_hidden_layers"] + 1)  # where the two kinds meet
    assert not_experts <= cached_bytes(weights) <= not_experts + shared_pages * mmap.PAGESIZE


def test_torch_tensors_come_back_as_they_went(torch, folder, save, cluster):
    model = cluster.load_model(save(folder))
    rows = torch.randn(48, 5).T  # not contiguous
    pairs, weights = torch.tensor([[4, 1], [0, 5], [4, 2]]), torch.tensor([0.5, 2, -1])
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        given = rows.to(dtype).requires_grad_()
        expected = model.exec(0, given.detach().float().numpy(), pairs.numpy(), weights.numpy())
        got = model.exec(0, given, pairs, weights.to(dtype))
        torch.testing.assert_close(got, torch.from_numpy(expected).to(dtype))
        empty = model.exec(0, given[:0], pairs[:0])
        assert (empty.shape, empty.dtype) == ((0, 48), dtype)
    with pytest.raises(muster.InvalidArgumentError, match=r"integers.*bfloat16"):
        model.exec(0, rows, pairs.bfloat16())


def run_example(*arguments):
    example = Path(__file__).parents[2] / "examples" / "generate.py"
    return subprocess.run(
        [sys.executable, example, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
    )


def test_the_example_prints_text_speed_and_memory(
    folder, save, alone, transformers, torch, cluster
):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(97)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    save(folder, "granitemoe")
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    expected = alone(folder).generate(torch.tensor([[5, 6]]), max_new_tokens=4)[0, 2:]

    result = run_example("w5 w6", "--model", folder, "--max-new-tokens", "4")
    assert result.returncode == 0, result.stderr
    assert " ".join(f"w{token}" for token in expected) in result.stdout
    assert result.stdout.count("tokens a second") == 2
    assert result.stdout.count("MB of experts") == len(cluster.status()["workers"])


def test_the_example_reports_a_mistake_in_one_line(cluster):
    result = run_example("--model", "acme/absent")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: ")
    assert "acme/absent" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
