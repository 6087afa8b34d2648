"""A clock that a test can put forward, for the programs that it starts."""

import time

from machine import faketime


class Clock:
    """`prefix` runs a program by this clock. gRPC's own timers do not notice a jump."""

    def __init__(self, file):
        self.prefix = [
            "env",
            f"LD_PRELOAD={faketime()}",
            f"FAKETIME_TIMESTAMP_FILE={file}",
            "FAKETIME_NO_CACHE=1",
        ]
        self._file, self._offset = file, 0
        self.advance(0)

    def now(self):
        return time.monotonic() + self._offset

    def advance(self, seconds):
        self._offset += max(seconds, 0)
        draft = self._file.with_suffix(".new")
        draft.write_text(f"+{self._offset:.3f}\n")
        draft.replace(self._file)
