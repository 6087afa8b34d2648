"""The items of a parcel, and the numbers that items.proto fixes."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from google.protobuf.message import DecodeError

from muster import _wire
from muster._errors import InvalidArgumentError

PROTOCOL = 1
EAGER_BYTES = 64 << 10
WINDOW_BYTES = 1 << 20
ITEM_COST = 256
MAX_PARCEL_BYTES = 1 << 20
EXACT = (1 << 64) - 1


def _kinds(names: str) -> list[int]:
    return [_wire.enum("ItemKind", f"ITEM_KIND_{name}") for name in names.split()]


GREETING, PAIR, WELCOME, TAGGED, OFFER = _kinds("GREETING PAIR WELCOME TAGGED TAGGED_OFFER")
ACCEPT, CHUNK, DECLINE, RETRACT = _kinds("ACCEPT CHUNK DECLINE RETRACT")
CREDIT, FLUSH, RECEIPT, BYE = _kinds("CREDIT FLUSH RECEIPT BYE")

_HEADER = struct.Struct("<IIQQ")

Bytes = bytes | memoryview


class Item(NamedTuple):
    kind: int
    detail: int
    tag: int
    size: int
    body: Bytes


def header(kind: int, tag: int = 0, size: int = 0, detail: int = 0) -> bytes:
    return _HEADER.pack(kind, detail, tag, size)


def cost(size: int) -> int:
    """The credit that a message takes."""
    return ITEM_COST + (size if size <= EAGER_BYTES else 0)


def pack(parts: Sequence[Bytes]) -> bytes:
    """A serialized Parcel."""
    return b"".join([_wire.field_prefix(1, sum(map(len, parts))), *parts])


def opener(kind: int) -> bytes:
    """A parcel of the handshake. This end takes a message of any size."""
    return pack([header(kind, size=EXACT, detail=PROTOCOL)])


def unpack(parcel: bytes) -> Iterator[Item]:
    try:
        rest = _wire.split_field(parcel, 1)[1]
    except DecodeError as error:
        raise InvalidArgumentError(f"a parcel is malformed: {error}") from None
    while rest:
        if len(rest) < _HEADER.size:
            raise InvalidArgumentError("an item is cut short")
        kind, detail, tag, size = _HEADER.unpack_from(rest)
        end = _HEADER.size + (size if kind in (TAGGED, CHUNK) else 0)
        if end > len(rest):
            raise InvalidArgumentError("an item is cut short")
        yield Item(kind, detail, tag, size, rest[_HEADER.size : end])
        rest = rest[end:]
