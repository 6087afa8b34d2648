"""What the benchmarks share. Importing it puts the tests' helpers on the path."""

import argparse
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / "build/release/bin"
MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"

# Runs the command after it in a network namespace that has only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "-"]

sys.path.insert(0, str(ROOT / "tests"))


def make_parser(doc: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=doc, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def download_model() -> tuple[str, str]:
    """The folder that daemons may read, and the demo's checkpoint under it."""
    import huggingface_hub

    patterns = ["*.json", "*.safetensors", "*.txt"]
    path = huggingface_hub.snapshot_download(MODEL, allow_patterns=patterns)
    return huggingface_hub.constants.HF_HUB_CACHE, path


def pin(pid: int, core: int) -> None:
    for thread in os.listdir(f"/proc/{pid}/task"):
        os.sched_setaffinity(int(thread), {core})


def print_heading(peer: str) -> None:
    print(f"| Measure | Muster | {peer} | Ratio | Target |\n|---|---|---|---|---|")


def print_row(measure: str, ours: float, theirs: float, target: float | None = None) -> None:
    """Of two costs, of which the peer's should be `target` times Muster's."""
    ratio = f"{theirs / ours:.2f}" if ours else ""
    verdict = f"{target:g}, {'met' if theirs >= target * ours else 'MISSED'}" if target else ""
    print(f"| {measure} | {ours:.4g} | {theirs:.4g} | {ratio} | {verdict} |")
