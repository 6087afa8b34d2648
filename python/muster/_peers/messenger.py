"""One rank's sends and receives: their start, their deadlines, and the end of it all."""

import atexit
import contextlib
import functools
import queue
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from grpc import StatusCode

from muster._channel import Channel
from muster._errors import (
    DeadlineExceededError,
    MusterError,
    UnauthenticatedError,
    anew,
    current_error,
    describe_failure,
    error_for,
)
from muster._futures import AwaitableFuture
from muster._peers.inbox import Inbox
from muster._peers.link import Link
from muster._peers.passport import Passport
from muster._peers.transfers import Desk, Transfer
from muster._peers.wires import Wires, spawn

_SOONEST_LOOK, _LATEST_LOOK = 0.05, 1.0  # seconds from one look at the deadlines to the next
_COURTESY_SECONDS = 0.25  # for goodbyes on which no message depends


class Messenger:
    """Safe from any thread. It takes `channel`, which leads to the coordinator."""

    def __init__(self, channel: Channel, job: str, rank: int, circle: str, timeout: float) -> None:
        self._channel = channel
        self._desk = Desk()
        self._inbox = Inbox(lambda source, cost: self._links[source].refund(cost))
        self._links: dict[int, Link] = {}
        self._retired = threading.Condition(self._desk.lock)
        self._closed: MusterError | None = None
        self._loss: MusterError | None = None
        self._abandoned = False
        self._closing = threading.RLock()
        self._stop = threading.Event()
        self._alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._next_look = 0.0
        try:
            self._passport = Passport(channel, job, rank, circle, timeout)
            self._wires = Wires(self._desk, self._passport, self._link_to, self._retire)
        except BaseException:
            channel.close()
            raise
        _OPEN.add(self)
        spawn(self._passport.attend, self._wires.port, self._stop, self._hear_news)
        spawn(self._keep_time)

    def _link_to(self, rank: int) -> Link:
        if rank not in self._links:
            if self._closed:
                raise anew(self._closed)
            self._links[rank] = Link(self._desk, self._inbox, rank)
        return self._links[rank]

    def _reach(self, rank: int) -> Link:
        is_new = rank not in self._links
        link = self._link_to(rank)
        link.needed_at = time.monotonic()
        if is_new:
            spawn(self._wires.dial, link)
        return link

    def _retire(self, link: Link, reason: MusterError) -> None:
        if (
            link.promised or link.broke_promise or (link.is_owing and self._closed)
        ) and not link.gone:
            self._loss = link.refusal or reason
        link.gone = True
        link.end(reason)
        self._retired.notify_all()

    def _hear_news(self, refusal: MusterError | None) -> None:
        with self._desk.locked():
            for link in self._links.values():
                if refusal:
                    self._retire(link, refusal)
                elif link.peer_id in self._passport.revoked:
                    cause = f"the credential of client {link.peer_id} was revoked"
                    self._retire(link, UnauthenticatedError(f"lost rank {link.rank}: {cause}"))

    def start(
        self,
        peer: int | None,
        tag: int,
        mask: int | None,
        buffer: memoryview | None,
        timeout: float | None,
        finish: Callable[[Transfer], Any],
    ) -> AwaitableFuture[Any]:
        """A receive, or with no `mask` a send."""
        self._channel.check_process()
        timeout = timeout or self._passport.terms.timeout_seconds
        transfer = Transfer(peer, tag, buffer, timeout, time.monotonic() + timeout, finish, mask)
        transfer.future.add_done_callback(functools.partial(self._hear_cancel, transfer))
        with self._desk.locked():
            if self._closed:
                raise anew(self._closed)
            self._desk.in_flight[transfer] = None
            self._begin(transfer)
            if transfer.deadline < self._next_look:
                self._next_look = transfer.deadline
                self._alarm.put(None)
        return transfer.future

    def _begin(self, transfer: Transfer) -> None:
        if transfer.mask is not None and (arrival := self._inbox.take(transfer)):
            transfer.commit()
            self._links[arrival.source].deliver(arrival, transfer)
            return
        link = None if transfer.peer is None else self._reach(transfer.peer)
        if link and link.refusal:
            self._desk.end(transfer, link.refusal)
        elif link and transfer.mask is None:
            transfer.size = len(transfer.buffer or b"")
            link.send(transfer)
        else:
            self._inbox.receives[transfer] = None

    def _stop_early(self, transfer: Transfer, failure: MusterError | None) -> None:
        self._inbox.receives.pop(transfer, None)
        if transfer.peer in self._links:
            self._links[transfer.peer].forget(transfer)
        self._desk.end(transfer, failure)

    def _hear_cancel(self, transfer: Transfer, future: Future[Any]) -> None:
        if future.cancelled():
            with self._desk.locked():
                self._stop_early(transfer, None)

    def _keep_time(self) -> None:
        while not self._stop.is_set():
            with self._desk.locked():
                if (now := time.monotonic()) >= self._next_look:
                    self._look(now)
            if self._abandoned and not self._desk.in_flight:
                self.close()
            with contextlib.suppress(queue.Empty):
                self._alarm.get(timeout=max(self._next_look - time.monotonic(), 0))

    def _look(self, now: float) -> None:
        for transfer in [each for each in self._desk.in_flight if each.deadline <= now]:
            self._stop_early(transfer, self._late(transfer))
        for link in [each for each in self._links.values() if not each.gone]:
            self._inspect(link, now)
        due = min([now + _LATEST_LOOK, *(each.deadline for each in self._desk.in_flight)])
        self._next_look = max(due, now + _SOONEST_LOOK)

    def _inspect(self, link: Link, now: float) -> None:
        """A dial that nothing needs any more is given up, and a later transfer starts another."""
        terms = self._passport.terms
        if link.peer_id and time.time() >= link.expires:
            cause = f"the credential of client {link.peer_id} has expired"
            self._retire(link, UnauthenticatedError(f"lost rank {link.rank}: {cause}"))
        elif not link.peer_id and now >= link.needed_at + terms.timeout_seconds:
            if any(transfer.peer == link.rank for transfer in self._desk.in_flight):
                return
            late = f"rank {link.rank} of job {terms.job!r} did not connect"
            late += f" within {terms.timeout_seconds} s: {link.trouble}"
            self._retire(link, DeadlineExceededError(late))
            del self._links[link.rank]

    def _late(self, transfer: Transfer) -> MusterError:
        who = "no rank has" if transfer.peer is None else f"rank {transfer.peer} has not"
        verb = "received the" if transfer.mask is None else "sent a"
        text = f"{who} {verb} message with tag {transfer.tag} within {transfer.timeout:g} s"
        if transfer.peer is not None and not (link := self._links[transfer.peer]).peer_id:
            text += f": {link.trouble}"
        return DeadlineExceededError(text)

    def abandon(self) -> None:
        """Closes it once nothing is in flight. Takes no lock, as the collector may call it."""
        self._abandoned = True
        self._alarm.put(None)

    def close(self, failed: bool = False) -> None:
        """Unless this rank has `failed`, first waits up to the job's timeout for peers to take what
        was sent, and warns if one has not."""
        if self._channel.is_inherited:
            return  # the rank is the parent's
        with self._closing:  # a second caller waits, or the process might exit under the first
            if not self._closed:
                self._close(failed)

    def _close(self, failed: bool) -> None:
        with self._desk.locked():
            self._closed = closed = error_for(StatusCode.CANCELLED, "the communicator is closed")
            for transfer in [each for each in self._desk.in_flight if each.mask is not None]:
                self._stop_early(transfer, closed)
        try:
            if not failed:
                self._linger()
        finally:
            with self._desk.locked():
                for link in self._links.values():
                    self._retire(link, closed)
            self._stop.set()
            self._alarm.put(None)
            self._channel.close()
            self._wires.close()
            _OPEN.discard(self)

    def _linger(self) -> None:
        links, patience = self._links.values(), self._passport.terms.timeout_seconds
        with self._desk.locked():
            for link in links:
                link.begin_closing()
            self._retired.wait_for(
                lambda: all(link.gone or not link.is_owing for link in links), patience
            )
            self._retired.wait_for(
                lambda: all(link.gone or not link.peer_id for link in links), _COURTESY_SECONDS
            )
            owed = [link.rank for link in links if link.is_owing and not link.gone]
        cause = f"rank {owed[0]} has not taken it within {patience} s" if owed else self._loss
        if cause:
            warnings.warn(f"a message may not have been delivered: {cause}", RuntimeWarning, 5)


_OPEN: set[Messenger] = set()


@atexit.register
def _close_all() -> None:
    for messenger in _OPEN.copy():
        messenger.close(failed=bool(describe_failure(current_error())))
