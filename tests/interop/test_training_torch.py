"""Runs beside PyTorch's own optimisers, and loops that muster.torch.Trainer makes trainers of."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import TensorDataset

import muster.torch
from harness import ROOT, Cluster

STEPS, WARMUP = 200, 20

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    torch.set_num_threads(1)
    with Cluster(tmp_path_factory.mktemp("cluster")) as daemons:
        yield daemons


@pytest.fixture
def cluster(daemons):
    with muster.connect(daemons.address, credentials=daemons.credentials) as cluster:
        yield cluster
        for each in cluster.runs():
            each.delete()


def make_model(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 33), *middle, nn.Tanh(), nn.Linear(33, 1))


def make_batch(seed, size):
    inputs = torch.randn(size, 5, generator=torch.Generator().manual_seed(seed))
    return inputs, inputs.prod(1, keepdim=True).sin() + inputs[:, :1]


def backward(model, inputs, targets):
    model.zero_grad()
    loss = nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    return loss


def assert_close(actual, expected, tolerance=2e-6):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=tolerance)


def together(work, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


@pytest.mark.parametrize(
    ("settings", "make_optimizer"),
    [
        ({}, lambda weights: torch.optim.AdamW(weights, 0.01, weight_decay=0)),
        (
            {"weight_decay": 0.1, "beta1": 0.8, "beta2": 0.95, "epsilon": 1e-3, "clip_norm": 0.3},
            lambda weights: torch.optim.AdamW(weights, 0.01, (0.8, 0.95), 1e-3, 0.1),
        ),
        (
            {"optimizer": "sgd", "weight_decay": 0.1, "clip_norm": 0.3},
            lambda weights: torch.optim.SGD(weights, 0.01, 0.9, weight_decay=0.1, nesterov=True),
        ),
        ({"optimizer": "sgd", "momentum": 0}, lambda weights: torch.optim.SGD(weights, 0.01)),
    ],
    ids=["adamw", "adamw, decay and clipping", "nesterov", "sgd"],
)
def test_the_optimisers_and_the_schedule_match_pytorchs(cluster, settings, make_optimizer):
    ours, theirs = make_model(), make_model()
    optimizer = make_optimizer(theirs.parameters())
    phases = [
        lr_scheduler.LinearLR(optimizer, 1 / WARMUP, total_iters=WARMUP - 1),
        lr_scheduler.CosineAnnealingLR(optimizer, STEPS - WARMUP, eta_min=0.001),
    ]
    schedule = lr_scheduler.SequentialLR(optimizer, phases, [WARMUP])
    plan = {"learning_rate": 0.01, "lr_min": 0.001, "warmup_steps": WARMUP, "total_steps": STEPS}
    cluster.create_run("r", **plan, **settings)
    with muster.torch.Trainer(ours, cluster=cluster) as trainer:
        for step in range(STEPS):
            assert trainer.learning_rate == pytest.approx(schedule.get_last_lr()[0], rel=1e-9)
            trainer.step(backward(ours, *make_batch(step, 16)), 16)
            backward(theirs, *make_batch(step, 16))
            nn.utils.clip_grad_norm_(theirs.parameters(), settings.get("clip_norm", np.inf))
            optimizer.step()
            schedule.step()
        assert trainer.finished
    assert_close(ours, theirs)


def test_unequal_trainers_equal_one_big_batch(cluster):
    sizes, steps = (3, 8, 21), 30
    models, whole = [make_model() for _ in sizes], make_model()
    cluster.create_run("r", min_workers=3, total_steps=steps, learning_rate=0.01, lr_min=0.01)

    def work(shard):
        with muster.torch.Trainer(models[shard], cluster=cluster, shard=shard) as trainer:
            while not trainer.finished:
                batch = [t.split(sizes)[shard] for t in make_batch(trainer.global_step, sum(sizes))]
                trainer.step(backward(models[shard], *batch), sizes[shard])

    together(work, len(sizes))
    optimizer = torch.optim.AdamW(whole.parameters(), 0.01, weight_decay=0)
    for step in range(steps):
        backward(whole, *make_batch(step, sum(sizes)))
        optimizer.step()
    for model in models:
        assert_close(model, whole)


@pytest.mark.parametrize(
    ("settings", "make_outer"),
    [
        ({"optimizer": "fedavg"}, lambda weights: torch.optim.SGD(weights, 1)),
        (
            {"optimizer": "fedadam"},
            lambda weights: torch.optim.Adam(weights, 0.01, (0.9, 0.99), 1e-3),
        ),
        (
            {"optimizer": "sgd", "deltas": True, "learning_rate": 0.7},
            lambda weights: torch.optim.SGD(weights, 0.7, 0.9, nesterov=True),
        ),
    ],
    ids=["FedAvg", "FedAdam", "DiLoCo"],
)
def test_on_deltas_an_optimiser_is_the_outer_one(cluster, settings, make_outer):
    rounds, local_steps = 4, 3
    models, expected = [make_model(), make_model()], make_model()
    cluster.create_run("r", min_workers=2, total_steps=rounds, local_steps=local_steps, **settings)

    def work(shard):
        inner = torch.optim.SGD(models[shard].parameters(), 0.05)
        with muster.torch.Trainer(models[shard], "r", inner, cluster=cluster) as trainer:
            while trainer.step(backward(models[shard], *make_batch(shard, 8)), 8):
                pass

    together(work, 2)
    outer = make_outer(expected.parameters())
    for _ in range(rounds):
        copies = [copy.deepcopy(expected) for _ in models]
        for shard, local in enumerate(copies):
            for _ in range(local_steps):
                backward(local, *make_batch(shard, 8))
                torch.optim.SGD(local.parameters(), 0.05).step()
        for own, a, b in zip(*(m.parameters() for m in (expected, *copies)), strict=True):
            own.grad = (own - (a + b) / 2).detach()
        outer.step()
    assert_close(models[0], expected)


def test_buffers_are_averaged_and_frozen_or_tied_weights_stay_so(cluster):
    def make():
        model = make_model(nn.BatchNorm1d(33), nn.Linear(33, 33), nn.Linear(33, 33))
        model[3].weight = model[2].weight
        model[0].requires_grad_(False)
        return model

    models, alone = [make(), make()], [make(), make()]
    cluster.create_run("r", min_workers=2, total_steps=1, weight_decay=10)

    def work(shard):
        with muster.torch.Trainer(models[shard], cluster=cluster) as trainer:
            for model in (alone[shard], models[shard]):
                for _ in range(1 + 4 * shard):
                    loss = backward(model, *make_batch(shard, 8))
            trainer.step(loss, 1 + 2 * shard)

    together(work, 2)
    result, (first, second) = models[0], alone
    mean = (first[1].running_var + 3 * second[1].running_var) / 4
    torch.testing.assert_close(result[1].running_var, mean)
    torch.testing.assert_close(result[1].num_batches_tracked, torch.tensor(4))
    assert torch.equal(result[0].weight, first[0].weight)
    assert result[3].weight is result[2].weight
    assert not torch.equal(result[2].weight, first[2].weight)


def test_batches_come_from_the_shard_and_a_fast_trainer_accumulates_them(cluster):
    data = TensorDataset(torch.arange(100.0)[:, None])
    plain = {"optimizer": "sgd", "momentum": 0, "learning_rate": 1}
    found = cluster.create_run(
        "r", {"weight": np.zeros((1, 1), "f4")}, **plain, min_workers=2, total_steps=1, batch_size=4
    )

    def work(shard):
        model, seen = nn.Linear(1, 1, bias=False), []
        profile = {"cores": 1 + 2 * shard, "memory_bytes": 8 << 30}
        with muster.torch.Trainer(model, cluster=cluster, shard=shard, profile=profile) as trainer:
            for (inputs,) in trainer.batches(data):
                trainer.zero_grad()
                model(inputs).mean().backward()
                trainer.step()
                seen += inputs.flatten().tolist()
        return seen, model.weight.item()

    (slow, weight), (fast, _) = together(work, 2)
    assert (len(set(slow)), len(set(fast)), found.status()["total_samples"]) == (4, 12, 16)
    assert ({value % 2 for value in slow}, {value % 2 for value in fast}) == ({0}, {1})
    assert weight == pytest.approx(-np.mean(slow + fast))


def test_a_loop_is_told_of_its_mistakes_and_keeps_sound_weights(cluster):
    model = make_model().bfloat16()
    cluster.create_run("r")
    with pytest.raises(muster.InvalidArgumentError, match="applies its own optimizer"):
        muster.torch.Trainer(model, "r", torch.optim.SGD(model.parameters()), cluster=cluster)
    with muster.torch.Trainer(model, cluster=cluster) as trainer:
        inputs, targets = (tensor.bfloat16() for tensor in make_batch(0, 4))
        with pytest.raises(muster.InvalidArgumentError, match="samples=len"):
            trainer.step(backward(model, inputs, targets))
        with pytest.raises(muster.InvalidArgumentError, match=r"'0\.weight'.*NaN"):
            trainer.step(backward(model, inputs * torch.nan, targets), 4)
        assert_close(model, make_model().bfloat16(), 0)
        assert trainer.step(backward(model, inputs, targets), 4)
        assert trainer.global_step == 1


def test_the_example_learns_with_a_token_for_its_run(daemons, cluster):
    cluster.create_run("spiral", total_steps=200, learning_rate=0.01)
    env = daemons.base_env | {"MUSTER_TOKEN": daemons.token("client", "--run", "spiral")}
    command = [sys.executable, ROOT / "examples/train_torch.py"]
    output = subprocess.check_output(command, env=env, text=True, timeout=120)
    assert float(output.split("accuracy ")[1].split("%")[0]) > 95
