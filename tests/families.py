"""Tiny models of each family that transformers makes."""

TOLERANCE = 1e-4
EXPERTS = 6
# No two sizes are equal or double each other, so that a transposed matrix cannot pass.
COMMON = {
    "vocab_size": 97,
    "hidden_size": 48,
    "intermediate_size": 40,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_QWEN = {"num_experts": EXPERTS, "moe_intermediate_size": 28}
_HYBRID = _QWEN | {
    "shared_expert_intermediate_size": 20,
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_GROUPED = {"n_routed_experts": EXPERTS, "moe_intermediate_size": 28, "n_group": 1, "topk_group": 1}
_LATENT = _GROUPED | {
    "num_key_value_heads": 4,
    "kv_lora_rank": 16,
    "q_lora_rank": 24,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 8,
}
FAMILIES = {
    "deepseek_v2": _LATENT,
    "deepseek_v3": _LATENT | {"first_k_dense_replace": 1},
    "glm4_moe": _GROUPED,
    "glm4_moe_lite": _LATENT,
    "gpt_oss": {"num_local_experts": EXPERTS, "head_dim": 12},
    "granitemoe": {"num_local_experts": EXPERTS},
    "llama4_text": {"num_local_experts": EXPERTS, "intermediate_size_mlp": 20, "head_dim": 12},
    "mixtral": {"num_local_experts": EXPERTS},
    "olmoe": {"num_experts": EXPERTS},
    "phimoe": {"num_local_experts": EXPERTS},
    "qwen2_moe": _QWEN | {"shared_expert_intermediate_size": 20},
    "qwen3_5_moe_text": _HYBRID,
    "qwen3_moe": _QWEN | {"head_dim": 12},
    "qwen3_next": _HYBRID,
}


def remote_layers(model):
    return [module for module in model.modules() if type(module).__name__ == "RemoteExperts"]
