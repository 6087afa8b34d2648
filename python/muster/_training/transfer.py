"""One try at a pull or a push, part by part."""

import contextlib
import itertools
import queue
from collections.abc import Iterator, Sequence
from typing import Any

from muster import _wire
from muster._training.layout import Bytes
from muster._training.seat import Deadline, Tenure

_PushRequest = _wire.message("PushRequest")
_PUSH_DATA = _PushRequest.DESCRIPTOR.fields_by_name["data"].number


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
