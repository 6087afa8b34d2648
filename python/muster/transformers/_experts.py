"""The module that stands in for a layer's experts."""

import functools
import re
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from muster._cluster import Model
from muster._errors import FailedPreconditionError
from muster._exec import Pairs

# A long prefill goes in calls of about this many multiply-adds, a few seconds on two cores, so that
# each meets its deadline and the size limits and lets other callers in.
_CALL_WORK = 10**11
_CALL_ROWS = 4096

_EXPERTS_NAME = re.compile(r"(?:^|\.)layers\.(\d+)\.\w+\.experts$")
# GGUF has one name for each of these sets of families, whose experts are alike.
_KIN = {"deepseek_v3": "deepseek_v2", "glm4_moe_lite": "deepseek_v2"}
_TRANSPOSED = ("gpt_oss", "llama4")
_NO_TRAINING = (
    "Muster runs experts for inference only, and no gradient can flow through them: use "
    "model.eval() and torch.no_grad(), or load the model with transformers alone to train it"
)


class _NoGradient(torch.autograd.Function):
    """Keeps an output in the graph, so that backward() fails where it would silently be wrong."""

    @staticmethod
    def forward(ctx: Any, output: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
        return output.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> NoReturn:
        raise FailedPreconditionError(_NO_TRAINING)


@functools.lru_cache(maxsize=2)
def _pair_rows(count: int, top_k: int) -> NDArray[np.uint32]:
    return np.arange(count, dtype="<u4").repeat(top_k)


class RemoteExperts(torch.nn.Module):
    """Has no parameters."""

    def __init__(self, model: Model, layer: int, ordered: bool) -> None:
        super().__init__()
        self.ordered = ordered
        self.model = model
        self.layer = layer
        self._pair_work = 3 * model.hidden_size * model.info["manifest"]["inner_size"]

    def extra_repr(self) -> str:
        return f"model={self.model.name!r}, layer={self.layer}"

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        in_graph = torch.is_grad_enabled() and (
            hidden_states.requires_grad or top_k_weights.requires_grad
        )
        if in_graph and self.training:
            raise FailedPreconditionError(_NO_TRAINING)
        inputs = (hidden_states, top_k_index, top_k_weights)
        count, top_k = top_k_index.shape
        step = min(max(_CALL_WORK // (top_k * self._pair_work), 1), _CALL_ROWS)
        if count <= step:
            output = self._exec(*inputs)
        else:
            parts = zip(*(torch.split(tensor, step) for tensor in inputs), strict=True)
            output = torch.cat([self._exec(*part) for part in parts])
        if in_graph:
            output = _NoGradient.apply(output, hidden_states, top_k_weights)
        return output

    def _exec(
        self, rows: torch.Tensor, experts: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        pairs = Pairs(_pair_rows(*experts.shape), experts.cpu().numpy().astype("<u4").ravel())
        return self.model.exec(self.layer, rows, pairs, weights, ordered=self.ordered)


def _route_llama4(block: Any, hidden_states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Llama-4's own block would give every expert every token, most of them scaled to zero."""
    rows = hidden_states.reshape(-1, block.hidden_dim)
    scores, logits = block.router(rows)
    chosen = logits.topk(block.top_k, dim=1).indices
    return block.shared_expert(rows) + block.experts(rows, chosen, scores.gather(1, chosen)), logits


def _kin_of(model_type: str) -> str:
    return _KIN.get(model_type, model_type.removesuffix("_text"))


def _check_fit(model: Model, model_type: str, experts: dict[int, Any]) -> None:
    expected: dict[str, object] = {"sparse_layers": sorted(experts)}
    if _kin_of(model_type) != _kin_of(model.info["manifest"]["model_type"]):
        expected = {"model_type": model_type}
    for module in experts.values():
        count, *sizes = module.down_proj.shape
        hidden, inner = reversed(sizes) if _kin_of(model_type) in _TRANSPOSED else sizes
        expected.update(experts_per_layer=count, hidden_size=hidden, inner_size=inner)
    for key, value in expected.items():
        if (loaded := model.info["manifest"][key]) != value:
            raise FailedPreconditionError(
                f"the cluster's model '{model.name}' is not this checkpoint: its {key} is "
                f"{loaded}, and here it is {value}"
            )


def replace_experts(host: Any, model: Model, ordered: bool) -> None:
    """`host` is a transformers model, still on the meta device."""
    names = {
        int(match[1]): name
        for name, _ in host.named_modules()
        if (match := _EXPERTS_NAME.search(name))
    }
    experts = {layer: host.get_submodule(name) for layer, name in names.items()}
    _check_fit(model, host.config.model_type, experts)
    for layer, name in names.items():
        block = host.get_submodule(name.removesuffix(".experts"))
        block.experts = RemoteExperts(model, layer, ordered)
        if _kin_of(host.config.model_type) == "llama4":
            block.forward = functools.partial(_route_llama4, block)
