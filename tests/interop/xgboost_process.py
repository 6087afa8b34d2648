"""A program with the real XGBoost, of whichever release is on its path. It answers each line of
JSON, which names one of the functions below and its arguments, with a line of JSON."""

import json
import os
import signal
import sys
import threading
import time

import numpy as np
import xgboost
from xgboost import collective, federated

OLD = xgboost.__version__.startswith("2.0.")
ROWS, FEATURES = 900, 9


def share(split, uneven):
    """One rank's rows or columns. The label depends on a column of each of three ranks.

    With even weights, gradients add up exactly in a double, so every order of summing gives one
    model. `uneven` ones span so many powers of two that the order shows.
    """
    rank, world_size = collective.get_rank(), collective.get_world_size()
    random = np.random.default_rng(7)
    table = random.standard_normal((ROWS, FEATURES), np.float32)
    labels = table[:, 0] + table[:, 4] - table[:, 8] > 0
    weights = 2 ** random.uniform(-40, 4, ROWS) if uneven else None
    if split == "horizontal":
        rows = slice(rank, None, world_size)
        weight = weights[rows] if uneven else None
        return xgboost.DMatrix(table[rows], labels[rows], weight=weight, nthread=1), labels[rows]
    columns = np.array_split(table, world_size, axis=1)[rank].copy()
    known = {"label": labels, "weight": weights} if rank == 0 else {}
    mode = xgboost.core.DataSplitMode.COL
    return xgboost.DMatrix(columns, data_split_mode=mode, nthread=1, **known), labels


class Die(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        os.kill(os.getpid(), signal.SIGKILL)


def train(settings, split="horizontal", uneven=False, die=False):
    parameters = {
        "objective": "binary:logistic",
        "tree_method": "hist",
        "max_depth": 4,
        "nthread": 1,
    }
    with collective.CommunicatorContext(**settings):
        data, labels = share(split, uneven)
        model = xgboost.train(parameters, data, 3, callbacks=[Die()] if die else None)
        accuracy = np.mean((model.predict(data) > 0.5) == labels)
        return {"model": model.save_raw("json").decode(), "accuracy": accuracy}


def join(settings):
    """For as long as this process lives."""
    collective.CommunicatorContext(**settings).__enter__()


def time_allreduce(size, calls):
    """The seconds that each sum of `size` bytes took. Every result is checked."""
    times = []
    rank, ranks = collective.get_rank(), collective.get_world_size()
    base = np.arange(1, size // 8 + 1, dtype=np.float64)

    def meet():
        """Keeps one rank's preparing and checking out of another's time."""
        if len(base) > 1:
            collective.allreduce(np.zeros(1), collective.Op.SUM)

    for call in range(calls):
        mine = base * (rank + 1) + call
        meet()
        start = time.perf_counter()
        total = collective.allreduce(mine, collective.Op.SUM)
        times.append(time.perf_counter() - start)
        meet()
        if not np.array_equal(total, base * (ranks * (ranks + 1) // 2) + call * ranks):
            raise ValueError(f"a sum of {size} bytes is wrong")
    return times


def serve(port, world_size, **tls):
    """Starts XGBoost's own server, which listens on every interface."""
    options = {"port": port, "world_size" if OLD else "n_workers": world_size, **tls}
    threading.Thread(target=federated.run_federated_server, kwargs=options, daemon=True).start()


def describe():
    return {"version": xgboost.__version__, "federated": xgboost.build_info()["USE_FEDERATED"]}


def main():
    # XGBoost prints on standard output.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    functions = {each.__name__: each for each in (train, join, time_allreduce, serve, describe)}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            answer = {"result": functions[name](**arguments)}
        except ValueError as error:  # XGBoostError is one
            answer = {"error": str(error)}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
