"""Between the caller's numpy arrays or torch tensors and the wire's. Never imports torch."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from muster import _wire
from muster._errors import InvalidArgumentError


@dataclass(frozen=True)
class DataType:
    name: str
    number: int
    storage: np.dtype[Any]  # numpy has no bfloat16, so that is kept as bit patterns


F32 = DataType("float32", _wire.enum("DataType", "DATA_TYPE_F32"), np.dtype("<f4"))
F16 = DataType("float16", _wire.enum("DataType", "DATA_TYPE_F16"), np.dtype("<f2"))
BF16 = DataType("bfloat16", _wire.enum("DataType", "DATA_TYPE_BF16"), np.dtype("<u2"))

_BY_NAME = {
    **dict.fromkeys(("f32", "fp32", "float32"), F32),
    **dict.fromkeys(("f16", "fp16", "float16"), F16),
    **dict.fromkeys(("bf16", "bfloat16", "uint16"), BF16),
}
_BY_CHARACTER = {kind.storage.char: kind for kind in (F32, F16, BF16)}


def parse_dtype(dtype: Any) -> DataType:
    """From a name, or a dtype of numpy or torch."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.").lower()
    if name not in _BY_NAME:
        raise InvalidArgumentError(f"dtype must be float32, float16 or bfloat16, not {name}")
    return _BY_NAME[name]


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(value: Any, what: str) -> NDArray[Any]:
    """bfloat16, of torch or of ml_dtypes, comes back as bit patterns."""
    try:
        if is_tensor(value):
            torch = sys.modules["torch"]
            if value.dtype is torch.bfloat16:
                value = value.view(torch.uint16)
            array: NDArray[Any] = value.numpy(force=True)
            return array
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{what} is not an array: {error}") from None
    return array.view(np.uint16) if array.dtype.kind == "V" and is_bfloat16(value) else array


def is_bfloat16(value: Any) -> bool:
    return "bfloat16" in str(getattr(value, "dtype", ""))


def widen(bits: NDArray[Any]) -> NDArray[np.float32]:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _narrow(values: NDArray[Any]) -> NDArray[np.uint16]:
    """To the nearest bfloat16, ties to even."""
    bits = values.astype(np.float32).view(np.uint32)
    rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def convert(array: NDArray[Any], storage: np.dtype[Any]) -> NDArray[Any]:
    """The same values, contiguous. On either side uint16 means bfloat16."""
    if array.dtype.char == "H" and storage.char != "H":
        array = widen(array)
    elif array.dtype.char != "H" and storage.char == "H":
        array = _narrow(array)
    return np.ascontiguousarray(array, storage)


class Rows:
    """The caller's rows as they travel, and the way back to the caller's kind of array."""

    def __init__(self, rows: Any, dtype: Any = None) -> None:
        array = to_numpy(rows, "rows")
        if array.ndim != 2:
            raise InvalidArgumentError(
                f"rows must have the shape (rows, hidden size), not {array.shape}"
            )
        kind = _BY_CHARACTER.get(array.dtype.char)
        if dtype is not None and (kind or array.dtype.kind == "f"):
            kind = parse_dtype(dtype)
        if kind is None:
            raise InvalidArgumentError(
                f"rows are {array.dtype}: convert them to float32, float16 or bfloat16 "
                "(in numpy, uint16 bit patterns)"
            )
        self.dtype = kind
        self.array = convert(array, kind.storage)
        self._storage = array.dtype
        self._given_dtype = getattr(rows, "dtype", None)
        self._device = rows.device if is_tensor(rows) else None

    def like_given(self, data: bytes, count: int) -> Any:
        """`count` rows that came back, in a writable array of their own."""
        array = np.frombuffer(bytearray(data), self.dtype.storage)
        array = convert(array.reshape(count, self.array.shape[1]), self._storage)
        if self._device is not None:
            return sys.modules["torch"].from_numpy(array).view(self._given_dtype).to(self._device)
        return array.view(self._given_dtype) if isinstance(self._given_dtype, np.dtype) else array
