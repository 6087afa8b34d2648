"""Trains a small model with DistributedDataParallel on the muster backend.

Under torchrun, as an admin:

    muster dev -- torchrun --standalone --nproc-per-node 3 examples/ddp.py

Or at sites that cannot reach each other, each with its own token:

    MUSTER_TOKEN=... MUSTER_JOB=demo python examples/ddp.py
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import muster.torch  # noqa: F401

STEPS = 100


def main() -> None:
    dist.init_process_group("muster")
    rank = dist.get_rank()

    torch.manual_seed(rank)  # each rank has data of its own
    inputs = torch.randn(256, 8)
    targets = inputs.sin().sum(1, keepdim=True)

    model = DistributedDataParallel(nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        if step == 1 or step % 20 == 0:
            mean = loss.detach()
            dist.all_reduce(mean, dist.ReduceOp.AVG)
            if rank == 0:
                print(f"step {step:3}: loss {mean:.4f} over {dist.get_world_size()} ranks")

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
