"""Trains a small classifier as one of a run's trainers. Start as many as the run waits for:

    muster dev -- sh -c '
        muster train create spiral --min-workers 2 --total-steps 300 --learning-rate 0.01
        python examples/train_torch.py spiral & python examples/train_torch.py spiral; wait'

On another machine, with a token that is confined to the run:

    MUSTER_TOKEN=... python examples/train_torch.py
"""

import sys

import torch
from torch import nn
from torch.utils.data import TensorDataset

import muster.torch

ARMS = 3


def make_spiral(count: int, seed: int) -> TensorDataset:
    generator = torch.Generator().manual_seed(seed)
    arms = torch.randint(ARMS, (count,), generator=generator)
    radii = 0.1 + torch.rand(count, generator=generator)
    angles = 2 * torch.pi * arms / ARMS + 5 * radii + 0.2 * torch.randn(count, generator=generator)
    return TensorDataset(torch.view_as_real(torch.polar(radii, angles)), arms)


def main() -> None:
    torch.set_num_threads(1)  # the model is tiny, and trainers may share a machine
    model = nn.Sequential(
        *(nn.Linear(2, 64), nn.BatchNorm1d(64), nn.ReLU()),
        *(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, ARMS)),
    )
    optimizer = muster.torch.Trainer(model, sys.argv[1] if len(sys.argv) > 1 else None)
    for points, arms in optimizer.batches(make_spiral(6000, seed=0)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(points), arms)
        loss.backward()
        optimizer.step(loss)

    points, arms = make_spiral(1000, seed=1).tensors
    accuracy = (model.eval()(points).argmax(1) == arms).float().mean()
    print(f"shard {optimizer.shard}: accuracy {accuracy:.1%} after {optimizer.global_step} steps")


if __name__ == "__main__":
    main()
