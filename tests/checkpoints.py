"""Tiny Mixtral checkpoints written with numpy alone, and what their experts compute."""

import json
import struct
from pathlib import Path

import numpy as np


def write_safetensors(path, tensors):
    """Arrays of uint16 are written as bfloat16."""
    names = {"float32": "F32", "float16": "F16", "uint16": "BF16"}
    header, offset = {}, 0
    for name, array in tensors.items():
        header[name] = {
            "dtype": names[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [offset, offset + array.nbytes],
        }
        offset += array.nbytes
    text = json.dumps(header).encode()
    with Path(path).open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for array in tensors.values():
            file.write(array.tobytes())


def to_bf16(values):
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def widen(values):
    if values.dtype == np.uint16:
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float64)


class Checkpoint:
    """Writes itself into `path`. Each expert is random and unlike the others."""

    def __init__(self, path, seed=0, layers=2, experts=4, hidden=32, inner=24, dtype="float32"):
        self.path = Path(path)
        self.layers, self.experts, self.hidden, self.inner = layers, experts, hidden, inner
        random = np.random.default_rng(seed)
        shapes = {"w1": (inner, hidden), "w3": (inner, hidden), "w2": (hidden, inner)}
        self.tensors = {}
        for layer, expert in np.ndindex(layers, experts):
            for matrix, shape in shapes.items():
                values = random.standard_normal(shape, np.float32) / shape[1] ** 0.5
                stored = to_bf16(values) if dtype == "bfloat16" else values.astype(dtype)
                self.tensors[self.name(layer, expert, matrix)] = stored
        self.expert_bytes = sum(self.tensors[self.name(0, 0, matrix)].nbytes for matrix in shapes)
        self.config = {
            "model_type": "mixtral",
            "hidden_act": "silu",
            "hidden_size": hidden,
            "intermediate_size": inner,
            "num_hidden_layers": layers,
            "num_local_experts": experts,
        }
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / "config.json").write_text(json.dumps(self.config))
        write_safetensors(self.path / "model.safetensors", self.tensors)

    @staticmethod
    def name(layer, expert, matrix):
        return f"model.layers.{layer}.block_sparse_moe.experts.{expert}.{matrix}.weight"

    def expert(self, layer, expert, row):
        gate, up, down = (
            widen(self.tensors[self.name(layer, expert, matrix)]) for matrix in ("w1", "w3", "w2")
        )
        gated = gate @ row
        return down @ (gated / (1 + np.exp(-gated)) * (up @ row))

    def exec(self, layer, rows, pairs, weights=None):
        """What Exec should give, in float64."""
        rows = widen(np.asarray(rows))
        each = [self.expert(layer, expert, rows[row]) for row, expert in pairs]
        if weights is None:
            return np.array(each).reshape(len(pairs), self.hidden)
        sums = np.zeros_like(rows)
        for (row, _), weight, output in zip(pairs, weights, each, strict=True):
            sums[row] += weight * output
        return sums
