"""How ranks find each other: through torch's store, or where there is none, the coordinator."""

import secrets
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, NoReturn
from urllib.parse import parse_qs, unquote, urlsplit

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from muster._cluster import connect
from muster._credentials import read_variable
from muster.torch._work import torch_errors

_POLL_SECONDS = 0.01

Handler = Callable[..., Iterator[tuple[Store, int, int]]]


class _NoStore(Store):
    """What torch is given when the ranks share none. Another backend would wait on it in vain."""

    job = ""  # of the last rendezvous, until the backend takes it

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise dist.DistStoreError(
            "ranks that meet through a Muster job share no store, so only the muster backend "
            "works: set MASTER_ADDR, or use torchrun, for anything that needs one"
        )

    set = get = add = compare_set = wait = check = _refuse  # type: ignore[assignment]


_NO_STORE = _NoStore()  # torch's C++ does not keep the Python half of it alive


def take_named_job() -> str:
    """The job that the user chose for this init_process_group, if any."""
    job, _NO_STORE.job = _NO_STORE.job, ""
    return job or read_variable("MUSTER_JOB")


def _find_rank(query: dict[str, list[str]]) -> int | None:
    if "rank" in query:
        return int(query["rank"][0])
    for name in ("MUSTER_RANK", "RANK"):
        if text := read_variable(name):
            if not text.isdecimal():
                raise ValueError(f"{name} must be a rank, not {text!r}")
            return int(text)
    return None


def through_coordinator(url: str, **options: Any) -> Iterator[tuple[Store, int, int]]:
    """Handles muster://JOB, to which torch adds the rank and world size that it was given."""
    address = urlsplit(url)
    query = parse_qs(address.query)
    job = unquote(address.netloc) or read_variable("MUSTER_JOB")
    if not job:
        raise ValueError("name a job: set MUSTER_JOB, or give init_method='muster://JOB'")
    rank = _find_rank(query)
    with torch_errors(), connect() as cluster, cluster.communicator(job, rank) as joined:
        _NO_STORE.job = job
    # The backend checks a world size that was given.
    yield _NO_STORE, joined.rank, int(query.get("world_size", [joined.world_size])[0])


def or_through_coordinator(usual: Handler) -> Handler:
    """A handler for env:// that steps in only where `usual` would fail for want of MASTER_ADDR."""

    def handle(url: str, **options: Any) -> Iterator[tuple[Store, int, int]]:
        alone = read_variable("MUSTER_JOB") and not read_variable("MASTER_ADDR")
        return (through_coordinator if alone else usual)(url, **options)

    return handle


def share(store: Store, rank: int, world_size: int, name: str, timeout: timedelta) -> str:
    """Rank 0's `name`.

    torchrun keeps its store through a restart, so any fixed key may hold what an earlier attempt
    left. Each rank therefore asks under a new key of its own, and rank 0 answers until all have
    confirmed.
    """
    if rank:
        question = secrets.token_hex(8)
        store.set(f"question/{rank}", question)
        name = store.get(f"answer/{question}").decode()
        store.set(f"{name}/{rank}", "")
        return name
    deadline = time.monotonic() + timeout.total_seconds()
    awaited = list(range(1, world_size))
    while awaited := [other for other in awaited if not store.check([f"{name}/{other}"])]:
        if time.monotonic() > deadline:
            raise dist.DistBackendError(
                f"muster: rank {awaited[0]} did not arrive within {timeout.total_seconds():g} s"
            )
        for other in awaited:
            if store.check([f"question/{other}"]):
                store.set(f"answer/{store.get(f'question/{other}').decode()}", name)
        time.sleep(_POLL_SECONDS)
    return name
