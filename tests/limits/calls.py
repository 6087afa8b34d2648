"""Many calls over one connection, and requests of an exact size."""

import contextlib
import queue

import grpc

from callers import channel_to, service_of
from harness import PATIENCE
from muster import _wire
from raw import F32

HIDDEN = 1024  # of the shared cluster's model
PAIR_ROWS, PAIR_EXPERTS, WEIGHTS, UNKNOWN_FIELD = 4, 5, 6, 1000


def encode(kind, **fields):
    return _wire.message(kind)(**fields).SerializeToString()


def padded(message, size):
    """The start of a message of `size` bytes, if the rest are zeros: a field that nobody knows."""
    room = size - len(message)
    prefixes = ((n, _wire.field_prefix(UNKNOWN_FIELD, room - n)) for n in range(3, 8))
    return message + next(prefix for length, prefix in prefixes if len(prefix) == length)


def whole(message, size):
    return padded(message, size).ljust(size, b"\0")


def zeros(rows, hidden=HIDDEN):
    return {"dtype": F32, "shape": [rows, hidden], "data": bytes(4 * rows * hidden)}


def exec_request(rows, pairs=1, weighted=False, **fields):
    """Every pair is of the first row and the first expert."""
    arrays = (PAIR_ROWS, PAIR_EXPERTS, WEIGHTS)[: 2 + weighted]
    packed = (_wire.field_prefix(number, 4 * pairs) + bytes(4 * pairs) for number in arrays)
    return b"".join([encode("ExecRequest", rows=rows, **fields), *packed])


class Caller(contextlib.ExitStack):
    """By default the admin, at the coordinator. Its streams stay open until it is closed."""

    def __init__(self, cluster, daemon=None, source=None):
        super().__init__()
        daemon = daemon or cluster.coordinator
        self.service = service_of(cluster, daemon)
        self.channel = channel_to(cluster, daemon, source or cluster.credentials)
        self.callback(self.channel.close)

    def _name(self, method):
        return method if "/" in method else f"{self.service}/{method}"

    def __call__(self, method, /, **fields):
        return self.start(method, **fields)()

    def start(self, method, /, **fields):
        """The result waits for the reply when it is called."""
        started = self.channel.start(self._name(method), fields, PATIENCE, "unary_unary")
        return lambda: self.channel.result(started, PATIENCE)

    def each(self, method, requests):
        """Makes all these calls at once."""
        return [finish() for finish in [self.start(method, **fields) for fields in requests]]

    def send(self, method, *requests, more=False):
        """The replies to serialized requests. With `more`, the call expects further ones."""
        outbox = queue.SimpleQueue()
        self.callback(outbox.put, None)
        for request in requests if more else [*requests, None]:
            outbox.put(request)
        started = self.channel.start(
            self._name(method), iter(outbox.get, None), PATIENCE, "stream_stream"
        )
        replies = self._explained(started)
        self.callback(replies.close)
        return (replies, outbox.put) if more else replies

    def replies(self, method, /, **fields):
        request = _wire.Method(self._name(method)).request(**fields)
        return self.send(method, request.SerializeToString())

    def _explained(self, started):
        try:
            yield from started
        except grpc.RpcError as error:
            raise self.channel.explain(error, PATIENCE) from None
        finally:
            started.cancel()
