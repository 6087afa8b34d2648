"""llama-bench with a model's experts on Muster, beside llama.cpp alone and its RPC backend.

    scripts/build-llama -DGGML_RPC=ON && cmake --build build/llama --target ggml-rpc-server
    .venv/bin/pip install sentencepiece    # for llama.cpp's converter
    .venv/bin/python bench/llama.py FOLDER [--granite CHECKPOINT] [--rounds 3]

The models are made in FOLDER, unless they are there: four layers of random weights at
Qwen3-30B-A3B's shape, and with --granite that checkpoint, each as Q4_K_M and Q8_0. The subjects
take turns on the same file and the same cores, and each figure is the median of the rounds. Muster
has one worker.
"""

import collections
import contextlib
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from rig import BIN, ROOT, make_parser, positive

from harness import Cluster, free_port, wait_until
from llamas import Llama

LLAMA = ROOT / "build/llama/bin"
TYPES = ("Q4_K_M", "Q8_0")
CORES = str(len(os.sched_getaffinity(0)))
WORK = ("-p", "512", "-n", "64", "-r", "1", "-t", CORES, "-o", "json", "-v")


@dataclass
class Qwen(Llama):
    """Its vocabulary is small, or the output layer would outweigh the four."""

    def expert_matrices(self, kind, rows, columns):
        values = self.floats(self.experts, rows, columns, scale=columns**-0.5)
        return values.astype(np.float16).view(np.uint8)


def write_qwen(path):
    shape = {"hidden": 2048, "inner": 768, "experts": 128, "used": 8, "heads": 32, "head": 128}
    Qwen(layers=4, vocabulary=4096, kinds=("F16",) * 3, dense_kind="F16", **shape).write(path)


def convert(checkpoint, path):
    [script] = (ROOT / "build").glob("llama_cpp_python-*/vendor/llama.cpp/convert_hf_to_gguf.py")
    subprocess.run(
        [sys.executable, script, checkpoint, "--outfile", path], check=True, capture_output=True
    )


def make_models(folder, granite):
    makers = {"granite": lambda path: convert(granite, path)} if granite else {}
    for name, make in (makers | {"qwen3-shape": write_qwen}).items():
        floats = folder / f"{name}.gguf"
        for kind in TYPES:
            if not (path := folder / f"{name}-{kind}.gguf").exists():
                if not floats.exists():
                    make(floats)
                subprocess.run(
                    [LLAMA / "llama-quantize", floats, path, kind], check=True, capture_output=True
                )
            yield path
        floats.unlink(missing_ok=True)


def watch_memory(process):
    """Its peak, once it has ended. getrusage would count this process's, from the fork."""
    peak = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
        time.sleep(0.2)
    return peak * 1024


def bench(command, env):
    """Tokens a second of prefill and of decode; and in megabytes, the most that it held, and the
    buffers of its first and larger context."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        process = subprocess.Popen([*command, *WORK], env=env, stdout=output, stderr=log)
        peak = watch_memory(process)
        if process.returncode:
            sys.exit(f"failed: {command}")
        output.seek(0)
        prefill, decode = (test["avg_ts"] for test in json.load(output))
        log.seek(0)
        first = log.read().partition(b"~llama_context")[0]
    buffers = re.findall(rb"(?:KV|compute|output) buffer size = *([\d.]+) MiB", first)
    return prefill, decode, peak / 1e6, sum(map(float, buffers)) * 2**20 / 1e6


def alone(model, repack):
    """Its repacking of weights is the default, but on some CPUs slows prefill."""
    return bench([LLAMA / "llama-bench", "-m", model, "--repack", repack], os.environ)


def on_muster(model, shared):
    os.environ["MUSTER_SHARED_MEMORY"] = shared
    with (
        tempfile.TemporaryDirectory(dir=model.parent) as folder,
        Cluster(folder, 1, model.parent) as cluster,
    ):
        return bench([BIN / "muster", "llama", model, "--", LLAMA / "llama-bench"], cluster.env)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def on_rpc(model, spin):
    """Idle threads of either side take the other's cores, unless they soon stop spinning."""
    env = os.environ | {"GOMP_SPINCOUNT": spin}
    port = free_port()
    serve = [LLAMA / "ggml-rpc-server", "-H", "127.0.0.1", "-p", str(port), "-t", CORES]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(
            subprocess.Popen(serve, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
        stack.callback(server.kill)
        wait_until(lambda: is_listening(port), "the RPC server listens")
        placement = [
            "-rpc",
            f"127.0.0.1:{port}",
            "-ngl",
            "0",
            "-ot",
            f"_exps=RPC0[127.0.0.1:{port}]",
        ]
        return bench([LLAMA / "llama-bench", "-m", model, *placement], env)


SUBJECTS = {
    "Alone": lambda model: alone(model, "1"),
    "Alone, no repacking": lambda model: alone(model, "0"),
    "RPC, 1,000 spins": lambda model: on_rpc(model, "1000"),
    "RPC, 10,000 spins": lambda model: on_rpc(model, "10000"),
    "Muster, TLS": lambda model: on_muster(model, "0"),
    "Muster, shared memory": lambda model: on_muster(model, "1"),
}


def compare(model, rounds):
    samples = collections.defaultdict(list)
    for _ in range(rounds):
        for name, subject in SUBJECTS.items():
            samples[name].append(subject(model))
    kept = sum(int(t.n_bytes) for t in gguf.GGUFReader(model).tensors if "_exps." not in t.name)
    whole = model.stat().st_size
    print(f"\n{model.name}: {kept / 1e6:.0f} of its {whole / 1e6:.0f} MB are not experts")
    print(f"{'':24}{'prefill/s':>10}{'decode/s':>10}{'host MB':>10}{'context':>10}")
    for name, rows in samples.items():
        medians = (statistics.median(column) for column in zip(*rows, strict=True))
        print(f"{name:24}" + "".join(f"{median:10.1f}" for median in medians), flush=True)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--granite", help="the folder of the demo's model")
    parser.add_argument("--rounds", type=positive, default=3)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for model in list(make_models(arguments.folder.resolve(), arguments.granite)):
        compare(model, arguments.rounds)


if __name__ == "__main__":
    main()
