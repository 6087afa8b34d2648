"""Trains a small model with DistributedDataParallel on the muster backend.

On a cluster's workers, going on from its checkpoint if a rank dies:

    muster dev --allow-run -- muster run -n 2 --max-restarts 3 -- python examples/ddp.py ddp.pt

Under torchrun, as an admin:

    muster dev -- torchrun --standalone --nproc-per-node 3 examples/ddp.py

Or at sites that cannot reach each other, each with its own token:

    MUSTER_TOKEN=... MUSTER_JOB=demo python examples/ddp.py
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import muster.torch  # noqa: F401

STEPS = 100


def save(state: dict[str, object], path: Path) -> None:
    """A kill at any moment leaves a whole file, the old or the new."""
    partial = path.with_name(path.name + ".partial")
    torch.save(state, partial)
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("checkpoint", type=Path, nargs="?", help="a file that every rank can see")
    checkpoint = parser.parse_args().checkpoint

    dist.init_process_group("muster")
    rank = dist.get_rank()

    torch.manual_seed(rank)  # each rank has data of its own
    inputs = torch.randn(256, 8)
    targets = inputs.sin().sum(1, keepdim=True)

    model = DistributedDataParallel(nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    done = 0
    if checkpoint and checkpoint.exists():
        state = torch.load(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
        print(f"going on from step {done}")

    for step in range(done + 1, STEPS + 1):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        if step == 1 or step % 20 == 0:
            mean = loss.detach()
            dist.all_reduce(mean, dist.ReduceOp.AVG)
            if rank == 0:
                print(f"step {step:3}: loss {mean:.4f} over {dist.get_world_size()} ranks")
            if rank == 0 and checkpoint:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                save(state | {"step": step}, checkpoint)

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
