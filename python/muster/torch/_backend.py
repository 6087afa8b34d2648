"""Gives each of torch's process groups a job and a communicator, and ends them."""

import atexit
import concurrent.futures
import contextlib
import hashlib
import importlib
import os
import secrets
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from muster._cluster import Cluster, connect
from muster._communicator import Communicator
from muster._errors import (
    AlreadyExistsError,
    DeadlineExceededError,
    MusterError,
    PermissionDeniedError,
    current_error,
    describe_failure,
)
from muster.torch import _rendezvous
from muster.torch._group import ProcessGroup
from muster.torch._work import torch_errors

_OLDEST_TORCH = "2.8"
_EXIT_SECONDS = 2
_DELETE_SECONDS = 5
_EXPIRY_SECONDS = 86400  # for the job of ranks that were killed


class _Member:
    """This process in one group. `run` is a random name that the group's ranks share.

    An `owned` job was made for the group, and must go when no rank needs it: not while one awaits a
    reply, or has yet to hear why another left. So it has a second session, with one barrier that
    each rank enters on leaving. None need stay for its end, which comes at once to the last.
    """

    def __init__(self, cluster: Cluster, job: str, rank: int, size: int, owned: bool) -> None:
        self.communicator = cluster.communicator(job, rank)
        self._exit: Communicator | None = None
        self._owned = owned
        self._process = os.getpid()
        _MEMBERS.append(self)
        try:
            if self.communicator.world_size != size:
                raise ValueError(
                    f"job {job!r} has {self.communicator.world_size} ranks, but the world size "
                    f"is {size}"
                )
            # A first call keeps a job's sessions apart: each forms before any rank begins the next.
            proposal = np.frombuffer(secrets.token_bytes(6), np.uint8)
            self.run: str = self.communicator.broadcast(proposal).tobytes().hex()
            self.communicator._circle = self.run  # several groups may share the job
            if owned:
                self._exit = cluster.communicator(job, rank)
                self._exit.barrier()
        except BaseException:
            self.leave(abort=True)
            raise

    def leave(self, abort: bool = False) -> None:
        if self not in _MEMBERS or os.getpid() != self._process:
            return
        _MEMBERS.remove(self)
        reason = describe_failure(current_error()) or ("it aborted" if abort else "")
        try:
            if not reason:
                self.communicator.wait()
        finally:
            self.communicator.close(reason)
        if self._owned and self._is_last():
            with contextlib.suppress(MusterError), connect(timeout=_DELETE_SECONDS) as cluster:
                cluster.delete_job(self.communicator.job)

    def _is_last(self) -> bool:
        with self._exit or contextlib.nullcontext():
            # A call that timed out has told every rank that is still alive.
            if self._exit is None or isinstance(self.communicator.failure, DeadlineExceededError):
                return True
            with contextlib.suppress(MusterError):
                return bool(
                    concurrent.futures.wait([self._exit.barrier_async()], _EXIT_SECONDS).done
                )
            return False


_MEMBERS: list[_Member] = []  # the default group's first


@atexit.register
def _leave_all() -> None:
    for member in _MEMBERS[::-1]:
        member.leave()


def _join_new_job(
    cluster: Cluster, job: str, rank: int, size: int, timeout: timedelta, refusal: str
) -> _Member:
    """Every rank tries to make the job, so none waits for another that has been refused."""
    try:
        with contextlib.suppress(AlreadyExistsError):
            cluster.create_job(job, size, timeout=timeout.total_seconds(), expiry=_EXPIRY_SECONDS)
    except PermissionDeniedError as error:
        raise PermissionDeniedError(f"{refusal} ({error})") from None
    return _Member(cluster, job, rank, size, owned=True)


def _join_default(cluster: Cluster, options: Any) -> _Member:
    rank, size, store = options.group_rank, options.group_size, options.store
    if job := _rendezvous.take_named_job():
        return _Member(cluster, job, rank, size, owned=False)
    job = _rendezvous.share(store, rank, size, f"torch-{secrets.token_hex(6)}", options.timeout)
    if rank == 0:
        if store.check(["job"]):  # of an attempt that torchrun has killed
            with contextlib.suppress(MusterError):
                cluster.delete_job(store.get("job").decode())
        store.set("job", job)
    refusal = (
        "only an admin needs no job made first: set MUSTER_JOB to one from `muster job create`"
    )
    return _join_new_job(cluster, job, rank, size, options.timeout, refusal)


def _join_another(cluster: Cluster, options: Any, world: _Member) -> _Member:
    rank, size, ranks = options.group_rank, options.group_size, options.global_ranks_in_group
    if ranks == list(range(world.communicator.world_size)):
        return _Member(cluster, world.communicator.job, rank, size, owned=False)
    digest = hashlib.sha256(f"{options.group_id} {ranks}".encode()).hexdigest()
    refusal = f"a group of the ranks {ranks} needs a job of its own, which only an admin may make"
    job = f"torch-{world.run}-{digest[:8]}"
    return _join_new_job(cluster, job, rank, size, options.timeout, refusal)


def _create_group(options: Any, backend_options: Any) -> ProcessGroup:
    with torch_errors(), connect() as cluster:
        world = dist.group.WORLD
        if isinstance(world, ProcessGroup):
            member = _join_another(cluster, options, _MEMBERS[0])
        else:  # the default group, or one beside another backend's, which has a store
            member = _join_default(cluster, options)
    return ProcessGroup(member.communicator, member.leave)


def register() -> None:
    # An older one never learns that a call has ended: under 2.5, DDP waits for ever.
    if torch.__version__ < _OLDEST_TORCH:
        raise ImportError(
            f"muster.torch needs torch {_OLDEST_TORCH} or later, not {torch.__version__}"
        )
    accelerator = torch._C._get_accelerator().type
    devices = list(dict.fromkeys(("cpu", accelerator)))
    dist.Backend.register_backend("muster", _create_group, extended_api=True, devices=devices)
    handlers = importlib.import_module("torch.distributed.rendezvous")._rendezvous_handlers
    handlers["muster"] = _rendezvous.through_coordinator
    handlers["env"] = _rendezvous.or_through_coordinator(handlers["env"])
