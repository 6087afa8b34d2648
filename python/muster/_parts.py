"""How a rank cuts its calls into parts, and which may be sent when: JobTerms' rules, with no I/O
and no clock."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from grpc import StatusCode
from numpy.typing import NDArray

from muster import _wire
from muster._errors import error_for

ALLREDUCE, ALLGATHER, ALLGATHER_V, BROADCAST, BARRIER = (
    _wire.enum("Collective", f"COLLECTIVE_{name}")
    for name in ("ALLREDUCE", "ALLGATHER", "ALLGATHER_V", "BROADCAST", "BARRIER")
)

# Servers are numbered: the session's reducers from 0, and the coordinator thus.
COORDINATOR = -1

Bytes = NDArray[np.uint8]
Position = tuple[int, int]  # a call's sequence number, and a part of that call

NO_BYTES: Bytes = np.empty(0, np.uint8)


@dataclass(frozen=True)
class Cut:
    """The first part has `head` bytes, and each later one `step`."""

    head: int
    step: int

    def count(self, size: int) -> int:
        return 1 + (max(size - self.head, 0) + self.step - 1) // self.step

    def span(self, part: int, size: int) -> slice:
        end = self.head + part * self.step
        return slice(min(end - self.step, size) if part else 0, min(end, size))


@dataclass(eq=False)
class Call:
    """`source` is what this rank sends, and `result` takes what comes back; they may be the same.

    The result joins tensors of `sizes` bytes. An AllgatherV has neither until its first reply, when
    `allocate` makes the one from the other.
    """

    method: int
    size: int = 0
    source: Bytes = field(default_factory=lambda: NO_BYTES)
    result: Bytes = field(default_factory=lambda: NO_BYTES)
    sizes: Sequence[int] | None = ()
    allocate: Callable[[Sequence[int]], Bytes] | None = None
    dtype: int = 0
    operation: int = 0
    root: int = 0
    answered_parts: int = 0

    def count_parts(self, cut: Cut) -> int | None:
        return None if self.sizes is None else cut.count(max([self.size, *self.sizes]))


@dataclass(eq=False)
class Part:
    call: Call
    position: Position
    server: int
    data: Bytes
    answered: bool = False
    result_bytes: int = 0


@dataclass
class _Window:
    """What has gone to one server, from the first part that has no reply."""

    parts: deque[Part] = field(default_factory=deque)
    unacknowledged_bytes: int = 0


class Schedule:
    """One rank's calls in one session."""

    def __init__(self, terms: Any, rank: int) -> None:
        if not (terms.head_bytes and terms.part_bytes and terms.gather_part_bytes and terms.window):
            raise error_for(StatusCode.INTERNAL, "the job's terms allow no part to be sent")
        self._rank = rank
        self._world_size: int = terms.settings.world_size
        self._window_size: int = terms.window
        self._cuts = {
            gathers: Cut(min(step, terms.head_bytes), step)
            for gathers, step in ((False, terms.part_bytes), (True, terms.gather_part_bytes))
        }
        # A spread job's first reply tells.
        self.reducer_count: int | None = None if terms.settings.spread else 0
        self._unsent: deque[Call] = deque()
        self._next: Position = (0, 0)
        self._windows: dict[int, _Window] = {}
        self._unanswered: dict[Position, Part] = {}

    def _cut(self, call: Call) -> Cut:
        return self._cuts[call.method in (ALLGATHER, ALLGATHER_V)]

    def add(self, call: Call) -> None:
        self._unsent.append(call)

    def release(self) -> Iterator[Part]:
        """The parts that may be sent now, in order."""
        while self._unsent:
            call, (sequence, number) = self._unsent[0], self._next
            cut = self._cut(call)
            if number:
                count = call.count_parts(cut)
                if count is None:
                    return
                if number == count:
                    self._unsent.popleft()
                    self._next = (sequence + 1, 0)
                    continue
            if self.reducer_count is None and self._next != (0, 0):
                return
            server = COORDINATOR
            if number and self.reducer_count:
                server = (sequence + number) % self.reducer_count
            window = self._windows.get(server) or self._windows.setdefault(server, _Window())
            if len(window.parts) >= self._window_size:
                return
            part = Part(call, self._next, server, call.source[cut.span(number, call.size)])
            window.parts.append(part)
            self._unanswered[part.position] = part
            self._next = (sequence, number + 1)
            yield part

    def unanswered(self, server: int) -> list[Part]:
        return [part for part in self._windows[server].parts if not part.answered]

    def is_idle(self, server: int) -> bool:
        return not self._windows[server].parts

    def unacknowledged_bytes(self, server: int) -> int:
        return self._windows[server].unacknowledged_bytes

    def oldest_server(self) -> int:
        """The one whose reply has been awaited longest."""
        return next((part.server for part in self._unanswered.values()), COORDINATOR)

    def acknowledge(self, server: int) -> Position:
        """For the next request to `server`: before this, it has answered everything."""
        window = self._windows[server]
        window.unacknowledged_bytes = 0
        return window.parts[0].position if window.parts else self._next

    def answer(
        self, server: int, position: Position, data: Bytes, sizes: Sequence[int]
    ) -> Call | None:
        """Puts a reply in its call's result, and returns the call if that completes it. Ignores a
        duplicate. Raises ValueError for a reply that does not fit."""
        part = self._unanswered.get(position)
        if part is None or part.server != server:
            return None
        call, cut = part.call, self._cut(part.call)
        if call.sizes is None:
            self._learn_sizes(call, sizes)
        part.answered = True  # first, as the result may overwrite what a sender is reading
        _place(call, cut, position[1], data)
        part.result_bytes = max(len(data), len(part.data))
        del self._unanswered[position]
        window = self._windows[server]
        while window.parts and window.parts[0].answered:
            window.unacknowledged_bytes += window.parts.popleft().result_bytes
        call.answered_parts += 1
        return call if call.answered_parts == call.count_parts(cut) else None

    def _learn_sizes(self, call: Call, sizes: Sequence[int]) -> None:
        if len(sizes) != self._world_size or sizes[self._rank] != call.size:
            raise ValueError("its sizes are not those of the job's ranks")
        assert call.allocate
        call.sizes = tuple(sizes)
        call.result = call.allocate(call.sizes)


def _place(call: Call, cut: Cut, part: int, data: Bytes) -> None:
    sizes = call.sizes or ()
    spans = [cut.span(part, size) for size in sizes]
    expected = sum(span.stop - span.start for span in spans)
    if len(data) != expected:
        raise ValueError(f"it has {len(data)} bytes, not {expected}")
    start = taken = 0
    for size, span in zip(sizes, spans, strict=True):
        length = span.stop - span.start
        call.result[start + span.start : start + span.stop] = data[taken : taken + length]
        start += size
        taken += length
