"""The host's own weights of an FP8 checkpoint, as floats."""

import torch

from muster._errors import FailedPreconditionError

_SCALE_SUFFIXES = ("_scale_inv", "_scale")


def _spread(scales: torch.Tensor, axis: int, size: int, declared: int) -> torch.Tensor:
    """An axis has a scale for each value, one for all, or else one for each declared block."""
    count = scales.shape[axis]
    if count in (1, size):
        return scales
    if count != -(-size // declared):
        raise ValueError(f"{count} scales do not fit {size} weights in blocks of {declared}")
    return scales.repeat_interleave(declared, axis).narrow(axis, 0, size)


def _widen(weights: torch.Tensor, scales: torch.Tensor | None, block: list[int]) -> torch.Tensor:
    if scales is None or not scales.is_floating_point() or (weights.ndim, scales.ndim) != (2, 2):
        raise ValueError("it has no matrix of floats for its scales")
    for axis, size in enumerate(weights.shape):
        scales = _spread(scales, axis, size, block[axis])
    return weights.float().mul_(scales)


def widen_fp8(tensors: dict[str, torch.Tensor], block: list[int], dtype: torch.dtype) -> None:
    """Replaces each FP8 matrix and its scales with their product."""
    for name in [name for name, each in tensors.items() if each.dtype == torch.float8_e4m3fn]:
        found = (
            tensors.pop(name + suffix) for suffix in _SCALE_SUFFIXES if name + suffix in tensors
        )
        try:
            tensors[name] = _widen(tensors[name], next(found, None), block).to(dtype)
        except ValueError as error:
            raise FailedPreconditionError(f"cannot read the FP8 tensor {name}: {error}") from None
