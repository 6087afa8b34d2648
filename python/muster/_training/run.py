"""A training run, as its admin sees it."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from muster import _wire
from muster._checks import LONGEST_TIMEOUT, check_index, check_timeout
from muster._credentials import StrPath
from muster._errors import DeadlineExceededError, FailedPreconditionError, InvalidArgumentError
from muster._training import config

# Makes a call of the coordinator's, such as call("ListRuns", name="r"), and takes a `timeout`.
Call = Callable[..., Any]

DISK_TIMEOUT = 3600.0
_FIRST_POLL, _LONGEST_POLL = 0.005, 0.5

# On the wire their zero means the default, which nobody who writes 0 expects.
_NEVER_ZERO = (
    "min_workers",
    "start_timeout",
    "local_steps",
    "round_timeout",
    "learning_rate",
    "epsilon",
    "topk_ratio",
    "batch_size",
    "max_accumulation",
    "heartbeat_timeout",
    "keep_checkpoints",
)


def check_name(run: str) -> str:
    if not isinstance(run, str) or not run:
        raise InvalidArgumentError(f"a run's name must be a string that is not empty, not {run!r}")
    return run


def make_settings(name: str, given: Mapping[str, Any]) -> Any:
    fields = {"name": check_name(name), **given}
    for key in _NEVER_ZERO:
        if fields.get(key) == 0:
            raise InvalidArgumentError(f"{key} must be above 0")
    if isinstance(entries := fields.get("config"), Mapping):
        fields["config"] = config.write(entries)
    if isinstance(folder := fields.get("checkpoint_dir"), os.PathLike):
        fields["checkpoint_dir"] = os.fspath(folder)
    return _wire.build("RunSettings", fields, "setting")


class Run:
    """A training run. Get one from a `Cluster`. Safe from any thread.

    Each method but `delete` returns the run's status as it then is.
    """

    def __init__(self, call: Call, name: str) -> None:
        self.name = name
        self._call = call

    def __repr__(self) -> str:
        return f"<muster.Run {self.name!r}>"

    def status(self) -> dict[str, Any]:
        """Its "settings", "state", "step", "trainers" and more, as plain data."""
        return _wire.to_dict(self._call("ListRuns", name=self.name).runs[0])

    def _control(self, action: str, timeout: float | None = None, path: str = "") -> dict[str, Any]:
        fields = {"name": self.name, "action": f"RUN_ACTION_{action}", "path": path}
        return _wire.to_dict(self._call("ControlRun", timeout=timeout, **fields))

    def start(self) -> dict[str, Any]:
        """With the trainers that it has, even if they are fewer than `min_workers`."""
        return self._control("START")

    def pause(self) -> dict[str, Any]:
        return self._control("PAUSE")

    def resume(self) -> dict[str, Any]:
        return self._control("RESUME")

    def finish(self) -> dict[str, Any]:
        """Returns once the last checkpoint is on the disk."""
        return self._control("FINISH", DISK_TIMEOUT)

    def checkpoint(self) -> dict[str, Any]:
        """Returns once it is on the disk, in the folder that "last_checkpoint" names."""
        return self._control("CHECKPOINT", DISK_TIMEOUT)

    def load(self, path: StrPath) -> dict[str, Any]:
        """Goes back to a checkpoint on the coordinator's machine. A relative `path` is under the
        run's folder of checkpoints."""
        return self._control("LOAD", DISK_TIMEOUT, os.fspath(path))

    def delete(self) -> None:
        """Its checkpoints go with it, unless it was given a `checkpoint_dir`."""
        self._call("DeleteRun", timeout=DISK_TIMEOUT, name=self.name)

    def wait(self, step: int | None = None, *, timeout: float = LONGEST_TIMEOUT) -> dict[str, Any]:
        """Returns when the run is finished, or has reached `step`. Raises if it fails, or if its
        last checkpoint does."""
        step = None if step is None else check_index(step, "step")
        deadline, pause = time.monotonic() + check_timeout(timeout), _FIRST_POLL
        while True:
            status = self.status()
            if status["unsaved"]:
                raise FailedPreconditionError(
                    f"run {self.name!r} has finished, but {status['problem']}"
                )
            if status["state"] == "finished" or (step is not None and status["step"] >= step):
                return status
            if status["state"] == "failed":
                raise FailedPreconditionError(f"run {self.name!r} has failed: {status['problem']}")
            if (left := deadline - time.monotonic()) <= 0:
                cause = f": it awaits {status['awaited']}" if status["awaited"] else ""
                raise DeadlineExceededError(
                    f"run {self.name!r} is {status['state']} at step {status['step']} after "
                    f"{timeout:g} s{cause}"
                )
            time.sleep(min(pause, left))
            pause = min(1.5 * pause, _LONGEST_POLL)
