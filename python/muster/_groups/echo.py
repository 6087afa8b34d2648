"""Printing what members write, each line after its rank."""

import codecs
import contextlib
import sys


class Echo:
    """For sys.stdout or sys.stderr, by `name`. A line that comes in pieces stays whole unless
    another's cuts in."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._open_rank: int | None = None  # whose line has no end yet
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def write(self, rank: int, data: bytes) -> None:
        if rank != self._open_rank:
            self.finish()
        text = self._decoder.decode(data)
        prefix = f"[{rank}] "
        lines = text.removesuffix("\n").replace("\n", "\n" + prefix)
        ended = text.endswith("\n")
        self._print((prefix if self._open_rank is None else "") + lines + "\n" * ended)
        self._open_rank = None if ended else rank

    def finish(self) -> None:
        """Ends the line that is open, if one is."""
        if self._open_rank is not None:
            self._open_rank = None
            self._print(self._decoder.decode(b"", final=True) + "\n")

    def _print(self, text: str) -> None:
        """Calls must go on though the stream be closed, missing or narrow."""
        stream = getattr(sys, self._name)
        with contextlib.suppress(OSError, ValueError, AttributeError):
            try:
                stream.write(text)
            except UnicodeEncodeError:
                stream.write(text.encode("ascii", "backslashreplace").decode())
            stream.flush()
