"""What tests need of the machine that they run on."""

import os
import shutil
from pathlib import Path

import pytest

from harness import ROOT


def lacking(what):
    """Skips a test that this machine cannot run, but never in CI."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"this test needs {what}")


def tool(name):
    """The path of another project's program, which the scripts may have installed."""
    folders = [ROOT / ".venv/bin", *ROOT.glob(".venv/conda/*/bin"), os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=":".join(map(str, folders))) or lacking(name)


def faketime():
    """The library to preload."""
    found = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    return str(found or lacking("faketime"))


def shifted_clock(seconds):
    """The variables that move a program's calendar clock."""
    return {"LD_PRELOAD": faketime(), "DONT_FAKE_MONOTONIC": "1", "FAKETIME": f"{seconds:+.0f}"}
