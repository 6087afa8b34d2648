"""Collectives and tagged messages on numpy arrays and torch tensors."""

import concurrent.futures
import functools
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from muster import _parts, _wire
from muster._channel import Channel
from muster._checks import check_index, check_timeout
from muster._errors import (
    InvalidArgumentError,
    MusterError,
    ResourceExhaustedError,
    anew,
    describe_failure,
)
from muster._futures import AwaitableFuture
from muster._operand import Operand, bytes_of
from muster._parts import Bytes, Call
from muster._peers import messages
from muster._peers.items import EXACT
from muster._peers.messages import Message
from muster._session import Session

if TYPE_CHECKING:
    from muster._peers.messenger import Messenger

Result = TypeVar("Result")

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


class Communicator:
    """One rank of a job, from `Cluster.communicator`.

    Every rank makes the same calls in the same order. A result is in the kind of array and dtype
    that was given, and is written to `out` if there is one, which may be the array itself.

    Each `_async` form returns a Future at once, which asyncio can await. Leave its arrays alone
    until that is done. Its callbacks run on the thread that reads replies, so they must not wait
    for another call.

    A failure of one collective ends them all, and every later one raises it too. A rank that is
    lost fails only the sends and receives that name it.
    """

    def __init__(self, channel: Channel, job: str, rank: int, timeout: float) -> None:
        try:
            terms = channel.call("Coordinator/JoinJob", timeout, job=job, rank=rank)
            self._session = Session(channel, terms, rank)
        except BaseException:
            channel.close()
            raise
        self._in_flight: set[Future[Any]] = set()
        self._channel, self._timeout = channel, timeout
        self._circle = ""
        self._messenger: Messenger | None = None
        self._opening = threading.Lock()
        self._closed = False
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
        if messenger := getattr(self, "_messenger", None):
            messenger.abandon()

    @property
    def failure(self) -> MusterError | None:
        """What has ended it, if anything has. After `close` that is never None."""
        return self._session.failure

    def close(self, reason: str = "") -> None:
        """Leaves the job's run, and cancels the calls in flight. A call of another rank that lacks
        this one fails at once. Give a `reason` only for a failure: the other ranks are told it.
        Without one, it waits for other ranks to take the messages that were sent to them."""
        self._session.close(reason)
        with self._opening:
            self._closed = True
        if self._messenger:
            self._messenger.close(failed=bool(reason))

    def wait(self) -> None:
        """Returns when the collectives and sends in flight have ended, well or not."""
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

    def send(self, data: Any, to: int, tag: int = 0, *, timeout: float | None = None) -> None:
        """Sends the bytes of an array, or bytes, straight to the rank `to`. Up to 64 KiB go at
        once, and more wait for their receive, for `timeout` seconds or else the job's timeout."""
        self._wait(self.send_async(data, to, tag, timeout=timeout))

    def recv(
        self,
        out: Any = None,
        source: int | None = None,
        tag: int = 0,
        *,
        mask: int = EXACT,
        timeout: float | None = None,
    ) -> Message:
        """The earliest message from `source`, or from any rank, whose tag agrees with `tag` in the
        bits of `mask`. Its bytes go to the start of `out`, or to a new bytearray."""
        return self._wait(self.recv_async(out, source, tag, mask=mask, timeout=timeout))

    def send_async(
        self, data: Any, to: int, tag: int = 0, *, timeout: float | None = None
    ) -> AwaitableFuture[None]:
        to, tag = self._check_peer(to), messages.check_bits(tag, "tag")
        future = self._transfer(to, tag, None, messages.outgoing(data), timeout, lambda _: None)
        self._track(future)
        return future

    def recv_async(
        self,
        out: Any = None,
        source: int | None = None,
        tag: int = 0,
        *,
        mask: int = EXACT,
        timeout: float | None = None,
    ) -> AwaitableFuture[Message]:
        """Its future can be cancelled until it has a message."""
        source = None if source is None else self._check_peer(source)
        tag, mask = messages.check_bits(tag, "tag"), messages.check_bits(mask, "mask")
        buffer, finish = messages.incoming(out)
        return self._transfer(source, tag, mask, buffer, timeout, finish)

    def _check_peer(self, rank: int) -> int:
        rank = check_index(rank, "rank")
        if rank >= self.world_size or rank == self.rank:
            raise InvalidArgumentError(
                f"rank {rank} is not another of the {self.world_size} ranks: this is {self.rank}"
            )
        return rank

    def _transfer(
        self,
        peer: int | None,
        tag: int,
        mask: int | None,
        buffer: memoryview | None,
        timeout: float | None,
        finish: Callable[[Any], Any],
    ) -> AwaitableFuture[Any]:
        timeout = None if timeout is None else check_timeout(timeout)
        return self._open_messenger().start(peer, tag, mask, buffer, timeout, finish)

    def _open_messenger(self) -> "Messenger":
        """Not before it is needed, since it listens on a port."""
        with self._opening:
            if self._closed and (failure := self.failure):
                raise anew(failure)
            if not self._messenger:
                from muster._peers.messenger import Messenger

                channel = self._channel.beside()
                self._messenger = Messenger(
                    channel, self.job, self.rank, self._circle, self._timeout
                )
            return self._messenger

    def allreduce_async(
        self, array: Any, op: str = "sum", out: Any = None, *, as_bfloat16: bool = False
    ) -> AwaitableFuture[Any]:
        operand = Operand(array, as_bfloat16)
        operation = _parse_operation(op, operand.array.dtype.kind == "b")
        result, finish = operand.prepare_result(operand.array.shape, out)
        size = len(result)
        call = Call(_parts.ALLREDUCE, size, operand.bytes, result, (size,))
        call.dtype, call.operation = operand.dtype, operation
        return self._start(call, finish)

    def allgather_async(self, array: Any, out: Any = None) -> AwaitableFuture[Any]:
        operand = Operand(array)
        result, finish = operand.prepare_result((self.world_size, *operand.array.shape), out)
        size = len(operand.bytes)
        sizes = (size,) * self.world_size
        return self._start(
            Call(_parts.ALLGATHER, size, operand.bytes, result, sizes, dtype=operand.dtype), finish
        )

    def allgatherv_async(self, array: Any, *, return_counts: bool = False) -> AwaitableFuture[Any]:
        operand = Operand(array)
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
            return bytes_of(joined)

        def finish() -> Any:
            result = operand.like_given(joined)
            return (result, counts) if return_counts else result

        call = Call(_parts.ALLGATHER_V, len(operand.bytes), operand.bytes, sizes=None)
        call.dtype, call.allocate = operand.dtype, allocate
        return self._start(call, finish)

    def broadcast_async(self, array: Any, root: int = 0, out: Any = None) -> AwaitableFuture[Any]:
        operand = Operand(array)
        root = check_index(root, "root")
        result, finish = operand.prepare_result(operand.array.shape, out)
        call = Call(_parts.BROADCAST, len(result), dtype=operand.dtype, root=root)
        if root == self.rank:
            call.source = operand.bytes
            result[...] = operand.bytes
        else:
            call.result, call.sizes = result, (len(result),)
        return self._start(call, finish)

    def barrier_async(self) -> AwaitableFuture[None]:
        return self._start(Call(_parts.BARRIER), lambda: None)

    def _start(self, call: Call, finish: Callable[[], Result]) -> AwaitableFuture[Result]:
        future: AwaitableFuture[Result] = AwaitableFuture()
        future.set_running_or_notify_cancel()  # the other ranks count on it
        self._session.start(call, functools.partial(future.settle, finish))
        self._track(future)
        return future

    def _track(self, future: Future[Any]) -> None:
        self._in_flight.add(future)
        future.add_done_callback(self._in_flight.discard)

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
