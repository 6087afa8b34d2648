"""Muster's messages and methods, made at import from the descriptor set that the build compiled.

They live in a pool of their own, so they suit any protobuf runtime and clash with no other
package's copy of, say, grpc.health.v1.
"""

import difflib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from muster._errors import InvalidArgumentError

OLDEST_PROTOCOL = 1
NEWEST_PROTOCOL = 1

_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


def _load() -> tuple[Any, dict[str, Any]]:
    pool: Any = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(descriptor_pb2.DESCRIPTOR.serialized_pb)
    compiled = files("muster").joinpath("_wire.binpb").read_bytes()
    classes = {}
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        added = pool.AddSerializedFile(file.SerializeToString())
        for found in added.message_types_by_name.values():
            classes[found.full_name] = message_factory.GetMessageClass(found)
    return pool, classes


# Every class is kept: protobuf 4 crashes on a nested message whose class has been collected.
_POOL, _CLASSES = _load()


def _full_name(name: str) -> str:
    return name if "." in name else f"muster.v1.{name}"


def message(name: str) -> Any:
    """The class of a message such as "ExecRequest"."""
    return _CLASSES[_full_name(name)]


def enum(name: str, value: str) -> int:
    """The number of a value such as ("DataType", "DATA_TYPE_F32")."""
    return int(_POOL.FindEnumTypeByName(_full_name(name)).values_by_name[value].number)


class Method:
    """A method such as "Coordinator/Status" or "grpc.health.v1.Health/Check"."""

    def __init__(self, name: str) -> None:
        service, method = name.split("/")
        found = _POOL.FindServiceByName(_full_name(service)).methods_by_name[method]
        self.path = f"/{_full_name(service)}/{method}"
        self.request: Any = message_factory.GetMessageClass(found.input_type)
        self.reply: Any = message_factory.GetMessageClass(found.output_type)


def field_prefix(number: int, size: int) -> bytes:
    """What precedes the `size` bytes of a message, a string or a packed array."""
    prefix = bytearray()
    for value in (number << 3 | 2, size):
        while value > 0x7F:
            prefix.append(value & 0x7F | 0x80)
            value >>= 7
        prefix.append(value)
    return bytes(prefix)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return value, at + shift + 1
    raise DecodeError("a number is cut short")


def split_field(data: bytes, number: int) -> tuple[bytes, memoryview]:
    """A serialized message without its field of bytes `number`, and those bytes, not copied."""
    at = 0
    while at < len(data):
        start = at
        key, at = _read_varint(data, at)
        if key & 7 in _FIXED_SIZES:
            at += _FIXED_SIZES[key & 7]
            continue
        value, at = _read_varint(data, at)
        if key == number << 3 | 2 and at + value <= len(data):
            return data[:start] + data[at + value :], memoryview(data)[at : at + value]
        if key & 7 == 2:
            at += value
    return data, memoryview(b"")


def _enum_names(field: Any) -> dict[int, str]:
    """WORKER_STATE_ACTIVE is "active"."""
    values = field.enum_type.values
    prefix = values[0].name.rpartition("_")[0] + "_"
    return {value.number: value.name.removeprefix(prefix).lower() for value in values}


def _plain_value(field: Any, value: Any) -> Any:
    if field.type == FieldDescriptor.TYPE_MESSAGE:
        return to_dict(value)
    if field.type != FieldDescriptor.TYPE_ENUM:
        return value
    return _enum_names(field).get(value, "unknown")


def to_dict(source: Any) -> dict[str, Any]:
    """Every field as plain data. Unlike protobuf's JSON it keeps 64-bit numbers as numbers, and
    writes WORKER_STATE_ACTIVE as "active". A message that is not set is None."""
    plain: dict[str, Any] = {}
    for field in source.DESCRIPTOR.fields:
        value = getattr(source, field.name)
        if hasattr(value, "extend"):
            plain[field.name] = [_plain_value(field, item) for item in value]
        elif field.type == FieldDescriptor.TYPE_MESSAGE and not source.HasField(field.name):
            plain[field.name] = None
        else:
            plain[field.name] = _plain_value(field, value)
    return plain


def _set_field(target: Any, field: Any, value: Any) -> None:
    if field.type == FieldDescriptor.TYPE_ENUM:
        numbers = {name: n for n, name in _enum_names(field).items() if name != "unspecified"}
        if not isinstance(value, str) or value not in numbers:
            raise InvalidArgumentError(f"{field.name} must be {', '.join(numbers)}, not {value!r}")
        value = numbers[value]
    try:
        if hasattr(items := getattr(target, field.name), "extend"):
            items.extend([value] if isinstance(value, str) else value)
        else:
            setattr(target, field.name, value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"{field.name} cannot be {value!r}: {error}") from None


def build(name: str, fields: Mapping[str, Any], what: str) -> Any:
    """A message with no others in it, from a user's plain data. None leaves a field unset."""
    built = message(name)()
    known = built.DESCRIPTOR.fields_by_name
    for key, value in fields.items():
        if key not in known:
            close = difflib.get_close_matches(str(key), list(known), 1)
            hint = f"did you mean {close[0]!r}?" if close else f"there are {', '.join(known)}"
            raise InvalidArgumentError(f"{key!r} is not a {what}: {hint}")
        if value is not None:
            _set_field(built, known[key], value)
    return built
