"""A TCP relay on loopback, whose connections a test can cut."""

import contextlib
import socket
import threading
import time


class Relay:
    """Passes what comes to `address` on to `target`, a HOST:PORT, and the answers back.

    `connections` counts those that it has accepted, `cuts` those times that it has cut them, and
    `passed` the bytes that have gone "up" to the target and "down" from it. A new connection
    waits for `queueing` seconds, and each piece of up to 64 KiB is held for `delay`.
    """

    def __init__(self, target, own_host="127.0.0.1"):
        host, _, port = target.rpartition(":")
        self._target = (host, int(port))
        self._listener = socket.create_server((own_host, 0))
        self.address = f"{own_host}:{self._listener.getsockname()[1]}"
        self.connections = 0
        self.cuts = 0
        self.queueing = 0
        self.delay = 0
        self.passed = {"up": 0, "down": 0}
        self._limits = {}
        self._sockets = set()
        self._lock = threading.Lock()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        """Later connections are refused."""
        _shut(self._listener)
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def cut(self):
        """Ends the connections that are open now."""
        with self._lock:
            self.cuts += 1
            for end in self._sockets:
                _shut(end)

    def cut_after(self, count, direction="up"):
        """Cuts once, when `count` more bytes have gone "up" or "down"."""
        with self._lock:
            self._limits[direction] = self.passed[direction] + count

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                with self._lock:
                    self.connections += 1
                    self._sockets.add(near)
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        time.sleep(self.queueing)
        with near:
            with contextlib.suppress(OSError), socket.create_connection(self._target) as far:
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                down = threading.Thread(target=self._pass, args=(far, near, "down"), daemon=True)
                down.start()
                self._pass(near, far, "up")
                down.join()
            with self._lock:
                self._sockets.discard(near)

    def _pass(self, source, sink, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                with self._lock:
                    self.passed[direction] += len(data)
                    due = self.passed[direction] > self._limits.get(direction, float("inf"))
                    if due:
                        del self._limits[direction]
                if due:
                    self.cut()
                    break
                if self.delay:
                    time.sleep(self.delay)
                sink.sendall(data)
        _shut(source)
        _shut(sink)


def _shut(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
