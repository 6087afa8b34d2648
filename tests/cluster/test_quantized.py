"""Experts of every quantised type, beside the `gguf` package's dequantisation."""

import contextlib

import gguf
import numpy as np
import pytest

import muster
from ggufs import SCALES, TYPES, dequantized, exact_experts, random_layer, write_gguf
from harness import Cluster

pytestmark = pytest.mark.heavy

FLOATS = ["F32", "F16", "BF16"]
QUANTIZED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "MXFP4"]
LONG = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"]
MIXES = [[kind] * 3 for kind in FLOATS + QUANTIZED + LONG]
MIXES += [["Q4_K", "Q6_K", "Q5_0"], ["F16", "Q8_0", "Q2_K"], ["Q3_K", "BF16", "F32"]]


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def to_int8_and_back(values):
    runs = values.reshape(len(values), -1, 32)
    scales = np.abs(runs).max(2, keepdims=True) / 127
    return (np.rint(runs / scales) * scales).reshape(values.shape)


def check_expert(output, layer, expert, rows):
    """Rounded as the kernels round, only a value that falls on a tie can differ."""

    def operand(values, projection):
        return values if layer[projection][0].name in FLOATS else to_int8_and_back(values)

    matrices = dequantized(layer, expert)
    exact = exact_experts(matrices, rows)
    rounded = exact_experts(matrices, rows, operand)
    assert np.median(np.abs(output - rounded)) < 1e-5 * np.abs(rounded).mean()
    assert relative_error(output, exact) <= 1.05 * relative_error(rounded, exact) + 1e-6


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A model with a layer for each mix of types."""
    layers = [random_layer(seed, kinds) for seed, kinds in enumerate(MIXES)]
    return write_gguf(tmp_path_factory.mktemp("models") / "mixed.gguf", layers), layers


@pytest.fixture(scope="module")
def serve(mixed, tmp_path_factory):
    """Gives that model on a worker with these threads and kernels."""
    path, models = mixed[0], {}

    def serve(threads, isa=""):
        if (threads, isa) not in models:
            cluster = Cluster(tmp_path_factory.mktemp("cluster"), 0, path.parent)
            stack.enter_context(cluster).base_env["MUSTER_ISA"] = isa
            cluster.add_worker("--threads", threads)
            admin = stack.enter_context(muster.connect(credentials=cluster.credentials))
            models[threads, isa] = admin.load_model(path)
        return models[threads, isa]

    with contextlib.ExitStack() as stack:
        yield serve


@pytest.mark.parametrize("isa", ["reference", ""], ids=["reference", "best"])
@pytest.mark.parametrize("index", range(len(MIXES)), ids=map("-".join, MIXES))
def test_every_type_agrees_with_its_dequantisation_at_every_height(serve, mixed, isa, index):
    rows = np.random.default_rng(index).standard_normal((11, 512), np.float32)
    for expert, heights in enumerate([(1, 2, 3, 5), (11,)]):
        parts = np.split(rows, np.cumsum(heights)[:-1])
        outputs = [
            serve(2, isa).exec(index, x, [(i, expert) for i in range(len(x))]) for x in parts
        ]
        check_expert(np.concatenate(outputs), mixed[1][index], expert, rows)


def test_the_bits_depend_on_neither_the_threads_nor_the_other_rows(serve):
    rows = np.random.default_rng(0).standard_normal((9, 512), np.float32)
    pairs = [(row, row % 3) for row in range(9)]
    for index in range(len(MIXES)):
        alone = serve(1).exec(index, rows, pairs)
        assert alone.tobytes() == serve(2).exec(index, rows, pairs).tobytes()
        assert alone[:1].tobytes() == serve(2).exec(index, rows[:1], pairs[:1]).tobytes()


@pytest.mark.parametrize("isa", ["reference", ""], ids=["reference", "best"])
def test_the_largest_sums_do_not_overflow_and_a_nan_stays_in_its_row(start, models, isa):
    """Every weight of a group has the same extreme code, and every input is 127 steps."""
    layers = []
    for kind in QUANTIZED + LONG:
        layer = random_layer(0, [kind, kind, "F32"], experts=4, hidden=256, inner=32)
        size = gguf.GGML_QUANT_SIZES[TYPES[kind]][1]
        for _, data in layer[:2]:
            blocks = data.reshape(4, -1, size)
            kept = [at + byte for at in SCALES.get(kind, (0,)) for byte in (0, 1)] or [0]
            for expert, byte in enumerate((0x00, 0x7F, 0x80, 0xFF)):
                blocks[expert][:, np.setdiff1d(range(size), kept)] = byte
        layers.append(layer)
    cluster = start()
    cluster.base_env["MUSTER_ISA"] = isa
    cluster.add_worker()
    rows = np.repeat(np.array([[1], [-1], [0], [1]], np.float32), 256, axis=1)
    rows[3, 77] = np.nan
    with muster.connect(credentials=cluster.credentials) as admin:
        model = admin.load_model(write_gguf(models / "extreme.gguf", layers))
        for index, layer in enumerate(layers):
            for expert in range(4):
                output = model.exec(index, rows, [(row, expert) for row in range(4)])
                exact = exact_experts(dequantized(layer, expert), rows[:3])
                np.testing.assert_allclose(
                    output[:3], exact, atol=1e-4 * np.abs(exact).max() + 1e-9
                )
                assert np.isnan(output[3]).all()


def test_sizes_need_not_fill_a_slice_or_a_panel(start, models):
    layers = [random_layer(1, ["Q5_1", "Q4_0", "F16"], hidden=288, inner=21)]
    with muster.connect(credentials=start(1).credentials) as admin:
        model = admin.load_model(write_gguf(models / "odd.gguf", layers))
        rows = np.random.default_rng(0).standard_normal((5, 288)).astype(np.float32)
        check_expert(model.exec(0, rows, [(row, 2) for row in range(5)]), layers[0], 2, rows)


@pytest.mark.parametrize(("bits", "kind"), [(8, TYPES.Q8_0), (4, TYPES.Q4_0)])
def test_quantising_while_loading_is_no_worse_than_the_gguf_packages(start, models, bits, kind):
    layer = random_layer(0, ["BF16"] * 3)
    path = write_gguf(models / "floats.gguf", [layer])
    rows = np.random.default_rng(0).standard_normal((64, 512), np.float32)
    pairs = [(row, 1) for row in range(len(rows))]
    cluster = start(2)
    loaded = cluster.json("model", "load", path, "--quantize", bits)
    assert loaded["manifest"]["formats"] == [kind.name.lower()]
    inspected = cluster.json("model", "inspect", path, "--quantize", bits)
    assert inspected["worker_bytes"] == loaded["bytes"] < path.stat().st_size * 0.6

    cluster.workers[0].kill()
    cluster.workers[0].start()
    cluster.await_state(cluster.workers[0], "active")
    cluster.await_model(f"floats-q{bits}", "ready")
    with muster.connect(credentials=cluster.credentials) as admin:
        ours = admin.load_model(path, quantize=bits).exec(0, rows, pairs)
        plain = admin.load_model(path).exec(0, rows, pairs)
        with pytest.raises(muster.InvalidArgumentError, match="8 or 4 bits, not 5"):
            admin.load_model(path, quantize=5)
    matrices = dequantized(layer, 1)
    theirs = [gguf.dequantize(gguf.quantize(each, kind), kind) for each in matrices]
    exact = exact_experts(matrices, rows)
    theirs = exact_experts(theirs, rows, lambda values, _: to_int8_and_back(values))
    assert relative_error(plain, exact) < 1e-6
    assert 1e-3 < relative_error(ours, exact) < 1.02 * relative_error(theirs, exact)


def test_what_cannot_be_quantised_is_kept_or_refused(start, models, mixed):
    cluster = start(1)
    narrow = write_gguf(models / "narrow.gguf", [random_layer(0, ["F16"] * 3, inner=24)])
    assert "f16, q4_0" in cluster.muster("model", "load", narrow, "--quantize", 4).stdout
    layer = random_layer(0, ["F32"] * 3)
    layer[1][1].view(np.float32)[2, 5, 7] = np.nan
    nan = write_gguf(models / "nan.gguf", [layer])
    refused = cluster.complaint("model", "load", nan, "--quantize", 8)
    assert "layer 0 expert 2: a weight of" in refused
    refused = cluster.complaint("model", "inspect", mixed[0], "--quantize", 8)
    assert "quantised already, as q8_0" in refused
