"""The graphs of cases/graphs/ against NumPy, and that each becomes one launch."""

import math

import numpy as np
import pytest

from helpers import CASES, assert_all_passed, kb_run, run_jsonl


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


def layer_norm(x, weight, bias):
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5) * weight + bias


def bias_gelu_residual(x, bias, residual):
    z = x + bias
    return z * (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2 + residual


@pytest.mark.parametrize("oracle", [softmax, layer_norm, bias_gelu_residual])
def test_graph(tmp_path, oracle):
    name = oracle.__name__
    path = CASES / "graphs" / f"{name}.mlir"
    (row,) = run_jsonl(path, "--case", f"{name}_small", "--dump", tmp_path)
    assert_all_passed([row])
    assert row["launches"] == 1

    def load(file):
        return np.load(tmp_path / f"{name}_small" / f"{file}.npy").astype(np.float64)

    expected = oracle(**{entry["name"]: load(f"input.{entry['name']}") for entry in row["inputs"]})
    # Up to eight operators in a row each round to f16, by at most 2^-11.
    bound = 8 * 2.0**-11 * np.abs(expected).max()
    np.testing.assert_allclose(load("output.y"), expected, rtol=0, atol=bound)
    assert kb_run(path, "--case", name, "--emit", "kernel").stdout.count("kb.kernel") == 1
