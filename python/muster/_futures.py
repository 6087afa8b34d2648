"""Futures for threads and for asyncio alike."""

from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, TypeVar

from muster._errors import MusterError, anew

T = TypeVar("T")


class AwaitableFuture(Future[T]):
    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def settle(self, finish: Callable[[], T], failure: MusterError | None) -> None:
        """With `failure`, or else with what `finish` returns or raises."""
        try:
            if failure is not None:
                raise anew(failure)
            result = finish()
        except Exception as error:
            self.set_exception(error)
        else:
            self.set_result(result)
