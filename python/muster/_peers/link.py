"""The conversation with one other rank. Parcels go in and come out; there is no I/O."""

import threading
import time
from collections import deque

from muster._errors import (
    AbortedError,
    InvalidArgumentError,
    MusterError,
    ResourceExhaustedError,
)
from muster._peers import items
from muster._peers.inbox import Arrival, Inbox
from muster._peers.transfers import Desk, Transfer

_CHUNK_BYTES = 512 << 10
_STAGING_BYTES = 128 << 10
_MOST_ANSWERS = 1024


class Link:
    """Under the desk's lock. `stirred` is notified when there may be a parcel to send."""

    def __init__(self, desk: Desk, inbox: Inbox, rank: int) -> None:
        self._desk, self._inbox, self.rank = desk, inbox, rank
        self.stirred = threading.Condition(desk.lock)
        self.peer_id = ""  # once it has connected
        self.expires = 0.0  # that one's credential, in seconds since 1970
        self.needed_at = time.monotonic()  # when a transfer last named the rank
        self.trouble = "the coordinator has not answered"  # why it has not
        self.committed = False  # this end has said hello on a call of its own
        self.max_message_bytes = 0
        self.refusal: MusterError | None = None  # how transfers fail, once it has ended
        self.closing = self.said_bye = self.heard_bye = self.gone = False

        self._queued: deque[Transfer] = deque()
        self.promised = 0  # the cost of those among them that have succeeded already
        self.broke_promise = False
        self._offers: dict[int, Transfer] = {}
        self._accepted: deque[Transfer] = deque()
        self._answers: deque[bytes] = deque()
        self._credit = items.WINDOW_BYTES
        self._offered = self._sent = self._last_laden = self._confirmed = 0

        self._held: dict[int, Arrival] = {}
        self._landings: dict[int, Transfer] = {}
        self._peers_credit = items.WINDOW_BYTES
        self._peer_offered = self._heard = self._owed = 0
        self._owes_receipt = False

    @property
    def is_owing(self) -> bool:
        """Whether anything has been submitted that the peer is not known to hold."""
        return bool(self._queued or self._offers) or self._confirmed < self._last_laden

    @property
    def has_parted(self) -> bool:
        return self.said_bye and self.heard_bye and not (self.is_owing or self._owes_receipt)

    def send(self, transfer: Transfer) -> None:
        """A small one succeeds at once, as a copy, unless a window of them is waiting."""
        self._queued.append(transfer)
        self.stirred.notify_all()
        promised = self.promised + items.cost(transfer.size)
        if transfer.size <= items.EAGER_BYTES and promised <= items.WINDOW_BYTES:
            self.promised = promised
            transfer.buffer = memoryview(bytes(transfer.buffer or b""))
            self._desk.end(transfer)

    def refund(self, cost: int) -> None:
        self._owed += cost
        if self._credit_is_due():
            self.stirred.notify_all()

    def _credit_is_due(self) -> bool:
        may_be_waiting = self._peers_credit < items.cost(items.EAGER_BYTES)
        return self._owed >= (1 if may_be_waiting else items.WINDOW_BYTES // 4)

    def _answer(self, kind: int, offer: int, size: int = 0) -> None:
        self._answers.append(items.header(kind, offer, size))
        self.stirred.notify_all()

    def deliver(self, arrival: Arrival, receive: Transfer) -> None:
        receive.peer, receive.tag, receive.size = self.rank, arrival.tag, arrival.size
        self._held.pop(arrival.offer, None)
        if receive.buffer is None:
            try:
                receive.buffer = memoryview(bytearray(arrival.size))
            except (MemoryError, OverflowError):
                self._answer(items.DECLINE, arrival.offer)
                shortage = f"there is no memory for the {arrival.size} bytes from rank {self.rank}"
                self._desk.end(receive, ResourceExhaustedError(shortage))
                return
        receive.wanted = min(arrival.size, len(receive.buffer))
        if arrival.offer:
            receive.offer = arrival.offer
            self._landings[arrival.offer] = receive
            self._answer(items.ACCEPT, arrival.offer, receive.wanted)
        self._land(receive, arrival.body[: receive.wanted])

    def _land(self, receive: Transfer, data: items.Bytes) -> None:
        if receive.buffer is None or receive.moved + len(data) > receive.wanted:
            raise InvalidArgumentError("a chunk is too large")
        receive.buffer[receive.moved : receive.moved + len(data)] = data
        receive.moved += len(data)
        if receive.moved == receive.wanted:
            self._landings.pop(receive.offer, None)
            self._desk.end(receive)

    def forget(self, transfer: Transfer) -> None:
        """One that is ending before its time."""
        if self._landings.get(transfer.offer) is transfer:
            del self._landings[transfer.offer]
            self._answer(items.DECLINE, transfer.offer)
        elif self._offers.get(transfer.offer) is transfer:
            self._drop_offer(transfer.offer)
            self._answer(items.RETRACT, transfer.offer)
        elif transfer in self._queued:
            self._queued.remove(transfer)
            self.stirred.notify_all()

    def _drop_offer(self, number: int) -> Transfer | None:
        send = self._offers.pop(number, None)
        if send and send in self._accepted:
            self._accepted.remove(send)
        return send

    def begin_closing(self) -> None:
        self.closing = True
        for number, arrival in self._held.items():
            self._inbox.release(arrival)
            self._answer(items.DECLINE, number)
        self._held.clear()
        self.stirred.notify_all()

    def end(self, refusal: MusterError) -> None:
        """Fails every transfer that needs this rank. Its small messages stay."""
        self.refusal = self.refusal or refusal
        self.begin_closing()
        for transfer in [each for each in self._desk.in_flight if each.peer == self.rank]:
            self._inbox.receives.pop(transfer, None)
            self._desk.end(transfer, self.refusal)
        self.broke_promise |= self.promised > 0
        self.promised = 0
        for pending in (self._queued, self._offers, self._accepted, self._landings, self._answers):
            pending.clear()

    def hear(self, parcel: bytes) -> None:
        self._heard += 1
        for item in items.unpack(parcel):
            if self.heard_bye and item.kind != items.RECEIPT:
                raise InvalidArgumentError("an item came after a goodbye")
            if item.kind in (items.TAGGED, items.OFFER):
                self._hear_message(item)
            elif item.kind == items.CHUNK:
                if receive := self._landings.get(item.tag):
                    self._land(receive, item.body)
            else:
                self._hear_control(item)
                self.stirred.notify_all()

    def _hear_message(self, item: items.Item) -> None:
        arrival = Arrival(self.rank, item.tag, item.size, item.body, 0)
        if len(item.body) > items.EAGER_BYTES or arrival.cost > self._peers_credit:
            raise InvalidArgumentError("a message is too large, or was sent without credit")
        self._peers_credit -= arrival.cost
        self.refund(0)  # what is owed may have fallen due
        if item.kind == items.OFFER:
            arrival.offer = self._peer_offered = self._peer_offered + 1
        if arrival.offer and self.closing:
            self._answer(items.DECLINE, arrival.offer)
            self.refund(arrival.cost)
        elif receive := self._inbox.arrive(arrival):
            self.deliver(arrival, receive)
        elif arrival.offer:
            self._held[arrival.offer] = arrival

    def _hear_control(self, item: items.Item) -> None:
        if item.kind == items.ACCEPT:
            self._hear_accept(item)
        elif item.kind == items.DECLINE:
            if send := self._drop_offer(item.tag):
                self._desk.end(send, AbortedError(f"rank {self.rank} turned the message down"))
        elif item.kind == items.RETRACT:
            if arrival := self._held.pop(item.tag, None):
                self._inbox.release(arrival)
            if receive := self._landings.pop(item.tag, None):
                self._desk.end(receive, AbortedError(f"rank {self.rank} cancelled the message"))
        elif item.kind == items.CREDIT:
            self._credit = min(self._credit + item.size, items.WINDOW_BYTES)
        elif item.kind == items.FLUSH:
            self._owes_receipt = True
        elif item.kind in (items.RECEIPT, items.BYE):
            self._confirmed = item.tag
            if item.kind == items.BYE:
                self.heard_bye = True
                self._owes_receipt |= self.said_bye
                self.end(AbortedError(f"rank {self.rank} has left"))
        else:
            raise InvalidArgumentError(f"Python takes only tagged messages, not kind {item.kind}")

    def _hear_accept(self, item: items.Item) -> None:
        if not (send := self._offers.get(item.tag)) or not send.commit():
            return
        if item.size > send.size or send.wanted:
            raise InvalidArgumentError("an offer was accepted twice, or for more than it has")
        send.wanted = item.size
        if send.wanted:
            self._accepted.append(send)
        else:
            self._desk.end(self._offers.pop(item.tag))

    def compose(self) -> bytes | None:
        """The next parcel, if there is anything to say."""
        parts: list[items.Bytes] = []
        if self._owes_receipt:
            parts.append(items.header(items.RECEIPT, self._heard))
            self._owes_receipt = False
        if not self.said_bye:
            self._put_answers(parts)
            self._put_messages(parts)
            self._put_chunk(parts)
            if self.closing and not (self._queued or self._offers or self._answers):
                parts.append(items.header(items.BYE, self._heard))
                self.said_bye = True
        self._sent += bool(parts)
        return items.pack(parts) if parts else None

    def _put_answers(self, parts: list[items.Bytes]) -> None:
        parts += [self._answers.popleft() for _ in range(min(len(self._answers), _MOST_ANSWERS))]
        if self._credit_is_due() and not self._answers:
            parts.append(items.header(items.CREDIT, size=self._owed))
            self._peers_credit += self._owed
            self._owed = 0

    def _put_messages(self, parts: list[items.Bytes]) -> None:
        staged = 0
        while self._queued and staged < _STAGING_BYTES:
            send = self._queued[0]
            cost = items.cost(send.size)
            if cost > self._credit:
                return
            self._queued.popleft()
            self.promised -= cost if send.running else 0
            if send.size > self.max_message_bytes:
                self._refuse_oversized(send)
            elif send.size > items.EAGER_BYTES:
                send.offer = self._offered = self._offered + 1
                self._offers[send.offer] = send
                parts.append(items.header(items.OFFER, send.tag, send.size))
                self._credit -= cost
            elif send.commit():
                parts += [items.header(items.TAGGED, send.tag, send.size), send.buffer or b""]
                self._credit -= cost
                self._last_laden = self._sent + 1
                self._desk.end(send)
            staged += cost

    def _refuse_oversized(self, send: Transfer) -> None:
        error = ResourceExhaustedError(
            f"a message has {send.size} bytes, and rank {self.rank} takes at most "
            f"{self.max_message_bytes}"
        )
        if send.running:  # it has succeeded already, so only the link can fail
            self.end(error)
        self._desk.end(send, error)

    def _put_chunk(self, parts: list[items.Bytes]) -> None:
        if not self._accepted or (send := self._accepted[0]).buffer is None:
            return
        chunk = send.buffer[send.moved : min(send.moved + _CHUNK_BYTES, send.wanted)]
        parts += [items.header(items.CHUNK, send.offer, len(chunk)), chunk]
        send.moved += len(chunk)
        self._last_laden = self._sent + 1
        if send.moved == send.wanted:
            self._drop_offer(send.offer)
            self._desk.end(send)
