"""One try at a pull or a push, part by part."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import grpc

from muster import _wire
from muster._errors import DeadlineExceededError, MusterError
from muster._training.layout import Bytes
from muster._training.seat import Seat, Tenure

_PushRequest = _wire.message("PushRequest")
_PUSH_DATA = _PushRequest.DESCRIPTOR.fields_by_name["data"].number


class Deadline:
    """Ends a call that has had no reply for `timeout` seconds. gRPC's own would also end a slow
    transfer, and a wait for a run that is paused."""

    def __init__(self, seat: Seat, timeout: float, what: str) -> None:
        self._seat = seat
        self._timeout = timeout
        self._what = what
        self._since = time.monotonic()

    def replies(self, tenure: Tenure, call: Any) -> Generator[Any, None, None]:
        """Close it, to end the call."""
        over = threading.Event()
        threading.Thread(
            target=self._watch, args=(tenure, call, over), name="muster-deadline", daemon=True
        ).start()
        try:
            for reply in call:
                tenure.note_answer()
                self._since = time.monotonic()
                yield reply
        except grpc.RpcError as error:
            raise self._error() if call.cancelled() else tenure.channel.explain(error, 0) from None
        finally:
            over.set()
            call.cancel()

    def left(self) -> float:
        return max(self._since, self._seat.run_paused_at) + self._timeout - time.monotonic()

    def _watch(self, tenure: Tenure, call: Any, over: threading.Event) -> None:
        while not over.wait(self.left()):
            if self.left() <= 0:
                with contextlib.suppress(MusterError):
                    self._seat.beat(tenure)  # the run may have paused since the last
            if self.left() <= 0:
                call.cancel()
                return

    def _error(self) -> MusterError:
        return self.error(self._seat.awaited and f"the run awaits {self._seat.awaited}")

    def error(self, cause: str) -> MusterError:
        late = f"{self._what} within {self._timeout:g} s"
        return DeadlineExceededError(f"{late}: {cause}" if cause else late)


class Pull:
    """Waits for the `assignment`, after which `read_into` takes the weights."""

    def __init__(self, tenure: Tenure, lineage: int, deadline: Deadline) -> None:
        fields = {"seat": tenure.terms.seat, "lineage": lineage}
        call = tenure.channel.start("Coordinator/Pull", fields, None, "unary_stream")
        self._channel = tenure.channel
        self._replies = deadline.replies(tenure, call)
        self._first: Any = next(self._replies, None)
        if self._first is None:
            raise tenure.channel.ended_error()
        self.assignment: Any = self._first.assignment

    def read_into(self, parts: Sequence[Bytes]) -> None:
        count = 0
        for reply in itertools.chain([self._first], self._replies):
            data = reply.data
            if reply.part != count or count == len(parts) or len(data) != len(parts[count]):
                raise self._channel.bad_reply_error(f"part {reply.part} does not fit the model")
            parts[count].data[:] = data
            count += 1
        if count < len(parts):
            raise self._channel.ended_error()

    def close(self) -> None:
        self._replies.close()


class Push:
    """Has the same id and header however often it is sent."""

    def __init__(self, number: int, header: Any, parts: Sequence[Bytes], window: int) -> None:
        self._number = number
        self._header = header
        self._parts = parts
        self._window = max(window, 1)

    def _requests(self, seat: int, permits: queue.SimpleQueue[bool]) -> Iterator[bytes]:
        for index, data in enumerate(self._parts):
            if index >= self._window and not permits.get():
                return
            header = None if index else self._header
            head = _PushRequest(seat=seat, id=self._number, part=index, header=header)
            prefix = _wire.field_prefix(_PUSH_DATA, len(data))
            yield b"".join((head.SerializeToString(), prefix, data.data))
        while permits.get():  # the stream stays open for the replies
            pass

    def send(self, tenure: Tenure, deadline: Deadline) -> None:
        """Returns once it has counted."""
        permits: queue.SimpleQueue[bool] = queue.SimpleQueue()
        requests = self._requests(tenure.terms.seat, permits)
        call = tenure.channel.start("Coordinator/PushStream", requests, None, "stream_stream")
        try:
            with contextlib.closing(deadline.replies(tenure, call)) as replies:
                for reply in replies:
                    if reply.counted:
                        return
                    permits.put(True)
        finally:
            permits.put(False)
        raise tenure.channel.ended_error()
