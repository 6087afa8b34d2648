"""The demo's model in a process of its own, with its experts on a cluster and sums in pair order.

It answers each line, a JSON list of a prompt and a count, with a line for each new token, and then
one with `null` or the error.
"""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

NAME = "granite"
COMMAND = [sys.executable, __file__]
PIPES: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
PROMPTS = (
    "Why is the sky blue?",
    "Write a C function that reverses a linked list.",
    "Give me a recipe for lentil soup.",
    "Explique en français comment fonctionne un moteur électrique.",
    "Prove that the square root of two is irrational.",
    "Tell a story about a lighthouse keeper.",
    "What caused the fall of the Western Roman Empire?",
    "Draft an email that asks a supplier for a refund.",
)


class Token(NamedTuple):
    id: int
    time: float
    slowest_call: float  # in seconds, of this token's layers
    experts: list[list[int]]  # by layer


class GenerationError(Exception):
    pass


def generate(
    talker: subprocess.Popen[str], count: int, prompt: str = PROMPTS[0]
) -> Iterator[Token]:
    """What the parent calls."""
    print(json.dumps([prompt, count]), file=talker.stdin, flush=True)
    while isinstance(answer := json.loads(talker.stdout.readline()), list):
        yield Token(*answer)
    if answer is not None:
        raise GenerationError(answer)


class Reporter:
    """A streamer for generate(), which also watches the experts' calls."""

    def __init__(self) -> None:
        self.calls: list[tuple[float, list[int]]] = []

    def watch(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def timed(rows: Any, experts: Any, weights: Any) -> Any:
            started = time.monotonic()
            output = forward(rows, experts, weights)
            self.calls.append((time.monotonic() - started, experts[-1].tolist()))
            return output

        return timed

    def put(self, tokens: Any) -> None:
        if self.calls:
            seconds, experts = zip(*self.calls, strict=True)
            print(json.dumps([tokens.item(), time.monotonic(), max(seconds), experts]), flush=True)
        self.calls.clear()

    def end(self) -> None:
        pass


def serve(path: str) -> None:
    import transformers

    import muster.transformers

    with contextlib.redirect_stdout(sys.stderr):
        tokenizer = transformers.AutoTokenizer.from_pretrained(path)
        model = muster.transformers.from_pretrained(path, model=NAME, ordered=True, dtype="float32")
    reporter = Reporter()
    for name, module in model.named_modules():
        if name.endswith(".experts"):
            module.forward = reporter.watch(module.forward)
    for line in sys.stdin:
        prompt, count = json.loads(line)
        inputs = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        reporter.calls.clear()
        outcome = None
        try:
            model.generate(
                **inputs,
                min_new_tokens=count,
                max_new_tokens=count,
                do_sample=False,
                streamer=reporter,
            )
        except muster.MusterError as error:
            outcome = str(error)
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
