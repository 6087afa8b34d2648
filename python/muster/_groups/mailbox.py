"""An owner's side of each member's channel, as in libmuster's mailbox.c. No I/O."""

from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

from muster._errors import MusterError
from muster._groups.calls import Call
from muster._groups.member import FAILURE, HEADER, RESULT

CHUNK = 256 << 10
WINDOW = 2 << 20


class Mailbox:
    """Frames that wait for room, and calls that wait for their answers."""

    def __init__(self, member: Any) -> None:
        self.member = member  # a GroupMember
        self.key: int = member.key
        self.rank = 0
        self.end: MusterError | None = None  # why it takes no more calls
        self.letters: deque[tuple[memoryview, bool]] = deque()  # frames, and whether a call
        self.offset = 0  # in the first
        self.untaken = 0  # bytes that were sent
        self.unanswered = 0  # calls that were sent whole
        self.calls: deque[Call] = deque()
        self._incoming = bytearray()

    def close(self, reason: MusterError) -> list[Call]:
        """Returns the calls that will now never be answered."""
        self.end = self.end or reason
        orphans = list(self.calls)
        self.letters.clear()
        self.calls.clear()
        self._incoming = bytearray()
        return orphans

    def receive(self, data: bytes) -> Iterator[tuple[Call, bool, bytearray]]:
        """The calls that `data` completes: whether each succeeded, and the body of its answer.
        Raises ValueError if it is not an answer."""
        incoming = self._incoming
        incoming += data
        while len(incoming) >= HEADER.size:
            kind, size = HEADER.unpack_from(incoming)
            if kind not in (RESULT, FAILURE) or not self.unanswered:
                raise ValueError("it wrote to descriptor 3, which is Muster's")
            end = HEADER.size + size
            if len(incoming) < end:
                return
            body, incoming = incoming, incoming[end:]
            del body[end:], body[: HEADER.size]  # in place, as it may be large
            self._incoming = incoming
            self.unanswered -= 1
            yield self.calls.popleft(), kind == RESULT, body

    def _advance(self, size: int) -> None:
        self.untaken += size
        self.offset += size
        if self.offset == len(self.letters[0][0]):
            self.unanswered += self.letters.popleft()[1]
            self.offset = 0


def take_chunks(boxes: Collection[Mailbox]) -> Iterator[tuple[list[int], memoryview]]:
    """All that there is room for, each chunk with the keys of the members that it goes to. Those at
    the same bytes share a chunk, and wait for each other to keep it so; but none waits for one that
    is busy with an earlier call."""
    waiting = [box for box in boxes if box.letters]
    while waiting:
        places: dict[tuple[int, int], list[Mailbox]] = {}
        for box in waiting:
            places.setdefault((id(box.letters[0][0]), box.offset), []).append(box)
        chunks = [chunk for abreast in places.values() if (chunk := _take_chunk(abreast))]
        yield from chunks
        waiting = [box for box in waiting if box.letters] if chunks else []


def _take_chunk(abreast: list[Mailbox]) -> tuple[list[int], memoryview] | None:
    frames, offset = abreast[0].letters[0][0], abreast[0].offset
    size = min(len(frames) - offset, CHUNK)
    most = WINDOW - size
    able = [box for box in abreast if box.untaken <= most or not box.unanswered]
    if not able or any(box.untaken > most for box in able):
        return None
    for box in able:
        box._advance(size)
    return [box.key for box in able], frames[offset : offset + size]
