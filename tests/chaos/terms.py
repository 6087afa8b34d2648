"""What the sites agree on, so that each can work out every answer alone. site.h and jobs.c have the
same in C."""

import numpy as np

SITES = 4  # the ranks of each job, and the shards of the run
TIMEOUT = 3  # of a call, and of a job
PATIENCE = 30  # of a trainer whose coordinator is away
HEARTBEAT_TIMEOUT = 2  # of workers, and of trainers
LONGEST_PAUSE = 0.3
TURNS = 40  # on one connection: the next takes up a renewed certificate

LAYERS, EXPERTS, HIDDEN, ROWS = 2, 8, 64, 16
TOLERANCE = 1e-4
PARAMETERS = 5000
MOMENTUM = 0.5

# Of all the ways to choose four of these, only each once adds up to zero.
SHARD_OFFSETS = (1, 2, 4, -7)


def pattern(count, *, salt=0, turn=0, rank=0):
    """Small whole numbers, whose sums are exact in any order."""
    start = (salt + 7919 * turn + 104729 * rank) % 2**32
    hashes = (np.arange(count, dtype=np.uint32) + np.uint32(start)) * np.uint32(2654435761)
    return (hashes >> 22).astype(np.float32)


def size_of(turn):
    """In values: some under the 16 KiB that a spread job leaves with the coordinator, some over the
    64 KiB that a message sends at once, and now and then over the 1 MiB of a part."""
    return 300_000 if turn == TURNS // 2 else (1, 1000, 6000, 20_000)[turn % 4]


def _path(step):
    return pattern(PARAMETERS, turn=step) * (step > 0)


def weights_at(step):
    return MOMENTUM * _path(step - 1) - (1 + MOMENTUM) * _path(step)


def gradient_at(step, shard):
    """With these, SGD at a rate of 1 makes `weights_at`, and its momentum is the last move along
    `_path`. So a push that is lost or counted twice shows in all later weights, as does a
    checkpoint's wrong momentum."""
    mean = _path(step + 1) + weights_at(step)
    return mean + SHARD_OFFSETS[shard] * pattern(PARAMETERS, turn=step, rank=1)
