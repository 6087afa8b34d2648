"""An engine in a C process of its own."""

import re
import subprocess

from harness import assert_no_sanitizer_report, wait_until


class Peer:
    """A test-c-peer."""

    def __init__(self, log, command, env):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(command, env=env, stdout=output, stderr=output)

    def says(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log.read_text()), f"it says {pattern}")

    def close(self):
        self.process.kill()
        self.process.wait()
        assert_no_sanitizer_report(self.log.read_text())
