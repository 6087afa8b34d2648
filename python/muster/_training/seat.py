"""A trainer's place in a run, which a thread keeps alive and takes again after it is lost."""

import atexit
import contextlib
import logging
import queue
import random
import secrets
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import grpc
from grpc import StatusCode

from muster import _wire
from muster._channel import Channel
from muster._errors import DeadlineExceededError, MusterError, UnavailableError, anew, error_for

if TYPE_CHECKING:
    from muster._training.transfer import Deadline

Result = TypeVar("Result")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0
_VERDICT_SECONDS = 1.0
_CLOSING_SECONDS = 30  # gRPC may take 20 s to let go of a frozen peer
_PAUSED = _wire.enum("RunState", "RUN_STATE_PAUSED")

log = logging.getLogger("muster")


class Tenure:
    """One JoinRun stream, on a connection of its own."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.terms: Any = None  # the JoinRunReply
        self.answered_at: float | None = None  # when another call last had a reply
        self.loss: MusterError | None = None

    def note_answer(self) -> None:
        self.answered_at = time.monotonic()

    def call(self, method: str, /, **fields: Any) -> Any:
        """Makes a unary call from this seat."""
        timeout = self.terms.settings.heartbeat_timeout
        fields["seat"] = self.terms.seat
        call = self.channel.start(f"Coordinator/{method}", fields, timeout, "unary_unary")
        try:
            reply = self.channel.result(call, timeout)
        except DeadlineExceededError as error:  # as good as a lost connection
            raise UnavailableError(error.message) from None
        self.note_answer()
        return reply


class Seat:
    """Safe from any thread. `wish` has the fields of a JoinRunRequest, and `origin` is the channel
    beside which each connection is made."""

    def __init__(
        self, origin: Channel, wish: dict[str, Any], timeout: float, patience: float
    ) -> None:
        self.local_step = 0
        self.paused = False
        self.awaited = ""
        self.run_paused_at = 0.0  # when a heartbeat last found the run so
        self._origin = origin
        self._wish = {**wish, "client": secrets.randbelow(2**64 - 1) + 1}
        self._timeout = timeout
        self._patience = patience
        self._alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._leaving = False

        self._changed = threading.Condition()
        self._tenure = Tenure(origin.beside())
        self._last_loss: MusterError = UnavailableError("it has not joined yet")
        self._failure: MusterError | None = None

        self._keeper = threading.Thread(target=self._keep, name="muster-trainer", daemon=True)
        _SEATS.add(self)
        self._keeper.start()

    def attempt(
        self, action: Callable[[Tenure], Result], deadline: "Deadline | None" = None
    ) -> Result:
        """Does `action`, and again whenever the seat was lost under it."""
        self._origin.check_process()
        while True:
            tenure = self._await_tenure(deadline)
            try:
                return action(tenure)
            except MusterError as error:
                cut_short = error.code is StatusCode.CANCELLED and (tenure.loss or self._leaving)
                if error.code is not StatusCode.UNAVAILABLE and not cut_short:
                    raise
                tenure.loss = tenure.loss or error
                self._alarm.put(None)

    def beat(self, tenure: Tenure) -> None:
        """Sends a heartbeat, and waits for its answer."""
        reply = tenure.call("TrainerHeartbeat", local_step=self.local_step, paused=self.paused)
        self.awaited = reply.awaited
        if reply.state == _PAUSED:
            self.run_paused_at = time.monotonic()

    def abandon(self) -> None:
        """Leaves soon. Takes no lock, as the collector may call it."""
        self._leaving = True
        self._alarm.put(None)

    def close(self) -> None:
        if self._origin.is_inherited:
            return  # the seat is the parent's
        self.abandon()
        self._tenure.channel.close()
        self._keeper.join(_CLOSING_SECONDS)

    def _await_tenure(self, deadline: "Deadline | None") -> Tenure:
        with self._changed:
            is_settled = self._changed.wait_for(
                lambda: self._failure or (self._tenure.terms and not self._tenure.loss),
                deadline.left() if deadline else None,
            )
            if deadline and not is_settled:
                raise deadline.error((self._tenure.loss or self._last_loss).message)
            if self._failure:
                raise anew(self._failure)
            return self._tenure

    def _keep(self) -> None:
        failure = error_for(StatusCode.INTERNAL, "the trainer's thread has failed")
        try:
            failure = self._hold_tenures()
        finally:
            with self._changed:
                self._failure = failure
                self._changed.notify_all()
            self._tenure.channel.close()
            _SEATS.discard(self)

    def _hold_tenures(self) -> MusterError:
        """Returns why there will be no more."""
        failing_since, pause = time.monotonic(), _FIRST_PAUSE
        while not self._leaving:
            tenure = self._tenure
            tenure.loss = self._last_loss = loss = self._hold(tenure)
            if self._leaving:
                break
            if loss.code is not StatusCode.UNAVAILABLE:
                return loss
            if tenure.terms:
                log.warning("trainer %r joins again: %s", self._wish["name"], loss.message)
            if tenure.answered_at is not None:
                failing_since, pause = time.monotonic(), _FIRST_PAUSE
            if time.monotonic() - failing_since >= self._patience:
                return UnavailableError(f"{loss.message} (tried for {self._patience:g} s)")
            tenure.channel.close()
            self._sleep(pause * random.uniform(0.5, 1), lambda: False)
            pause = min(2 * pause, _LONGEST_PAUSE)
            self._tenure = Tenure(self._origin.beside())
        return error_for(StatusCode.CANCELLED, f"trainer {self._wish['name']!r} has been closed")

    def _hold(self, tenure: Tenure) -> MusterError:
        """Joins, sends heartbeats, and returns why that ended."""
        try:
            stream = self._join(tenure)
        except MusterError as error:
            return error
        stream.add_done_callback(lambda _: self._alarm.put(None))
        interval = 0 if self.paused else tenure.terms.heartbeat_ms / 1000
        while self._sleep(interval, lambda: stream.done() or tenure.loss is not None):
            self._beat_or_lose(tenure)
            interval = tenure.terms.heartbeat_ms / 1000
        # A call may hear that its seat is gone before the stream says why, and that may be final.
        self._sleep(_VERDICT_SECONDS, stream.done)
        if stream.done() and stream.code() is not StatusCode.OK:
            return tenure.channel.explain(stream, 0)
        stream.cancel()
        return tenure.loss or tenure.channel.ended_error()

    def _join(self, tenure: Tenure) -> Any:
        channel = tenure.channel
        stream = channel.start("Coordinator/JoinRun", self._wish, None, "unary_stream")
        timer = threading.Timer(min(self._timeout, self._patience), stream.cancel)
        timer.daemon = True
        timer.start()
        try:
            terms = next(stream, None)
        except grpc.RpcError as error:
            if not stream.cancelled():
                raise channel.explain(error, 0) from None
            terms = None
        finally:
            timer.cancel()
        if terms is None:
            raise UnavailableError(f"{channel.peer} did not answer a trainer that joined")
        self._wish["run"] = terms.settings.name  # it may not be the only one next time
        if self._wish.get("shard") is None:
            self._wish["former_shard"] = terms.shard
        with self._changed:
            tenure.terms = terms
            self._changed.notify_all()
        return stream

    def _beat_or_lose(self, tenure: Tenure) -> None:
        answered_at = tenure.answered_at
        try:
            self.beat(tenure)
        except MusterError as error:
            if tenure.answered_at == answered_at:  # or else it may have queued behind tensors
                tenure.loss = error

    def _sleep(self, seconds: float, is_over: Callable[[], bool]) -> bool:
        """False if it is cut short."""
        deadline = time.monotonic() + seconds
        while not self._leaving and not is_over():
            if (left := deadline - time.monotonic()) <= 0:
                return True
            with contextlib.suppress(queue.Empty):
                self._alarm.get(timeout=left)
        return False


_SEATS: set[Seat] = set()


@atexit.register
def _close_all() -> None:
    """Leaves each run, and stops gRPC's threads before the interpreter goes."""
    for seat in list(_SEATS):
        seat.close()
