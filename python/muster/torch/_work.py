"""A communicator's futures and failures, in torch's terms."""

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from muster._errors import MusterError
from muster._peers.messages import Message

# A DDP hook's callback may wait for a collective of its own, so none may run on the thread that
# reads replies. Threads are made only when all are busy.
_CALLBACKS = ThreadPoolExecutor(256, "muster-torch")


@contextlib.contextmanager
def torch_errors() -> Iterator[None]:
    """Scripts catch torch's own error, a RuntimeError. Its cause has the status code."""
    try:
        yield
    except MusterError as error:
        raise dist.DistBackendError(f"muster: {error}") from error


class Work(dist.Work):
    """Is done when `calls` are, and `finish` has been given their results to fill `tensors`."""

    def __init__(
        self,
        tensors: Sequence[torch.Tensor],
        calls: Sequence[Future[Any]],
        finish: Callable[..., object],
    ) -> None:
        super().__init__()
        self._tensors = list(tensors)
        self.outcome: Future[None] = _after(calls, finish)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout and not concurrent.futures.wait([self.outcome], timeout.total_seconds()).done:
            raise dist.DistBackendError(
                f"muster: the call did not end within {timeout.total_seconds():g} s"
            )
        with torch_errors():
            self.outcome.result()
        return True

    def is_completed(self) -> bool:
        return self.outcome.done()

    def is_success(self) -> bool:
        return self.outcome.done() and self.outcome.exception() is None

    def exception(self) -> BaseException | None:
        return self.outcome.exception() if self.outcome.done() else None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._tensors

    def get_future(self) -> Any:
        done: torch.futures.Future[None] = torch.futures.Future()
        # In every version of torch, DDP's C++ sees an error that `then` has caught.
        future = done.then(lambda _: self.result())

        def announce(_: object) -> None:
            try:
                _CALLBACKS.submit(done.set_result, None)
            except RuntimeError:  # the interpreter is exiting
                done.set_result(None)

        self.outcome.add_done_callback(announce)
        return future


class Receipt(Work):
    """Of a receive, which knows its sender once it is done."""

    def __init__(
        self, tensor: torch.Tensor, call: Future[Message], finish: Callable[..., object]
    ) -> None:
        super().__init__([tensor], [call], finish)
        self._call = call

    def source_rank(self) -> int:
        self.wait()
        return self._call.result().source

    _source_rank = source_rank


def _after(calls: Sequence[Future[Any]], finish: Callable[..., object]) -> Future[None]:
    outcome: Future[None] = Future()
    others = threading.Semaphore(max(len(calls) - 1, 0))

    def on_done(_: object) -> None:
        if others.acquire(blocking=False):
            return
        try:
            finish(*(call.result() for call in calls))
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    for call in calls:
        call.add_done_callback(on_done)
    if not calls:
        on_done(None)
    return outcome
