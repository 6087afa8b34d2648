"""Checks of a caller's arguments. Each returns the value, in the form in which it travels."""

import numbers
import operator
from collections.abc import Iterable
from typing import Any

from muster._errors import InvalidArgumentError

MAX_INDEX = 2**32 - 1
LONGEST_TIMEOUT = 30 * 86400.0  # a job's longest, which fits ExecRequest.timeout_ms

_REAL: Any = (float, int, numbers.Real)  # the last is slow to ask, and is for numpy's


def check_index(value: Any, what: str) -> int:
    try:
        index = operator.index(value)
    except TypeError:
        raise InvalidArgumentError(f"{what} must be an integer, not {value!r}") from None
    if not 0 <= index <= MAX_INDEX:
        raise InvalidArgumentError(f"{what} {index} is out of range")
    return index


def check_number(value: Any, what: str) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise InvalidArgumentError(f"{what} must be one number, not {value!r}") from None


def check_seconds(value: Any, what: str, longest: float = LONGEST_TIMEOUT) -> float:
    """More than `longest`, such as infinity, is taken as that."""
    if not (isinstance(value, _REAL) and value > 0):
        raise InvalidArgumentError(f"{what} must be a positive number of seconds, not {value!r}")
    return float(min(value, longest))


def check_timeout(timeout: Any) -> float:
    return check_seconds(timeout, "timeout")


def check_name(name: Any, kind: str) -> str:
    """The server has the rules for its characters."""
    if not isinstance(name, str):
        raise InvalidArgumentError(f"a {kind}'s name must be a string, not {name!r}")
    return name


def list_names(names: str | Iterable[str]) -> list[str]:
    """A lone name stands for itself, and not for its letters."""
    return [names] if isinstance(names, str) else list(names)
