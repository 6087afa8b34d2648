"""All that a Python member runs. Its owner sends it this text, so a worker needs only cloudpickle.

It must compile under any Python that a worker may have, to be able to say that it is the wrong one.
groups.proto has the frames. A call's body is a pickle of a target, its arguments and its keywords.
"""

from __future__ import annotations

import os
import pickle
import struct
import sys

TYPE_CHECKING = False  # typing takes longer to import than all the rest
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, BinaryIO

HEADER = struct.Struct("<IQ")
FILE, SHIPPED, CALL, END, RESULT, FAILURE = range(1, 7)


def python_version() -> str:
    """Code in a pickle runs only where this is the same."""
    return f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"


class _Member:
    def __init__(self) -> None:
        self.run: Callable[..., Any] = self._prepare
        self.dumps: Callable[[Any], bytes] = pickle.dumps
        self._actor: Any = None

    def _prepare(self, version: str, folders: list[str]) -> None:
        """The first call."""
        if version != python_version():
            raise RuntimeError(
                f"the caller runs {version} and the worker's {sys.executable} is "
                f"{python_version()}, and functions cannot pass between versions: use the same, or "
                "start the worker with --python PATH"
            )
        try:
            import cloudpickle
        except ImportError:
            raise RuntimeError(
                f"the worker's {sys.executable} lacks cloudpickle: install it there, or start the "
                "worker with --python PATH"
            ) from None
        sys.path[:0] = [os.path.abspath(folder) for folder in folders if os.path.exists(folder)]
        self.run, self.dumps = self._construct, cloudpickle.dumps

    def _construct(self, actor_cls: Any, args: Any, kwargs: Any) -> None:
        """The second."""
        self._actor = actor_cls(*args, **kwargs) if actor_cls else None
        self.run = self._call

    def _call(self, target: Any, args: Any, kwargs: Any) -> Any:
        function = getattr(self._actor, target) if isinstance(target, str) else target
        return function(*args, **kwargs)

    def describe(self, error: BaseException) -> bytes:
        """Its type, its traceback and, if it can be pickled, itself."""
        import traceback

        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        try:
            pickled = self.dumps(error)
        except Exception:
            pickled = b""
        return pickle.dumps((type(error).__qualname__, text, pickled), 4)


def _send(channel: int, kind: int, body: bytes) -> None:
    header = HEADER.pack(kind, len(body))
    sent = os.writev(channel, (header, body))
    for part in (header, body):
        while sent < len(part):
            sent += os.write(channel, memoryview(part)[sent:])
        sent -= len(part)


def main(channel: BinaryIO) -> None:
    descriptor, process = channel.fileno(), os.getpid()
    os.set_inheritable(descriptor, False)
    member = _Member()
    while True:
        header = channel.read(HEADER.size)
        kind, size = HEADER.unpack(header) if len(header) == HEADER.size else (END, 0)
        if kind != CALL:
            return
        try:
            kind, body = RESULT, member.dumps(member.run(*pickle.loads(channel.read(size))))
        except BaseException as error:
            if os.getpid() != process:
                raise
            kind, body = FAILURE, member.describe(error)
        if os.getpid() != process:
            os._exit(0)  # the function forked, and both sides returned
        _send(descriptor, kind, body)
        del body
