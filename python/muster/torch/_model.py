"""The tensors of a torch model that a run shares, on their way in and out."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from muster._errors import InvalidArgumentError
from muster._training.upload import untie


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _is_shareable(buffer: Tensor) -> bool:
    """A run holds no infinity, so a constant such as an attention mask stays with its model."""
    return buffer.layout is torch.strided and bool(buffer.isfinite().all())


class SharedModel:
    """Parameters and persistent buffers, with a tied one under its first name alone."""

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise InvalidArgumentError(
                f"the model must be an nn.Module, not {type(model).__name__}"
            )
        self._model: nn.Module = getattr(model, "_orig_mod", model)  # under torch.compile's wrapper
        self.parameters: dict[str, Tensor] = dict(self._model.named_parameters())
        buffers = dict(self._model.named_buffers())
        for name, tensor in (self.parameters | buffers).items():
            if nn.parameter.is_lazy(tensor) or tensor.is_meta:
                raise InvalidArgumentError(f"tensor {name!r} has no values yet")
        persistent = self._model.state_dict(keep_vars=True)
        kept = {n: b for n, b in buffers.items() if n in persistent and _is_shareable(b)}
        self.buffer_names = list(untie(kept))
        self._base: dict[str, Tensor] = {}

    def tensors(self) -> dict[str, Tensor]:
        """Buffers are looked up each time, as a module may replace one."""
        return self.parameters | {name: self._model.get_buffer(name) for name in self.buffer_names}

    def frozen_names(self) -> list[str]:
        return [name for name, parameter in self.parameters.items() if not parameter.requires_grad]

    def profile(self) -> dict[str, int]:
        devices = {p.device for p in self.parameters.values() if p.device.type != "cpu"}
        memory = 0
        for device in devices:
            if describe := getattr(torch.get_device_module(device), "get_device_properties", None):
                memory += getattr(describe(device), "total_memory", 0)
        return {"accelerators": len(devices), "accelerator_memory_bytes": memory}

    @torch.no_grad()
    def load(self, weights: Mapping[str, NDArray[Any]], as_base: bool) -> None:
        """A base is narrowed as the model is, or else rounding would count as a change."""
        for name, tensor in self.tensors().items():
            values = torch.from_numpy(weights[name]).to(tensor.dtype)
            tensor.copy_(values)
            if as_base:
                self._base[name] = values

    def _change(self, name: str) -> Tensor:
        base = self._base[name]
        return self.parameters[name].detach().cpu().to(_wide(base.dtype)) - base

    def deltas(self, buffers: Collection[str]) -> dict[str, Tensor | None]:
        return {n: t if n in buffers else self._change(n) for n, t in self.tensors().items()}

    def gradients(
        self, gradients: Mapping[str, Tensor], buffers: Collection[str]
    ) -> dict[str, Tensor | None]:
        dense = {name: gradient.to_dense() for name, gradient in gradients.items()}
        return {n: t if n in buffers else dense.get(n) for n, t in self.tensors().items()}


class GradientSum:
    """Gradients of several batches, weighted by their samples. It is kept apart from `grad`, so
    that the loop may zero that as it likes."""

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        self.batches = 0
        self._parameters = parameters
        self._samples = 0
        self._sums: dict[str, Tensor] = {}

    def _current(self) -> dict[str, Tensor]:
        return {name: p.grad for name, p in self._parameters.items() if p.grad is not None}

    @torch.no_grad()
    def add(self, samples: int) -> None:
        for name, gradient in self._current().items():
            term = gradient.to(_wide(gradient.dtype)) * samples
            if (total := self._sums.get(name)) is not None:
                term = term + total if total.is_sparse else total.add_(term)
            self._sums[name] = term
        self.batches += 1
        self._samples += samples

    def finish(self, samples: int) -> dict[str, Tensor]:
        """The mean with one last batch, after which the sum is empty."""
        if not self.batches:
            return self._current()
        self.add(samples)
        mean = {name: total.div_(self._samples) for name, total in self._sums.items()}
        self.batches, self._samples, self._sums = 0, 0, {}
        return mean
