"""Importing this gives torch.distributed the backend "muster" and the init_method "muster://JOB".

`Trainer` makes a training loop a trainer of a run.

optimizer = muster.torch.Trainer(model, "run")
optimizer.step(loss, samples=len(inputs))
"""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "muster.torch needs torch: pip install 'muster-ml[torch]'", name="torch"
    )

from muster.torch._backend import register
from muster.torch._trainer import Trainer

__all__ = ["Trainer"]

register()
