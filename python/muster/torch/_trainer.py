"""An ordinary training loop as a trainer of a run."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from muster._checks import check_index, check_number, list_names
from muster._cluster import Cluster, connect
from muster._errors import FailedPreconditionError, InvalidArgumentError
from muster._training.config import Scalar
from muster._training.seat import log
from muster._training.trainer import PULL_TIMEOUT
from muster.torch._batches import Collate, Draw, fetch, population
from muster.torch._model import GradientSum, SharedModel

_MAX_IDLE_BATCHES = 1000


class _Tally:
    """The batches since the last push."""

    def __init__(self) -> None:
        self.samples = 0
        self.local_steps = 0
        self._loss = 0.0
        self._metrics: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])

    def add(self, samples: int, loss: Any, metrics: Mapping[str, Any]) -> None:
        self._loss += samples * check_number(loss, "loss")
        self.samples += samples
        for name, value in metrics.items():
            self._metrics[name][0] += samples * check_number(value, f"the metric {name!r}")
            self._metrics[name][1] += samples

    def means(self) -> tuple[float, dict[str, float]]:
        metrics = {name: total / samples for name, (total, samples) in self._metrics.items()}
        return self._loss / self.samples, metrics


def _check_optimizer(settings: Mapping[str, Any], optimizer: Any) -> None:
    run = settings["name"]
    if settings["deltas"] and optimizer is None:
        raise InvalidArgumentError(
            f"run {run!r} is on deltas, so a trainer needs an optimizer for its local steps"
        )
    if not settings["deltas"] and optimizer is not None:
        raise InvalidArgumentError(
            f"run {run!r} applies its own optimizer to gradients: give none, or make the run with "
            "--deltas"
        )


class Trainer:
    """Stands in for the optimizer of `model`, which has the run's weights once this is made.

    `run` defaults to the credential's. A run on deltas needs an `optimizer` for the local steps.
    `cluster` defaults to `muster.connect()`, `timeout` is that of each wait for the run, and
    `options` are those of `Cluster.trainer`.
    """

    def __init__(
        self,
        model: nn.Module,
        run: str | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        *,
        cluster: Cluster | None = None,
        timeout: float = PULL_TIMEOUT,
        **options: Any,
    ) -> None:
        self.optimizer = optimizer
        self._model = SharedModel(model)
        self._timeout = timeout
        self._sum = GradientSum(self._model.parameters)
        self._tally = _Tally()
        self._drawn_samples: int | None = None  # of the last batch, while `batches` is in use
        self._indices: Iterator[list[int]] | None = None
        self._idle_batches = 0
        self._warned = False
        with contextlib.nullcontext(cluster) if cluster else connect() as cluster:
            self._join(cluster, run, options)
        try:
            self._pull()
        except BaseException:
            self.close()
            raise

    def _join(self, cluster: Cluster, run: str | None, options: dict[str, Any]) -> None:
        status = cluster.run(run).status()
        _check_optimizer(status["settings"], self.optimizer)
        # A run that has weights has settled already which of them it optimises.
        frozen = [] if status["parameters"] else self._model.frozen_names()
        given = list_names(options.get("buffers", ()))
        options["buffers"] = [*given, *self._model.buffer_names, *frozen]
        options["profile"] = self._model.profile() | dict(options.get("profile") or {})
        name = status["settings"]["name"]
        self._trainer = cluster.trainer(name, self._model.tensors(), **options)

    def __repr__(self) -> str:
        return f"<muster.torch.Trainer {self._trainer.name!r} of run {self._trainer.run!r}>"

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Leaves the run. So does exiting."""
        self._trainer.close()

    def pause(self) -> None:
        """No step waits for this trainer until `resume`."""
        self._trainer.pause()

    def resume(self) -> None:
        self._trainer.resume()

    @property
    def late_pushes(self) -> int:
        """How many came too late to count."""
        return self._trainer.late_pushes

    def _pull(self) -> None:
        assignment = self._assignment = self._trainer.pull(timeout=self._timeout)
        self._model.load(assignment.weights, as_base=self.optimizer is not None)
        self.global_step: int = assignment.step
        self.finished: bool = assignment.finished
        self.evaluation_due: bool = assignment.evaluate
        self.shard: int = assignment.shard
        self.shards: int = assignment.shards
        self.batch_size: int = assignment.batch_size
        self.accumulation: int = assignment.accumulation
        self.learning_rate: float = assignment.learning_rate
        self.config: dict[str, Scalar] = assignment.config

    @property
    def _steps_per_push(self) -> int:
        return 1 if self.optimizer is None else int(self._trainer.settings["local_steps"])

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._model.parameters.values():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()

    def step(
        self,
        loss: Tensor | float = 0.0,
        samples: int | None = None,
        metrics: Mapping[str, Any] | None = None,
    ) -> bool:
        """Takes the gradients of a batch of `samples`, whose mean was `loss`. When a push is due it
        makes one, and waits for the run's next weights. With `batches`, `samples` may be left out.

        Returns False once the run is finished. From then on the model has the final weights.
        """
        if self.finished:
            # A forward pass moves buffers.
            self._model.load(self._assignment.weights, as_base=False)
            return False
        samples = self._check_samples(samples)
        self._tally.add(samples, loss, metrics or {})
        self._idle_batches = 0
        if self._drawn_samples is not None and self._sum.batches + 1 < self.accumulation:
            self._sum.add(samples)
            return True
        gradients = self._sum.finish(samples)
        self._tally.local_steps += 1
        if self.optimizer is None:
            self._warn_of_wasted(gradients)
            self._exchange(self._model.gradients(gradients, self._trainer.buffers))
        else:
            self._step_locally(self.optimizer, gradients)
            if self._tally.local_steps >= self._steps_per_push:
                self._exchange(self._model.deltas(self._trainer.buffers))
        return not self.finished

    def _check_samples(self, samples: int | None) -> int:
        samples = self._drawn_samples if samples is None else check_index(samples, "samples")
        if not samples:
            raise InvalidArgumentError("step needs the batch's size, as in samples=len(inputs)")
        return samples

    def _warn_of_wasted(self, gradients: Mapping[str, Tensor]) -> None:
        if not self._warned and (wasted := self._trainer.buffers & gradients.keys()):
            log.warning("%r has a gradient, but the run holds it as a buffer", min(wasted))
            self._warned = True

    def _step_locally(
        self, optimizer: torch.optim.Optimizer, gradients: Mapping[str, Tensor]
    ) -> None:
        for name, gradient in gradients.items():
            parameter = self._model.parameters[name]
            parameter.grad = gradient.to(parameter.dtype)
        optimizer.step()

    def _exchange(self, arrays: Mapping[str, Tensor | None]) -> None:
        tally, self._tally = self._tally, _Tally()
        loss, metrics = tally.means()
        try:
            self._trainer.push(
                arrays,
                tally.samples,
                loss,
                metrics,
                local_steps=tally.local_steps,
                timeout=self._timeout,
            )
        except InvalidArgumentError:
            self._pull()  # a loop that goes on must not keep the NaN
            raise
        self._indices = None  # kept after a refusal, or the same batches would come for ever
        self._pull()

    def report_evaluation(
        self, samples: int, loss: Tensor | float, metrics: Mapping[str, Any] | None = None
    ) -> bool:
        """Answers `evaluation_due`, with how the weights of `global_step` did."""
        self.evaluation_due = False
        return self._trainer.report_evaluation(samples, check_number(loss, "loss"), metrics)

    def _draw(self, dataset: Any, seed: int, split: bool) -> Draw:
        share = population(dataset, *((self.shard, self.shards) if split else (0, 1)))
        batches = self.accumulation * self._steps_per_push
        turn = self._assignment.turn
        return Draw(seed, self.global_step, self.shard, turn, share, self.batch_size, batches)

    def batches(
        self, dataset: Any, *, seed: int = 0, split: bool = True, collate_fn: Collate | None = None
    ) -> Iterator[Any]:
        """Random batches of `batch_size` from this shard of `dataset`, or without `split` from all
        of it, until the run is finished. Meanwhile `step` joins `accumulation` batches into one."""
        seed, self._indices = check_index(seed, "seed"), None
        try:
            while not self.finished:
                self._indices = self._indices or self._draw(dataset, seed, split).indices()
                self._idle_batches += 1
                if self._idle_batches > _MAX_IDLE_BATCHES:
                    raise FailedPreconditionError(
                        f"the loop has taken {_MAX_IDLE_BATCHES} batches without calling step"
                    )
                indices = next(self._indices)
                self._drawn_samples = len(indices)
                yield fetch(dataset, indices, collate_fn)
        finally:
            self._drawn_samples, self._idle_batches = None, 0
