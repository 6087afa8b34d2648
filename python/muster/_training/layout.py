"""A model's tensors, and where they lie among its parts. trainer.proto has the rule."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from muster import _arrays, _wire
from muster._checks import check_name, list_names
from muster._errors import InvalidArgumentError

PART_BYTES = 1 << 20
PART_VALUES = PART_BYTES // 4
_BUFFER_ALIGNMENT = 8

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

# By the name that both safetensors and DataType give each type.
_STORAGE: dict[str, np.dtype[Any]] = {
    "BF16": _arrays.BF16.storage,
    "BOOL": np.dtype("?"),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"{kind.upper()}{8 * n}": np.dtype(f"<{kind}{n}") for kind in "iu" for n in (1, 2, 4, 8)},
}
_TYPE_NAMES = {storage: name for name, storage in _STORAGE.items() if name != "BF16"}


def _type_of(value: Any, what: str) -> str:
    if _arrays.is_bfloat16(value):
        return "BF16"
    if _arrays.is_tensor(value):
        value = value.new_empty(0)  # its values may be on another device
    dtype = _arrays.to_numpy(value, what).dtype
    if (name := _TYPE_NAMES.get(dtype.newbyteorder("<"))) is None:
        raise InvalidArgumentError(f"{what} is of {dtype}, which cannot be trained")
    return name


@dataclass(frozen=True)
class Spec:
    """What a run knows of a tensor, but for its values."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    buffer: bool

    @classmethod
    def of(cls, name: str, value: Any, buffer: bool = False) -> "Spec":
        check_name(name, "tensor")
        dtype = _type_of(value, f"tensor {name!r}")
        is_float = dtype.startswith(("F", "BF"))
        return cls(name, dtype, tuple(np.shape(value)), buffer or not is_float)

    @classmethod
    def from_wire(cls, message: Any) -> "Spec":
        dtype = _wire.to_dict(message)["dtype"].upper()
        if dtype not in _STORAGE:
            raise InvalidArgumentError(f"the run's tensor {message.name!r} has an unknown type")
        return cls(message.name, dtype, tuple(message.shape), message.buffer)

    def to_wire(self) -> dict[str, Any]:
        dtype = f"DATA_TYPE_{self.dtype}"
        return {"name": self.name, "dtype": dtype, "shape": self.shape, "buffer": self.buffer}

    @property
    def storage(self) -> np.dtype[Any]:
        return _STORAGE[self.dtype]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        """In bytes, in its own type."""
        return self.count * self.storage.itemsize

    def check(self, value: Any) -> NDArray[Any]:
        """`value` as real numbers of this shape, with bfloat16 widened."""
        what = f"tensor {self.name!r}"
        array = _arrays.to_numpy(value, what)
        if array.dtype.kind not in "biuf":
            raise InvalidArgumentError(f"{what} is of {array.dtype}, which cannot be trained")
        if array.shape != self.shape:
            raise InvalidArgumentError(
                f"{what} has the shape {list(array.shape)}, and the run's has {list(self.shape)}"
            )
        return np.asarray(_arrays.widen(array)) if _arrays.is_bfloat16(value) else array

    def to_bytes(self, value: Any) -> Bytes:
        """Row-major, in its own type."""
        array = self.check(value).reshape(-1)
        if self.dtype == "BF16":
            array = _arrays.convert(array.astype(np.float32), self.storage)
        elif array.dtype.kind == "f" and self.storage.kind != "f":
            if not np.isfinite(array).all():
                raise InvalidArgumentError(f"tensor {self.name!r} has NaN or infinity")
            array = np.rint(array)
        return np.ascontiguousarray(array, self.storage).view(np.uint8)

    def from_bytes(self, data: Bytes) -> NDArray[Any]:
        array = data.view(self.storage)
        return (_arrays.widen(array) if self.dtype == "BF16" else array).reshape(self.shape)


def describe(weights: Mapping[str, Any], buffers: Collection[str] = ()) -> list[Spec]:
    if not isinstance(weights, Mapping):
        raise InvalidArgumentError(
            f"weights must map names to arrays, and not be a {type(weights).__name__}"
        )
    flagged = set(list_names(buffers))
    if unknown := flagged - weights.keys():
        raise InvalidArgumentError(f"the buffer {unknown.pop()!r} is not among the weights")
    return [Spec.of(name, value, name in flagged) for name, value in weights.items()]


def cut(values: NDArray[Any]) -> list[Bytes]:
    """Into parts, which share its memory."""
    data = values.view(np.uint8)
    return [data[at : at + PART_BYTES] for at in range(0, len(data), PART_BYTES)]


class Layout:
    """Moves a model between named arrays and two flat ones: its parameters and its buffers."""

    def __init__(self, specs: Iterable[Spec]) -> None:
        self.specs = {spec.name: spec for spec in specs}
        self._places: dict[str, slice] = {}
        self._parameters = self._buffer_bytes = 0
        for name, spec in self.specs.items():
            if spec.buffer:
                self._places[name] = slice(self._buffer_bytes, self._buffer_bytes + spec.size)
                self._buffer_bytes += spec.size + -spec.size % _BUFFER_ALIGNMENT
            else:
                self._places[name] = slice(self._parameters, self._parameters + spec.count)
                self._parameters += spec.count

    def zeros(self) -> tuple[Floats, Bytes]:
        return np.zeros(self._parameters, "<f4"), np.zeros(self._buffer_bytes, np.uint8)

    def unpack(self, parameters: Floats, buffers: Bytes) -> dict[str, NDArray[Any]]:
        return {
            name: spec.from_bytes(buffers[self._places[name]])
            if spec.buffer
            else parameters[self._places[name]].reshape(spec.shape)
            for name, spec in self.specs.items()
        }

    def pack(self, arrays: Mapping[str, Any], base: Bytes | None = None) -> tuple[Floats, Bytes]:
        """A parameter that is None is zeros, and such a buffer is as in `base`."""
        self._check_names(arrays)
        parameters, buffers = self.zeros()
        if base is not None:
            buffers[:] = base
        with np.errstate(over="ignore"):  # the coordinator names a tensor that has an infinity
            for name, spec in self.specs.items():
                if (value := arrays[name]) is None:
                    continue
                if spec.buffer:
                    buffers[self._places[name]] = spec.to_bytes(value)
                else:
                    parameters[self._places[name]].reshape(spec.shape)[...] = spec.check(value)
        return parameters, buffers

    def _check_names(self, arrays: Mapping[str, Any]) -> None:
        if not isinstance(arrays, Mapping):
            raise InvalidArgumentError(
                f"a push must map names to arrays, and not be a {type(arrays).__name__}"
            )
        for name in arrays:
            if name not in self.specs:
                raise InvalidArgumentError(f"the run has no tensor {name!r}")
        for name in self.specs:
            if name not in arrays:
                raise InvalidArgumentError(f"the push lacks the run's tensor {name!r}")
