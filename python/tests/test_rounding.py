"""Fused arithmetic rounds as NumPy's does, and long sums keep their digits."""

import numpy as np
import pytest

import kb

HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)
EDGES = np.float16([0, -0.0, np.inf, -np.inf, np.nan, 6e-8, 65504, 3, 6, 10, -12, 1, 2])


def assert_same_bits(got, want):
    assert (np.isnan(got) == np.isnan(want)).all()
    kept = ~np.isnan(want)
    np.testing.assert_array_equal(got[kept].view(np.uint16), want[kept].view(np.uint16))


@pytest.fixture
def per_row():
    return np.concatenate([EDGES, np.random.default_rng(0).choice(HALVES, 51)])[:, None]


def test_every_half_is_divided_exactly_by_a_shared_divisor(per_row):
    x = np.tile(HALVES, (len(per_row), 1))
    divide = kb.ops.onnx.Div.with_options(config="vector=8")
    with np.errstate(all="ignore"):
        assert_same_bits(divide(x, per_row), x / per_row)


def test_a_chain_of_halves_rounds_after_each_operator(per_row):
    x = np.tile(HALVES, (len(per_row), 1))
    y = np.random.default_rng(1).permuted(x, axis=1)
    graph = kb.Graph()
    a, b, c = (graph.input(kb.TensorSpec("float16", each.shape)) for each in (x, y, per_row))
    (scaled,) = graph.call("onnx.Mul", a, c)
    (moved,) = graph.call("onnx.Add", scaled, b)
    graph.output(graph.call("onnx.Sub", moved, c)[0])
    program = graph.compile()
    assert len(program.launches) == 1
    with np.errstate(all="ignore"):
        assert_same_bits(program(x, y, per_row)[0], x * per_row + y - per_row)


def test_one_thread_sums_many_equal_terms_without_drifting():
    x = np.full((32, 2**15), 0.1, np.float32)
    config = "along=rows,threads=32,lanes=1,vector=4,items=16,split=1"
    got = kb.ops.onnx.ReduceSum.with_options(config=config)(x, axes=[1])
    # Adding them one by one is off by 3e-4.
    np.testing.assert_allclose(got, x.sum(1, np.float64, keepdims=True), rtol=1e-5)
