"""A caller's numpy array or torch tensor as bytes, for a communicator."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from muster import _arrays, _wire
from muster._errors import InvalidArgumentError
from muster._parts import Bytes

# By numpy's kind and size.
_DATA_TYPES = {
    (code[0], int(code[1:])): _wire.enum("DataType", f"DATA_TYPE_{name}")
    for code, name in {
        "f2": "F16",
        "f4": "F32",
        "f8": "F64",
        "f16": "LONG_DOUBLE",
        "i1": "I8",
        "i2": "I16",
        "i4": "I32",
        "i8": "I64",
        "u1": "U8",
        "u2": "U16",
        "u4": "U32",
        "u8": "U64",
        "b1": "U8",
    }.items()
}


def bytes_of(array: NDArray[Any]) -> Bytes:
    return array.reshape(-1).view(np.uint8)


class Operand:
    """The caller's array as it travels, and the way back to the caller's kind of array."""

    def __init__(self, given: Any, as_bfloat16: bool = False) -> None:
        array = _arrays.to_numpy(given, "array")
        self._given = given
        self._storage = array.dtype
        kind = (array.dtype.kind, array.dtype.itemsize)
        if kind not in _DATA_TYPES:
            raise InvalidArgumentError(
                f"a communicator takes floats, integers or bools, not {array.dtype}"
            )
        self.dtype = _DATA_TYPES[kind]
        if kind == ("u", 2) and (as_bfloat16 or _arrays.is_bfloat16(given)):
            self.dtype = _arrays.BF16.number
        elif as_bfloat16:
            raise InvalidArgumentError(f"bfloat16's bit patterns are uint16, not {array.dtype}")
        self.array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        self.bytes = bytes_of(self.array)

    def like_given(self, array: NDArray[Any]) -> Any:
        array = array.astype(self._storage, copy=False)
        dtype = getattr(self._given, "dtype", None)
        if _arrays.is_tensor(self._given):
            return sys.modules["torch"].from_numpy(array).view(dtype).to(self._given.device)
        return array.view(dtype) if isinstance(dtype, np.dtype) else array

    def prepare_result(self, shape: tuple[int, ...], out: Any) -> tuple[Bytes, Callable[[], Any]]:
        """Where replies are put, and what then gives the caller's result."""
        if out is not None:
            target = self._check_out(out, shape)
            if target is not None and self._can_fill(target):
                return bytes_of(target), lambda: out
        array = np.empty(shape, self.array.dtype)

        def finish() -> Any:
            if out is None:
                return self.like_given(array)
            if target is None:
                with sys.modules["torch"].inference_mode():
                    out.data.copy_(self.like_given(array))
            else:
                target[...] = array
            return out

        return bytes_of(array), finish

    def _check_out(self, out: Any, shape: tuple[int, ...]) -> NDArray[Any] | None:
        """Its memory, unless that is a device's."""
        tensor = _arrays.is_tensor(self._given)
        if not (_arrays.is_tensor(out) if tensor else isinstance(out, np.ndarray)):
            raise InvalidArgumentError(
                f"out must be a {'tensor' if tensor else 'numpy array'}, not {type(out).__name__}"
            )
        dtype = getattr(self._given, "dtype", self._storage)
        if out.dtype != dtype or tuple(out.shape) != shape:
            raise InvalidArgumentError(
                f"out must be {dtype} of the shape {shape}, not {out.dtype} of {tuple(out.shape)}"
            )
        if tensor and not out.is_cpu:
            return None
        target = _arrays.to_numpy(out, "out")
        if not target.flags.writeable:
            raise InvalidArgumentError("out is read-only")
        return target

    def _can_fill(self, target: NDArray[Any]) -> bool:
        """Whether replies can go straight there, without overwriting a part that is yet to go."""
        if not target.flags.c_contiguous or target.dtype != self.array.dtype:
            return False
        if not np.may_share_memory(target, self.array):
            return True
        return target.nbytes == self.array.nbytes and target.ctypes.data == self.array.ctypes.data
