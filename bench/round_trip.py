"""Times an Exec of 4 KB, from the C client to a worker over TLS, beside raw OpenSSL."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from checkpoints import Checkpoint  # noqa: E402


def main() -> int:
    programs = ROOT / "build/release/bin"
    with tempfile.TemporaryDirectory() as folder:
        # A worker computes the first where it arrives, and hands the second to its compute thread.
        paths = [
            Checkpoint(f"{folder}/inner{inner}", 0, 1, 1, 2048, inner, "bfloat16").path
            for inner in (8, 48)
        ]
        cluster = [programs / "muster", "dev", "--workers", "1", "--model-dir", folder]
        return subprocess.call([*cluster, "--", programs / "bench-round-trip", *paths])


if __name__ == "__main__":
    sys.exit(main())
