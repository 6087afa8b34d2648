"""A C function or a command, as something that a group can execute.

Each returns a closure, which is pickled whole, so that a worker does not need this package.
"""

import os
from collections.abc import Callable, Sequence

from muster._credentials import StrPath
from muster._errors import InvalidArgumentError


def c_function(library: StrPath, name: str) -> Callable[..., bytes]:
    """The function `name` of a shared library on the workers, as muster/function.h describes it.
    It takes bytes and returns bytes, and its failure is a RuntimeError."""
    path = os.fspath(library)

    def invoke(argument: bytes = b"") -> bytes:
        import ctypes

        class Status(ctypes.Structure):
            _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char * 508))

        class Invocation(ctypes.Structure):
            _fields_ = (
                ("size", ctypes.c_size_t),
                ("argument", ctypes.c_char_p),
                ("argument_size", ctypes.c_size_t),
                ("result", ctypes.c_void_p),
                ("result_size", ctypes.c_size_t),
            )

        function = ctypes.CDLL(path)[name]
        function.restype = Status
        data = argument if isinstance(argument, bytes) else memoryview(argument).tobytes()
        call = Invocation(ctypes.sizeof(Invocation), data, len(data))
        status = function(ctypes.byref(call))
        process = ctypes.CDLL(None)
        try:
            process.fflush(None)
            if status.code:
                message = status.message.decode(errors="replace")
                raise RuntimeError(f"{name} failed with code {status.code}: {message}")
            if not call.result:
                return b""
            return bytes((ctypes.c_char * call.result_size).from_address(call.result))
        finally:
            process.free(ctypes.c_void_p(call.result))

    return invoke


def command(arguments: Sequence[StrPath]) -> Callable[[], None]:
    """A program and its arguments, which no shell sees. Its output is the member's, and an exit
    status other than 0 is a CalledProcessError."""
    if isinstance(arguments, str | bytes) or not arguments:
        raise InvalidArgumentError(f"a command is a list such as ['ls', '-l'], not {arguments!r}")
    words = [os.fspath(word) for word in arguments]

    def run() -> None:
        import subprocess

        subprocess.run(words, check=True)

    return run
