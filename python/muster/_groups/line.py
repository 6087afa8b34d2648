"""A group's stream to the coordinator."""

import atexit
import pickle
import queue
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grpc
from grpc import StatusCode

from muster import _wire
from muster._channel import Channel
from muster._errors import MusterError, UnavailableError, anew, error_for
from muster._groups import terms
from muster._groups.calls import AwaitedCall, Call, CallFuture
from muster._groups.echo import Echo
from muster._groups.errors import MemberDiedError, read_failure
from muster._groups.mailbox import Mailbox, take_chunks

_JOIN_SECONDS = 5

_Request = _wire.message("GroupRequest")


def _death(box: Mailbox, message: str, exit_status: int = -1) -> MemberDiedError:
    error = MemberDiedError(message)
    error.rank, error.hostname, error.pid = box.rank, box.member.host_name, box.member.pid
    error.exit_status = None if exit_status < 0 else exit_status
    return error


def _settle(box: Mailbox, call: Call, succeeded: bool, body: bytearray) -> None:
    try:
        if not succeeded:
            raise read_failure(body, box.rank, box.member.host_name, box.member.pid)
        result = pickle.loads(body)
    except BaseException as error:
        call.set_exception(error.with_traceback(None))
    else:
        call.set_result(result)


class Line:
    """Safe from any thread. Takes `channel`. Its own thread prints the members' output and settles
    the calls, with no lock held; it does not refer to the group, so that can be collected."""

    def __init__(self, channel: Channel, settings: Any) -> None:
        self._channel = channel
        self._answers: queue.SimpleQueue[MusterError | None] = queue.SimpleQueue()
        self._echoes = {"output": Echo("stdout"), "errors": Echo("stderr")}
        self._callbacks = ThreadPoolExecutor(1, "muster-callbacks")
        self._lock = threading.Lock()
        self._boxes: dict[int, Mailbox] = {}  # by key, in the order of their ranks
        self._cut: MusterError | None = None
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._outbox.put(_Request(settings=settings).SerializeToString())
        requests = iter(self._outbox.get, None)
        self._stream = channel.start("Coordinator/RunGroup", requests, None, "stream_stream")
        self._reader = threading.Thread(target=self._read, name="muster-group", daemon=True)
        _LINES.add(self)
        self._reader.start()

    def abandon(self) -> None:
        """Has the members killed. Takes no lock, as the collector may call it."""
        self._outbox.put(None)

    def close(self) -> None:
        if self._channel.is_inherited:
            return  # the group is the parent's
        self._end(error_for(StatusCode.CANCELLED, "the group has been shut down"))
        self._stream.cancel()
        if threading.current_thread() is not self._reader:
            self._reader.join(_JOIN_SECONDS)

    def change(self, **wish: Any) -> list[Mailbox]:
        """One at a time. Returns the members after it. The coordinator bounds the wait, and pings
        bound its silence."""
        self._channel.check_process()
        self._outbox.put(_Request(**wish).SerializeToString())
        try:
            failure = self._cut or self._answers.get()
        except BaseException:
            self.close()  # no later change could tell its answer from this one's
            raise
        if failure:
            raise anew(failure)
        return list(self._boxes.values())

    def post(self, boxes: Iterable[Mailbox], frames: memoryview) -> None:
        """Sends frames that have no answer."""
        with self._lock:
            for box in boxes:
                if not box.end:
                    box.letters.append((frames, False))
            self._send()

    def _begin(self, boxes: Sequence[Mailbox], frame: memoryview, calls: Sequence[Call]) -> None:
        self._channel.check_process()
        with self._lock:
            for box, call in zip(boxes, calls, strict=True):
                if box.end:
                    call.set_exception(anew(box.end))
                else:
                    box.letters.append((frame, True))
                    box.calls.append(call)
            self._send()

    def call_async(self, boxes: Sequence[Mailbox], frame: memoryview) -> list[Future[Any]]:
        futures: list[Future[Any]] = [CallFuture(self._callbacks) for _ in boxes]
        self._begin(boxes, frame, futures)
        return futures

    def call(self, boxes: Sequence[Mailbox], frame: memoryview) -> list[Any]:
        """Their results, or the first failure as soon as there is one."""
        calls = AwaitedCall.several(len(boxes))
        self._begin(boxes, frame, calls)
        return AwaitedCall.results(calls)

    def _send(self) -> None:
        for keys, data in take_chunks(self._boxes.values()):
            request = _Request()
            request.input.keys.extend(keys)
            request.input.data = bytes(data)
            self._outbox.put(request.SerializeToString())

    def _close_box(self, box: Mailbox, reason: MusterError) -> None:
        with self._lock:
            orphans = box.close(reason)
            self._send()  # to those that waited for it
        for call in orphans:
            call.set_exception(anew(reason))

    def _end(self, reason: MusterError) -> None:
        with self._lock:
            self._cut = reason = self._cut or reason
            boxes = list(self._boxes.values())
        for box in boxes:
            self._close_box(box, reason)
        self._answers.put(reason)

    def _take_roll(self, roll: Any) -> None:
        with self._lock:
            old = self._boxes
            self._boxes = {
                m.key: old.pop(m.key) if m.key in old else Mailbox(m) for m in roll.members
            }
            for rank, box in enumerate(self._boxes.values()):
                box.rank = rank
        for box in old.values():
            self._close_box(box, error_for(StatusCode.CANCELLED, "the worker has been removed"))
        self._answers.put(
            error_for(roll.error_code, roll.error_message) if roll.error_code else None
        )

    def _take_answers(self, box: Mailbox, data: bytes) -> None:
        answers: list[tuple[Call, bool, bytearray]] = []
        try:
            with self._lock:
                answers.extend(() if box.end else box.receive(data))
        except ValueError as error:
            where = f"rank {box.rank} (pid {box.member.pid} on {box.member.host_name})"
            self._close_box(box, _death(box, f"{where}: {error}"))
        for answer in answers:
            _settle(box, *answer)

    def _take_report(self, report: Any) -> None:
        news, box = report.WhichOneof("news"), self._boxes.get(report.key)
        if box and news == "channel":
            self._take_answers(box, report.channel)
        elif news in self._echoes:
            self._echoes[news].write(report.rank, getattr(report, news))
        elif box and news == "taken":
            with self._lock:
                box.untaken -= report.taken
                if box.letters:
                    self._send()
        elif box and news == "end":
            self._close_box(box, _death(box, report.end.message, report.end.exit_status))

    def _read(self) -> None:
        reason: MusterError = UnavailableError("it said no more")
        try:
            for event in self._stream:
                news = event.WhichOneof("news")
                if news == "report":
                    self._take_report(event.report)
                elif news == "roll":
                    self._take_roll(event.roll)
                elif news == "shortfall":
                    terms.say_waiting(event.shortfall)
        except grpc.RpcError as error:
            reason = self._channel.explain(error, 0)
        finally:
            if isinstance(reason, UnavailableError):
                reason = UnavailableError(f"the group has lost the coordinator: {reason.message}")
            self._end(reason)
            self._outbox.put(None)
            self._channel.close()
            for echo in self._echoes.values():
                echo.finish()
            _LINES.discard(self)


_LINES: set[Line] = set()


@atexit.register
def _close_all() -> None:
    """gRPC can hang or abort if its threads are still at work when the interpreter goes."""
    for line in list(_LINES):
        line.close()
