"""Which faults come when. The same seed and length give the same schedule."""

import itertools
import random
from typing import NamedTuple

# These are never killed, so that a leak has time to show.
STEADY = ("worker 0", "python site 0", "c site 2")
WORKERS = ("worker 1", "worker 2", "worker 3")
SITES = ("python site 1", "c site 3")
HOSTS = ("left", "middle", "right")


class Fault(NamedTuple):
    at: float  # seconds into its act
    kind: str
    target: str
    seconds: float


class Source(NamedTuple):
    """Makes one fault in each `interval`. It deals them from a shuffled deck, so that even a short
    run has them all."""

    interval: float
    longest: float
    deck: list[tuple[str, tuple[str, ...]]]  # kinds, and the targets to choose from


# Each longest fault outlasts the heartbeat timeout, and each stall that of a call.
WORKER_FAULTS = Source(
    2.4, 3, [*[("kill", WORKERS)] * 6, ("restart", WORKERS), ("freeze", (STEADY[0], *WORKERS))]
)
SITE_KILLS = Source(15, 1, [("kill", (site,)) for site in SITES])
STALLS = Source(
    10,
    4,
    [
        ("partition", ("head",)),
        ("partition", HOSTS),
        ("freeze", ("coordinator",)),
        ("freeze", (*STEADY[1:], *SITES)),
    ],
)
COORDINATOR_DEATHS = Source(
    10, 2, [(kind, ("coordinator",)) for kind in ("kill", "kill", "restart")]
)


def _deal(source, start, end, dice):
    cards = itertools.chain.from_iterable(
        dice.sample(source.deck, len(source.deck)) for _ in itertools.count()
    )
    for slot in range(int((end - start) / source.interval)):
        kind, targets = next(cards)
        at = start + (slot + dice.random()) * source.interval
        yield Fault(at, kind, dice.choice(targets), dice.uniform(0, source.longest))


def plan_acts(seed, seconds):
    """Three lists of faults. The first sixth of the time warms the processes up. One coordinator
    lives through that and the next third, and in the last half it is killed too."""
    dice = random.Random(seed)
    bounds = (0, seconds / 6, seconds / 2, seconds)
    starts = ((WORKER_FAULTS, 0), (SITE_KILLS, 0), (STALLS, 0), (COORDINATOR_DEATHS, bounds[2]))
    faults = sorted(fault for each, at in starts for fault in _deal(each, at, seconds, dice))
    return [
        [fault._replace(at=fault.at - start) for fault in faults if start <= fault.at < end]
        for start, end in itertools.pairwise(bounds)
    ]
