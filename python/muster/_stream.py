"""Exec calls over one long-lived stream, which is opened again after it breaks."""

import atexit
import itertools
import queue
import threading
import time
import weakref
from typing import Any

import grpc

from muster._channel import Channel
from muster._errors import (
    DeadlineExceededError,
    MusterError,
    UnavailableError,
    anew,
    error_for,
)
from muster._exec import Request, serialize_cancel

_JOIN_SECONDS = 5
_RECONNECT_SECONDS = 20
_RETRY_SECONDS = 0.1


class Pending:
    """One request on its way, and then its outcome."""

    stream: "_Stream"  # set by the one that takes it

    def __init__(self, number: int, payload: bytes, timeout: float) -> None:
        self.number = number
        self.payload = payload
        self.sent_at = time.monotonic()
        self.settled_at = self.sent_at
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
            raise self.stream.late_error(self._timeout) from None
        finally:
            unanswered = self.stream.waiting.pop(self.number, None)
            self.payload = b""
            if unanswered:
                self.stream.cancel(self.number)
        if isinstance(outcome, MusterError):
            raise outcome
        if outcome.error_code:
            raise error_for(outcome.error_code, outcome.error_message)
        return outcome


class _Stream:
    """An ExecStream call, and its successor if the connection is cut. gRPC's thread takes requests
    from the outbox, and ours hands out the replies. Both are daemons, and neither refers to the
    Connection, so that it can be collected."""

    def __init__(self, channel: Channel, method: str, first: Pending) -> None:
        first.stream = self
        self.channel = channel
        self.waiting = {first.number: first}
        self._method = method
        self._lock = threading.Lock()
        self._broken = False
        self._finished = False
        self._second_try = False  # this call replaced one that failed, and has had no reply yet
        self._absence: MusterError | None = None  # why the peer cannot be reached, while so
        self._open()
        self.reader = threading.Thread(target=self._read, name="muster-exec", daemon=True)
        self.reader.start()

    def _open(self) -> None:
        self._outbox: queue.SimpleQueue[Pending | None] = queue.SimpleQueue()
        for pending in self.waiting.copy().values():
            self._outbox.put(pending)
        if self._finished:
            self._outbox.put(None)
        # A request has no payload once its caller has given up.
        payloads = filter(None, (pending.payload for pending in iter(self._outbox.get, None)))
        self._call = self.channel.start(self._method, payloads, None, "stream_stream")

    def take(self, pending: Pending) -> bool:
        """False if the stream has broken."""
        with self._lock:
            if not self._broken:
                pending.stream = self
                self.waiting[pending.number] = pending
                self._outbox.put(pending)
            return not self._broken

    def cancel(self, number: int) -> None:
        self._outbox.put(Pending(number, serialize_cancel(number), 0))

    def late_error(self, waited: float) -> MusterError:
        absence = self._absence
        return anew(absence) if absence else self.channel.late_error(waited)

    def finish(self) -> None:
        """Says that no more requests will come. Takes no lock, as the collector may call it."""
        self._finished = True
        self._outbox.put(None)

    def _hand_out_replies(self) -> MusterError:
        """Returns why the call ended."""
        try:
            for reply in self._call:
                self._second_try = False
                if pending := self.waiting.pop(reply.id, None):
                    pending.settle(reply)
        except grpc.RpcError as error:
            return self.channel.explain(error, 0)
        return self.channel.ended_error()

    def _give_up(self, failure: MusterError) -> bool:
        """A connection may have died long before it was used again. Exec changes nothing, so what
        is waiting gets a second try, and on a patient channel as many as its time allows."""
        with self._lock:
            tired = self._second_try and not self.channel.patient
            self._broken = tired or not isinstance(failure, UnavailableError) or not self.waiting
            if self._broken:
                return True
        if self._second_try:
            time.sleep(_RETRY_SECONDS)
        self._second_try = True
        return False

    def _reopen(self) -> MusterError | None:
        try:
            self.channel.wake(_RECONNECT_SECONDS, patient=False)
            with self._lock:
                self._outbox.put(None)
                self._open()
        except DeadlineExceededError as error:
            self._absence = UnavailableError(error.message)
        except MusterError as error:
            self._absence = error
        else:
            self._absence = None
        return self._absence

    def _read(self) -> None:
        failure = self._hand_out_replies()
        while not self._give_up(failure):
            failure = self._reopen() or self._hand_out_replies()
        self.finish()
        for pending in self.waiting.copy().values():
            pending.settle(anew(failure))


class Connection:
    """A channel and its Exec stream. Safe from any thread."""

    def __init__(self, channel: Channel, service: str) -> None:
        self._channel = channel
        self._method = f"{service}/ExecStream"
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._stream: _Stream | None = None
        _CONNECTIONS.add(self)

    def __del__(self) -> None:
        if self._stream:
            self._stream.finish()

    @property
    def channel(self) -> Channel:
        self._channel.check_process()
        return self._channel

    def send(self, request: Request, timeout: float) -> Pending:
        """Never waits for the peer."""
        channel = self.channel
        with self._lock:
            number = next(self._numbers)
        pending = Pending(number, request.serialize(number, timeout), timeout)
        with self._lock:
            if not (self._stream and self._stream.take(pending)):
                self._stream = _Stream(channel, self._method, pending)
        return pending

    def close(self) -> None:
        self._channel.close()
        if self._stream:
            self._stream.reader.join(_JOIN_SECONDS)


_CONNECTIONS: weakref.WeakSet[Connection] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """gRPC can hang or abort if its threads are still at work when the interpreter goes."""
    for connection in list(_CONNECTIONS):
        connection.close()
