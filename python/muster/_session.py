"""One rank's streams to the servers of its session, which are opened again after they break."""

import atexit
import queue
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc
import numpy as np
from google.protobuf.message import DecodeError
from grpc import StatusCode

from muster import _wire
from muster._channel import Channel
from muster._errors import MusterError, UnavailableError, anew, error_for
from muster._parts import COORDINATOR, Call, Part, Schedule

_DEFAULT_JOB_TIMEOUT = 300
_GRACE_SECONDS = 5  # the server's own verdict names the missing rank, so it should come first
_LEAVING_SECONDS = 1.0
_CLOSING_SECONDS = 30  # gRPC may take 20 s to let go of a frozen peer
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_ACKNOWLEDGE_BYTES = 64 << 10
_REASON_BYTES = 400

_Request = _wire.message("CollectiveRequest")
_Reply = _wire.message("CollectiveReply")
_REQUEST_DATA = _Request.DESCRIPTOR.fields_by_name["data"].number
_REPLY_DATA = _Reply.DESCRIPTOR.fields_by_name["data"].number

# Is told once how a call ended: with None, or with its failure.
Settle = Callable[[MusterError | None], None]
# Holds parts, and the fields of requests that have no reply. None ends it.
_Outbox = queue.SimpleQueue[Part | dict[str, Any] | None]


class _Link:
    """The way to one server. `outbox` is None while there is no stream."""

    def __init__(self, server: int, channel: Channel, ticket: bytes) -> None:
        self.server = server
        self.channel = channel
        self.ticket = ticket
        service = "Coordinator" if server == COORDINATOR else "Worker"
        self.method = f"{service}/CollectiveStream"
        self.outbox: _Outbox | None = None
        self.needed = threading.Event()
        self.failing_since: float | None = None
        self.reader: threading.Thread


class Session:
    """Safe from any thread. Takes `channel`.

    For each link, gRPC's thread serializes the requests and ours reads the replies. One more keeps
    the time, and closes the links at the end. A call is settled on one of ours, with no lock held.
    """

    def __init__(self, channel: Channel, terms: Any, rank: int) -> None:
        self._schedule = Schedule(terms, rank)
        self._coordinator = channel
        self._timeout: int = terms.settings.timeout_seconds or _DEFAULT_JOB_TIMEOUT
        self._job: str = terms.settings.name
        self._rank = rank
        self._client = secrets.randbelow(2**64 - 1) + 1
        self._alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._ended = threading.Event()
        self._abandoned = False

        self._lock = threading.Lock()
        self._id = 0
        self._ticket = b""
        self._reducers: list[Any] = []
        self._links: dict[int, _Link] = {}
        self._calls: dict[Call, Settle] = {}
        self._silent_since = 0.0
        self.failure: MusterError | None = None

        self._watcher = threading.Thread(target=self._watch, name="muster-session", daemon=True)
        _SESSIONS.add(self)
        self._watcher.start()

    def start(self, call: Call, settle: Settle) -> None:
        """Never waits for a peer."""
        self._coordinator.check_process()
        with self._lock:
            if self.failure is not None:
                raise anew(self.failure)
            if not self._calls:
                self._silent_since = time.monotonic()
            self._calls[call] = settle
            self._schedule.add(call)
            self._send_released()

    def close(self, reason: str = "", patience: float = 2 * _LEAVING_SECONDS) -> None:
        """The other ranks are told a `reason` as a failure. After `patience` seconds the links are
        left to close on their own."""
        if self._coordinator.is_inherited:
            return  # the rank is the parent's
        message = f"the communicator of job {self._job!r} has been closed"
        self._end(
            error_for(StatusCode.CANCELLED, f"{message}: {reason}" if reason else message), reason
        )
        if threading.current_thread() is not self._watcher:
            self._watcher.join(patience)

    def abandon(self) -> None:
        """Closes it once no call is in flight. Takes no lock, as the collector may call it."""
        self._abandoned = True
        self._alarm.put(None)

    def _fail(self, failure: MusterError) -> None:
        self._end(failure, failure.message)

    def _end(self, failure: MusterError, reason: str) -> None:
        reason = reason.encode(errors="replace")[:_REASON_BYTES].decode(errors="ignore")
        with self._lock:
            if self.failure is not None:
                return
            self.failure = failure
            calls, self._calls = self._calls, {}
            self._ended.set()
            for link in self._links.values():
                link.needed.set()
                if link.outbox is not None:
                    link.outbox.put({"leaving": True, "reason": reason})
                    link.outbox.put(None)
        self._alarm.put(None)
        for settle in calls.values():
            settle(failure)

    def _send_released(self) -> None:
        for part in self._schedule.release():
            link = self._links.get(part.server) or self._add_link(part.server)
            if link.outbox is None:
                link.needed.set()
            else:
                link.outbox.put(part)

    def _add_link(self, server: int) -> _Link:
        if server == COORDINATOR:
            link = _Link(server, self._coordinator, b"")
        else:
            worker = self._reducers[server]
            channel = self._coordinator.beside(worker.address, worker.worker_id)
            link = _Link(server, channel, self._ticket)
        link.reader = threading.Thread(
            target=self._keep_open, args=(link,), name="muster-collective", daemon=True
        )
        link.reader.start()
        self._links[server] = link
        return link

    def _keep_open(self, link: _Link) -> None:
        """Keeps a stream for as long as any part lacks a reply. An idle one may stay broken."""
        pause = _FIRST_PAUSE
        while link.needed.wait() and (outbox := self._refill(link)):
            failure = self._converse(link, outbox)
            with self._lock:
                link.outbox = None
                outbox.put(None)
                if self.failure is not None:
                    return
                idle = self._schedule.is_idle(link.server)
                if idle:
                    link.needed.clear()
            if failure.code is not StatusCode.UNAVAILABLE:
                self._fail(failure)
            elif not idle:
                if link.failing_since is None:
                    link.failing_since, pause = time.monotonic(), _FIRST_PAUSE
                if time.monotonic() - link.failing_since >= self._timeout:
                    self._fail(self._gave_up(link, failure))
                self._ended.wait(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_PAUSE)
            if self._ended.is_set():
                return

    def _gave_up(self, link: _Link, failure: MusterError) -> MusterError:
        peer = link.channel.peer
        cause = failure.message if peer in failure.message else f"{peer}: {failure.message}"
        return UnavailableError(f"{cause} (tried for {self._timeout} s)")

    def _refill(self, link: _Link) -> _Outbox | None:
        """An outbox for a new stream, with all that has no reply. None after the end."""
        with self._lock:
            if self.failure is not None:
                return None
            link.outbox = queue.SimpleQueue()
            for part in self._schedule.unanswered(link.server):
                link.outbox.put(part)
            return link.outbox

    def _converse(self, link: _Link, outbox: _Outbox) -> MusterError:
        """Runs one stream, and returns why it ended."""
        channel = link.channel
        try:
            stream: Any = channel.core.stream_stream(_wire.Method(link.method).path)
            for reply in stream(self._requests(link, outbox), metadata=channel.metadata):
                self._receive(link, reply)
        except grpc.RpcError as error:
            return channel.explain(error, 0)
        except ValueError:  # gRPC's word for a closed channel
            return channel.closed_error()
        return channel.ended_error()

    def _requests(self, link: _Link, outbox: _Outbox) -> Iterator[bytes]:
        while (item := outbox.get()) is not None:
            if not isinstance(item, Part):
                yield self._serialize(link, **item)
                continue
            call, (sequence, number) = item.call, item.position
            head = self._serialize(
                link,
                sequence=sequence,
                part=number,
                method=call.method,
                size=call.size,
                dtype=call.dtype,
                operation=call.operation,
                root=call.root,
            )
            prefix = _wire.field_prefix(_REQUEST_DATA, len(item.data))
            request = b"".join((head, prefix, item.data.data))
            # Asked after the copy: in either case the bytes may have changed under it.
            if not item.answered and self.failure is None:
                yield request
            item = call = request = None  # type: ignore[assignment]  # not to be held while idle

    def _serialize(self, link: _Link, **fields: Any) -> bytes:
        with self._lock:
            sequence, part = self._schedule.acknowledge(link.server)
            session = self._id
        request: bytes = _Request(
            job=self._job,
            rank=self._rank,
            client=self._client,
            session=session,
            acknowledged_sequence=sequence,
            acknowledged_part=part,
            ticket=link.ticket,
            **fields,
        ).SerializeToString()
        return request

    def _receive(self, link: _Link, message: bytes) -> None:
        try:
            rest, data = _wire.split_field(message, _REPLY_DATA)
            settle = self._accept(link, _Reply.FromString(rest), data)
        except MusterError as error:
            self._fail(error)
        except (ValueError, DecodeError) as error:
            self._fail(link.channel.bad_reply_error(error))
        else:
            if settle is not None:
                settle(None)

    def _accept(self, link: _Link, reply: Any, data: memoryview) -> Settle | None:
        """Returns what settles the call that `reply` completes."""
        schedule, server = self._schedule, link.server
        with self._lock:
            if self.failure is not None:
                return None
            self._silent_since, link.failing_since = time.monotonic(), None
            if not self._id:
                self._id, self._ticket = reply.session, reply.ticket
                self._reducers = list(_wire.message("Reducers").FromString(reply.reducers).workers)
                schedule.reducer_count = len(self._reducers)
            position = (reply.sequence, reply.part)
            call = schedule.answer(server, position, np.frombuffer(data, np.uint8), reply.sizes)
            self._send_released()
            held = schedule.unacknowledged_bytes(server)
            if link.outbox is not None and schedule.is_idle(server) and held > _ACKNOWLEDGE_BYTES:
                link.outbox.put({})
            return None if call is None else self._calls.pop(call)

    def _watch(self) -> None:
        """No call has to wake this thread, as a new one's deadline is beyond its longest sleep."""
        patience = self._timeout + _GRACE_SECONDS
        while not self._ended.is_set():
            with self._lock:
                busy = bool(self._calls)
                left = self._silent_since + patience - time.monotonic() if busy else patience
                awaited = self._links.get(self._schedule.oldest_server())
            if left <= 0:
                self._fail((awaited.channel if awaited else self._coordinator).late_error(patience))
            elif self._abandoned and not busy:
                self.close()
            else:
                try:
                    self._alarm.get(timeout=min(left, 1) if self._abandoned else left)
                except queue.Empty:
                    continue
        self._close_links()

    def _close_links(self) -> None:
        # A server ends the stream once it has read that this rank leaves.
        deadline = time.monotonic() + _LEAVING_SECONDS
        for link in self._links.values():
            link.reader.join(max(deadline - time.monotonic(), 0))
        for channel in {self._coordinator, *(link.channel for link in self._links.values())}:
            channel.close()
        for link in self._links.values():
            link.reader.join(_LEAVING_SECONDS)
        _SESSIONS.discard(self)


_SESSIONS: set[Session] = set()


@atexit.register
def _close_all() -> None:
    """Tells the other ranks, and stops gRPC's threads before the interpreter goes."""
    for session in list(_SESSIONS):
        session.close()
    for session in list(_SESSIONS):
        session.close(patience=_CLOSING_SECONDS)
