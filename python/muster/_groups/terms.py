"""What a group and a placement group are both asked for, checked."""

import logging
import numbers
import operator
from collections.abc import Mapping
from typing import Any

from muster import _credentials
from muster._channel import CONNECT_TIMEOUT, Channel, dial
from muster._errors import InvalidArgumentError

MAX_WORKERS = 1024

_log = logging.getLogger("muster")


def check_count(num_workers: Any) -> int:
    try:
        count = operator.index(num_workers)
    except TypeError:
        count = 0
    if not 1 <= count <= MAX_WORKERS:
        raise InvalidArgumentError(
            f"num_workers must be at least 1 and at most {MAX_WORKERS}, not {num_workers!r}"
        )
    return count


def check_resources(resources: Mapping[str, float] | None) -> dict[str, float]:
    if resources is None:
        return {"CPU": 1}
    if not isinstance(resources, Mapping):
        raise InvalidArgumentError(f"resources must be such as {{'GPU': 1}}, not {resources!r}")
    for name, amount in resources.items():
        if not isinstance(name, str) or not isinstance(amount, numbers.Real):
            raise InvalidArgumentError(
                f"a resource is a name and a number, not {name!r}: {amount!r}"
            )
        if not float(amount) >= 0:
            raise InvalidArgumentError(f"the resource {name} must not be negative, and is {amount}")
    return dict(resources)


def slot_fields(resources: Mapping[str, float], placement: str) -> dict[str, Any]:
    """For a GroupSettings or a ReserveRequest."""
    if not isinstance(placement, str) or placement.lower() not in ("pack", "spread"):
        raise InvalidArgumentError(f"placement must be 'pack' or 'spread', not {placement!r}")
    return {
        "resources": [{"name": name, "amount": float(count)} for name, count in resources.items()],
        "placement": f"PLACEMENT_{placement.upper()}",
    }


def open_beside(model: Channel | None) -> Channel:
    """A live connection of its own, so that what hangs on it ends with nothing else. With no model
    it goes where `connect()` would."""
    if not model:
        return dial(_credentials.find(None, None, None), CONNECT_TIMEOUT)
    channel = model.beside()
    channel.patient = True
    try:
        channel.reach(CONNECT_TIMEOUT)
    except BaseException:
        channel.close()
        raise
    return channel


def say_waiting(shortfall: str) -> None:
    _log.warning("waiting for room: %s", shortfall)
