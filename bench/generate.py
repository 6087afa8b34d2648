"""A model through Muster, beside transformers alone in bf16 on the same cores.

    python bench/generate.py [--workers 1 2] [--rounds 5]

Each contender has a process of its own, and they take turns, so that a change in the machine's
speed falls on all alike. Muster's run under `muster dev`, over TLS. transformers alone keeps its
default OpenMP settings, and is given its fastest experts implementation for each measure.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from rig import BIN, MODEL, ROOT, make_parser, positive

Process = subprocess.Popen[str]

PROGRAM = BIN / "muster"
ALONE = "transformers alone"
PREFILL_TOKENS = 256
DECODE_PROMPT_TOKENS = 32
TARGETS = {"decode": 1.2, "prefill": 2.5}
# batched_mm copies an expert for each pair, which is gigabytes in a prefill.
IMPLEMENTATIONS = {
    "decode": ("eager", "grouped_mm", "batched_mm"),
    "prefill": ("eager", "grouped_mm"),
}


class Contender:
    """What runs in each child process. It answers a line of JSON with a line of JSON."""

    def __init__(self, name: str, through_muster: bool) -> None:
        self.cluster = None
        if through_muster:
            import muster.transformers

            self.cluster = muster.connect()
            self.model = muster.transformers.from_pretrained(
                name, cluster=self.cluster, dtype="bfloat16"
            )
        import transformers

        if not through_muster:
            self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="bfloat16")
        # Real prose, as the spread of rows over experts depends on the text.
        text = (ROOT / "LICENSE").read_text()
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.tokens = tokenizer(" ".join(text.split()), return_tensors="pt").input_ids

    def put(self, tokens: Any) -> None:
        """generate() calls this with the prompt, and then with each new token."""
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass

    def speed(self, measure: str, new_tokens: int, implementation: str | None = None) -> float:
        """Tokens a second."""
        import torch

        if implementation:
            self.model.set_experts_implementation(implementation)
        prefill = measure == "prefill"
        prompt = self.tokens[:, : PREFILL_TOKENS if prefill else DECODE_PROMPT_TOKENS]
        count = 1 if prefill else new_tokens + 1
        self.times = []
        with torch.inference_mode():
            self.model.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                min_new_tokens=count,
                max_new_tokens=count,
                do_sample=False,
                streamer=self,
            )
        if prefill:
            return PREFILL_TOKENS / (self.times[1] - self.times[0])
        return new_tokens / (self.times[-1] - self.times[1])

    def memory(self) -> dict[str, Any]:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        workers = self.cluster.status()["workers"] if self.cluster else []
        return {
            "resident": pages * os.sysconf("SC_PAGE_SIZE"),
            "parameters": sum(parameter.nbytes for parameter in self.model.parameters()),
            "workers": [worker["usage"] for worker in workers],
        }


def serve(arguments: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        contender = Contender(arguments.model, arguments.serve == "muster")
    for line in sys.stdin:
        method, *values = json.loads(line)
        print(json.dumps(getattr(contender, method)(*values)), flush=True)


def ask(process: Process, *request: object) -> Any:
    with contextlib.suppress(BrokenPipeError):
        print(json.dumps(request), file=process.stdin, flush=True)
    answer = process.stdout.readline()
    if not answer:
        sys.exit("error: a contender stopped; its messages are above")
    return json.loads(answer)


def start_contenders(
    arguments: argparse.Namespace, stack: contextlib.ExitStack
) -> dict[str, Process]:
    child = [sys.executable, __file__, "--model", arguments.model, "--serve"]
    commands = {ALONE: [*child, "alone"]}
    allowed = ["--model-dir", arguments.model] if os.path.isdir(arguments.model) else []
    for count in arguments.workers:
        dev = [arguments.muster, "dev", "--workers", str(count), *allowed, "--"]
        commands[f"Muster, {count} worker{'s' * (count > 1)}"] = [*dev, *child, "muster"]
    processes = {}
    for name, command in commands.items():
        print(f"Starting {name}", file=sys.stderr)
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        processes[name] = stack.enter_context(process)
        ask(process, "speed", "prefill", 0)  # waits for the load, and warms it up
    return processes


def fastest_implementation(process: Process, measure: str) -> str:
    def best_speed(implementation: str) -> float:
        return max(ask(process, "speed", measure, 6, implementation) for _ in range(2))

    return max(IMPLEMENTATIONS[measure], key=best_speed)


def compare(processes: dict[str, Process], measure: str, arguments: argparse.Namespace) -> None:
    implementation = fastest_implementation(processes[ALONE], measure)
    speeds = {name: [] for name in processes}
    for _ in range(arguments.rounds):
        for name, process in processes.items():
            chosen = implementation if name == ALONE else None
            speeds[name].append(ask(process, "speed", measure, arguments.new_tokens, chosen))
    size = PREFILL_TOKENS if measure == "prefill" else arguments.new_tokens
    print(f"\n{measure.capitalize()} of {size} tokens, in tokens a second: median (range)")
    for name, values in speeds.items():
        median = statistics.median(values)
        ratio = median / statistics.median(speeds[ALONE])
        verdict = "met" if ratio >= TARGETS[measure] else "missed"
        note = f"{ratio:.2f} times; target {TARGETS[measure]} {verdict}"
        spread = f"({min(values):.1f} to {max(values):.1f})"
        print(f"  {name:<20}{median:7.1f} {spread:<18} {implementation if name == ALONE else note}")


def report_memory(processes: dict[str, Process]) -> None:
    print("\nMemory, in MB")
    for name, process in processes.items():
        memory = ask(process, "memory")
        resident, parameters = memory["resident"] / 1e6, memory["parameters"] / 1e6
        print(f"  {name:<20}host   {resident:5.0f}, with {parameters:.0f} of parameters")
        for usage in memory["workers"]:
            resident, experts = usage["resident_bytes"] / 1e6, usage["expert_bytes"] / 1e6
            limit = experts * 1.1 + 64
            print(
                f"  {'':<20}worker {resident:5.0f}, with {experts:.0f} of experts; "
                f"target {limit:.0f} {'met' if resident <= limit else 'missed'}"
            )


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name or a folder")
    parser.add_argument("--workers", type=positive, nargs="+", default=[1, 2], help="cluster sizes")
    parser.add_argument("--rounds", type=positive, default=5, help="turns for each contender")
    parser.add_argument("--new-tokens", type=positive, default=32, help="decoded in each turn")
    parser.add_argument("--muster", type=Path, default=PROGRAM, help="the muster command")
    parser.add_argument("--serve", choices=("alone", "muster"), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments)
        return
    if not arguments.muster.is_file():
        parser.error(f"{arguments.muster} is not there: run scripts/build, or give --muster")
    with contextlib.ExitStack() as stack:
        processes = start_contenders(arguments, stack)
        for measure in TARGETS:
            compare(processes, measure, arguments)
        report_memory(processes)


if __name__ == "__main__":
    os.environ.setdefault("MUSTER_SHARED_MEMORY", "0")  # as between machines
    main()
