"""Runs a Flower NumPyClient as a trainer, over Muster's own protocol. Never imports flwr.

muster.flower.run(client, "run")
python -m muster.flower module:attribute --run NAME
"""

from muster.flower._runner import run

__all__ = ["run"]
