"""Importing this gives torch.distributed the backend "muster" and the init_method "muster://JOB"."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "muster.torch needs torch: pip install 'muster-ml[torch]'", name="torch"
    )

from muster.torch._backend import register

register()
