"""Generates text from a model whose experts live on a Muster cluster's workers.

Run it where `muster.connect()` finds a cluster, for example:

    muster dev --workers 2 -- python examples/generate.py "Why is the sky blue?"
"""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import Any

import muster

DEFAULT_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
DEFAULT_PROMPT = "In a few sentences, what is a Mixture-of-Experts model?"
HEARTBEAT_SECONDS = 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("prompt", nargs="*", metavar="PROMPT")
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        metavar="NAME_OR_FOLDER",
        help="a Hugging Face name or a checkpoint's folder (default: %(default)s)",
    )
    parser.add_argument(
        "--max-new-tokens", type=int, default=128, metavar="N", help="(default: %(default)s)"
    )
    arguments = parser.parse_intermixed_args()
    arguments.prompt = " ".join(arguments.prompt) if arguments.prompt else DEFAULT_PROMPT
    if not arguments.prompt.strip():
        parser.error("the prompt is empty")
    if arguments.max_new_tokens < 1:
        parser.error("--max-new-tokens must be at least 1")
    return arguments


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class LoadProgress:
    """A bar that appears once the workers begin to load, after any download."""

    bar = None

    def __call__(self, loaded: int, total: int) -> None:
        from tqdm import tqdm

        if self.bar is None:
            self.bar = tqdm(desc="Loading experts on the workers", unit="B", unit_scale=True)
        self.bar.total = total
        self.bar.update(loaded - self.bar.n)
        if total and loaded == total:
            self.bar.close()


def load_tokenizer(name: str | Path) -> Any:
    from transformers import AutoTokenizer

    local = Path(name).expanduser()
    if local.exists():
        name = local if local.is_dir() else local.parent
    tokenizer = AutoTokenizer.from_pretrained(name, clean_up_tokenization_spaces=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(f"{name} has no tokenizer")
    return tokenizer


def encode(tokenizer: Any, prompt: str) -> Any:
    if not tokenizer.chat_template:
        return tokenizer(prompt, return_tensors="pt", return_token_type_ids=False)
    chat = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")


def generate(model: Any, tokenizer: Any, prompt: str, max_new_tokens: int) -> None:
    """Prints the text as it comes, and then how fast it came."""
    import torch
    from transformers import TextStreamer

    times = []  # of the prompt, and then of each new token

    class TimedStreamer(TextStreamer):
        def put(self, value: Any) -> None:
            times.append(time.perf_counter())
            super().put(value)

    inputs = encode(tokenizer, prompt)
    print(f"\n> {prompt}\n")
    streamer = TimedStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    with torch.inference_mode():
        model.generate(**inputs, max_new_tokens=max_new_tokens, streamer=streamer)

    print()
    print_speed("Prefill", inputs["input_ids"].shape[1], times[1] - times[0])
    if len(times) > 2:
        print_speed("Decode", len(times) - 2, times[-1] - times[1])


def print_speed(phase: str, tokens: int, seconds: float) -> None:
    print(f"{phase:<8}{tokens / seconds:7.1f} tokens a second ({tokens} in {seconds:.2f} s)")


def print_memory(cluster: muster.Cluster, model: Any) -> None:
    def row(process: str, resident: int, holds: str = "") -> None:
        print(f"{process:<28}{resident / 1e6:8,.0f} MB  {holds}".rstrip())

    time.sleep(HEARTBEAT_SECONDS)  # a worker's figures are those of its last heartbeat
    status = cluster.status()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    parameters = sum(parameter.nbytes for parameter in model.parameters())
    print(f"\n{'Process':<28}{'Memory':>11}  Weights")
    row("host", pages * os.sysconf("SC_PAGE_SIZE"), f"{parameters / 1e6:,.0f} MB, no experts")
    row("coordinator", status["coordinator"]["resident_bytes"])
    for worker in status["workers"]:
        if worker["state"] in ("active", "paused"):
            usage = worker["usage"]
            experts = f"{usage['expert_bytes'] / 1e6:,.0f} MB of experts"
            row(f"worker {worker['id']}", usage["resident_bytes"], experts)


def run(arguments: argparse.Namespace) -> None:
    with muster.connect() as cluster:
        say(f"Loading {arguments.model}, and downloading what is missing")
        # This comes before any import of torch, as it sets how torch's idle threads wait.
        model = muster.transformers.from_pretrained(
            arguments.model, cluster=cluster, progress=LoadProgress()
        )
        tokenizer = load_tokenizer(arguments.model)
        generate(model, tokenizer, arguments.prompt, arguments.max_new_tokens)
        print_memory(cluster, model)


def main() -> None:
    arguments = parse_arguments()
    try:
        run(arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except (muster.MusterError, ImportError, OSError, ValueError) as error:
        subject = "" if isinstance(error, muster.MusterError) else f"{arguments.model}: "
        say(f"error: {subject}{' '.join(str(error).split())}")
        not_allowed = muster.UnauthenticatedError | muster.PermissionDeniedError
        unreachable = muster.UnavailableError | muster.DeadlineExceededError
        sys.exit(
            3 if isinstance(error, not_allowed) else 4 if isinstance(error, unreachable) else 1
        )


if __name__ == "__main__":
    main()
