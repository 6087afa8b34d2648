"""One rank for gloo.py. For each line "BYTES CALLS", prints the seconds that an all_reduce took."""

import importlib
import os
import sys
import time

import torch
import torch.distributed as dist


def measure(size: int, calls: int) -> float:
    values = torch.zeros(size // 4)
    dist.all_reduce(values)
    values += 1
    dist.barrier()
    before = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(values)
    seconds = (time.perf_counter() - before) / calls
    dist.barrier()
    expected = torch.ones(())
    for _ in range(calls):
        expected *= dist.get_world_size()
    torch.testing.assert_close(values, expected.expand_as(values), rtol=1e-3, atol=0)
    return seconds


def main(backend: str) -> None:
    # Gloo prints a greeting.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if backend == "muster":
        importlib.import_module("muster.torch")
    dist.init_process_group(backend)
    for line in sys.stdin:
        print(measure(*map(int, line.split())), file=answers, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
