"""Writes what this version stores and offers into compatibility/VERSION, for later ones to keep.

Usage, once for each release: .venv/bin/python tests/record_release.py
"""

import json
import shutil
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

import interfaces
import muster
from callers import login, member_id
from checkpoints import Checkpoint
from harness import ROOT, Cluster

STEPS = 3


def train(admin):
    weights = {"w": np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4), "seen": np.int64(0)}
    run = admin.create_run("run", weights, optimizer="adamw", learning_rate=0.25, total_steps=100)
    with admin.trainer("run") as trainer:
        while (task := trainer.pull()).step < STEPS:
            trainer.push({"w": task.weights["w"] ** 3, "seen": np.int64(task.step)}, 1)
    run.pause()
    run.checkpoint()
    return Path(run.status()["last_checkpoint"])


def populate(cluster):
    """Gives it one of all that is stored. Returns the folder of a checkpoint."""
    cluster.worker_flags = ["--host-name", "worker"]
    cluster.model_flags = []  # so that the worker fills its cache
    worker = cluster.add_worker()
    cluster.muster("model", "load", "tiny")
    cluster.muster("worker", "pause", worker.id)
    cluster.muster("job", "create", "job", "--world-size", 3, "--timeout", 77)
    login(cluster, cluster.folder / "kept", "client")
    cluster.muster(
        "member", "remove", member_id(login(cluster, cluster.folder / "removed", "client"))
    )
    (cluster.folder / "token").write_text(cluster.token("client"))
    with muster.connect(credentials=cluster.credentials) as admin:
        return train(admin)


def anonymous(entry):
    entry.uname = entry.gname = ""
    return None if entry.name.endswith(".log") else entry


def record_state(folder, out):
    Checkpoint(folder / "models/tiny", layers=1, experts=2, hidden=8, inner=8)
    with Cluster(folder, model_dir=folder / "models") as cluster:
        shutil.copytree(populate(cluster), out / "checkpoint")
        cluster.muster("backup", folder / "backup", "--state-dir", cluster.coordinator.state)
        facts = {"time": int(time.time()), "step": STEPS, "worker": cluster.workers[0].id}
        for kind in ("member", "token"):
            facts[kind] = cluster.json(kind, "list")
        # As an upgrade may find it: with changes that are only in the database's log.
        cluster.coordinator.kill()
    (out / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    with tarfile.open(out / "state.tar.gz", "w:gz") as archive:
        archive.add(folder, ".", filter=anonymous)


def main():
    out = ROOT / "tests/compatibility" / muster.__version__
    out.mkdir()
    (out / "protos.binpb").write_bytes(interfaces.descriptor_set())
    for name, lines in interfaces.LISTS.items():
        (out / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(set(lines()))))
    with tempfile.TemporaryDirectory() as folder:
        record_state(Path(folder), out)


if __name__ == "__main__":
    main()
