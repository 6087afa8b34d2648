"""One Exec: the caller's arguments checked and serialized, and the reply read."""

from typing import Any, NamedTuple

import numpy as np
from grpc import StatusCode
from numpy.typing import NDArray

from muster import _arrays, _wire
from muster._checks import check_index
from muster._errors import InvalidArgumentError, ResourceExhaustedError, error_for

MAX_TENSOR_BYTES = 512 << 20
MAX_PAIRS = 4 << 20

_ExecRequest = _wire.message("ExecRequest")
_Tensor = _wire.message("Tensor")
_FIELDS = {field.name: field.number for field in _ExecRequest.DESCRIPTOR.fields}
_DATA_FIELD = _Tensor.DESCRIPTOR.fields_by_name["data"].number


class Pairs(NamedTuple):
    """As they travel: contiguous, and of one length. The server checks the upper bounds."""

    rows: NDArray[np.uint32]
    experts: NDArray[np.uint32]


def _read_pairs(pairs: Any) -> Pairs:
    if isinstance(pairs, Pairs):
        return pairs
    array = _arrays.to_numpy(pairs, "pairs")
    if array.shape in ((0,), (0, 2)):
        return Pairs(*np.empty((2, 0), "<u4"))
    if array.ndim != 2 or array.shape[1] != 2:
        raise InvalidArgumentError(
            f"pairs must be (row, expert) pairs, of the shape (pairs, 2), not {array.shape}"
        )
    if array.dtype.kind not in "iu" or (array.dtype.char == "H" and _arrays.is_bfloat16(pairs)):
        given = getattr(pairs, "dtype", array.dtype)
        raise InvalidArgumentError(f"pairs must be integers of at most 64 bits, not {given}")
    if len(array) > MAX_PAIRS:
        raise ResourceExhaustedError(f"{len(array)} pairs are over the limit of {MAX_PAIRS}")
    narrow = array.astype("<u4")
    if (wrapped := narrow != array).any():
        pair, side = np.argwhere(wrapped)[0]
        what = ("row", "expert")[side]
        raise InvalidArgumentError(f"pair {pair}: {what} {array[pair, side]} is out of range")
    return Pairs(*np.ascontiguousarray(narrow.T))


def _read_weights(weights: Any, count: int) -> NDArray[np.float32]:
    array = _arrays.to_numpy(weights, "weights")
    if array.dtype.kind not in "fiu":
        raise InvalidArgumentError(f"weights must be real numbers, not {array.dtype}")
    if array.size != count:
        raise InvalidArgumentError(f"there are {array.size} weights for {count} pairs")
    return _arrays.convert(array, _arrays.F32.storage)


def serialize_cancel(number: int) -> bytes:
    return bytes(_ExecRequest(id=number, cancel=True).SerializeToString())


class Request:
    def __init__(
        self,
        model: str,
        fingerprint: str,
        layer: int,
        rows: _arrays.Rows,
        pairs: Any,
        weights: Any = None,
        ordered: bool = False,
    ) -> None:
        self._ordered = bool(ordered)
        self.layer = check_index(layer, "layer")
        self.rows = rows
        self._model = model
        self._fingerprint = fingerprint
        pair_rows, pair_experts = _read_pairs(pairs)
        self.pair_count = len(pair_rows)
        self._packed: dict[str, NDArray[Any]] = {
            "pair_rows": pair_rows,
            "pair_experts": pair_experts,
        }
        if weights is not None:
            self._packed["weights"] = _read_weights(weights, self.pair_count)
        if rows.array.nbytes > MAX_TENSOR_BYTES:
            raise ResourceExhaustedError(
                f"{rows.array.nbytes} bytes of rows are over the limit of {MAX_TENSOR_BYTES}"
            )

    def serialize(self, number: int, timeout: float) -> bytes:
        """Arrays are appended as they lie in memory: protobuf would take each number in turn."""
        # The server gives up a little sooner, so that its account of who was late arrives in time.
        allowed = timeout - min(timeout / 10, 0.5)
        head = _ExecRequest(
            model=self._model,
            fingerprint=self._fingerprint,
            layer=self.layer,
            weighted="weights" in self._packed,
            ordered=self._ordered,
            id=number,
            timeout_ms=max(int(allowed * 1000), 1),
        )
        parts = [head.SerializeToString()]
        for name, array in self._packed.items():
            parts += _wire.field_prefix(_FIELDS[name], array.nbytes), array
        rows = self.rows.array
        tensor = _Tensor(dtype=self.rows.dtype.number, shape=rows.shape).SerializeToString()
        tensor += _wire.field_prefix(_DATA_FIELD, rows.nbytes)
        parts += _wire.field_prefix(_FIELDS["rows"], len(tensor) + rows.nbytes), tensor, rows
        return b"".join(parts)

    @property
    def output_shape(self) -> tuple[int, int]:
        count, width = self.rows.array.shape
        return (count if "weights" in self._packed else self.pair_count), width

    def read_output(self, reply: Any) -> Any:
        count, width = self.output_shape
        data = reply.output.data
        if len(data) != count * width * self.rows.array.itemsize:
            raise error_for(
                StatusCode.INTERNAL, f"the reply has {len(data)} bytes for {count} x {width} values"
            )
        return self.rows.like_given(data, count)
