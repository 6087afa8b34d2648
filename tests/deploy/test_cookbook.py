"""docs/grpcurl.md as it is typed, and docs/rpc.md against the protos."""

import os
import re
import subprocess
import sys
from pathlib import Path

from checkpoints import Checkpoint
from harness import BIN, ROOT, clean_environment, run
from machine import tool
from muster import _wire
from pages import blocks


def unary_methods():
    pool = _wire.Method("Worker/Exec").request.DESCRIPTOR.file.pool
    return {
        f"{service}/{method.name}"
        for service in ("Coordinator", "Worker")
        for method in pool.FindServiceByName(f"muster.v1.{service}").methods
        if not method.client_streaming and not method.server_streaming
    }


def test_the_cookbook_works_and_calls_every_unary_method(tmp_path):
    Checkpoint(tmp_path / "tiny")
    # This notes what has really been answered.
    spy = 'grpcurl() { command grpcurl "$@" && echo "${@: -1}" >>"$ANSWERED"; }\n'
    env = clean_environment(tmp_path / "home") | {
        "MODEL": "tiny",
        "ANSWERED": str(tmp_path / "answered"),
        "TMPDIR": str(tmp_path),
        "PATH": f"{Path(tool('grpcurl')).parent}:{os.environ['PATH']}",
    }
    script = ["bash", "-euo", "pipefail", "-c", spy + "".join(blocks("docs/grpcurl.md", "sh"))]
    result = run("muster", "dev", "--workers", 1, "--", *script, env=env, cwd=tmp_path, timeout=150)
    assert result.returncode == 0, result.stderr
    answered = set(re.findall(r"muster\.v1\.(\w+/\w+)", (tmp_path / "answered").read_text()))
    assert unary_methods() - answered == set()
    assert '"data": "AAAAQA=="' in result.stdout  # the sum, 2.0
    assert '"loss": 0.25' in result.stdout


def test_the_reference_is_what_the_protos_say():
    generate = [sys.executable, ROOT / "proto/reference.py", BIN.parent / "generated/muster.binpb"]
    reference = subprocess.check_output(generate, text=True)
    assert reference == (ROOT / "docs/rpc.md").read_text(), "run scripts/render"
    headings = {name.lower() for name in re.findall(r"^### (\w+)", reference, re.MULTILINE)}
    assert set(re.findall(r"\]\(#(\w+)\)", reference)) == headings
