"""Times an Exec of 4 KB, from the C client to a worker, beside raw OpenSSL."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from checkpoints import Checkpoint  # noqa: E402


def main() -> None:
    programs = ROOT / "build/release/bin"
    with tempfile.TemporaryDirectory() as folder:
        path = Checkpoint(folder, layers=1, experts=1, hidden=2048, inner=8, dtype="bfloat16").path
        cluster = [programs / "muster", "dev", "--workers", "1", "--model-dir", folder]
        for title, shared in (("Over TLS", "0"), ("Through shared memory", "1")):
            print(title, flush=True)
            command = [*cluster, "--", programs / "bench-round-trip", path]
            subprocess.run(command, env=os.environ | {"MUSTER_SHARED_MEMORY": shared}, check=True)


if __name__ == "__main__":
    main()
