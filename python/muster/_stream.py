"""Exec calls over one long-lived stream, which is opened again after it breaks."""

import atexit
import itertools
import os
import queue
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

import grpc

from muster._channel import Channel
from muster._errors import FailedPreconditionError, MusterError, UnavailableError, error_for
from muster._exec import Request

_JOIN_SECONDS = 5


class Pending:
    """One request on its way, and then its outcome."""

    def __init__(self, stream: "_Stream", number: int, payload: bytes, timeout: float) -> None:
        self.number = number
        self.payload = payload
        self.sent_at = time.monotonic()
        self.settled_at = self.sent_at
        self._stream = stream
        self._timeout = timeout
        self._outcome: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def settle(self, outcome: Any) -> None:
        self.settled_at = time.monotonic()
        self._outcome.put(outcome)

    def wait(self) -> Any:
        """The ExecReply. Call it once; a reply that comes after it has given up is dropped."""
        left = self.sent_at + self._timeout - time.monotonic()
        try:
            outcome = self._outcome.get(timeout=max(left, 0))
        except queue.Empty:
            raise self._stream.channel.late_error(self._timeout) from None
        finally:
            self._stream.waiting.pop(self.number, None)
            self.payload = b""
        if isinstance(outcome, MusterError):
            raise outcome
        if outcome.error_code:
            raise error_for(outcome.error_code, outcome.error_message)
        return outcome


class _Stream:
    """One ExecStream call. gRPC's thread takes requests from the outbox, and ours hands out the
    replies. Both are daemons, and neither refers to the Connection, so that it can be collected."""

    def __init__(self, channel: Channel, method: str) -> None:
        self.channel = channel
        self.waiting: dict[int, Pending] = {}
        self._outbox: queue.SimpleQueue[Pending | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._failure: MusterError | None = None
        self._call = channel.start(method, self._requests(), None, "stream_stream")
        self.reader = threading.Thread(target=self._read, name="muster-exec", daemon=True)
        self.reader.start()

    @property
    def broken(self) -> bool:
        return self._failure is not None

    def send(self, pending: Pending) -> None:
        with self._lock:
            if self._failure is None:
                self.waiting[pending.number] = pending
                self._outbox.put(pending)
            else:
                pending.settle(self._failure)

    def finish(self) -> None:
        """Says that no more requests will come. Takes no lock, as the collector may call it."""
        self._outbox.put(None)

    def _requests(self) -> Iterator[bytes]:
        for pending in iter(self._outbox.get, None):
            payload, pending.payload = pending.payload, b""
            if payload:  # else its caller has given up
                yield payload

    def _read(self) -> None:
        failure: MusterError = UnavailableError(f"{self.channel.peer} ended the stream")
        try:
            for reply in self._call:
                if pending := self.waiting.pop(reply.id, None):
                    pending.settle(reply)
        except grpc.RpcError as error:
            failure = self.channel.explain(error, 0)
        with self._lock:
            self._failure = failure
        self.finish()
        for pending in self.waiting.copy().values():
            pending.settle(error_for(failure.code, failure.message))


class Connection:
    """A channel and its Exec stream. Safe from any thread."""

    def __init__(self, channel: Channel, service: str) -> None:
        self._channel = channel
        self._method = f"{service}/ExecStream"
        self._process = os.getpid()
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._stream: _Stream | None = None
        _CONNECTIONS.add(self)

    def __del__(self) -> None:
        if self._stream:
            self._stream.finish()

    @property
    def channel(self) -> Channel:
        if os.getpid() != self._process:
            raise FailedPreconditionError(
                "a connection does not survive fork(): start processes with the 'spawn' method, "
                "and connect in each"
            )
        return self._channel

    def send(self, request: Request, timeout: float) -> Pending:
        """Never waits for the peer."""
        channel = self.channel
        with self._lock:
            if self._stream is None or self._stream.broken:
                self._stream = _Stream(channel, self._method)
            stream, number = self._stream, next(self._numbers)
        pending = Pending(stream, number, request.serialize(number, timeout), timeout)
        stream.send(pending)
        return pending

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # gRPC would wait for threads that only the parent has
        self._channel.close()
        if self._stream:
            self._stream.reader.join(_JOIN_SECONDS)


_CONNECTIONS: weakref.WeakSet[Connection] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """gRPC can hang or abort if its threads are still at work when the interpreter goes."""
    for connection in list(_CONNECTIONS):
        connection.close()
