"""The Fashion-MNIST example: an embedded coordinator, and C trainers in other processes."""

import gzip
import re
import subprocess
from pathlib import Path

import pytest

from harness import BIN, run
from machine import lacking

DATA = Path("/usr/share/datasets/fashion-mnist")
BRIEFLY = ("--trainers", "2", "--steps", "160", "--topk", "0.01")

pytestmark = pytest.mark.heavy


@pytest.fixture
def env(env):
    if not DATA.is_dir():
        lacking("dataset-fashion-mnist")
    return env


def last_weights(result):
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.splitlines()[-1], "model.safetensors").read_bytes()


def test_it_learns_from_a_fiftieth_of_the_bytes(env, tmp_path):
    result = run("example-fashion", *BRIEFLY, tmp_path / "my state", env=env)
    assert result.returncode == 0, result.stderr
    ((accuracy, pushed),) = re.findall(r"step 160: accuracy (.*)%, (\d+) bytes", result.stdout)
    assert float(accuracy) > 60
    assert int(pushed) == 2 * 160 * 8 * 1018


def test_killed_and_run_again_it_ends_with_the_same_bits(env, tmp_path):
    flags = ("--trainers", "2", "--steps", "260")
    expected = last_weights(run("example-fashion", *flags, tmp_path / "unbroken", env=env))
    command = [BIN / "example-fashion", *flags, tmp_path / "broken"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"step 1")
        process.kill()
    again = run("example-fashion", *flags, tmp_path / "broken", env=env)
    assert "Going on" in again.stderr
    assert last_weights(again) == expected


def test_bad_data_is_named_whichever_process_reads_it(env, tmp_path):
    def failure():
        result = run("example-fashion", "--data", tmp_path, tmp_path / "state", env=env)
        assert result.returncode == 1
        return result.stderr

    assert "install dataset-fashion-mnist" in failure()
    for path in DATA.glob("t10k-*"):
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(b"<html>"))
    assert re.search("train-images.* is not a whole file(.|\n)*a trainer has failed", failure())
