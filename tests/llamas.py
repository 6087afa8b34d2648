"""Whole GGUF models with random weights, which llama.cpp can run."""

import os
from dataclasses import dataclass

import gguf
import numpy as np

from ggufs import TYPES, add_experts, finish, random_matrices
from harness import ROOT

HEAD = 64
ROTARY = 32  # of a DeepSeek head
LATENT = 96
TEMPLATE = "{% for message in messages %}{{ message.content }}\n{% endfor %}"

ARCHITECTURES = ("qwen3moe", "granitemoe", "llama", "olmoe", "deepseek2", "gpt-oss", "llama4")

LLAMA = ROOT / os.environ.get("MUSTER_TEST_LLAMA", "build/llama-test/bin")


@dataclass
class Llama:
    """`kinds` are the types of gate, up and down. With `exact` the experts are those same values in
    f32."""

    architecture: str = "qwen3moe"
    layers: int = 3
    hidden: int = 256
    inner: int = 256
    experts: int = 8
    used: int = 3
    heads: int = 4
    kv_heads: int = 4
    head: int = HEAD
    vocabulary: int = 300
    kinds: tuple[str, str, str] = ("Q4_K", "Q4_K", "Q6_K")
    dense_kind: str = "F32"
    fused: bool = False
    exact: bool = False
    seed: int = 0

    def write(self, path, **options):
        """Returns the path of the first file."""
        self.random = np.random.default_rng(self.seed)
        self.writer = gguf.GGUFWriter(path, self.architecture, **options)
        self.add_settings()
        self.add_tokenizer()
        self.add_matrix("token_embd", self.vocabulary, self.hidden, scale=self.hidden**0.5)
        self.add_matrix("output", self.vocabulary, self.hidden)
        self.add_norm("output_norm", self.hidden)
        for layer in range(self.layers):
            self.add_attention(f"blk.{layer}.")
            self.add_feed_forward(
                f"blk.{layer}.", dense=self.architecture == "deepseek2" and layer == 0
            )
        return finish(self.writer, path)

    def add_settings(self):
        writer, deepseek = self.writer, self.architecture == "deepseek2"
        writer.add_block_count(self.layers)
        writer.add_context_length(4096)
        writer.add_embedding_length(self.hidden)
        writer.add_feed_forward_length(self.inner)
        writer.add_expert_feed_forward_length(self.inner)
        writer.add_expert_count(self.experts)
        writer.add_expert_used_count(1 if self.architecture == "llama4" else self.used)
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head + ROTARY * deepseek)
        writer.add_value_length(self.head)
        writer.add_rope_dimension_count(ROTARY if deepseek else self.head)
        writer.add_layer_norm_rms_eps(1e-6)
        if self.architecture == "granitemoe":
            writer.add_logit_scale(2.0)
            writer.add_residual_scale(0.5)
        elif self.architecture == "gpt-oss":
            writer.add_sliding_window(16)
        elif self.architecture == "llama4":
            writer.add_interleave_moe_layer_step(1)
        elif deepseek:
            writer.add_leading_dense_block_count(1)
            writer.add_q_lora_rank(0)
            writer.add_kv_lora_rank(LATENT)
            writer.add_expert_shared_count(1)
            writer.add_expert_weights_scale(2.5)
            writer.add_expert_weights_norm(True)
            writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)

    def add_tokenizer(self):
        """Text goes in a byte at a time, and what comes out is words."""
        kinds = gguf.TokenType
        tokens = [("<unk>", kinds.UNKNOWN), ("<s>", kinds.CONTROL), ("</s>", kinds.CONTROL)]
        tokens += [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)]
        tokens += [(f"▁w{i}", kinds.NORMAL) for i in range(len(tokens), self.vocabulary)]
        self.writer.add_tokenizer_model("llama")
        self.writer.add_token_list([text for text, _ in tokens])
        self.writer.add_token_types([kind for _, kind in tokens])
        self.writer.add_token_scores([0.0] * len(tokens))
        self.writer.add_chat_template(TEMPLATE)

    def floats(self, *shape, scale=1.0):
        return self.random.standard_normal(shape, np.float32) * np.float32(scale)

    def add_norm(self, name, size):
        self.writer.add_tensor(f"{name}.weight", 1 + self.floats(size, scale=0.1))

    def add_matrix(self, name, rows, columns, scale=1.0, kind=None):
        kind = TYPES[kind or self.dense_kind]
        values = self.floats(rows, columns, scale=scale / columns**0.5)
        self.writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)

    def add_attention(self, prefix):
        width, kv_width = self.heads * self.head, self.kv_heads * self.head
        self.add_norm(f"{prefix}attn_norm", self.hidden)
        self.add_matrix(f"{prefix}attn_output", self.hidden, width, scale=0.5)
        if self.architecture == "deepseek2":
            self.add_matrix(f"{prefix}attn_q", self.heads * (self.head + ROTARY), self.hidden)
            self.add_matrix(f"{prefix}attn_kv_a_mqa", LATENT + ROTARY, self.hidden)
            self.add_norm(f"{prefix}attn_kv_a_norm", LATENT)
            self.add_matrix(f"{prefix}attn_kv_b", 2 * width, LATENT)
            return
        for name, rows in (("q", width), ("k", kv_width), ("v", kv_width)):
            self.add_matrix(f"{prefix}attn_{name}", rows, self.hidden)
        if size := {"qwen3moe": self.head, "olmoe": self.hidden}.get(self.architecture):
            self.add_norm(f"{prefix}attn_q_norm", size)
            self.add_norm(f"{prefix}attn_k_norm", size)
        if self.architecture == "gpt-oss":
            self.writer.add_tensor(f"{prefix}attn_sinks.weight", self.floats(self.heads))
            self.writer.add_tensor(f"{prefix}attn_output.bias", self.floats(self.hidden, scale=0.1))

    def shapes(self):
        return {
            "gate": (self.inner, self.hidden),
            "up": (self.inner, self.hidden),
            "down": (self.hidden, self.inner),
        }

    def add_feed_forward(self, prefix, dense):
        biased = self.architecture == "gpt-oss"
        self.add_norm(prefix + ("post_attention_norm" if biased else "ffn_norm"), self.hidden)
        if dense or self.architecture in ("deepseek2", "llama4"):
            for name, shape in self.shapes().items():
                self.add_matrix(f"{prefix}ffn_{name}{'' if dense else '_shexp'}", *shape)
        if dense:
            return
        self.add_matrix(f"{prefix}ffn_gate_inp", self.experts, self.hidden, kind="F32")
        add_experts(self.writer, prefix, list(self.random_layer()), self.fused)
        if biased:
            self.writer.add_tensor(
                f"{prefix}ffn_gate_inp.bias", self.floats(self.experts, scale=0.1)
            )
            for name, (rows, _) in self.shapes().items():  # large enough to reach the clamps
                bias = self.floats(self.experts, rows, scale=0.1 if name == "down" else 3)
                self.writer.add_tensor(f"{prefix}ffn_{name}_exps.bias", bias)

    def random_layer(self):
        for kind, shape in zip(self.kinds, self.shapes().values(), strict=True):
            data = self.expert_matrices(TYPES[kind], *shape)
            if self.exact:
                yield TYPES.F32, gguf.dequantize(data, TYPES[kind])
            else:
                yield TYPES[kind], data

    def expert_matrices(self, kind, rows, columns):
        return random_matrices(self.random, kind, self.experts, rows, columns)
