import tempfile
from pathlib import Path

import pytest

from harness import ROOT
from podman import Podman


@pytest.fixture(scope="session")
def podman():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, Podman(Path(folder)) as podman:
        yield podman


@pytest.fixture(scope="session")
def stage(podman):
    """Builds a target of the Dockerfile, and gives its image's name."""

    def stage(target=None):
        flags = ["--file", ROOT / "deploy/Dockerfile", *(["--target", target] if target else [])]
        return podman.build(f"localhost/muster:{target or 'default'}", *flags, ROOT)

    return stage
