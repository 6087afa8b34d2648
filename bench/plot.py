"""The plots in docs/. Needs the `bench` extra."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

# Text stays text, and the same curves give the same file.
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "muster",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def plot_accuracy(
    picture: Path,
    curves: Mapping[str, Mapping[int, float]],
    x_label: str,
    *,
    levels: Mapping[str, float] | None = None,
    limits: tuple[float, float] | None = None,
) -> None:
    """Draws each curve's percentages, and a dashed line for each level. The suffix of `picture`
    picks its format."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(6.4, 3.4), layout="constrained")
        axes = figure.subplots()
        for label, points in curves.items():
            axes.plot(*zip(*sorted(points.items()), strict=True), label=label)
        for label, level in (levels or {}).items():
            axes.axhline(level, label=label, color="dimgray", linestyle="--", linewidth=1)
        axes.set(xlabel=x_label, ylabel="Test accuracy, %", ylim=limits)
        axes.set_xlim(left=0)
        axes.grid(axis="y", alpha=0.3)
        axes.legend(loc="lower right", frameon=False)
        figure.savefig(picture, metadata={"Date": None})
