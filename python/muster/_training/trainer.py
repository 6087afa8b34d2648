"""A trainer on numpy arrays."""

import contextlib
import itertools
import secrets
import time
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from muster import _wire
from muster._checks import check_index, check_number, check_timeout
from muster._errors import AbortedError, FailedPreconditionError
from muster._training.compression import Compressor
from muster._training.config import Scalar
from muster._training.layout import Bytes, Layout, Spec, cut
from muster._training.seat import Deadline, Seat, Tenure, log
from muster._training.transfer import Pull, Push

PULL_TIMEOUT = 3600.0
_PushHeader = _wire.message("PushHeader")


@dataclass(frozen=True, eq=False)
class Assignment:
    """The weights of one step, and what the run wants done with them."""

    weights: dict[str, NDArray[Any]] = field(repr=False)
    step: int
    finished: bool
    evaluate: bool
    shard: int
    shards: int
    turn: int
    batch_size: int
    accumulation: int
    learning_rate: float
    config: dict[str, Scalar]
    evaluation_config: dict[str, Scalar]


def _read_config(entries: Any) -> dict[str, Scalar]:
    return {entry.key: getattr(entry, entry.WhichOneof("value") or "text") for entry in entries}


def _read_assignment(message: Any, weights: dict[str, NDArray[Any]]) -> Assignment:
    return Assignment(
        weights=weights,
        step=message.step,
        finished=message.finished,
        evaluate=message.evaluate,
        shard=message.shard,
        shards=message.shards,
        turn=message.turn,
        batch_size=message.batch_size,
        accumulation=message.accumulation,
        learning_rate=message.learning_rate,
        config=_read_config(message.config),
        evaluation_config=_read_config(message.evaluation_config),
    )


def _report(samples: int, loss: float, metrics: Mapping[str, float] | None) -> dict[str, Any]:
    return {
        "samples": check_index(samples, "samples"),
        "loss": check_number(loss, "loss"),
        "metrics": [
            {"name": str(name), "value": check_number(value, f"the metric {name!r}")}
            for name, value in (metrics or {}).items()
        ],
    }


class Trainer:
    """One trainer of a run, from `Cluster.trainer`. For one thread at a time, but any may pause,
    resume or close it.

    `settings` are the run's, and `late_pushes` counts the pushes that came too late to count.
    """

    def __init__(
        self,
        seat: Seat,
        name: str,
        weights: Mapping[str, Any] | None,
        compression: str | None,
        topk_ratio: float | None,
        error_feedback: bool,
    ) -> None:
        weakref.finalize(self, seat.abandon)
        terms = seat.attempt(lambda tenure: tenure.terms)
        self.name = name
        self.settings: dict[str, Any] = _wire.to_dict(terms.settings)
        self.run: str = terms.settings.name
        self.shard: int = terms.shard
        self.late_pushes = 0
        self._seat = seat
        self._own_weights = weights or {}
        self._compressor = Compressor(
            compression or self.settings["compression"],
            topk_ratio or self.settings["topk_ratio"],
            error_feedback,
        )
        self._push_numbers = itertools.count(secrets.randbits(62) + 1)
        self._layout = Layout(())
        self._base: Any = None  # the last Assignment message that had weights
        self._base_buffers: Bytes | None = None
        self._working_since = 0.0

    def __repr__(self) -> str:
        return f"<muster.Trainer {self.name!r} of run {self.run!r}>"

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Leaves the run. So does exiting."""
        self._seat.close()

    @property
    def buffers(self) -> frozenset[str]:
        """After a pull: the names of the tensors that the run averages and does not optimise."""
        return frozenset(name for name, spec in self._layout.specs.items() if spec.buffer)

    def pause(self) -> None:
        """No step waits for this trainer until `resume`."""
        self._seat.paused = True
        self._seat.attempt(self._seat.beat)

    def resume(self) -> None:
        self._seat.paused = False
        self._seat.attempt(self._seat.beat)

    def pull(self, *, timeout: float = PULL_TIMEOUT) -> Assignment:
        """Waits until the run wants a push from this trainer, or is finished. The `timeout` does
        not run while the run is paused.

        The weights are the caller's to change. Parameters are float32, and buffers have their own
        types, but for bfloat16, which is widened.
        """
        deadline = Deadline(self._seat, check_timeout(timeout), f"run {self.run!r} gave no work")
        assignment = None
        while assignment is None:
            assignment = self._seat.attempt(
                lambda tenure: self._pull_once(tenure, deadline), deadline
            )
        self._working_since = time.monotonic()
        return assignment

    def _pull_once(self, tenure: Tenure, deadline: Deadline) -> Assignment | None:
        lineage = self._base.lineage if self._base else 0
        with contextlib.closing(Pull(tenure, lineage, deadline)) as pull:
            message = pull.assignment
            layout = (
                Layout(map(Spec.from_wire, message.tensors)) if message.tensors else self._layout
            )
            if not message.send_weights:
                parameters, buffers = layout.zeros()
                pull.read_into(cut(parameters) + cut(buffers))
        if message.send_weights:
            self._give_weights(tenure, layout, message.window, deadline)
            return None
        if message.lineage != lineage:
            self._compressor.reset()
        self._layout, self._base, self._base_buffers = layout, message, buffers.copy()
        self.shard = message.shard
        return _read_assignment(message, layout.unpack(parameters, buffers))

    def _give_weights(
        self, tenure: Tenure, layout: Layout, window: int, deadline: Deadline
    ) -> None:
        parameters, buffers = layout.pack(self._own_weights)
        parts = cut(parameters) + cut(buffers)
        push = Push(next(self._push_numbers), _PushHeader(initial=True), parts, window)
        with contextlib.suppress(AbortedError):  # another's came first
            push.send(tenure, deadline)

    def _check_base(self) -> Any:
        if self._base is None:
            raise FailedPreconditionError(f"trainer {self.name!r} has not pulled any weights yet")
        return self._base

    def push(
        self,
        arrays: Mapping[str, Any],
        samples: int,
        loss: float = 0.0,
        metrics: Mapping[str, float] | None = None,
        *,
        local_steps: int = 1,
        timeout: float = PULL_TIMEOUT,
    ) -> bool:
        """Sends what `samples` samples made of the last pull, and their mean `loss` and `metrics`.

        `arrays` has every tensor: for a parameter its mean gradient, or in a run on deltas its new
        values minus those pulled; for a buffer its values. None stands for no gradient or change.

        Returns False, and logs why, if the run has moved on: pull again.
        """
        base = self._check_base()
        deadline = Deadline(self._seat, check_timeout(timeout), f"run {self.run!r} took no push")
        header = _PushHeader(
            lineage=base.lineage,
            base_step=base.step,
            delta=self.settings["deltas"],
            seconds=time.monotonic() - self._working_since,
            local_step=self._seat.local_step + check_index(local_steps, "local_steps"),
            **_report(samples, loss, metrics),
        )
        parameters, buffers = self._layout.pack(arrays, self._base_buffers)
        method, parts = self._compressor.encode(parameters)
        header.compression = _wire.enum("Compression", f"COMPRESSION_{method.upper()}")
        push = Push(next(self._push_numbers), header, parts + cut(buffers), base.window)
        self._seat.local_step = header.local_step
        try:
            self._seat.attempt(lambda tenure: push.send(tenure, deadline), deadline)
        except AbortedError as error:
            self.late_pushes += 1
            log.warning("a push did not count: %s", error.message)
            return False
        self._compressor.commit()
        return True

    def report_evaluation(
        self, samples: int, loss: float, metrics: Mapping[str, float] | None = None
    ) -> bool:
        """Says how the weights of the last pull did on `samples` samples. Returns False, and logs
        why, if the run has moved on."""
        fields = {"step": self._check_base().step, **_report(samples, loss, metrics)}
        try:
            self._seat.attempt(lambda tenure: tenure.call("ReportEvaluation", **fields))
        except AbortedError as error:
            log.warning("an evaluation did not count: %s", error.message)
            return False
        finally:
            self._working_since = time.monotonic()
        return True
