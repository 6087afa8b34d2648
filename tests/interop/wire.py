"""XGBoost's protocol, encoded by hand so that nothing is shared with the server's definition."""

import grpc

from harness import PATIENCE

NEW, OLD = "xgboost.collective.federated", "xgboost.federated"
# As numpy names them, in the order of their numbers.
TYPES = {
    NEW: "float16 float32 float64 longdouble int8 int16 int32 int64 uint8 uint16 uint32 uint64",
    OLD: "int8 uint8 int32 uint32 int64 uint64 float32 float64",
}
TYPES = {package: names.split() for package, names in TYPES.items()}
MAX, MIN, SUM, AND, OR, XOR = range(6)
SEQUENCE, RANK, BUFFER, TYPE = 1, 2, 3, 4
OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


def varint(number):
    number %= 1 << 64
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def encode(*fields):
    """Numbers them from 1, and leaves out those that are zero or empty, as proto3 does."""
    return b"".join(
        varint(number << 3 | 2) + varint(len(value)) + value
        if isinstance(value, bytes)
        else varint(number << 3) + varint(value)
        for number, value in enumerate(fields, 1)
        if value
    )


def decode(message):
    """The numbers and the bytes in a message, by field."""
    fields, at = {}, 0

    def number():
        nonlocal at
        start = at
        while message[at] & 0x80:
            at += 1
        at += 1
        return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(message[start:at]))

    while at < len(message):
        key, value = number(), number()
        if key & 7 == 2:
            assert at + value <= len(message)
            value, at = message[at : at + value], at + value
        fields[key >> 3] = value
    return fields


def received(reply):
    fields = decode(reply)
    assert fields.keys() <= {1}
    return fields.get(1, b"")


def connect(address, login=None):
    """A connection of its own, with the certificate in the folder `login` if there is one."""
    options = [*OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
    if not login:
        return grpc.insecure_channel(address, options)
    files = ((login / f"{name}.pem").read_bytes() for name in ("ca", "key", "cert"))
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*files), options)


def start(channel, method, request, package=NEW):
    """A future of the bytes in the reply."""
    call = channel.unary_unary(f"/{package}.Federated/{method}", response_deserializer=received)
    return call.future(request, timeout=PATIENCE)
