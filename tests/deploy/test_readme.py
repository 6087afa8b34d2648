"""The README's commands and code, as they are typed, on hosts made of network namespaces."""

import re
import shlex
import shutil
import sys
import time
from pathlib import Path

import pytest

from families import COMMON, FAMILIES
from harness import BIN, PATIENCE, ROOT, wait_until
from llamas import LLAMA, Llama
from machine import lacking
from namespaces import Host, Network
from pages import blocks, command, commands

# Where each of the other commands is run, by how it starts.
ELSEWHERE = {
    "scripts/demo": ".ci/run",
    "scripts/test": ".ci/run",
    "scripts/package": "scripts/test-deploy, in the image's build",
    "scripts/build-llama": "scripts/test, which builds the same source unoptimised",
    "pip install": "scripts/test, which installs that extra",
    "docker compose": "scripts/test-deploy",
    "helm install": "test_chart.py",
}

# The README's blocks of Python, between what it leaves to its reader and checks of what they made.
EXPERTS, TRAINING, GROUP = blocks("README.md", "python")
INFERENCE = f"""
import numpy as np, torch
layer, rows, pairs, weights = 0, np.ones((1, {COMMON["hidden_size"]}), np.float32), [(0, 1)], [1]
{EXPERTS}
assert out.shape == rows.shape and out.any()
assert lm(torch.tensor([[1, 2]])).logits.isfinite().all()
{GROUP.replace("group.execute", "assert [1, 1] == group.execute")}
"""
TRAINER = f"""
import muster.torch, torch
model, criterion = torch.nn.Linear(2, 1), torch.nn.MSELoss()
dataset = torch.utils.data.TensorDataset(torch.randn(256, 2), torch.ones(256, 1))
{TRAINING}
assert optimizer.global_step == 300
"""


class Reader:
    """Types the README's commands, and notes which."""

    def __init__(self, folder):
        self.folder = folder
        self.typed = set()

    def start(self, host, beginning, token="", **variables):
        line = command("README.md", beginning)
        self.typed.add(line)
        return self.spawn(host, line.replace("TOKEN", token), **variables)

    def spawn(self, host, line, **variables):
        path = f"{BIN}:{Path(sys.executable).parent}:{LLAMA}:{host.env['PATH']}"
        script = f"cd {shlex.quote(str(self.folder))} && exec env {line}"
        log = host.home / f"{time.monotonic_ns()}.log"
        with log.open("w") as output:
            env = {"PATH": path, "OMP_NUM_THREADS": "1"} | variables
            process = host.spawn("bash", "-c", script, env=env, stdout=output, stderr=output)
        process.said = log.read_text
        return process

    def run(self, *arguments, **variables):
        return finish(self.start(*arguments, **variables))


def finish(process):
    assert process.wait(4 * PATIENCE) == 0, process.said()
    return process.said()


def hear(process, pattern):
    def heard():
        assert process.poll() is None, process.said()
        return re.search(pattern, process.said())

    return wait_until(heard, f"it says {pattern}")[0]


def write_models(folder):
    import transformers

    config = transformers.AutoConfig.for_model("granitemoe", **COMMON | FAMILIES["granitemoe"])
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "granite")
    Llama().write(folder / "qwen3.gguf")


def start_cluster(reader, first, second):
    coordinator = reader.start(first, "muster-coordinator")
    token = hear(coordinator, r"mu1\.\S+(?= )")
    running = {"MUSTER_ALLOW_RUN": "true", "MUSTER_RESOURCE": "CPU=4"}
    hear(reader.start(second, "muster-worker", token, **running), "joined the coordinator")
    wait_until(lambda: " active " in reader.run(first, "muster status"), "the worker is active")
    assert "granite" in reader.run(first, "muster model load")


def train(reader, first, second):
    reader.run(first, "muster job create")
    tokens = [reader.run(first, "muster token create --job")]
    tokens += [first.muster("token", "create", "--job", "trial", "--rank", rank) for rank in (1, 2)]
    sites = [reader.start(second, "MUSTER_JOB=", MUSTER_TOKEN=token) for token in tokens]
    assert "over 3 ranks" in "".join(map(finish, sites))

    reader.run(first, "muster train create")
    token = reader.run(first, "muster token create --run")
    programs = [
        reader.spawn(first, f"python -c {shlex.quote(INFERENCE + TRAINER)}"),
        reader.spawn(second, f"python -c {shlex.quote(TRAINER)}", MUSTER_TOKEN=token),
    ]
    for program in programs:
        finish(program)


@pytest.mark.heavy
@pytest.mark.timeout(400)
def test_every_command_works(tmp_path):
    if not (LLAMA / "llama-server").exists():
        lacking("llama.cpp")
    reader = Reader(tmp_path / "work")
    shutil.copytree(ROOT / "examples", reader.folder / "examples")
    (reader.folder / "train.py").write_text("import os; print('as rank', os.environ['RANK'])")
    with Network(tmp_path) as network:
        first, second = Host(network, "first", "10.7.0.1"), Host(network, "second", "10.7.0.2")
        write_models(first.home / "models")
        start_cluster(reader, first, second)
        hear(reader.start(second, "muster xgboost"), "Serving XGBoost")
        assert "as rank 3" in reader.run(first, "muster run")
        train(reader, first, second)
        server = hear(reader.start(first, "muster llama"), r"(?<=listening on )http\S+(?=\n)")
        prompt = shlex.quote('{"prompt": "a", "n_predict": 1, "temperature": 0}')
        assert "content" in finish(reader.spawn(first, f"curl -sf {server}/completion -d {prompt}"))
    untyped = set(commands("README.md")) - reader.typed
    assert {line for line in untyped if not line.startswith(tuple(ELSEWHERE))} == set()
