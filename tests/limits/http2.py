"""gRPC over HTTP/2, frame by frame, for what no library does: to stop halfway, to leave replies
unread, and to keep thousands of calls open for nothing."""

import select
import socket
import ssl
import struct
import time
from dataclasses import dataclass, field

from harness import PATIENCE

DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = 4
TABLE_SIZE, INITIAL_WINDOW, FRAME_SIZE = 1, 4, 5
FIRST_WINDOW, WIDEST_WINDOW = 65535, 2**31 - 1
CANCEL = 8


def framed(message, size=None):
    """With `size`, the message says that it is longer than it is."""
    return struct.pack(">BI", 0, size or len(message)) + message


@dataclass
class Call:
    id: int
    credit: int = 0  # beyond the initial window
    answered: bool = False  # its headers have come, which gRPC sends with the first reply
    received: bytearray = field(default_factory=bytearray)
    ending: bytes | None = None  # its trailers, in which gRPC leaves the message as it is

    @property
    def ended(self):
        return self.ending is not None

    def failed_with(self, words):
        return self.ended and words.encode() in self.ending


class Connection:
    """`login` is a folder of credentials. The server can send `window` bytes on each call."""

    def __init__(self, address, login=None, window=0, tls=True):
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            context.set_alpn_protocols(["h2"])
            if login:
                context.load_cert_chain(login / "cert.pem", login / "key.pem")
            self.socket = context.wrap_socket(self.socket)
        self.calls = {}
        self.closed = False
        self._credit = FIRST_WINDOW
        self._settings = {INITIAL_WINDOW: FIRST_WINDOW, FRAME_SIZE: 16384}
        self._unacknowledged = 0
        self._input = bytearray()
        self._output = bytearray(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._set(struct.pack(">HIHI", TABLE_SIZE, 0, INITIAL_WINDOW, window))
        self._put(WINDOW, 0, 0, struct.pack(">I", WIDEST_WINDOW - FIRST_WINDOW))
        self.flush()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def open(self, path, *messages, end=True):
        """`path` may leave out "/muster.v1.". Nothing need be sent until a wait or a flush."""
        call = Call(2 * len(self.calls) + 1)
        self.calls[call.id] = call
        headers = {
            ":method": "POST",
            ":scheme": "https",
            ":path": path if path.startswith("/") else f"/muster.v1.{path}",
            ":authority": "muster",
            "content-type": "application/grpc",
            "te": "trailers",
        }
        block = "".join(f"\0{len(key):c}{key}{len(text):c}{text}" for key, text in headers.items())
        self._put(HEADERS, END_HEADERS, call.id, block.encode())
        self.send(call, b"".join(map(framed, messages)), end)
        return call

    def send(self, call, data, end=False):
        """Waits for the server's windows, unless the call ends."""
        rest = memoryview(data)
        while rest:
            self.wait(lambda: self._room(call) > 0 or call.ended, "there is room", eager=False)
            if call.ended:
                return
            piece = rest[: min(self._room(call), self._settings[FRAME_SIZE])]
            self._put(DATA, 0, call.id, piece)
            self._credit -= len(piece)
            call.credit -= len(piece)
            rest = rest[len(piece) :]
        if end:
            self._put(DATA, END_STREAM, call.id)

    def send_zeros(self, call, count, end=False):
        zeros = memoryview(bytes(1 << 20))
        for at in range(0, count, len(zeros)):
            self.send(call, zeros[: count - at])
        self.send(call, b"", end)

    def open_large(self, path, start, size):
        """With a request of `size` bytes, which are zeros after `start`."""
        call = self.open(path, end=False)
        self.send(call, framed(start, size))
        self.send_zeros(call, size - len(start), end=True)
        return call

    def cancel(self, call):
        self._put(RESET, 0, call.id, struct.pack(">I", CANCEL))
        call.ending = b""

    def flush(self):
        self.socket.sendall(self._output)
        self._output.clear()

    def settle(self):
        """Waits until gRPC has read all that was sent."""
        self._set(b"")
        self.wait(lambda: self._unacknowledged == 0 or self.closed, "the server has caught up")

    def wait(self, condition, what, timeout=PATIENCE, eager=True):
        deadline = time.monotonic() + timeout
        if eager and not self.closed:
            self.flush()
        while not condition():
            assert not self.closed, f"the connection closed before {what}"
            left = deadline - time.monotonic()
            assert left > 0, f"timed out waiting until {what}"
            self.listen(min(left, 0.02))

    def answered(self, calls):
        """Waits until each has a reply or has ended, and returns them."""
        self.wait(lambda: all(call.answered or call.ended for call in calls), "each is answered")
        return calls

    def ended(self, call):
        """Waits for its end, and returns it."""
        self.wait(lambda: call.ended, "the call ends")
        return call

    def listen(self, seconds):
        """Takes what comes first within that time."""
        try:
            self.flush()
            if not select.select([self.socket], [], [], seconds)[0]:
                return
            data = self.socket.recv(1 << 16)
        except (ConnectionError, ssl.SSLError):
            data = b""
        self._input += data
        while len(self._input) >= (end := 9 + int.from_bytes(self._input[:3], "big")):
            self._hear(*struct.unpack_from(">BBI", self._input, 3), bytes(self._input[9:end]))
            del self._input[:end]
        if not data:
            self.closed = True
            for call in self.calls.values():
                call.ending = call.ending or b""

    def _room(self, call):
        return min(self._credit, self._settings[INITIAL_WINDOW] + call.credit)

    def _put(self, kind, flags, id, body=b""):
        self._output += len(body).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, id)
        self._output += body

    def _set(self, settings):
        self._unacknowledged += 1
        self._put(SETTINGS, 0, 0, settings)

    def _hear(self, kind, flags, id, body):
        call = self.calls.get(id)
        if kind == SETTINGS and flags & ACK:
            self._unacknowledged -= 1
        elif kind == SETTINGS:
            self._settings.update(struct.iter_unpack(">HI", body))
            self._put(SETTINGS, ACK, 0)
        elif kind == PING:
            self._put(PING, ACK, 0, body)
        elif kind == WINDOW and call:
            call.credit += int.from_bytes(body, "big")
        elif kind == WINDOW:
            self._credit += int.from_bytes(body, "big")
        elif kind == DATA:
            call.received += body
        elif kind == HEADERS and not flags & END_STREAM:
            call.answered = True
        elif kind in (HEADERS, RESET) and not call.ended:
            call.ending = body
