"""Muster's messages and methods, made at import from the descriptor set that the build compiled.

They live in a pool of their own, so they suit any protobuf runtime and clash with no other
package's copy of, say, grpc.health.v1.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor

OLDEST_PROTOCOL = 1
NEWEST_PROTOCOL = 1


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


def _plain_value(field: Any, value: Any) -> Any:
    if field.type == FieldDescriptor.TYPE_MESSAGE:
        return to_dict(value)
    if field.type != FieldDescriptor.TYPE_ENUM:
        return value
    names = field.enum_type.values_by_number
    prefix = names[0].name.removesuffix("UNSPECIFIED")
    return names[value].name.removeprefix(prefix).lower() if value in names else "unknown"


def to_dict(source: Any) -> dict[str, Any]:
    """Every field as plain data. Unlike protobuf's JSON it keeps 64-bit numbers as numbers, and
    writes WORKER_STATE_ACTIVE as "active"."""
    plain = {}
    for field in source.DESCRIPTOR.fields:
        value = getattr(source, field.name)
        if hasattr(value, "extend"):
            plain[field.name] = [_plain_value(field, item) for item in value]
        else:
            plain[field.name] = _plain_value(field, value)
    return plain
