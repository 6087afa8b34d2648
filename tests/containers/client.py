"""Runs the main job and an Allreduce, wherever it is put, and checks them.

Usage: client.py exec MODEL | allreduce JOB RANK
"""

import sys
import tempfile

import numpy as np

import muster
from checkpoints import Checkpoint

with muster.connect() as cluster, tempfile.TemporaryDirectory() as folder:
    if sys.argv[1] == "exec":
        tiny = Checkpoint(folder)
        rows = np.random.default_rng(0).standard_normal((2, tiny.hidden), np.float32)
        pairs = [(expert % 2, expert) for expert in range(tiny.experts)]
        got = cluster.model(sys.argv[2]).exec(1, rows, pairs)
        np.testing.assert_allclose(got, tiny.exec(1, rows, pairs), atol=1e-4)
    else:
        rank = int(sys.argv[3])
        with cluster.communicator(sys.argv[2], rank) as communicator:
            got = communicator.allreduce(np.arange(500_000) * (rank + 1))
        np.testing.assert_array_equal(got, np.arange(500_000) * 3)
print("right")
