"""The IID row of Flower's NIID-Bench table for Fashion-MNIST, through a Muster fedavg run.

    .venv/bin/python bench/fashion_fedavg.py train FOLDER
    .venv/bin/python bench/fashion_fedavg.py plot FOLDER docs/fashion-fedavg.svg

Ten NumPyClients, each with a tenth of the training set, are hosted by muster.flower on threads that
take turns on one core. Each round's accuracy on the test set is appended to FOLDER/rounds.csv. Run
again on the same folder, it goes on from its last round. It needs Debian's dataset-fashion-mnist.
"""

import csv
import gzip
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import torch
from rig import make_parser, positive
from torch import nn

import muster
import muster.flower
from harness import Cluster

DATA = Path("/usr/share/datasets/fashion-mnist")
CLIENTS, ROUNDS, EPOCHS, BATCH = 10, 50, 10, 64
SGD = {"lr": 0.01, "momentum": 0.9, "weight_decay": 1e-5}
PUBLISHED = 89.23
SEED = 0

ONE_CORE = threading.Lock()


def read_set(name: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Images with pixels from 0 to 1, and their labels."""

    def read(kind: str, header: int) -> torch.Tensor:
        data = gzip.decompress((DATA / f"{name}-{kind}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    return read("images-idx3", 16).view(-1, 1, 28, 28) / 255, read("labels-idx1", 8).long()


def make_model() -> nn.Module:
    """Pooling commutes with ReLU, and is cheaper first."""
    torch.manual_seed(SEED)
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    ).to(memory_format=torch.channels_last)


class Client:
    def __init__(self, shard: int, images: torch.Tensor, labels: torch.Tensor) -> None:
        self.shard, self.images, self.labels = shard, images, labels
        self.model = make_model()

    def get_parameters(self, config: dict) -> list[np.ndarray]:
        return [parameter.detach().numpy() for parameter in self.model.parameters()]

    def set_parameters(self, arrays: list[np.ndarray]) -> None:
        for own, array in zip(self.get_parameters({}), arrays, strict=True):
            own[...] = array

    def fit(self, arrays: list[np.ndarray], config: dict) -> tuple:
        self.set_parameters(arrays)
        optimizer = torch.optim.SGD(self.model.parameters(), **SGD, fused=True)
        shuffler = np.random.default_rng([SEED, self.shard, config["server_round"]])
        losses = []
        with ONE_CORE:
            for _ in range(config["epochs"]):
                for batch in torch.from_numpy(shuffler.permutation(len(self.labels))).split(BATCH):
                    optimizer.zero_grad()
                    outputs = self.model(self.images.index_select(0, batch))
                    loss = nn.functional.cross_entropy(outputs, self.labels[batch])
                    loss.backward()
                    optimizer.step()
                    losses.append(loss.item())
        return self.get_parameters({}), len(self.labels), {"loss": np.mean(losses)}


class Examiner(Client):
    """The one client that also tests each round's global model."""

    def __init__(self, table: Path, *arguments) -> None:
        super().__init__(*arguments)
        self.table, self.test_set, self.began = table, read_set("t10k"), time.monotonic()

    @torch.no_grad()
    def evaluate(self, arrays: list[np.ndarray], config: dict) -> tuple:
        self.set_parameters(arrays)
        images, labels = self.test_set
        outputs = torch.cat([self.model(batch) for batch in images.split(500)])
        loss = nn.functional.cross_entropy(outputs, labels).item()
        accuracy = 100 * (outputs.argmax(1) == labels).sum().item() / len(labels)
        seconds = time.monotonic() - self.began
        with self.table.open("a") as table:
            print(f"{config['server_round']},{accuracy:.2f},{loss:.4f},{seconds:.0f}", file=table)
        return loss, len(labels), {"accuracy": accuracy}


def make_clients(table: Path) -> list[Client]:
    images, labels = read_set("train")
    shares = torch.from_numpy(np.random.default_rng(SEED).permutation(len(labels))).chunk(CLIENTS)
    first, *others = [(shard, images[share], labels[share]) for shard, share in enumerate(shares)]
    return [Examiner(table, *first), *(Client(*other) for other in others)]


def read_accuracies(folder: Path) -> dict[int, float]:
    with (folder / "rounds.csv").open() as table:
        return {int(row["round"]): float(row["accuracy"]) for row in csv.DictReader(table)}


def summarize(folder: Path) -> None:
    accuracies = read_accuracies(folder)
    last, best = max(accuracies), max(accuracies, key=accuracies.get)
    print(f"last, round {last}: {accuracies[last]:.2f}%")
    print(f"best, round {best}: {accuracies[best]:.2f}%")
    print(f"published, the best of {ROUNDS} rounds: {PUBLISHED}%")


def draw(folder: Path, picture: Path) -> None:
    from plot import plot_accuracy  # training needs no matplotlib

    curves = {f"FedAvg through Muster, {CLIENTS} clients": read_accuracies(folder)}
    levels = {f"Published, {PUBLISHED}": PUBLISHED}
    plot_accuracy(picture, curves, "Round", levels=levels, limits=(80, 91))


def train(folder: Path, rounds: int, epochs: int) -> None:
    torch.set_num_threads(1)
    folder.mkdir(parents=True, exist_ok=True)
    if not (table := folder / "rounds.csv").exists():
        table.write_text("round,accuracy,loss,seconds\n")
    with (
        tempfile.TemporaryDirectory() as state,
        Cluster(state) as daemons,
        muster.connect(daemons.address, credentials=daemons.credentials) as cluster,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        run = cluster.create_run(
            "fashion",
            optimizer="fedavg",
            min_workers=CLIENTS,
            total_steps=rounds,
            round_timeout=3600,
            evaluate_every=1,
            config={"epochs": epochs},
            checkpoint_dir=folder.resolve() / "checkpoints",
            checkpoint_every=1,
        )
        hosts = [
            pool.submit(muster.flower.run, client, run.name, cluster=cluster, shard=client.shard)
            for client in make_clients(table)
        ]
        try:
            for host in as_completed(hosts):
                host.result()
        finally:
            run.delete()  # which ends the other clients, if one has failed


def main() -> None:
    parser = make_parser(__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    training = commands.add_parser("train")
    training.add_argument("folder", type=Path)
    training.add_argument("--rounds", type=positive, default=ROUNDS)
    training.add_argument("--epochs", type=positive, default=EPOCHS)
    plotting = commands.add_parser("plot")
    plotting.add_argument("folder", type=Path)
    plotting.add_argument("picture", type=Path)
    options = parser.parse_args()
    if options.command == "train":
        train(options.folder, options.rounds, options.epochs)
    else:
        draw(options.folder, options.picture)
    summarize(options.folder)


if __name__ == "__main__":
    main()
