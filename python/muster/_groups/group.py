"""A group of processes on a cluster's workers, which run what they are sent."""

import concurrent.futures
import contextlib
import operator
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from muster import _wire
from muster._channel import DEFAULT_TIMEOUT
from muster._checks import check_timeout
from muster._credentials import StrPath
from muster._errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    MusterError,
)
from muster._groups import program, ship, terms
from muster._groups.errors import GroupStateError, MemberError, WorkerIndexError
from muster._groups.line import Line
from muster._groups.mailbox import Mailbox
from muster._groups.reservation import PlacementGroup

if TYPE_CHECKING:
    from muster._cluster import Cluster

T = TypeVar("T")
# A string names a method of the group's actor_cls.
Target = Callable[..., T] | str


def gather(futures: Iterable[Future[T]], timeout: float | None = None) -> list[T]:
    """Their results, in order. The first failure is raised at once, though the others still run."""
    futures = list(futures)
    done, running = concurrent.futures.wait(futures, timeout, concurrent.futures.FIRST_EXCEPTION)
    for future in futures:
        if future in done and future.exception():
            future.result()
    if running:
        raise DeadlineExceededError(f"{len(running)} calls are still running after {timeout:g} s")
    return [future.result() for future in futures]


@dataclass(frozen=True)
class WorkerMetadata:
    node_id: str  # the id of its worker, as in `muster status`
    node_ip: str
    hostname: str
    resource_ids: dict[str, list[str]]  # its accelerators, such as {"GPU": ["0"]}
    pid: int


@dataclass(frozen=True)
class _Method:
    line: Line
    box: Mailbox
    name: str

    def remote(self, *args: Any, **kwargs: Any) -> Future[Any]:
        return self.line.call_async([self.box], program.call(self.name, args, kwargs))[0]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.remote(*args, **kwargs).result()


@dataclass(frozen=True, eq=False)
class _Actor:
    _line: Line
    _box: Mailbox

    def __getattr__(self, name: str) -> _Method:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Method(self._line, self._box, name)


@dataclass(frozen=True, eq=False)
class Worker:
    """One member of a group. `actor.name(...)` calls a method of its instance of `actor_cls`, and
    `actor.name.remote(...)` returns a future."""

    metadata: WorkerMetadata
    actor: _Actor = field(repr=False)


def _worker(line: Line, box: Mailbox) -> Worker:
    info = box.member
    ids = {"GPU": list(info.gpu_ids)}
    metadata = WorkerMetadata(info.node_id, info.node_ip, info.host_name, ids, info.pid)
    return Worker(metadata, _Actor(line, box))


class WorkerGroup:
    """Starts `num_workers` processes on workers that allow it, all or none. Needs an admin. Safe
    from any thread.

    Each reserves `resources_per_worker`: "CPU", "GPU", "memory" in bytes, or names that workers
    declare; by default 1 CPU, or a slot of `placement_group`. `placement` is "pack" or "spread".
    It waits `timeout` seconds for room, and then says what is short.

    With `actor_cls`, each makes an instance, whose methods are executed by name.

    They run in this process's working folder if their machine has it, or in a temporary copy of
    `working_dir`, without what matches `excludes`. `env` is added to their variables. With `job`
    they are the ranks of a collective job, as under `muster run`, and their number is fixed.

    What they print is printed here, after their rank. They end when the group is shut down or
    collected, or this process ends.
    """

    def __init__(
        self,
        num_workers: int = 1,
        resources_per_worker: Mapping[str, float] | None = None,
        actor_cls: type | None = None,
        actor_cls_args: Sequence[Any] | None = None,
        actor_cls_kwargs: Mapping[str, Any] | None = None,
        placement_group: PlacementGroup | str | None = None,
        *,
        placement: str = "pack",
        timeout: float = DEFAULT_TIMEOUT,
        env: Mapping[str, str] | None = None,
        working_dir: StrPath | None = None,
        excludes: Collection[str] = (),
        job: bool = False,
        cluster: "Cluster | None" = None,
    ) -> None:
        self.num_workers = terms.check_count(num_workers)
        reserved = placement_group if isinstance(placement_group, PlacementGroup) else None
        if not reserved and placement_group not in (None, "default"):
            raise InvalidArgumentError(f"{placement_group!r} is not a muster.PlacementGroup")
        if reserved and resources_per_worker is None:
            resources_per_worker = reserved.resources_per_worker
        self._resources = terms.check_resources(resources_per_worker)
        if (actor_cls_args or actor_cls_kwargs) and not actor_cls:
            raise InvalidArgumentError("actor_cls_args and actor_cls_kwargs need an actor_cls")
        self._timeout = check_timeout(timeout)
        self._settings = _wire.message("GroupSettings")(
            program=program.describe(env or {}, working_dir is not None),
            reservation=reserved.id if reserved else "",
            job=bool(job),
            **terms.slot_fields(self._resources, placement),
        )
        self._has_actor = actor_cls is not None
        self._construction = program.call(actor_cls, actor_cls_args or (), actor_cls_kwargs or {})
        folder = None if working_dir is None else os.path.realpath(os.path.expanduser(working_dir))
        patterns = [excludes] if isinstance(excludes, str) else excludes
        self._shipment = ship.pack(folder, patterns) if folder else None
        self._preparation = program.preparation(folder)
        self._reserved = reserved  # kept, or it might be collected
        self._channel = cluster._connection.channel if cluster else None
        if reserved:
            self._channel = reserved._channel

        self._changing = threading.RLock()
        self._line: Line | None = None
        self.workers: list[Worker] = []  # replaced at each change, and never altered
        self.start()

    def __repr__(self) -> str:
        return f"<muster.WorkerGroup of {len(self)}>"

    def __len__(self) -> int:
        """A member that has died counts until it is removed."""
        return len(self.workers)

    def __enter__(self) -> "WorkerGroup":
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    def get_resources_per_worker(self) -> dict[str, float]:
        return dict(self._resources)

    def start(self) -> None:
        """After a shutdown, starts `num_workers` new members."""
        with self._changing:
            if self.workers:
                raise GroupStateError("the group has been started already: call shutdown first")
            self.shutdown()
            self._channel = terms.open_beside(self._channel)
            self._line = Line(self._channel, self._settings)
            self._abandon = weakref.finalize(self, self._line.abandon)
            self._settings.restarts += 1
            try:
                self.add_workers(self.num_workers)
            except BaseException:
                self.shutdown(0)
                raise

    def shutdown(self, patience_s: float = 5) -> None:
        """Asks every member to end once its calls are done, and kills those that are left after
        `patience_s`, or at once if that is 0 or less."""
        patience_s = float(patience_s)
        with self._seized(patience_s):
            line, self._line = self._line, None
            workers, self.workers = self.workers, []
            if line:
                self._abandon.detach()
                # After any failure, the end of the stream kills them.
                with contextlib.closing(line), contextlib.suppress(MusterError):
                    _dismiss(line, [worker.actor._box for worker in workers], patience_s)

    @contextlib.contextmanager
    def _seized(self, patience_s: float) -> Iterator[None]:
        """Another thread's change may be waiting for room, or for a constructor that hangs."""
        wait = min(patience_s, threading.TIMEOUT_MAX) if patience_s > 0 else 0
        while not self._changing.acquire(timeout=wait):
            if line := self._line:
                line.close()
            wait = 0.01
        try:
            yield
        finally:
            self._changing.release()

    def add_workers(self, num_workers: int) -> None:
        """Newcomers go last. All of them start, or none."""
        count = terms.check_count(num_workers)
        with self._changing:
            line = self._running()
            boxes = line.change(add={"count": count, "timeout_seconds": self._timeout})[-count:]
            try:
                self._prepare(line, boxes)
            except BaseException:
                with contextlib.suppress(MusterError):
                    _dismiss(line, boxes, 0)
                raise
            self.workers = [*self.workers, *(_worker(line, box) for box in boxes)]

    def _prepare(self, line: Line, boxes: list[Mailbox]) -> None:
        if self._shipment:
            line.post(boxes, self._shipment)
        line.post(boxes, program.SOURCE)
        try:
            line.call(boxes, self._preparation)
        except MemberError as error:
            where = f"rank {error.rank} (pid {error.pid} on {error.hostname})"
            raise FailedPreconditionError(f"{where} cannot run functions: {error.cause}") from None
        line.call(boxes, self._construction)

    def remove_workers(self, worker_indexes: Iterable[int], patience_s: float = 5) -> None:
        """Ends these members as a shutdown would. The others keep their order."""
        with self._changing:
            line = self._running()
            if self._settings.job:
                raise GroupStateError("the ranks of a job end together, by a shutdown")
            leaving = {_pick(self.workers, index) for index in worker_indexes}
            patience_s = float(patience_s)
            self.workers = [worker for worker in self.workers if worker not in leaving]
            _dismiss(line, [worker.actor._box for worker in leaving], patience_s)

    def sort_workers_by_node_id_and_gpu_id(self, first_node_id: str | None = None) -> None:
        """Stably: by node, in the order first seen but with `first_node_id` ahead, and then by
        lowest GPU id."""
        with self._changing:
            self._running().change(sort={"first_node_id": first_node_id or ""})
            self.workers = sorted(self.workers, key=lambda worker: worker.actor._box.rank)

    def execute(self, func: Target[T], *args: Any, **kwargs: Any) -> list[T]:
        """Runs `func` on every member, and returns the results in their order. The first failure
        is raised at once, as a MemberError or a MemberDiedError."""
        return self._running().call(self._boxes(), self._frame(func, args, kwargs))

    def execute_async(self, func: Target[T], *args: Any, **kwargs: Any) -> list[Future[T]]:
        """Each member runs its calls in the order that they were made, and at most once."""
        return self._running().call_async(self._boxes(), self._frame(func, args, kwargs))

    def execute_single(self, worker_index: int, func: Target[T], *args: Any, **kwargs: Any) -> T:
        line, worker = self._running(), _pick(self.workers, worker_index)
        result: T = line.call([worker.actor._box], self._frame(func, args, kwargs))[0]
        return result

    def execute_single_async(
        self, worker_index: int, func: Target[T], *args: Any, **kwargs: Any
    ) -> Future[T]:
        line, worker = self._running(), _pick(self.workers, worker_index)
        return line.call_async([worker.actor._box], self._frame(func, args, kwargs))[0]

    def _running(self) -> Line:
        if not (line := self._line):
            raise GroupStateError("the group has been shut down: call start first")
        return line

    def _boxes(self) -> list[Mailbox]:
        if not (workers := self.workers):
            raise GroupStateError("the group has no workers: call add_workers or start")
        return [worker.actor._box for worker in workers]

    def _frame(self, func: Target[Any], args: Any, kwargs: Any) -> memoryview:
        if not callable(func) and not (isinstance(func, str) and self._has_actor):
            raise InvalidArgumentError(
                f"{func!r} is neither callable nor the name of a method of the group's actor_cls"
            )
        return program.call(func, args, kwargs)


def _pick(workers: list[Worker], index: Any) -> Worker:
    with contextlib.suppress(TypeError):
        if 0 <= operator.index(index) < len(workers):
            return workers[index]  # type: ignore[no-any-return]
    raise WorkerIndexError(f"the index {index!r} is out of range for {len(workers)} workers")


def _dismiss(line: Line, boxes: list[Mailbox], patience_s: float) -> None:
    line.post(boxes, program.END)
    line.change(remove={"keys": [box.key for box in boxes], "patience_seconds": patience_s})
