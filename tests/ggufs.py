"""GGUF models that the `gguf` package writes, and their experts by definition."""

import gguf
import numpy as np

TYPES = gguf.GGMLQuantizationType
NAMES = ("gate", "up", "down")

# Where a block has its f16 scales.
SCALES = {"Q4_1": (0, 2), "Q5_1": (0, 2), "Q4_K": (0, 2), "Q5_K": (0, 2), "Q2_K": (80, 82)}
SCALES |= {"Q3_K": (108,), "Q6_K": (208,), "MXFP4": ()}


def random_matrices(random, kind, experts, rows, columns):
    """Bytes of [experts, rows, row]. Blocks have random bits but for their scales, so they reach
    codes that no quantiser would make. Weights are about 1 / sqrt(columns)."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    if values == 1:
        floats = random.standard_normal((experts, rows, columns), np.float32) / columns**0.5
        return gguf.quantize(floats, kind).view(np.uint8)
    blocks = random.integers(0, 256, (experts * rows * columns // values, size), np.uint8)

    def set_scales(scale):
        for at in SCALES.get(kind.name, (0,)):
            scales = scale * random.uniform(-1, 1, (len(blocks), 1))
            blocks[:, at : at + 2] = scales.astype("<f2").view(np.uint8)

    if kind is TYPES.MXFP4:
        blocks[:, 0] = random.integers(119, 123, len(blocks))
    set_scales(1)
    set_scales(1 / columns**0.5 / gguf.dequantize(blocks, kind).std())
    return blocks.reshape(experts, rows, -1)


def random_layer(seed, kinds, experts=3, hidden=512, inner=256):
    """A type and its bytes for each of gate, up and down."""
    random = np.random.default_rng(seed)
    shapes = ((inner, hidden), (inner, hidden), (hidden, inner))
    return [
        (TYPES[kind], random_matrices(random, TYPES[kind], experts, *shape))
        for kind, shape in zip(kinds, shapes, strict=True)
    ]


def add_experts(writer, prefix, layer, fused):
    """`layer` is as `random_layer` gives it. With `fused`, gate and up are one tensor."""
    tensors = dict(zip(NAMES, layer, strict=False))
    if fused:
        (kind, gate), (_, up) = tensors.pop("gate"), tensors.pop("up")
        tensors["gate_up"] = kind, np.concatenate([gate, up], axis=1)
    for name, (kind, data) in tensors.items():
        writer.add_tensor(f"{prefix}ffn_{name}_exps.weight", data, raw_dtype=kind)


def finish(writer, path):
    """Writes all that was added. Returns the path of the first file."""
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def write_gguf(path, layers, architecture="qwen3moe", fused=False, edit=None, **options):
    """A layer that is None is dense. `edit` gets the writer. Returns the path of the first file."""
    sparse = next(layer for layer in layers if layer)
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_block_count(len(layers))
    writer.add_expert_count(len(sparse[2][1]))
    writer.add_embedding_length(sparse[2][1].shape[1])
    for index, layer in enumerate(layers):
        writer.add_tensor(f"blk.{index}.attn_norm.weight", np.ones(7, np.float32))
        if layer:
            add_experts(writer, f"blk.{index}.", layer, fused)
    if edit:
        edit(writer)
    return finish(writer, path)


def dequantized(layer, expert):
    return [gguf.dequantize(data[expert], kind) for kind, data in layer]


def exact_experts(matrices, rows, operand=lambda values, projection: values):
    """One expert in f64. `operand` may round what each projection multiplies."""

    def product(values, projection):
        return operand(values, projection) @ matrices[projection].astype(np.float64).T

    gate = product(rows.astype(np.float64), 0)
    return product(gate / (1 + np.exp(-gate)) * product(rows.astype(np.float64), 1), 2)
