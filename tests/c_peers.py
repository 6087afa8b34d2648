"""An engine in a C process of its own."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from harness import BIN, assert_no_sanitizer_report, wait_until


class Peer:
    """A program whose output goes to the file `log`. It is killed when it is closed."""

    def __init__(self, log, command, env):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(command, env=env, stdout=output, stderr=output)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def says(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log.read_text()), f"it says {pattern}")

    def close(self):
        self.process.kill()
        self.process.wait()
        assert_no_sanitizer_report(self.log.read_text())


def start_peer(folder, env, job, rank, *watched, timeout=40, prefix=()):
    """A test-c-peer, with its log in `folder`. `timeout` is how long another may be silent."""
    descriptor, log = tempfile.mkstemp(".log", f"rank {rank} ", folder)
    os.close(descriptor)
    command = [*prefix, BIN / "test-c-peer", *map(str, (job, rank, timeout, *watched))]
    return Peer(Path(log), command, env)
