"""A cluster with something of everything going on, and its metrics."""

import contextlib
import subprocess

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import muster
from checkpoints import Checkpoint
from harness import PATIENCE, Cluster, wait_until
from machine import tool
from raw import assert_serves

HTTP = ["--http", ":0"]

# As markup, JSON, a label's value and a format, it would each time be something else.
NAME = '<img src=x onerror=alert(1)> "é\\" %s'


@contextlib.contextmanager
def busy_cluster(folder):
    """Its model, job and run are all called NAME. The job waits for rank 1, and the loss of the
    run's step N was 1 / N."""
    checkpoint = Checkpoint(folder / "models" / "tiny")
    with (
        Cluster(folder, 2, checkpoint.path.parent, HTTP, HTTP) as cluster,
        muster.connect(credentials=cluster.credentials) as admin,
    ):
        cluster.muster("model", "load", "tiny", "--name", NAME)
        assert_serves(cluster, checkpoint)
        admin.create_run(NAME, {"w": np.zeros(3, np.float32)})
        with admin.trainer(NAME) as trainer:
            while (task := trainer.pull(timeout=PATIENCE)).step < 5:
                trainer.push({"w": np.ones(3, np.float32)}, 1, 1 / (task.step + 1))
        cluster.muster("job", "create", NAME, "--world-size", 2)
        waiting = admin.communicator(NAME, 0)
        waiting.allreduce_async(np.ones(1))
        wait_until(lambda: cluster.status()["jobs"][0]["waiting"], "the job waits")
        try:
            yield cluster
        finally:
            waiting.close()


def metrics_of(daemon):
    """Each sample's value, by its name and then its labels' values in their order."""
    status, text = daemon.get("/metrics")
    assert status == 200, text
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def promtool(*arguments, **options):
    result = subprocess.run(
        [tool("promtool"), *arguments], capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr
