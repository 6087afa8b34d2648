"""Collectives on numpy arrays and torch tensors."""

import concurrent.futures
import math
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from muster import _arrays, _parts, _wire
from muster._channel import Channel
from muster._errors import InvalidArgumentError, MusterError, ResourceExhaustedError
from muster._exec import check_index
from muster._parts import Bytes, Call
from muster._session import Session

Result = TypeVar("Result")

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

# Each operation's names, and the one that does its work on bools.
_OPERATIONS = (
    ("SUM", ("sum", "add"), "BITWISE_OR"),
    ("MIN", ("min", "minimum"), "BITWISE_AND"),
    ("MAX", ("max", "maximum"), "BITWISE_OR"),
    ("PRODUCT", ("product", "prod", "multiply"), "BITWISE_AND"),
    ("AVERAGE", ("average", "avg", "mean"), None),
    ("BITWISE_AND", ("and", "band", "bitwise_and"), "BITWISE_AND"),
    ("BITWISE_OR", ("or", "bor", "bitwise_or"), "BITWISE_OR"),
    ("BITWISE_XOR", ("xor", "bxor", "bitwise_xor"), "BITWISE_XOR"),
)
_OPERATION_NUMBERS = {
    (name, on_bools): _wire.enum("Operation", f"OPERATION_{operation}")
    for usual, names, boolean in _OPERATIONS
    for on_bools, operation in ((False, usual), (True, boolean))
    for name in names
    if operation
}


def _parse_operation(op: Any, on_bools: bool) -> int:
    name = str(getattr(op, "__name__", op)).lower()
    if (name, on_bools) in _OPERATION_NUMBERS:
        return _OPERATION_NUMBERS[name, on_bools]
    if (name, False) in _OPERATION_NUMBERS:
        raise InvalidArgumentError("bools have no average: convert them to floats")
    known = ", ".join(names[0] for _, names, _ in _OPERATIONS)
    raise InvalidArgumentError(f"op must be one of {known}, not {op!r}")


def _bytes_of(array: NDArray[Any]) -> Bytes:
    return array.reshape(-1).view(np.uint8)


class _Operand:
    """The caller's array as it travels, and the way back to the caller's kind of array."""

    def __init__(self, given: Any, as_bfloat16: bool = False) -> None:
        array = _arrays.to_numpy(given, "array")
        self._given = given
        self._storage = array.dtype
        kind = (array.dtype.kind, array.dtype.itemsize)
        if kind not in _DATA_TYPES:
            raise InvalidArgumentError(
                f"a collective takes floats, integers or bools, not {array.dtype}"
            )
        self.dtype = _DATA_TYPES[kind]
        if kind == ("u", 2) and (as_bfloat16 or _arrays.is_bfloat16(given)):
            self.dtype = _arrays.BF16.number
        elif as_bfloat16:
            raise InvalidArgumentError(f"bfloat16's bit patterns are uint16, not {array.dtype}")
        self.array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        self.bytes = _bytes_of(self.array)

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
                return _bytes_of(target), lambda: out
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

        return _bytes_of(array), finish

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


class Communicator:
    """One rank of a job, from `Cluster.communicator`.

    Every rank makes the same calls in the same order. A result is in the kind of array and dtype
    that was given, and is written to `out` if there is one, which may be the array itself.

    Each `_async` form returns a Future at once. Leave its arrays alone until that is done. Its
    callbacks run on the thread that reads replies, so they must not wait for another call.

    A failure of one call ends them all, and every later one raises it too.
    """

    def __init__(self, channel: Channel, job: str, rank: int, timeout: float) -> None:
        try:
            terms = channel.call("Coordinator/JoinJob", timeout, job=job, rank=rank)
            self._session = Session(channel, terms, rank)
        except BaseException:
            channel.close()
            raise
        self._in_flight: set[Future[Any]] = set()
        self.job = job
        self.rank = rank
        self.world_size: int = terms.settings.world_size

    def __repr__(self) -> str:
        return f"<muster.Communicator of job {self.job!r}, rank {self.rank} of {self.world_size}>"

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(describe_failure(error))

    def __del__(self) -> None:
        if hasattr(self, "_session"):
            self._session.abandon()

    @property
    def failure(self) -> MusterError | None:
        """What has ended it, if anything has. After `close` that is never None."""
        return self._session.failure

    def close(self, reason: str = "") -> None:
        """Leaves the job's run, and cancels the calls in flight. A call of another rank that lacks
        this one fails at once. Give a `reason` only for a failure: the other ranks are told it."""
        self._session.close(reason)

    def wait(self) -> None:
        """Returns when the calls in flight have ended, well or not."""
        concurrent.futures.wait(self._in_flight.copy())

    def allreduce(
        self, array: Any, op: str = "sum", out: Any = None, *, as_bfloat16: bool = False
    ) -> Any:
        """Every rank's array, combined in rank order.

        `op` is "sum", "min", "max", "product", "average", "and", "or" or "xor". With `as_bfloat16`,
        a uint16 array holds bit patterns of bfloat16, which numpy lacks.
        """
        return self._wait(self.allreduce_async(array, op, out, as_bfloat16=as_bfloat16))

    def allgather(self, array: Any, out: Any = None) -> Any:
        """Every rank's array, in the shape (world size, *shape)."""
        return self._wait(self.allgather_async(array, out))

    def allgatherv(self, array: Any, *, return_counts: bool = False) -> Any:
        """Every rank's array, concatenated: their first dimensions may differ. With
        `return_counts`, also a list of those dimensions."""
        return self._wait(self.allgatherv_async(array, return_counts=return_counts))

    def broadcast(self, array: Any, root: int = 0, out: Any = None) -> Any:
        """The array of rank `root`. The others give one of the same shape and dtype."""
        return self._wait(self.broadcast_async(array, root, out))

    def barrier(self) -> None:
        """Returns when every rank has called it."""
        self._wait(self.barrier_async())

    def allreduce_async(
        self, array: Any, op: str = "sum", out: Any = None, *, as_bfloat16: bool = False
    ) -> Future[Any]:
        operand = _Operand(array, as_bfloat16)
        operation = _parse_operation(op, operand.array.dtype.kind == "b")
        result, finish = operand.prepare_result(operand.array.shape, out)
        size = len(result)
        call = Call(_parts.ALLREDUCE, size, operand.bytes, result, (size,))
        call.dtype, call.operation = operand.dtype, operation
        return self._start(call, finish)

    def allgather_async(self, array: Any, out: Any = None) -> Future[Any]:
        operand = _Operand(array)
        result, finish = operand.prepare_result((self.world_size, *operand.array.shape), out)
        size = len(operand.bytes)
        sizes = (size,) * self.world_size
        return self._start(
            Call(_parts.ALLGATHER, size, operand.bytes, result, sizes, dtype=operand.dtype), finish
        )

    def allgatherv_async(self, array: Any, *, return_counts: bool = False) -> Future[Any]:
        operand = _Operand(array)
        row_shape = operand.array.shape[1:]
        row_bytes = math.prod(row_shape) * operand.array.itemsize
        if not row_bytes:
            raise InvalidArgumentError(f"rows of the shape {row_shape} are empty")
        counts: list[int] = []
        joined = operand.array

        def allocate(sizes: Sequence[int]) -> Bytes:
            nonlocal joined
            counts.extend(_count_rows(sizes, row_bytes))
            try:
                joined = np.empty((sum(counts), *row_shape), operand.array.dtype)
            except (MemoryError, ValueError):
                raise ResourceExhaustedError(
                    f"there is no memory for the {sum(sizes)} bytes that the ranks send"
                ) from None
            return _bytes_of(joined)

        def finish() -> Any:
            result = operand.like_given(joined)
            return (result, counts) if return_counts else result

        call = Call(_parts.ALLGATHER_V, len(operand.bytes), operand.bytes, sizes=None)
        call.dtype, call.allocate = operand.dtype, allocate
        return self._start(call, finish)

    def broadcast_async(self, array: Any, root: int = 0, out: Any = None) -> Future[Any]:
        operand = _Operand(array)
        root = check_index(root, "root")
        result, finish = operand.prepare_result(operand.array.shape, out)
        call = Call(_parts.BROADCAST, len(result), dtype=operand.dtype, root=root)
        if root == self.rank:
            call.source = operand.bytes
            result[...] = operand.bytes
        else:
            call.result, call.sizes = result, (len(result),)
        return self._start(call, finish)

    def barrier_async(self) -> Future[None]:
        return self._start(Call(_parts.BARRIER), lambda: None)

    def _start(self, call: Call, finish: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # the other ranks count on it

        def settle(failure: MusterError | None) -> None:
            try:
                if failure is not None:
                    raise failure
                result = finish()
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(result)

        self._session.start(call, settle)
        self._in_flight.add(future)
        future.add_done_callback(self._in_flight.discard)
        return future

    def _wait(self, future: Future[Result]) -> Result:
        try:
            return future.result()
        except BaseException as error:
            if not future.done():  # interrupted, and the call would go on using the arrays
                self.close(type(error).__name__)
            raise


def _count_rows(sizes: Sequence[int], row_bytes: int) -> list[int]:
    for rank, size in enumerate(sizes):
        if size % row_bytes:
            raise InvalidArgumentError(
                f"rank {rank} sent {size} bytes, which are not whole rows of {row_bytes}: in "
                "allgatherv only the first dimensions may differ"
            )
    return [size // row_bytes for size in sizes]


def describe_failure(error: BaseException | None) -> str:
    """What other ranks may learn of the exception that ends this one. Its text could hold a site's
    data."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return ""
    return f"it raised {type(error).__name__}"
