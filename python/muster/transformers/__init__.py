"""transformers' own models, with their experts on a cluster."""

import importlib.util
import os
import sys

# By default torch's idle OpenMP threads spin for milliseconds after each operation, and so take
# the cores from a worker on the same machine. Too short a spin has them sleep between the host's
# own operations; this is about 0.2 ms. OpenMP reads it once, when torch loads.
if "torch" not in sys.modules and "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")

for _package in ("torch", "transformers"):
    if importlib.util.find_spec(_package) is None:
        raise ModuleNotFoundError(
            f"muster.transformers needs {_package}: pip install 'muster-ml[transformers]'",
            name=_package,
        )

from muster.transformers._loading import from_pretrained  # noqa: E402

__all__ = ["from_pretrained"]
