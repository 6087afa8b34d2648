"""Where the answer to a call on one member goes."""

import queue
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, Protocol


class Call(Protocol):
    def set_result(self, result: Any) -> None: ...
    def set_exception(self, exception: BaseException) -> None: ...


class CallFuture(Future[Any]):
    """Its callbacks run on a thread of their own, where they may wait for the group."""

    def __init__(self, callbacks: Executor) -> None:
        super().__init__()
        self._executor = callbacks
        self.set_running_or_notify_cancel()  # so it cannot be cancelled

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        call_now = super().add_done_callback

        def hand_over(_: object) -> None:
            try:
                self._executor.submit(call_now, fn)
            except RuntimeError:  # Python is exiting
                call_now(fn)

        call_now(fn if self.done() else hand_over)


class AwaitedCall:
    """For a caller that waits at once. Futures would add a tenth to the time of a small call."""

    def __init__(self, outcomes: queue.SimpleQueue[BaseException | None]) -> None:
        self._outcomes = outcomes

    def set_result(self, result: Any) -> None:
        self._result = result
        self._outcomes.put(None)

    def set_exception(self, exception: BaseException) -> None:
        self._outcomes.put(exception)

    @staticmethod
    def several(count: int) -> list["AwaitedCall"]:
        outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        return [AwaitedCall(outcomes) for _ in range(count)]

    @staticmethod
    def results(calls: list["AwaitedCall"]) -> list[Any]:
        for call in calls:
            if (failure := call._outcomes.get()) is not None:
                raise failure
        return [call._result for call in calls]
