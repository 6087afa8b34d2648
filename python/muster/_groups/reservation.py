"""Slots that are held for groups yet to be made."""

import contextlib
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING

import grpc

from muster._channel import DEFAULT_TIMEOUT, Channel
from muster._checks import check_timeout
from muster._groups import terms

if TYPE_CHECKING:
    from muster._cluster import Cluster


def _release(channel: Channel, call: object) -> None:
    """It is handed `call` to keep, since gRPC cancels one that is collected."""
    channel.close()


class PlacementGroup:
    """Reserves `num_workers` slots, all or none, to give to groups as their `placement_group`.

    It waits `timeout` seconds for room. The slots are held until it is released or this process
    ends, and each takes one member at a time. One that is lost with its worker is found again
    elsewhere. Needs an admin.
    """

    def __init__(
        self,
        num_workers: int = 1,
        resources_per_worker: Mapping[str, float] | None = None,
        placement: str = "pack",
        *,
        timeout: float = DEFAULT_TIMEOUT,
        cluster: "Cluster | None" = None,
    ) -> None:
        self.num_workers = terms.check_count(num_workers)
        self.resources_per_worker = terms.check_resources(resources_per_worker)
        wish = terms.slot_fields(self.resources_per_worker, placement)
        wish.update(slots=self.num_workers, timeout_seconds=check_timeout(timeout))
        self._channel = terms.open_beside(cluster._connection.channel if cluster else None)
        call = self._channel.start("Coordinator/Reserve", wish, None, "unary_stream")
        self._release = weakref.finalize(self, _release, self._channel, call)
        with contextlib.ExitStack() as unless_granted:
            unless_granted.callback(self._release)
            try:
                while not (reply := next(call)).id:
                    terms.say_waiting(reply.shortfall)
            except grpc.RpcError as error:
                raise self._channel.explain(error, timeout) from None
            except StopIteration:
                raise self._channel.ended_error() from None
            unless_granted.pop_all()
        self.id: str = reply.id

    def __repr__(self) -> str:
        return f"<muster.PlacementGroup {self.id} of {self.num_workers}>"

    def __enter__(self) -> "PlacementGroup":
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def release(self) -> None:
        """Members that are in its slots keep them."""
        self._release()
