"""Between a caller's arrays and the bytes of messages."""

import contextlib
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from grpc import StatusCode

from muster._errors import InvalidArgumentError, error_for
from muster._operand import Operand
from muster._peers.items import EXACT
from muster._peers.transfers import Transfer


class Message(NamedTuple):
    """What a receive gives."""

    data: Any  # its `out`, or else a bytearray
    source: int
    tag: int
    size: int  # in bytes


def check_bits(value: Any, what: str) -> int:
    with contextlib.suppress(TypeError):
        if 0 <= (bits := operator.index(value)) <= EXACT:
            return bits
    raise InvalidArgumentError(f"a {what} is an integer from 0 to 2**64 - 1, not {value!r}")


def _as_array(given: Any) -> Any:
    is_bytes = isinstance(given, bytes | bytearray | memoryview)
    return np.asarray(memoryview(given)) if is_bytes else given


def outgoing(data: Any) -> memoryview:
    return Operand(_as_array(data)).bytes.data


def incoming(out: Any) -> tuple[memoryview | None, Callable[[Transfer], Message]]:
    """Where a message is to land, and what then gives the caller's result."""
    landing, write_back = None, None
    if out is not None:
        array = _as_array(out)
        operand = Operand(array)
        room, write_back = operand.prepare_result(operand.array.shape, array)
        if not np.may_share_memory(room, operand.bytes):
            room[...] = operand.bytes  # what a shorter message leaves alone
        landing = room.data

    def finish(receive: Transfer) -> Message:
        assert receive.buffer is not None
        assert receive.peer is not None
        if write_back:
            write_back()
        if receive.size > len(receive.buffer):
            raise error_for(
                StatusCode.OUT_OF_RANGE,
                f"the message with tag {receive.tag} from rank {receive.peer} was truncated: "
                f"it has {receive.size} bytes, and `out` {len(receive.buffer)}",
            )
        return Message(
            receive.buffer.obj if out is None else out, receive.peer, receive.tag, receive.size
        )

    return landing, finish
