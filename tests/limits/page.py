"""The rows of docs/limits.md, and how a test says which of their figures it tries."""

import re

import pytest

from harness import ROOT

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
UNITS = {"KiB": KIB, "MiB": MIB, "GiB": GIB, "s": 1, "minute": 60, "hour": 3600, "day": 86400}
FIGURE = re.compile(rf"(?<![\w-])(\d+(?:,\d{{3}})*)(?:\^(\d+)|(%)| ({'|'.join(UNITS)})s?\b)?")


def rows():
    """Each row's name, and the figures in its limit."""
    cells = re.findall(r"(?m)^\| (.+?) \| (.+) \|$", (ROOT / "docs/limits.md").read_text())
    return [
        (name, {found[0] for found in FIGURE.finditer(limit)})
        for name, limit in cells
        if name != "What"
    ]


def value_of(figure):
    """In bytes, in seconds, or as a fraction."""
    digits, power, percent, unit = FIGURE.fullmatch(figure).groups()
    number = int(digits.replace(",", "")) ** int(power or 1) * UNITS.get(unit, 1)
    return number / 100 if percent else number


def tries(row, *figures):
    """Marks a test, or one case of it. The fixture `limit` gives it the value of these figures."""
    return pytest.mark.tries(row, *figures)


def case(row, figure, *arguments, slow=False):
    """For parametrize."""
    marks = [tries(row, figure), *[pytest.mark.slow] * slow]
    return pytest.param(*arguments, marks=marks, id=row)
