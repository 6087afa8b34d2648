"""The commands that the manual shows."""

import re

from harness import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """Each line of its shell blocks, without its comment."""
    lines = (
        re.sub(r"(^|\s)#.*", "", line).strip() for line in "".join(blocks(page, "sh")).split("\n")
    )
    return [line for line in lines if line]


def command(page, start):
    (found,) = {line for line in commands(page) if line.startswith(start)}
    return found
