"""Exec built field by field, to send what the Python package would not, and checks on answers."""

import contextlib

import numpy as np
import pytest

import callers
import muster
from harness import PATIENCE

F32 = 1


def call(cluster, daemon, method, /, token=None, timeout=PATIENCE, **fields):
    """One unary call, as the cluster's admin unless a token is given."""
    return callers.call(cluster, daemon, token or cluster.credentials, method, timeout, **fields)


def exec_fields(layer, rows, pairs, **others):
    tensor = {"dtype": F32, "shape": rows.shape, "data": rows.astype("<f4").tobytes()}
    pair_rows, pair_experts = zip(*pairs, strict=True) if pairs else ((), ())
    fields = {"layer": layer, "rows": tensor, "pair_rows": pair_rows, "pair_experts": pair_experts}
    return fields | others


def assert_serves(cluster, checkpoint, **others):
    """Every expert of the checkpoint answers rightly through the coordinator."""
    rows = np.random.default_rng(1).standard_normal((3, checkpoint.hidden), np.float32)
    pairs = [(expert % 3, expert) for expert in range(checkpoint.experts)]
    for layer in range(checkpoint.layers):
        fields = exec_fields(layer, rows, pairs, **others)
        reply = call(cluster, cluster.coordinator, "Exec", **fields)
        got = np.frombuffer(reply.output.data, "<f4").reshape(reply.output.shape)
        np.testing.assert_allclose(got, checkpoint.exec(layer, rows, pairs), atol=1e-4)


@contextlib.contextmanager
def fails(code, pattern):
    with pytest.raises(muster.MusterError, match=pattern) as caught:
        yield
    assert caught.value.code.name == code, caught.value
