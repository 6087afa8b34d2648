"""Sends and receives in flight, and the lock that all of a rank's messaging is under."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from muster._errors import MusterError
from muster._futures import AwaitableFuture


@dataclass(eq=False)
class Transfer:
    peer: int | None  # None for a receive from any rank, until it is matched
    tag: int
    buffer: memoryview | None  # None for a receive that makes its own
    timeout: float
    deadline: float
    finish: Callable[["Transfer"], Any]  # gives the future's result
    mask: int | None = None  # None for a send
    future: AwaitableFuture[Any] = field(default_factory=AwaitableFuture)
    size: int = 0  # of the message
    offer: int = 0
    wanted: int = 0  # of a large message, the bytes that are to move
    moved: int = 0
    running: bool | None = None  # None while its future can still be cancelled

    def commit(self) -> bool:
        """It can no longer be cancelled. False if it has been."""
        if self.running is None:
            self.running = self.future.set_running_or_notify_cancel()
        return self.running

    def settle(self, failure: MusterError | None) -> None:
        self.future.settle(lambda: self.finish(self), failure)


class Desk:
    """A future's callbacks are the user's, so it is settled only once the lock has been let go."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.in_flight: dict[Transfer, None] = {}
        self.due: list[Callable[[], None]] = []

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.lock.acquire()
        try:
            yield
        finally:
            due, self.due = self.due, []
            self.lock.release()
            for settle in due:
                settle()

    def end(self, transfer: Transfer, failure: MusterError | None = None) -> None:
        """Does nothing to one that has ended."""
        if transfer in self.in_flight:
            del self.in_flight[transfer]
            if transfer.commit():
                self.due.append(functools.partial(transfer.settle, failure))
