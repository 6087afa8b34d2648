"""Which message goes to which receive, and the memory of those that wait."""

from collections.abc import Callable
from dataclasses import dataclass

from muster._peers import items
from muster._peers.transfers import Transfer

UNMATCHED_BYTES = 64 << 20


@dataclass(eq=False)
class Arrival:
    source: int
    tag: int
    size: int
    body: items.Bytes
    offer: int  # 0 if the body is all of it

    @property
    def cost(self) -> int:
        return items.ITEM_COST + len(self.body)


def _matches(receive: Transfer, arrival: Arrival) -> bool:
    differing = (receive.tag ^ arrival.tag) & (receive.mask or 0)
    return not differing and receive.peer in (None, arrival.source)


class Inbox:
    """A message that waits is charged to a pool, or while that is full to its sender's credit.
    `refund` gives a rank that much back."""

    def __init__(self, refund: Callable[[int, int], None]) -> None:
        self._refund = refund
        self.receives: dict[Transfer, None] = {}
        self._arrivals: dict[Arrival, None] = {}
        self._overflow: dict[Arrival, None] = {}
        self._pooled = 0

    def arrive(self, arrival: Arrival) -> Transfer | None:
        """The earliest receive that takes it. If there is none, it waits."""
        for receive in self.receives:
            if _matches(receive, arrival) and receive.commit():
                del self.receives[receive]
                self._refund(arrival.source, arrival.cost)
                return receive
        arrival.body = bytes(arrival.body)  # or it would keep its whole parcel
        self._arrivals[arrival] = self._overflow[arrival] = None
        self._fill_pool()
        return None

    def take(self, receive: Transfer) -> Arrival | None:
        """The earliest message that it matches."""
        arrival = next((each for each in self._arrivals if _matches(receive, each)), None)
        if arrival:
            self.release(arrival)
        return arrival

    def release(self, arrival: Arrival) -> None:
        del self._arrivals[arrival]
        if arrival in self._overflow:
            del self._overflow[arrival]
            self._refund(arrival.source, arrival.cost)
        else:
            self._pooled -= arrival.cost
        self._fill_pool()

    def _fill_pool(self) -> None:
        while (oldest := next(iter(self._overflow), None)) and (
            self._pooled + oldest.cost <= UNMATCHED_BYTES
        ):
            del self._overflow[oldest]
            self._pooled += oldest.cost
            self._refund(oldest.source, oldest.cost)
