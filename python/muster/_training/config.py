"""A run's config for its trainers: lines of KEY=VALUE, or of ROUND:KEY=VALUE from that round on."""

import contextlib
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from muster._errors import InvalidArgumentError

Scalar = bool | int | float | str


def _write_value(key: str, value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, numbers.Real) and np.isfinite(float(value)):
        return str(value)
    if isinstance(value, str):
        return value if _read_value(value) == value else f'"{value}"'
    raise InvalidArgumentError(
        f"the config's {key!r} must be a finite number, a bool or a string, not {value!r}"
    )


def _read_value(text: str) -> Scalar:
    if re.fullmatch(r"[0-9+.eE-]+", text):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return text[1:-1] if re.fullmatch('".*"', text) else text


def write(entries: Mapping[str, Any]) -> list[str]:
    return [f"{key}={_write_value(key, value)}" for key, value in entries.items()]


def read(lines: Iterable[str]) -> dict[str, Scalar]:
    """The entries that name no round."""
    pairs = (line.partition("=") for line in lines if not re.match("[0-9]+:", line))
    return {key: _read_value(text) for key, _, text in pairs}
