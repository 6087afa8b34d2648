"""Muster runs a Mixture-of-Experts model with its experts on a cluster's workers.

cluster = muster.connect()
model = cluster.load_model(path)
out = model.exec(layer, rows, pairs)

lm = muster.transformers.from_pretrained(name_or_path)

It also carries collectives, for arrays and as a backend of torch.distributed (muster.torch).

total = cluster.communicator(job, rank).allreduce(array)

And it trains a model on many machines, from numpy, muster.torch or muster.flower.

run = cluster.create_run(name, weights, total_steps=1000)
trainer = cluster.trainer(name)

And it runs functions on the workers.

with muster.WorkerGroup(num_workers=2) as group:
    results = group.execute(function, argument)
"""

import importlib
from typing import TYPE_CHECKING, Any

from muster._errors import (
    AbortedError,
    AlreadyExistsError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    MusterError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from muster._groups.callables import c_function, command
from muster._groups.errors import MemberDiedError, MemberError
from muster._groups.group import WorkerGroup, WorkerMetadata, gather
from muster._groups.reservation import PlacementGroup

if TYPE_CHECKING:
    from muster import transformers as transformers
    from muster._cluster import Cluster, Model, connect
    from muster._communicator import Communicator
    from muster._peers.messages import Message
    from muster._training.run import Run
    from muster._training.trainer import Assignment, Trainer
    from muster._worker import WorkerClient

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "Assignment",
    "Cluster",
    "Communicator",
    "DeadlineExceededError",
    "FailedPreconditionError",
    "InvalidArgumentError",
    "MemberDiedError",
    "MemberError",
    "Message",
    "Model",
    "MusterError",
    "NotFoundError",
    "PermissionDeniedError",
    "PlacementGroup",
    "ResourceExhaustedError",
    "Run",
    "Trainer",
    "UnauthenticatedError",
    "UnavailableError",
    "WorkerClient",
    "WorkerGroup",
    "WorkerMetadata",
    "c_function",
    "command",
    "connect",
    "gather",
]

__version__: str

# These need numpy, which takes as long to import as all the rest. A group does without.
_MODULES = {
    "Assignment": "_training.trainer",
    "Cluster": "_cluster",
    "Communicator": "_communicator",
    "Message": "_peers.messages",
    "Model": "_cluster",
    "Run": "_training.run",
    "Trainer": "_training.trainer",
    "WorkerClient": "_worker",
    "connect": "_cluster",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return getattr(importlib.import_module(f"muster.{_MODULES[name]}"), name)
        if name == "transformers":
            return importlib.import_module("muster.transformers")
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("muster-ml")
        raise AttributeError(f"module 'muster' has no attribute {name!r}")
