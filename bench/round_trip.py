"""Times an Exec of 4 KB, from the C client to a worker, beside raw OpenSSL."""

import os
import subprocess
import tempfile

from rig import BIN

from checkpoints import Checkpoint


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Checkpoint(folder, layers=1, experts=1, hidden=2048, inner=8, dtype="bfloat16").path
        cluster = [BIN / "muster", "dev", "--workers", "1", "--model-dir", folder]
        for title, shared in (("Over TLS", "0"), ("Through shared memory", "1")):
            print(title, flush=True)
            command = [*cluster, "--", BIN / "bench-round-trip", path]
            subprocess.run(command, env=os.environ | {"MUSTER_SHARED_MEMORY": shared}, check=True)


if __name__ == "__main__":
    main()
