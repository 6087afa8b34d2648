"""Turns a run's assignments into a NumPyClient's calls, and its results into pushes."""

import contextlib
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from muster._checks import list_names
from muster._cluster import Cluster, connect
from muster._errors import FailedPreconditionError, InvalidArgumentError
from muster._training.trainer import Assignment, Trainer
from muster.flower._clients import Clients

Arrays = dict[str, NDArray[Any]]


def _own_weights(client: Any) -> Arrays:
    """Empty if the client does not say."""
    given = client.get_parameters({}) if hasattr(client, "get_parameters") else []
    return {str(index): np.asarray(array) for index, array in enumerate(given)}


def _doubles_to_average(status: Mapping[str, Any], weights: Arrays) -> list[str]:
    """Plain FedAvg is what a run does to buffers, and those keep their precision."""
    settings = status["settings"]
    is_plain = (
        settings["optimizer"] == "fedavg"
        and settings["learning_rate"] == 1
        and (settings["lr_min"] == 1 or not settings["total_steps"])
        and not any(
            settings[key]
            for key in ("momentum", "weight_decay", "clip_norm", "warmup_steps", "asynchronous")
        )
    )
    if status["parameters"] or not is_plain:
        return []
    return [name for name, array in weights.items() if array.dtype.name == "float64"]


def _in_order(weights: Arrays, dtypes: Mapping[str, Any]) -> Arrays:
    """As the client wants them. A file may have put "10" before "2"."""
    names = sorted(weights, key=int) if all(map(str.isdecimal, weights)) else list(weights)
    return {n: weights[n].astype(dtypes.get(n, weights[n].dtype), copy=False) for n in names}


def _copies(weights: Arrays) -> list[NDArray[Any]]:
    return [array.copy() for array in weights.values()]


def _unpack(result: Any, method: str, form: str) -> tuple[Any, Any, dict[str, float]]:
    """Metrics that are not numbers cannot be averaged, and are left out."""
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise InvalidArgumentError(f"{method} must return ({form}, num_examples, metrics)")
    first, samples, metrics = result
    if not isinstance(metrics, Mapping):
        raise InvalidArgumentError(f"the metrics from {method} must be a dict, not {metrics!r}")
    return first, samples, {k: float(v) for k, v in metrics.items() if isinstance(v, numbers.Real)}


def _change(name: str, new: NDArray[Any], base: NDArray[Any]) -> Any:
    if new.shape != base.shape:
        raise InvalidArgumentError(
            f"fit gave array {name} the shape {list(new.shape)}, and the run's has "
            f"{list(base.shape)}"
        )
    return np.subtract(new, base, dtype=np.result_type(new, base, np.float32))


def _fit(client: Any, trainer: Trainer, assignment: Assignment, base: Arrays) -> None:
    result = client.fit(_copies(base), dict(assignment.config))
    fitted, samples, metrics = _unpack(result, "fit", "parameters")
    if len(fitted) != len(base):
        raise InvalidArgumentError(f"fit gave {len(fitted)} arrays, and the run has {len(base)}")
    buffers = trainer.buffers
    arrays = {
        name: new if name in buffers else _change(name, np.asarray(new), base[name])
        for name, new in zip(base, fitted, strict=True)
    }
    trainer.push(arrays, samples, metrics.get("loss", metrics.get("train_loss", 0.0)), metrics)


def _evaluate(client: Any, trainer: Trainer, assignment: Assignment, base: Arrays) -> None:
    result = client.evaluate(_copies(base), dict(assignment.evaluation_config))
    loss, samples, metrics = _unpack(result, "evaluate", "loss")
    if samples:  # a NumPyClient that has no evaluate of its own answers with none
        trainer.report_evaluation(samples, loss, metrics)


def _serve(clients: Clients, trainer: Trainer, dtypes: Mapping[str, Any]) -> list[NDArray[Any]]:
    while True:
        assignment = trainer.pull()
        client = clients.get(assignment.shard, assignment.shards)
        base = _in_order(assignment.weights, dtypes)
        if assignment.evaluate and hasattr(client, "evaluate"):
            _evaluate(client, trainer, assignment, base)
        if assignment.finished:
            return list(base.values())
        _fit(client, trainer, assignment, base)


def run(
    client: Any, run: str | None = None, *, cluster: Cluster | None = None, **options: Any
) -> list[NDArray[Any]]:
    """Trains with `client` until `run`, by default the credential's, is finished. Returns the final
    weights.

    `client` is a NumPyClient, a class or a function that makes one, or a `client_fn(context)`.
    `cluster` defaults to `muster.connect()`, and `options` are those of `Cluster.trainer`.
    """
    with contextlib.ExitStack() as stack:
        cluster = cluster or stack.enter_context(connect())
        found = cluster.run(run)
        status = found.status()
        settings = status["settings"]
        if not settings["deltas"]:
            raise FailedPreconditionError(
                f"run {found.name!r} wants gradients, and a Flower client gives weights: make the "
                "run with --optimizer fedavg, or with --deltas"
            )
        clients = Clients(client, settings["config"])
        shard = options.get("shard") or 0
        weights = _own_weights(clients.get(shard, max(settings["min_workers"], shard + 1)))
        buffers = [*list_names(options.pop("buffers", ())), *_doubles_to_average(status, weights)]
        trainer = cluster.trainer(found.name, weights, buffers=buffers, **options)
        stack.enter_context(trainer)
        return _serve(clients, trainer, {name: array.dtype for name, array in weights.items()})
