"""The C example on Fashion-MNIST, with no compression and with top-k at 1%.

    .venv/bin/python bench/topk.py [--seeds 3] [--plot docs/topk.svg]

The plot is of the first seed, and needs the `bench` extra. Run scripts/test first.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from rig import BIN, make_parser, positive

PROGRAM = BIN / "example-fashion"
RATIOS = {"No compression": 0, "Top-k at 1%": 0.01}


def train(ratio: float, seed: int) -> tuple[dict[int, float], int]:
    """The accuracy by step, and the bytes of all pushes."""
    with tempfile.TemporaryDirectory() as state:
        command = [PROGRAM, "--topk", str(ratio), "--seed", str(seed), state]
        output = subprocess.check_output(command, text=True)
    points = re.findall(r"step (\d+): accuracy ([\d.]+)%", output)
    (pushed,) = re.findall(r"(\d+) bytes pushed", output)
    return {int(step): float(accuracy) for step, accuracy in points}, int(pushed)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=positive, default=3, help="of the first weights")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    print("| Pushes | Last accuracy for each seed, % | Pushed, MB |\n|---|---|---|")
    curves = {}
    for name, ratio in RATIOS.items():
        results = [train(ratio, seed) for seed in range(options.seeds)]
        curves[name], pushed = results[0]
        lasts = ", ".join(f"{curve[max(curve)]:.2f}" for curve, _ in results)
        print(f"| {name} | {lasts} | {pushed / 1e6:,.1f} |", flush=True)
    if options.plot:
        from plot import plot_accuracy

        plot_accuracy(options.plot, curves, "Step", limits=(75, 90))


if __name__ == "__main__":
    main()
