"""NVIDIA FLARE's real clients on a job's plaintext port."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import PATIENCE, Cluster
from interop.peers import Job, environment


@pytest.fixture(scope="module")
def flare(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:

        def flare(function, world_size):
            with Job(cluster, world_size, plaintext=True) as job:
                program = Path(__file__).with_name("flare_process.py")
                result = subprocess.run(
                    [sys.executable, program, function, job.address],
                    env=environment(),
                    capture_output=True,
                    text=True,
                    timeout=PATIENCE * 2,
                    check=False,
                )
            assert result.returncode == 0, result.stderr
            return result

        yield flare


def test_one_grpc_client_carries_three_ranks(flare):
    received = json.loads(flare("three_ranks", 3).stdout)
    assert received == [["aabbcc", "bcc", [6, 60], "c"]] * 3


def test_the_mock_runner_logs_all_four_ok_lines(flare):
    log = flare("mock_runner", 1).stderr.splitlines()
    methods = "allgather", "allgatherV", "allreduce", "broadcast"
    assert [line for line in log if line.startswith(("INFO OK", "ERROR"))] == [
        f"INFO OK: {method} result matches request!" for method in methods
    ]
