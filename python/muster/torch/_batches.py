"""Which samples a trainer takes for a push. It keeps no position, so a resumed run repeats."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import IterableDataset, TensorDataset, default_collate

from muster._errors import InvalidArgumentError

Collate = Callable[[list[Any]], Any]


class Draw(NamedTuple):
    """All that a push's batches depend on."""

    seed: int
    step: int
    shard: int
    turn: int
    population: range
    batch_size: int
    batches: int

    def indices(self) -> Iterator[list[int]]:
        """Has no end. Within `batches`, no sample comes twice until all have come once."""
        generator = np.random.default_rng([self.seed, self.step, self.shard, self.turn])
        size = len(self.population)
        at_once = min(self.batch_size * self.batches, size)
        pending = np.empty(0, np.int64)
        while True:
            while len(pending) < self.batch_size:
                pending = np.append(pending, generator.choice(size, at_once, replace=False))
            batch, pending = np.split(pending, [self.batch_size])
            yield [self.population[index] for index in batch.tolist()]


def population(dataset: Any, shard: int, shards: int) -> range:
    if isinstance(dataset, IterableDataset) or not all(
        hasattr(dataset, method) for method in ("__len__", "__getitem__")
    ):
        raise InvalidArgumentError(
            f"batches needs a dataset with a length and indices, not a {type(dataset).__name__}"
        )
    if len(dataset) <= shard:
        raise InvalidArgumentError(
            f"a dataset of {len(dataset)} samples has none for shard {shard} of {shards}"
        )
    return range(shard, len(dataset), shards)


def fetch(dataset: Any, indices: list[int], collate: Collate | None) -> Any:
    """What a DataLoader would give."""
    if collate is None and type(dataset) is TensorDataset:
        return [tensor[indices] for tensor in dataset.tensors]
    fetch_many = getattr(dataset, "__getitems__", None)
    samples = fetch_many(indices) if fetch_many else [dataset[index] for index in indices]
    return (collate or default_collate)(samples)
