"""The user's client, from whichever of Flower's usual forms it is given in."""

import inspect
import sys
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from muster._errors import InvalidArgumentError
from muster._training import config


def _required_parameters(factory: Any) -> list[str]:
    parameters = inspect.signature(factory).parameters.values()
    return [
        parameter.name
        for parameter in parameters
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def _is_flower_s(kind: type, name: str) -> bool:
    return any(k.__name__ == name and k.__module__.startswith("flwr.") for k in kind.__mro__)


def _numpy_client(client: Any) -> Any:
    client = getattr(client, "numpy_client", client)  # what to_client() wraps
    if _is_flower_s(type(client), "Client") or not callable(getattr(client, "fit", None)):
        raise InvalidArgumentError(f"a {type(client).__name__} is not a NumPyClient")
    return client


class Clients:
    """`source` is a client, or what makes one from nothing, from a context or from a `cid`."""

    def __init__(self, source: Any, config_lines: Iterable[str]) -> None:
        if _is_flower_s(type(source), "ClientApp"):
            raise InvalidArgumentError("give the ClientApp's client_fn, and not the app itself")
        is_factory = inspect.isclass(source) or (callable(source) and not hasattr(source, "fit"))
        self._wants = _required_parameters(source) if is_factory else []
        if self._wants and (len(self._wants) > 1 or inspect.isclass(source)):
            raise InvalidArgumentError(
                f"{getattr(source, '__name__', source)} needs {', '.join(self._wants)}: give a "
                "client, or a function that makes one"
            )
        self._source = source
        self._config = config.read(config_lines)
        self._state: Any = getattr(sys.modules.get("flwr.common"), "RecordDict", dict)()
        self._partition: tuple[int, int] | None = None
        if not self._wants:
            self._client = _numpy_client(source() if is_factory else source)

    def get(self, shard: int, shards: int) -> Any:
        """A client that depends on its partition is made anew when that changes."""
        if self._wants and self._partition != (shard, shards):
            argument = str(shard) if self._wants == ["cid"] else self._context(shard, shards)
            self._client = _numpy_client(self._source(argument))
            self._partition = shard, shards
        return self._client

    def _context(self, shard: int, shards: int) -> Any:
        return SimpleNamespace(
            run_id=0,
            node_id=shard,
            node_config={"partition-id": shard, "num-partitions": shards},
            run_config=dict(self._config),
            state=self._state,
        )
