"""The parameters' parts of a push, compressed as runs.proto says, with error feedback."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from muster import _arrays
from muster._errors import InvalidArgumentError
from muster._training.layout import PART_VALUES, Bytes, Floats, cut

_LARGEST_FP16 = 65504
_INT8_BLOCK = 256
_INT8_STEPS = 127


def _join(first: NDArray[np.generic], second: NDArray[np.generic]) -> Bytes:
    return np.concatenate((first.view(np.uint8), second.view(np.uint8)))


# Each encoder takes one part's values, and leaves in them what its result does not carry.


def _encode_fp16(values: Floats) -> Bytes:
    sent = values.clip(-_LARGEST_FP16, _LARGEST_FP16).astype("<f2")
    values -= sent
    return sent.view(np.uint8)


def _encode_bf16(values: Floats) -> Bytes:
    sent = _arrays.convert(values, _arrays.BF16.storage)
    values -= _arrays.widen(sent)
    return sent.view(np.uint8)


def _encode_int8(values: Floats) -> Bytes:
    count = len(values)
    blocks = np.pad(values, (0, -count % _INT8_BLOCK)).reshape(-1, _INT8_BLOCK)
    scales = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(_INT8_STEPS)
    steps = np.rint(blocks / np.where(scales > 0, scales, np.float32(1)))
    steps = steps.clip(-_INT8_STEPS, _INT8_STEPS)  # a subnormal scale is far from exact
    values -= (steps * scales).reshape(-1)[:count]
    return _join(scales.reshape(-1), steps.reshape(-1)[:count].astype(np.int8))


def _encode_chosen(values: Floats, chosen: NDArray[np.bool_]) -> Bytes:
    indices = np.flatnonzero(chosen)
    sent = _join(indices.astype("<u4"), values[indices])
    values[indices] = 0
    return sent


def _choose_largest(values: Floats, ratio: float) -> NDArray[np.bool_]:
    """Of equal magnitudes, the first."""
    count = min(math.ceil(ratio * len(values)), len(values))
    magnitudes = np.abs(values)
    threshold = np.partition(magnitudes, -count)[-count]
    chosen: NDArray[np.bool_] = magnitudes > threshold
    chosen[np.flatnonzero(magnitudes == threshold)[: count - np.count_nonzero(chosen)]] = True
    return chosen


_DENSE: dict[str, Callable[[Floats], Bytes]] = {
    "fp16": _encode_fp16,
    "bf16": _encode_bf16,
    "int8": _encode_int8,
}
METHODS = ("none", *_DENSE, "topk")


def _spans(count: int) -> Iterator[slice]:
    return (slice(at, at + PART_VALUES) for at in range(0, count, PART_VALUES))


def check_choice(method: str | None, ratio: float | None) -> None:
    if method is not None and method not in METHODS:
        raise InvalidArgumentError(f"compression must be {', '.join(METHODS)}, not {method!r}")
    if ratio is not None and not (isinstance(ratio, int | float) and 0 < ratio <= 1):
        raise InvalidArgumentError(f"topk_ratio must be above 0 and at most 1, not {ratio!r}")


class Compressor:
    """With `feedback`, what one push leaves out is added to the next."""

    def __init__(self, method: str, ratio: float, feedback: bool) -> None:
        check_choice(method, ratio)
        self._method = method
        self._ratio = ratio
        self._feedback = feedback
        self._residual: Floats | None = None
        self._proposed: Floats | None = None

    def encode(self, values: Floats) -> tuple[str, list[Bytes]]:
        """Takes `values`. Returns the method that it used, and the parts."""
        self._proposed = self._residual
        # Compression could hide a NaN, which the coordinator should see and refuse.
        if self._method == "none" or not len(values) or not np.isfinite(values).all():
            return "none", cut(values)
        if self._residual is not None:
            values += self._residual
        if self._method == "topk":
            chosen = _choose_largest(values, self._ratio)
            parts = [_encode_chosen(values[span], chosen[span]) for span in _spans(len(values))]
        else:
            parts = [_DENSE[self._method](values[span]) for span in _spans(len(values))]
        self._proposed = values if self._feedback else None
        return self._method, parts

    def commit(self) -> None:
        """The push that was encoded last has counted."""
        self._residual = self._proposed

    def reset(self) -> None:
        self._residual = self._proposed = None
