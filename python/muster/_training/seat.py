"""A trainer's place in a run, which a thread keeps alive and takes again after it is lost."""

import atexit
import contextlib
import logging
import queue
import random
import secrets
import threading
import time
from collections.abc import Callable, Generator
from typing import Any, TypeVar

import grpc
from grpc import StatusCode

from muster import _wire
from muster._channel import Channel
from muster._errors import DeadlineExceededError, MusterError, UnavailableError, anew, error_for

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
        self.watched: dict[Any, Deadline] = {}  # by gRPC's call

    @property
    def interval(self) -> float:
        """The seconds between heartbeats."""
        return float(self.terms.heartbeat_ms) / 1000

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


class Deadline:
    """Ends a call that has had no reply for `timeout` seconds. gRPC's own would also end a slow
    transfer, and a wait for a run that is paused."""

    def __init__(self, seat: "Seat", timeout: float, what: str) -> None:
        self._seat = seat
        self._timeout = timeout
        self._what = what
        self._since = time.monotonic()

    def replies(self, tenure: Tenure, call: Any) -> Generator[Any, None, None]:
        """Close it, to end the call."""
        try:
            self._seat.watch(tenure, call, self)
            for reply in call:
                tenure.note_answer()
                self._since = time.monotonic()
                yield reply
        except grpc.RpcError as error:
            if call.cancelled():
                awaited = self._seat.awaited
                raise self.error(awaited and f"the run awaits {awaited}") from None
            raise tenure.channel.explain(error, 0) from None
        finally:
            tenure.watched.pop(call, None)
            call.cancel()

    def left(self) -> float:
        return max(self._since, self._seat.run_paused_at) + self._timeout - time.monotonic()

    def error(self, cause: str) -> MusterError:
        late = f"{self._what} within {self._timeout:g} s"
        return DeadlineExceededError(f"{late}: {cause}" if cause else late)


class Seat:
    """Safe from any thread. `wish` has the fields of a JoinRunRequest, and `origin` is the channel
    beside which each connection is made. The thread that sends heartbeats also ends late calls."""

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
        self, action: Callable[[Tenure], Result], deadline: Deadline | None = None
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

    def watch(self, tenure: Tenure, call: Any, deadline: Deadline) -> None:
        """Cancels `call` at its deadline, unless it has left `tenure.watched` by then."""
        tenure.watched[call] = deadline
        if deadline.left() < tenure.interval:  # or else the next heartbeat is soon enough to look
            self._alarm.put(None)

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

    def _await_tenure(self, deadline: Deadline | None) -> Tenure:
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
        self._send_heartbeats(tenure, lambda: stream.done() or tenure.loss is not None)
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

    def _send_heartbeats(self, tenure: Tenure, is_over: Callable[[], bool]) -> None:
        """One also goes before a late call is ended, as the run may have paused since the last."""
        due = time.monotonic() + (0 if self.paused else tenure.interval)
        while not self._leaving and not is_over():
            deadlines = tenure.watched.copy().values()
            left = min([due - time.monotonic(), *(deadline.left() for deadline in deadlines)])
            if left > 0:
                self._doze(left)
                continue
            self._beat_or_lose(tenure)
            due = time.monotonic() + tenure.interval
            for call, deadline in tenure.watched.copy().items():
                if deadline.left() <= 0:
                    tenure.watched.pop(call, None)
                    call.cancel()

    def _beat_or_lose(self, tenure: Tenure) -> None:
        answered_at = tenure.answered_at
        try:
            self.beat(tenure)
        except MusterError as error:
            if tenure.answered_at == answered_at:  # or else it may have queued behind tensors
                tenure.loss = error

    def _sleep(self, seconds: float, is_over: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while not (self._leaving or is_over()) and (left := deadline - time.monotonic()) > 0:
            self._doze(left)

    def _doze(self, seconds: float) -> None:
        """Until then, or an alarm."""
        with contextlib.suppress(queue.Empty):
            self._alarm.get(timeout=seconds)


_SEATS: set[Seat] = set()


@atexit.register
def _close_all() -> None:
    """Leaves each run, and stops gRPC's threads before the interpreter goes."""
    for seat in list(_SEATS):
        seat.close()
