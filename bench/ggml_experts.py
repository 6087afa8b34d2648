"""A layer of experts in each type, beside ggml's own graph on as many threads.

    .venv/bin/python bench/ggml_experts.py LIBRARIES [--shape qwen|deepseek] [--types q4_k ...]

LIBRARIES is a folder with ggml's, built for this CPU as docs/benchmarks.md says. Both sides get the
same weights, which ggml quantises, and the same f32 rows, and take turns. The error is that of 16
tokens, against the `gguf` package's dequantisation and products in f64.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from ggml_peer import Ggml, GgmlLayer
from rig import BIN, make_parser, positive

from ggufs import exact_experts, write_gguf

PROGRAM = BIN / "bench-experts"
HEADLINE = ("bf16", "q8_0", "q4_0", "q4_k", "q6_k", "mxfp4")
OTHERS = ("f32", "f16", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q5_k", "iq4_nl", "iq4_xs")
BATCHES_IN_A_TURN = {1: 16, 16: 2, 512: 1}  # by tokens
TOP = 8
READ_WAYS = ((1, 0), (2, 0), (4, 0), (1, 6656), (2, 1024))  # streams, and prefetch distance


class Shape(NamedTuple):
    hidden: int
    inner: int
    experts: int
    batched_top: int


# An eighth of DeepSeek-V3's 256 experts fit in memory twice. With an eighth of its pairs, each gets
# as many rows as in the whole layer.
SHAPES = {"qwen": Shape(2048, 768, 128, TOP), "deepseek": Shape(7168, 2048, 32, 1)}
Batch = tuple[np.ndarray, np.ndarray, np.ndarray]


class MusterLayer:
    def __init__(self, path: Path, threads: int) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([PROGRAM, path, str(threads)], **pipes)
        self.load_seconds = self._read_seconds()

    def close(self) -> None:
        self.process.communicate()

    def _read_seconds(self) -> float:
        return struct.unpack("d", self.process.stdout.read(8))[0]

    def ask(self, *arrays: np.ndarray) -> float:
        self.process.stdin.write(b"".join(array.tobytes() for array in arrays))
        self.process.stdin.flush()
        return self._read_seconds()

    def run(self, *batch: np.ndarray) -> tuple[float, np.ndarray]:
        seconds = self.ask(np.array(batch[1].shape, np.uint32), *batch)
        output = self.process.stdout.read(batch[0].nbytes)
        return seconds, np.frombuffer(output, np.float32).reshape(batch[0].shape)


class Reader(NamedTuple):
    """Only reads the memory of a batch's experts, on the same threads."""

    layer: MusterLayer
    way: tuple[int, int]

    def run(self, _rows: np.ndarray, routes: np.ndarray, _weights: np.ndarray) -> tuple[float]:
        return (self.layer.ask(np.array([0, routes.size, *self.way], np.uint32), routes),)


def batches(shape: Shape, tokens: int) -> Iterator[Batch]:
    """A lone token takes the experts that have rested longest, so that no cache has them."""
    random = np.random.default_rng(tokens)
    top = TOP if tokens == 1 else shape.batched_top
    rows = random.standard_normal((tokens, shape.hidden), np.float32)
    for routes in itertools.cycle(random.permutation(shape.experts).reshape(-1, 1, TOP)):
        if tokens > 1:
            routes = random.random((tokens, shape.experts)).argsort()[:, :top]
        yield rows, routes.astype(np.int32), random.random((tokens, top), np.float32)


def time_each(layers: list, shape: Shape, tokens: int, turns: int) -> list[float]:
    """Median milliseconds. The first turn warms up."""
    results = [[] for _ in layers]
    source = batches(shape, tokens)
    for _ in range(1 + turns):
        turn = list(itertools.islice(source, BATCHES_IN_A_TURN[tokens]))
        for layer, seconds in zip(layers, results, strict=True):
            time.sleep(0.05)  # ggml's threads spin for a while
            seconds.append(statistics.mean(layer.run(*batch)[0] for batch in turn))
    return [1e3 * statistics.median(seconds[1:]) for seconds in results]


def errors_of(layers: list, shape: Shape, kind: gguf.GGMLQuantizationType, expert: list) -> list:
    rows, _, shares = batch = next(batches(shape, 16))
    exact = exact_experts([gguf.dequantize(each, kind) for each in expert], rows)
    exact *= shares.sum(1, keepdims=True)
    return [np.linalg.norm(each.run(*batch)[1] - exact) / np.linalg.norm(exact) for each in layers]


def compare(ggml: Ggml, name: str, options: argparse.Namespace) -> list[float]:
    """Prints a row, and returns the ratios of speed. Every expert is a copy of one."""
    shape, kind = SHAPES[options.shape], gguf.GGMLQuantizationType[name.upper()]
    random = np.random.default_rng(0)
    sizes = [(shape.inner, shape.hidden)] * 2 + [(shape.hidden, shape.inner)]
    expert = [ggml.quantize(kind, random.standard_normal(n, np.float32) / 40) for n in sizes]
    matrices = [np.tile(each, (shape.experts, 1, 1)) for each in expert]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        path = write_gguf(Path(folder, "layer.gguf"), [[(kind, each) for each in matrices]])
        MusterLayer(path, 1).close()  # a virtual machine's first touch of memory is the host's work
        ours = stack.enter_context(contextlib.closing(MusterLayer(path, options.threads)))
        theirs = stack.enter_context(contextlib.closing(GgmlLayer(ggml, kind, matrices)))
        load_rate = path.stat().st_size / ours.load_seconds / 1e9
        readers = [Reader(ours, way) for way in READ_WAYS]
        decode = time_each([ours, theirs, *readers], shape, 1, options.turns)
        times = [
            decode[:2],
            *(time_each([ours, theirs], shape, n, options.turns) for n in (16, 512)),
        ]
        errors = errors_of([ours, theirs], shape, kind, expert)
    cells = [name + (" (repacked)" if theirs.repacked else "")]
    cells += [f"{a:.3g} / {b:.4g}: {b / a:.2f}" for a, b in times]
    cells.append(f"{TOP * sum(each.nbytes for each in expert) / times[0][0] / 1e6:.0f}")
    cells[-1] += f": {min(decode[2:]) / decode[0]:.0%}"
    cells += [f"{load_rate:.2f}", " / ".join(f"{error:.3g}" for error in errors)]
    print(f"| {' | '.join(cells)} |", flush=True)
    return [b / a for a, b in times]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("libraries", type=Path)
    parser.add_argument("--shape", choices=SHAPES, default="qwen")
    parser.add_argument("--types", nargs="+", choices=HEADLINE + OTHERS, default=HEADLINE)
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=positive, default=7)
    options = parser.parse_args()
    ggml = Ggml(options.libraries, options.threads)
    print(
        "| Muster / ggml, ms | 1 token | 16 tokens | 512 tokens | GB/s at 1 | Load, GB/s | Error |"
    )
    print("|---|---|---|---|---|---|---|")
    ratios = [compare(ggml, name, options) for name in options.types]
    means = (f"{statistics.geometric_mean(each):.2f}" for each in zip(*ratios, strict=True))
    print(f"| Geometric mean | {' | '.join(means)} | | | |")


if __name__ == "__main__":
    main()
