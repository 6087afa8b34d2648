"""What sets families apart: their layouts, their dense layers, FP8 and MXFP4."""

import json

import gguf
import numpy as np
import pytest

import muster
from families import COMMON, EXPERTS, FAMILIES, TOLERANCE, remote_layers
from ggufs import write_gguf

pytestmark = pytest.mark.heavy

TYPES = gguf.GGMLQuantizationType
# Every expert is chosen, as rounding could otherwise change the router's choice.
ALL_CHOSEN = {"num_experts_per_tok": EXPERTS}
INT8_TOLERANCE = 0.03


@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_transformers_own_model_without_experts(family, folder, save, load, alone):
    model, report = load(save(folder, family), output_loading_info=True)
    reference = alone(folder)  # afterwards, so that a patch left behind would show
    experts = {name for name in reference.state_dict() if ".experts." in name}
    assert len(experts) >= 2 * len(remote_layers(model)) > 0
    assert type(model) is type(reference)
    assert set(model.state_dict()) == set(reference.state_dict()) - experts
    assert not any(report.values())
    assert not remote_layers(reference)
    assert model.name_or_path == str(folder)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "saving", [{"max_shard_size": "40KB"}, {"save_original_format": False}], ids=["shards", "fused"]
)
def test_other_ways_of_saving_match(family, saving, folder, save, load, alone, error):
    save(folder, family, saving=saving, tie_word_embeddings=True)
    assert error(load(folder), alone(folder)) < TOLERANCE


@pytest.mark.parametrize(
    ("family", "fields", "sparse"),
    [
        ("qwen2_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [3]}, [1, 5]),
        ("qwen3_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [3]}, [1, 5]),
        ("deepseek_v3", {"first_k_dense_replace": 4}, [4, 5]),
        ("glm4_moe_lite", {"mlp_layer_types": ["sparse", "dense"] * 3}, [0, 2, 4]),
        ("llama4_text", {"interleave_moe_layer_step": 3}, [2, 5]),
        ("llama4_text", {"moe_layers": [0, 4], "num_experts_per_tok": 1}, [0, 4]),
    ],
)
def test_dense_layers_stay_on_the_host(family, fields, sparse, folder, save, load, alone, error):
    model = load(save(folder, family, num_hidden_layers=6, **fields))
    assert [module.layer for module in remote_layers(model)] == sparse
    assert error(model, alone(folder)) < TOLERANCE


@pytest.mark.parametrize("family", ["gpt_oss", "llama4_text"])
def test_a_transposed_matrix_of_several_strips_matches(family, folder, save, load, alone, error):
    save(folder, family, "bfloat16", intermediate_size=1500, num_hidden_layers=1)
    assert error(load(folder, dtype="float32"), alone(folder, dtype="float32")) < TOLERANCE


VISION = {
    "llama4": {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    | dict.fromkeys(("projector_input_dim", "projector_output_dim", "vision_output_dim"), 16),
    "qwen3_5_moe": {"depth": 1, "num_heads": 2, "out_hidden_size": COMMON["hidden_size"]},
}


@pytest.mark.parametrize("family", VISION)
def test_a_release_with_a_vision_tower_gives_its_language_model(
    family, folder, transformers, load, error
):
    config = transformers.AutoConfig.for_model(
        family,
        text_config=COMMON | FAMILIES[f"{family}_text"],
        vision_config=VISION[family] | {"hidden_size": 16, "intermediate_size": 64},
    )
    whole = transformers.AutoModelForImageTextToText.from_config(config).eval()
    whole.save_pretrained(folder)
    assert error(load(folder), whole) < TOLERANCE


def rewrite(folder, change, **settings):
    """`change` edits the checkpoint's tensors in place."""
    from safetensors.torch import load_file, save_file

    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))


@pytest.fixture
def to_fp8(torch):
    """Quantises every projection of a checkpoint, with unequal scales for its blocks. Returns the
    weights that it then stands for."""

    def to_fp8(folder, block, suffix="_scale_inv", scale_dtype="float32", **scheme):
        meant = {}

        def change(tensors):
            for name in [
                name for name in tensors if name.endswith(("_proj.weight", "_mqa.weight"))
            ]:
                rows, columns = tensors[name].shape
                scales = 2 ** torch.empty(-(-rows // block[0]), -(-columns // block[1])).uniform_(
                    -9, -4
                )
                scales = scales.to(getattr(torch, scale_dtype))
                spread = scales.float().repeat_interleave(block[0], 0)[:rows]
                spread = spread[:, torch.arange(columns) // block[1]]
                tensors[name] = (tensors[name] / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
                tensors[name + suffix] = scales
                meant[name] = tensors[name].float() * spread

        scheme = scheme or {"quant_method": "fp8", "weight_block_size": block}
        rewrite(folder, change, quantization_config=scheme)
        return meant

    return to_fp8


@pytest.mark.parametrize("family", ["deepseek_v2", "deepseek_v3", "glm4_moe"])
def test_fp8_matches_transformers_own_dequantisation(
    family, folder, save, to_fp8, load, alone, error, cluster
):
    sizes = {"hidden_size": 64, "intermediate_size": 48, "moe_intermediate_size": 32}
    to_fp8(save(folder, family, **sizes, **ALL_CHOSEN), [8, 8])
    model = load(folder)
    assert cluster.model(folder.name).info["manifest"]["formats"] == ["q8_0"]
    assert error(model, alone(folder)) < INT8_TOLERANCE


@pytest.mark.parametrize(
    "options",
    [
        {"block": [128, 128]},
        {"block": [16, 20], "scale_dtype": "bfloat16"},
        {"block": [1, 9999], "suffix": "_scale", "format": "float-quantized"},
    ],
    ids=["usual", "small", "by row"],
)
def test_fp8_is_read_exactly_where_blocks_overhang(
    options, folder, tmp_path, save, to_fp8, load, alone, error
):
    """Rows that are no multiple of 32 are held in f32, so nothing is rounded."""
    sizes = {"hidden_size": 136, "moe_intermediate_size": 260, "head_dim": 12}
    meant = to_fp8(save(folder, "glm4_moe", **sizes), **options)
    rewrite(save(tmp_path, "glm4_moe", **sizes), lambda tensors: tensors.update(meant))
    assert error(load(folder), alone(tmp_path)) < TOLERANCE


EXPERT = "model.layers.1.mlp.experts.2.up_proj.weight"
HOSTS = "model.layers.0.mlp.up_proj.weight"


@pytest.mark.parametrize(
    ("tensor", "damage", "cause"),
    [
        (EXPERT, None, "layer 1 expert 2: no file has its up scales"),
        (EXPERT, lambda scales: scales[1:], r"its shape is \[3, 6\], but .* \[4, 6\]"),
        (EXPERT, lambda scales: scales.flatten(), r"its shape is \[24\]"),
        (EXPERT, lambda scales: scales.half(), "have their up scales in another dtype"),
        (EXPERT, lambda scales: scales.int(), "its dtype is I32"),
        (HOSTS, None, f"{HOSTS}: it has no matrix of floats"),
        (HOSTS, lambda scales: scales[1:], "4 scales do not fit 40 weights"),
    ],
)
def test_bad_fp8_scales_are_named(tensor, damage, cause, folder, save, to_fp8, load):
    def change(tensors):
        scales = tensors.pop(f"{tensor}_scale_inv")
        if damage:
            tensors[f"{tensor}_scale_inv"] = damage(scales)

    to_fp8(save(folder, "glm4_moe"), [8, 8])
    rewrite(folder, change)
    with pytest.raises(muster.MusterError, match=cause):
        load(folder)


@pytest.fixture
def mxfp4(torch, folder, save):
    """A gpt-oss as it is released, with random codes."""

    def change(tensors):
        for name in [name for name in tensors if name.endswith("_proj")]:
            experts, columns, rows = tensors.pop(name).shape
            shape = (experts, rows, columns // 32)
            tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.randint(121, 125, shape, dtype=torch.uint8)

    save(folder, "gpt_oss", hidden_size=96, intermediate_size=160, **ALL_CHOSEN)
    rewrite(folder, change, quantization_config={"quant_method": "mxfp4"})
    return folder


def test_mxfp4_matches_transformers_own_dequantisation(
    mxfp4, transformers, load, alone, error, cluster
):
    model = load(mxfp4)
    assert cluster.model(mxfp4.name).info["manifest"]["formats"] == ["mxfp4"]
    reference = alone(mxfp4, quantization_config=transformers.Mxfp4Config(dequantize=True))
    assert error(model, reference.float()) < INT8_TOLERANCE


def test_what_gpt_oss_cannot_do_without_is_named(mxfp4, cluster):
    rewrite(mxfp4, lambda tensors: tensors.pop("model.layers.2.mlp.experts.down_proj_bias"))
    with pytest.raises(muster.NotFoundError, match="layer 2 expert 0: no file has its down bias"):
        cluster.load_model(mxfp4)
    rewrite(mxfp4, len, swiglu_limit=10)
    with pytest.raises(muster.MusterError, match="swiglu_limit must be 7"):
        cluster.load_model(mxfp4)


def split_experts(family, experts):
    """Gate, up and down, each as [experts, rows, columns]."""
    gate_up, down = experts.gate_up_proj.data, experts.down_proj.data
    if family == "deepseek_v3":
        return *gate_up.chunk(2, dim=1), down
    if family == "llama4_text":
        return *gate_up.mT.chunk(2, dim=1), down.mT
    return gate_up.mT[:, 0::2], gate_up.mT[:, 1::2], down.mT


@pytest.mark.parametrize(
    ("family", "architecture"),
    [("deepseek_v3", "deepseek2"), ("gpt_oss", "gpt-oss"), ("llama4_text", "llama4")],
)
def test_a_gguf_architecture_computes_as_its_family(
    family, architecture, folder, save, load, alone, error, cluster
):
    reference = alone(save(folder, family))
    layers, biases = [None] * COMMON["num_hidden_layers"], {}
    for name, experts in reference.named_modules():
        if not name.endswith(".experts"):
            continue
        index = int(name.split(".")[2])
        layers[index] = [
            (TYPES.F32, np.ascontiguousarray(each).view(np.uint8))
            for each in split_experts(family, experts)
        ]
        if family == "gpt_oss":
            both = experts.gate_up_proj_bias.data
            parts = {
                "down": experts.down_proj_bias.data,
                "gate": both[:, 0::2],
                "up": both[:, 1::2],
            }
            biases |= {f"blk.{index}.ffn_{key}_exps.bias": each for key, each in parts.items()}

    def add_biases(writer):
        for name, values in biases.items():
            writer.add_tensor(name, np.ascontiguousarray(values))

    path = write_gguf(folder / "experts.gguf", layers, architecture, edit=add_biases)
    assert error(load(folder, model=cluster.load_model(path)), reference) < TOLERANCE
