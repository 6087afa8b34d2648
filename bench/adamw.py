"""An AdamW step of the coordinator, beside torch.optim.AdamW(fused=True) on as many threads.

    .venv/bin/python bench/adamw.py [--parameters 100000000] [--threads N] [--trials 41]

Muster's time is a whole step on one dense push, from its mean to the new weights. The subjects
take turns. A step during a pull is timed after them: the old weights must stay, so it writes the
new ones to fresh memory, which torch never does. Run scripts/test first.
"""

import os
import statistics
import subprocess
import time
from collections.abc import Callable

import torch
from rig import BIN, make_parser, positive

PROGRAM = BIN / "bench-adamw"
WARM_UP = 2

# Makes a step, and gives its seconds.
Subject = Callable[[], float]


def through_torch(parameters: int, tensors: int) -> Subject:
    weights = [torch.nn.Parameter(part.clone()) for part in torch.rand(parameters).chunk(tensors)]
    for weight in weights:
        weight.grad = (torch.rand_like(weight) - 0.5) / 100
    optimizer = torch.optim.AdamW(weights, lr=1e-3, weight_decay=0.01, fused=True)

    def step() -> float:
        started = time.perf_counter()
        optimizer.step()
        return time.perf_counter() - started

    return step


def through_muster(process: subprocess.Popen[str], kind: str) -> Subject:
    def step() -> float:
        print(kind, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return step


def measure(step: Subject) -> float:
    # Torch's threads spin for a while after a step, and would take the next subject's cores.
    time.sleep(0.2)
    return step()


def take_turns(subjects: dict[str, Subject], trials: int) -> dict[str, tuple[float, ...]]:
    rows = [list(map(measure, subjects.values())) for _ in range(WARM_UP + trials)]
    return dict(zip(subjects, zip(*rows[WARM_UP:], strict=True), strict=True))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--parameters", type=positive, default=100_000_000)
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--trials", type=positive, default=41)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    command = PROGRAM, str(options.parameters), str(options.threads)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        subjects = {
            "torch, 1 tensor": through_torch(options.parameters, 1),
            "torch, 100 tensors": through_torch(options.parameters, 100),
            "Muster": through_muster(process, "alone"),
        }
        results = take_turns(subjects, options.trials)
        pulled = {"Muster, during a pull": through_muster(process, "pulled")}
        results |= take_turns(pulled, options.trials)
    peer = min(statistics.median(each) for name, each in results.items() if "torch" in name)
    print(
        f"{options.parameters:,} parameters, {options.threads} threads, torch {torch.__version__}"
    )
    print("\n| AdamW step | Median ms | Least ms | Speed against torch's best |\n|---|---|---|---|")
    for name, seconds in results.items():
        median = statistics.median(seconds)
        print(f"| {name} | {1e3 * median:.1f} | {1e3 * min(seconds):.1f} | {peer / median:.2f} |")


if __name__ == "__main__":
    main()
