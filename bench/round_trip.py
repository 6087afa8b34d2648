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
        path = Checkpoint(folder, layers=1, experts=1, hidden=2048, inner=8, dtype="bfloat16").path
        cluster = [programs / "muster", "dev", "--workers", "1", "--model-dir", folder]
        return subprocess.call([*cluster, "--", programs / "bench-round-trip", path])


if __name__ == "__main__":
    sys.exit(main())
