"""Real Flower clients train through a run's own port."""

import contextlib
import io
import itertools
import queue
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from safetensors.numpy import load_file

import muster
from harness import PATIENCE, Cluster, wait_until
from interop import wire
from interop.peers import Flower, flower_environment

SAMPLES = (10, 30, 60)
RATES = (0.5, 0.25, 0.25)
numbers = itertools.count()


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    home = tmp_path_factory.mktemp("flower")
    with contextlib.closing(Flower(home)) as first, contextlib.closing(Flower(home)) as second:
        yield first, second


@pytest.fixture
def flower(processes):
    return processes[0]


@pytest.fixture
def other(processes):
    return processes[1]


@pytest.fixture
def new_run(cluster):
    with muster.connect(credentials=cluster.credentials) as admin:
        yield lambda *weights, **settings: make_run(admin, *weights, **settings)


def make_run(admin, weights=None, **settings):
    settings = {"flower": "127.0.0.1:0", "plaintext": True, "total_steps": 2} | settings
    return admin.create_run(f"run-{next(numbers)}", weights, **settings)


def address_of(run):
    return run.status()["settings"]["flower"]


def start(flower, run, *clients, ca=None):
    return flower.ask("train", address=address_of(run), clients=clients, ca=ca)


def train(flower, run, *clients, ca=None):
    """The notes of clients that all end well."""
    notes = start(flower, run, *clients, ca=ca).answer()
    assert [each["code"] for each in notes] == ["OK"] * len(clients), notes
    return notes


def await_connected(run, count):
    wait_until(lambda: run.status()["connected"] == count, f"{count} clients are connected")


def await_gate(gate):
    wait_until(Path(f"{gate}.reached").exists, "the client is in fit()")


def saved(path):
    with np.load(path) as arrays:
        return list(arrays.values())


def metrics_of(report):
    return {metric["name"]: metric["value"] for metric in report["metrics"]}


def unequal_clients(save):
    clients = [{"samples": samples, "model": "mixed"} for samples in SAMPLES]
    return [clients[0] | {"save": save}, *clients[1:]]


@pytest.fixture(scope="module")
def expected(processes, tmp_path_factory):
    """The weights and the metrics under Flower's own server. In place, it zeroes a counter."""
    clients, server = processes
    path = tmp_path_factory.mktemp("expected") / "weights.npz"
    address = server.serve(clients=len(SAMPLES), rounds=len(RATES), rates=RATES, inplace=False)
    clients.ask("train", address=address, clients=unequal_clients(path)).answer()
    return saved(path), server.answer()


def assert_as_under_flower(run, path, expected):
    weights, metrics = expected
    ours = saved(path)
    assert [array.dtype for array in ours] == ["f4", "f4", "f8", "i8", "f4", "f4"]
    for got, wanted in zip(ours, weights, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-13 if got.dtype == "f8" else 2e-6)
    assert ours[3] == 3 * 46

    status = run.wait(timeout=PATIENCE)
    fit, evaluation = status["last_step"], status["last_evaluation"]
    assert metrics_of(fit) == pytest.approx(metrics["fit"])
    assert fit["loss"] == pytest.approx(metrics["fit"]["train_loss"])
    assert (evaluation["step"], evaluation["samples"]) == (3, 200)
    found = metrics_of(evaluation) | {"loss": evaluation["loss"]}
    assert found == pytest.approx(metrics["evaluation"], rel=1e-5)


@pytest.mark.parametrize("plaintext", [True, False], ids=["plaintext", "TLS"])
def test_clients_reach_the_weights_and_metrics_of_flowers_own_server(
    cluster, flower, new_run, expected, tmp_path, plaintext
):
    config = ["rate=0.5", "2:rate=0.25"]
    run = new_run(min_workers=3, total_steps=len(RATES), config=config, plaintext=plaintext)
    ca = None if plaintext else cluster.credentials / "ca.pem"
    train(flower, run, *unequal_clients(tmp_path / "weights.npz"), ca=ca)
    assert_as_under_flower(run, tmp_path / "weights.npz", expected)
    assert all(each["name"].startswith("127.0.0.1:") for each in run.status()["trainers"])


def test_a_port_with_tls_turns_away_plaintext(flower, new_run):
    (notes,) = start(flower, new_run(plaintext=False), {}).answer()
    assert notes["code"] == "UNAVAILABLE"


def test_each_round_has_its_config_in_pythons_types(flower, new_run):
    lines = ["epochs=1", "2:epochs=-3", "rate=0.5", "3:shuffle=false", "site=Zürich 1"]
    (notes,) = train(flower, new_run(total_steps=3, config=lines, evaluate_every=2), {})
    first = {"epochs": 1, "rate": 0.5, "site": "Zürich 1", "server_round": 1}
    second = first | {"epochs": -3, "server_round": 2}
    third = second | {"shuffle": False, "server_round": 3}
    assert notes["fits"] == [first, second, third]
    assert notes["evaluations"] == [second, third]
    assert {key: type(value) for key, value in notes["fits"][2].items()} == {
        key: type(value) for key, value in third.items()
    }


@pytest.mark.parametrize("optimizer", ["fedavg", "fedadam"])
def test_every_type_comes_back_as_it_went(flower, new_run, tmp_path, optimizer):
    path = tmp_path / "weights.npz"
    train(flower, new_run(optimizer=optimizer), {"model": "types", "idle": True, "save": path})
    names = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", "f4", "i2"]
    for array, name in zip(saved(path), names, strict=True):
        np.testing.assert_array_equal(array, np.arange(6).reshape(2, 3).astype(name), strict=True)


def test_rounding_to_half_precision_is_not_taken_for_a_change(flower, new_run, tmp_path):
    # Adam would turn the smallest of deltas into a whole step, which only the master weights show.
    settings = {"optimizer": "fedadam", "beta1": 0, "epsilon": 1e-12, "config": ["2:rate=0"]}
    results = []
    for steps in (1, 2):
        path = tmp_path / f"{steps}.npz"
        run = new_run({"0": np.ones(50, np.float16)}, total_steps=steps, **settings)
        train(flower, run, {"save": path})
        results += saved(path)
    assert np.all(results[0] != 1)
    np.testing.assert_array_equal(*results, strict=True)


@pytest.mark.parametrize("dtype", ["f2", "f8", ">f4"])
def test_a_run_starts_from_a_file_and_takes_results_of_any_float(flower, new_run, tmp_path, dtype):
    weights = {str(i): np.full((2, i + 1), i, np.float32) for i in range(12)}
    run = new_run(weights, total_steps=1, config={"rate": 1})
    train(flower, run, {"dtype": dtype, "save": tmp_path / "weights.npz"})
    for i, array in enumerate(saved(tmp_path / "weights.npz")):
        wanted = np.sin(np.float32(i)) + np.random.default_rng(1).standard_normal((2, i + 1))
        assert array.dtype == np.float32
        np.testing.assert_allclose(array, wanted.astype(dtype), atol=3e-6)
    (file,) = Path(run.wait(timeout=PATIENCE)["last_checkpoint"]).glob("model.safetensors")
    np.testing.assert_array_equal(load_file(file)["11"], array)


def test_clients_that_cannot_evaluate_keep_training(flower, new_run):
    run = new_run(min_workers=3, total_steps=3)
    notes = train(flower, run, {"kind": "Fitter"}, {"evaluated": 0}, {"evaluated": 7})
    assert [len(each["fits"]) for each in notes] == [3, 3, 3]
    assert run.status()["last_evaluation"]["samples"] == 7


@pytest.mark.parametrize(
    ("client", "cause"),
    [
        ({"fault": "nan"}, "tensor '0', value 0: it holds NaN"),
        ({"fault": "shape"}, "tensor '0': it has the shape [2, 3], and the run's has [3, 2]"),
        ({"fault": "count"}, "it returned 1 arrays, and the model has 2"),
        ({"fault": "type"}, "tensor '0': it is of i32, and the run's is of f32"),
        ({"fault": "complex"}, "array 0: it holds complex numbers"),
        ({"samples": 0}, "0 samples"),
        ({"kind": "Absent"}, "does not implement `fit`"),
    ],
)
def test_a_bad_result_ends_its_client_and_leaves_the_model(
    flower, new_run, tmp_path, client, cause
):
    weights = {"0": np.ones((3, 2), np.float32), "1": np.array(5)}
    run = new_run(weights, total_steps=1)
    (notes,) = start(flower, run, client).answer()
    assert notes["code"] == "INVALID_ARGUMENT"
    assert cause in notes["details"]
    (trainer,) = run.status()["trainers"]
    assert trainer["name"] in notes["details"]
    assert (trainer["refusals"], trainer["pushes"]) == (1, 0)
    train(flower, run, {"idle": True, "save": tmp_path / "weights.npz"})
    np.testing.assert_equal(saved(tmp_path / "weights.npz"), list(weights.values()))


def test_another_client_gives_the_weights_that_one_cannot(flower, new_run):
    run = new_run()
    (notes,) = start(flower, run, {"kind": "Absent"}).answer()
    assert "does not implement `get_parameters`; make the run with --weights" in notes["details"]
    train(flower, run, {})


def test_a_late_client_is_given_the_next_weights(flower, other, new_run, tmp_path):
    gate = tmp_path / "gate"
    run = new_run(min_workers=2, quorum=1, round_timeout=0.1, total_steps=0)
    start(other, run, {"gate": gate})
    start(flower, run, {})
    await_gate(gate)
    run.wait(step=2, timeout=PATIENCE)
    gate.touch()
    wait_until(lambda: all(each["pushes"] for each in run.status()["trainers"]), "both count")
    run.finish()
    (late,), (prompt,) = other.answer(), flower.answer()
    assert (late["code"], prompt["code"]) == ("OK", "OK")
    assert late["fits"][1]["server_round"] > 2


def test_a_killed_client_does_not_stop_a_quorum(flower, other, new_run):
    run = new_run(min_workers=3, quorum=2, total_steps=3)
    start(other, run, {"die": True})
    train(flower, run, {}, {})
    assert other.process.wait(PATIENCE) == -signal.SIGKILL
    assert sorted(each["pushes"] for each in run.status()["trainers"]) == [0, 3, 3]


def test_a_busy_client_is_kept_and_a_frozen_one_is_dropped(flower, new_run, tmp_path):
    train(flower, new_run(heartbeat_timeout=1, total_steps=1), {"busy": 1.8})

    run = new_run(heartbeat_timeout=1)
    start(flower, run, {"gate": tmp_path / "gate"})
    await_gate(tmp_path / "gate")
    flower.process.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: run.status()["connected"] == 0, "it is dropped", timeout=10)
    finally:
        flower.process.send_signal(signal.SIGCONT)
    (tmp_path / "gate").touch()
    assert flower.answer()[0]["code"] != "OK"


@contextlib.contextmanager
def one_waiting_and_one_fitting(flower, run, gate):
    start(flower, run, {}, {"gate": gate})
    await_gate(gate)
    wait_until(lambda: any(each["pushes"] for each in run.status()["trainers"]), "one has pushed")
    yield
    gate.touch()


def test_deleting_a_run_ends_its_clients_and_frees_its_port(flower, new_run, tmp_path):
    run = new_run(min_workers=2)
    address = address_of(run)
    with one_waiting_and_one_fitting(flower, run, tmp_path / "gate"):
        run.delete()
    for notes in flower.answer():
        assert notes["code"] == "NOT_FOUND"
        assert "deleted" in notes["details"]
    train(flower, new_run(flower=address), {})


def test_after_sigterm_new_clients_go_on_at_the_same_port(flower, tmp_path):
    with Cluster(tmp_path) as cluster, muster.connect(credentials=cluster.credentials) as admin:
        run = make_run(admin, min_workers=2)
        address = address_of(run)
        with one_waiting_and_one_fitting(flower, run, tmp_path / "gate"):
            cluster.coordinator.stop()
        assert [notes["code"] for notes in flower.answer()] == ["UNAVAILABLE"] * 2
        with socket.create_server(("127.0.0.1", int(address.rpartition(":")[2]))):
            cluster.restart_coordinator()
        assert "not open until the run is resumed" in cluster.status()["runs"][0]["problem"]
        cluster.muster("train", "resume")
        notes = flower.ask("train", address=address, clients=[{}, {}]).answer()
        assert [(each["code"], len(each["fits"])) for each in notes] == [("OK", 2)] * 2


@contextlib.contextmanager
def raw_stream(run):
    """A queue of the messages to send, where None half-closes, and the instructions."""
    outgoing = queue.SimpleQueue()
    with wire.connect(address_of(run)) as channel:
        join = channel.stream_stream("/flwr.proto.FlowerService/Join")
        try:
            yield outgoing, join(iter(outgoing.get, None), timeout=PATIENCE)
        finally:
            outgoing.put(None)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def get_parameters_res(tensor):
    return wire.encode(0, 0, wire.encode(0, wire.encode(tensor)))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_numpys_own_bytes_come_back_from_any_version(new_run, version):
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    with raw_stream(new_run()) as (outgoing, instructions):
        assert wire.decode(next(instructions)) == {3: b""}
        outgoing.put(get_parameters_res(npy(np.asfortranarray(array, ">f4"), version)))
        parameters = wire.decode(wire.decode(wire.decode(next(instructions))[4])[1])
    assert parameters == {1: npy(array), 2: b"numpy.ndarray"}


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (get_parameters_res(npy(np.array([{}]))), "it holds Python objects"),
        (get_parameters_res(npy(np.ones(3))[:-1]), "23 bytes of values, and its shape needs 24"),
        (get_parameters_res(npy(np.ones(3))[:40]), "too short"),
        (get_parameters_res(b"a pickle, perhaps"), "not in NumPy's .npy format"),
        (get_parameters_res(npy(np.array([np.inf]))), "NaN or infinity"),
        (get_parameters_res(npy(np.ones(0))), "no values"),
        (get_parameters_res(7), "wrong wire type"),
        (wire.encode(0, 0, 0, wire.encode(0, 0, 1)), "not asked for"),
        (b"", "not asked for"),
        (b"\xff" * 20, "malformed"),
    ],
    ids=itertools.count(),
)
def test_an_unsound_message_ends_the_stream_with_its_cause(new_run, message, cause):
    run = new_run()
    with raw_stream(run) as (outgoing, instructions):
        next(instructions)
        outgoing.put(message)
        with pytest.raises(grpc.RpcError) as caught:
            next(instructions)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in caught.value.details()
    await_connected(run, 0)
    assert run.status()["parameters"] == 0


def test_a_client_that_half_closes_loses_its_seat(new_run):
    run = new_run({"0": np.ones(1, np.float32)}, min_workers=2)
    with raw_stream(run) as (outgoing, instructions):
        await_connected(run, 1)
        outgoing.put(None)
        with pytest.raises(grpc.RpcError, match="closed its side"):
            next(instructions)
        assert run.status()["connected"] == 0


def test_the_runner_reaches_the_weights_of_flowers_own_server_over_mutual_tls(
    cluster, new_run, expected, tmp_path
):
    config = ["rate=0.5", "2:rate=0.25"]
    run = new_run(
        flower="",
        plaintext=False,
        optimizer="fedavg",
        min_workers=3,
        total_steps=len(RATES),
        config=config,
        evaluate_every=1,
    )
    clients = unequal_clients(str(tmp_path / "weights.npz"))
    (tmp_path / "my app").mkdir()
    (app := tmp_path / "my app/client.py").write_text(
        f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n"
        "from flower_process import Evaluator\n"
        "def client_fn(context):\n"
        f"    return Evaluator(**{clients!r}[context.node_config['partition-id']]).to_client()\n"
    )
    env = flower_environment(tmp_path)
    env["PYTHONPATH"] += f":{Path(muster.__file__).parent.parent}"
    env["MUSTER_TOKEN"] = cluster.token("client", "--run", run.name)
    command = [sys.executable, "-m", "muster.flower", f"{app}:client_fn"]
    with ThreadPoolExecutor(len(clients)) as pool:
        runners = [
            pool.submit(subprocess.call, command, env=env, timeout=2 * PATIENCE) for _ in clients
        ]
    assert [runner.result() for runner in runners] == [0, 0, 0]
    assert_as_under_flower(run, tmp_path / "weights.npz", expected)
