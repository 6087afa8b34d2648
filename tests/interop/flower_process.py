"""A program with the real Flower. It answers each line of JSON, which names one of the functions
below and its arguments, with a line of JSON."""

import ctypes
import json
import logging
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flwr
import grpc
import numpy as np

FAULTS = {
    "nan": lambda arrays: [arrays[0] * np.float32("nan"), *arrays[1:]],
    "shape": lambda arrays: [arrays[0].T, *arrays[1:]],
    "count": lambda arrays: arrays[:-1],
    "type": lambda arrays: [arrays[0].astype(np.int32), *arrays[1:]],
    "complex": lambda arrays: [arrays[0].astype(np.complex64), *arrays[1:]],
}


def make_model(kind):
    """The first and third tensors each straddle parts."""
    random = np.random.default_rng(1)
    if kind == "small":
        return [random.standard_normal((3, 2), np.float32), np.array(0)]
    if kind == "types":
        names = "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 ? >f4 >i2"
        return [np.arange(6).reshape(2, 3).astype(name) for name in names.split()]
    return [
        random.standard_normal((700, 401), np.float32),
        np.asfortranarray(random.standard_normal((5, 7, 3), np.float32)),
        np.asfortranarray(random.standard_normal((300, 450))),
        np.array(0),
        np.empty((0, 4), np.float32),
        np.array(0.5, np.float32),
    ]


class Absent(flwr.client.NumPyClient):
    """Has none of Flower's methods. The others note what they are told."""

    def __init__(self, samples=1, model="small", **habits):
        self.samples, self.model, self.habits = samples, model, habits
        self.notes = {"fits": [], "evaluations": []}


class Fitter(Absent):
    """Moves floats part of the way to a target of its own, and adds its samples to counters."""

    def get_parameters(self, config):
        return make_model(self.model)

    def improve(self, array, rate):
        if array.dtype.kind != "f" or (array.ndim == 0 and array.dtype == np.float64):
            # Flower's own server turns a counter into a float64.
            return np.array(np.rint(array) + self.samples, np.int64)
        target = np.random.default_rng(self.samples).standard_normal(array.shape)
        moved = array + rate * (np.sin(array) + target - array)
        return np.array(moved, self.habits.get("dtype", array.dtype), order="F")

    def dawdle(self):
        if self.habits.get("die"):
            os.kill(os.getpid(), signal.SIGKILL)
        # Through PyDLL, so that no other thread of Python's runs meanwhile.
        ctypes.PyDLL(None).usleep(int(self.habits.pop("busy", 0) * 1e6))
        if gate := self.habits.get("gate"):
            Path(f"{gate}.reached").touch()
            while not Path(gate).exists():
                time.sleep(0.01)

    def fit(self, parameters, config):
        self.notes["fits"].append(dict(config))
        self.dawdle()
        if not self.habits.get("idle"):
            parameters = [self.improve(array, config.get("rate", 0.5)) for array in parameters]
        metrics = {"train_loss": 1 / max(self.samples, 1), "size": self.samples, "note": "text"}
        return FAULTS.get(self.habits.get("fault"), list)(parameters), self.samples, metrics


class Evaluator(Fitter):
    def evaluate(self, parameters, config):
        self.notes["evaluations"].append(dict(config))
        if path := self.habits.get("save"):
            np.savez(path, *parameters)
        loss = float(np.mean(np.square(parameters[0], dtype=np.float64))) * self.samples
        examples = self.habits.get("evaluated", 100 - self.samples)
        return loss, examples, {"accuracy": self.samples / 100, "blob": b"\0" * 5000}


class Echo(flwr.client.NumPyClient):
    """Does no training. At each fit it notes the time, and the CPU time of the server so far."""

    def __init__(self, megabytes, server_pid):
        self.megabytes, self.server = megabytes, Path(f"/proc/{server_pid}/stat")
        self.notes = {"seconds": [], "cpu_seconds": []}

    def get_parameters(self, config):
        random = np.random.default_rng(1)
        return [random.random((500, 500), np.float32) for _ in range(self.megabytes)]

    def fit(self, parameters, config):
        ticks = self.server.read_text().rpartition(")")[2].split()[11:13]
        self.notes["cpu_seconds"].append(sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"))
        self.notes["seconds"].append(time.monotonic())
        return parameters, 100, {}

    def evaluate(self, parameters, config):
        return 0.0, 100, {}


def run_client(address, ca, kind="Evaluator", **options):
    client = {each.__name__: each for each in (Absent, Fitter, Evaluator, Echo)}[kind](**options)
    try:
        flwr.client.start_client(
            server_address=address, client=client.to_client(), root_certificates=ca
        )
    except grpc.RpcError as error:
        return client.notes | {"code": error.code().name, "details": error.details()}
    return client.notes | {"code": "OK"}


def train(address, clients, ca=None):
    """Runs each client on a thread of its own, and returns their notes."""
    with ThreadPoolExecutor(len(clients)) as pool:
        return list(pool.map(lambda options: run_client(address, ca, **options), clients))


def weighted_mean(reports):
    total = sum(examples for examples, _ in reports)
    names = [name for name, value in reports[0][1].items() if isinstance(value, int | float)]
    return {name: sum(n * metrics[name] for n, metrics in reports) / total for name in names}


def serve(address, clients, rounds, rates=(), evaluate=True, inplace=True, tls=None):
    """Flower's own FedAvg. Returns the last round's metrics."""
    strategy = flwr.server.strategy.FedAvg(
        min_fit_clients=clients,
        min_evaluate_clients=clients,
        min_available_clients=clients,
        fraction_evaluate=float(evaluate),
        on_fit_config_fn=(lambda number: {"rate": rates[number - 1]}) if rates else None,
        fit_metrics_aggregation_fn=weighted_mean,
        evaluate_metrics_aggregation_fn=weighted_mean,
        inplace=inplace,
    )
    history = flwr.server.start_server(
        server_address=address,
        config=flwr.server.ServerConfig(rounds),
        strategy=strategy,
        certificates=tls and tuple(Path(path).read_bytes() for path in tls),
    )
    evaluation = history.metrics_distributed | {"loss": history.losses_distributed}
    return {
        "fit": {name: each[-1][1] for name, each in history.metrics_distributed_fit.items()},
        "evaluation": {name: each[-1][1] for name, each in evaluation.items() if each},
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def main():
    logging.getLogger("flwr").setLevel(logging.ERROR)
    functions = {each.__name__: each for each in (train, serve, free_port)}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps({"result": functions[name](**arguments)}), flush=True)


if __name__ == "__main__":
    main()
