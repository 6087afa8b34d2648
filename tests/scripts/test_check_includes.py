"""scripts/check-includes, on small trees with one include planted in them."""

import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "check-includes"


def check(tmp_path: Path, file: str, include: str) -> subprocess.CompletedProcess[str]:
    tree = tmp_path / "a tree"
    sources = {
        "common/include/muster/status.h": "#include <stddef.h>\n",
        "client/include/muster/client.h": "#include <muster/status.h>\n",
        file: f"/* Planted. */\n#include {include}\n",
    }
    for name, text in sources.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    return subprocess.run([SCRIPT, tree], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("file", "include"),
    [
        ("common/base/a.c", '"base/b.h"'),
        ("common/base/a.c", "<muster/status.h>"),
        ("common/kernels/avx2/a.c", '"tensor/b.h"'),
        ("common/rpc/a.c", "<grpc/grpc.h>"),
        ("common/trust/a.c", "<openssl/ssl.h>"),
        ("worker/a.c", "<muster/client.h>"),
        ("worker/a.c", '"muster/v1/exec.pb.h"'),
        ("tests/unit/a.c", "<openssl/ssl.h>"),
        ("bench/a.c", '"worker/b.h"'),
    ],
)
def test_an_include_that_keeps_the_rules_passes(tmp_path: Path, file: str, include: str) -> None:
    result = check(tmp_path, file, include)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("file", "include", "fault"),
    [
        ("common/base/a.c", '"tensor/b.h"', "base may not include tensor"),
        ("common/base/a.c", '"common/rpc/b.h"', "base may not include rpc"),
        ("common/tensor/a.h", '"trust/b.h"', "tensor may not include trust"),
        ("common/rpc/a.c", "<muster/client.h>", "rpc may not include client"),
        ("client/cli/a.c", '"coordinator/b.h"', "client may not include coordinator"),
        ("worker/a.c", '"coordinator/b.h"', "worker may not include coordinator"),
        ("coordinator/a.c", '"worker/b.h"', "coordinator may not include worker"),
        ("worker/a.c", '"tests/unit/b.h"', "worker may not include tests"),
        ("worker/a.c", '"../coordinator/b.h"', "named from its layer down"),
        ("client/a.c", "<grpc/grpc.h>", "only common/rpc"),
        ("common/rpc/a.c", "<openssl/ssl.h>", "only common/trust"),
        ("client/include/muster/a.h", '"base/b.h"', "public header"),
        ("common/new/a.c", '"base/b.h"', "has no layer"),
    ],
)
def test_a_violation_fails_and_is_named(
    tmp_path: Path, file: str, include: str, fault: str
) -> None:
    result = check(tmp_path, file, include)
    assert result.returncode == 1
    assert result.stdout.startswith(f"{file}:2: ")
    assert fault in result.stdout


def test_a_tree_without_source_fails(tmp_path: Path) -> None:
    result = subprocess.run([SCRIPT, tmp_path], capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "no C source" in result.stderr
