"""The floats of 8 bits, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import kb
from helpers import DEVICE, assert_all_passed, case, check_cases, run_jsonl, write_cases

TYPES = [np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)]
each_type = pytest.mark.parametrize("dtype", TYPES, ids=str)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(op, *arrays, **attrs):
    graph = kb.Graph()
    inputs = [graph.input(kb.TensorSpec(x.dtype, x.shape)) for x in arrays]
    graph.output(graph.call(op, *inputs, **attrs)[0])
    return graph.compile(DEVICE, db="none")(*arrays)[0]


def every_value(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


def assert_same(got, want):
    assert got.dtype == want.dtype
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


@each_type
@pytest.mark.parametrize("wide", ["float16", "float32"])
def test_every_value_widens_exactly(dtype, wide):
    assert_same(run("onnx.Cast", every_value(dtype), to=wide), every_value(dtype).astype(wide))


@each_type
@pytest.mark.parametrize("saturate", [0, 1])
def test_rounds_to_nearest_even(dtype, saturate):
    """Each f16 holds a tie or a value of the type, or lies between; then their neighbours."""
    x = np.arange(0, 1 << 16, 8, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    greatest = np.float32(ml_dtypes.finfo(dtype).max)
    want = (np.clip(x, -greatest, greatest) if saturate else x).astype(dtype)
    assert_same(run("onnx.Cast", x, to=dtype.name, saturate=saturate), want)


def test_f64_rounds_once():
    x = np.float64([1.0625 + 2**-40, 1.0625, 2**-10 + 2**-60, -1e300])
    assert run("onnx.Cast", x, to="e4m3").astype(float).tolist() == [1.125, 1, 2**-9, -448]


@each_type
def test_bits_are_kept_by_a_view(dtype):
    bits = np.arange(256, dtype=np.uint8)
    assert (run("onnx.BitCast", bits, to=dtype.name).view(np.uint8) == bits).all()
    assert (run("onnx.BitCast", every_value(dtype), to="uint8") == bits).all()


@each_type
def test_case_files_and_the_reference(tmp_path, dtype):
    x = every_value(dtype).reshape(16, 16)
    check_cases(tmp_path, "onnx.Transpose", [case("all", {"data": x}, {"transposed": x.T})])
    drawn = {"dtype": dtype.name, "shape": [9, 70], "dist": "normal"}
    for op, inputs, output in [
        ("onnx.Add", {"A": drawn, "B": drawn}, "C"),
        ("onnx.ReduceMax", {"data": drawn}, "reduced"),
    ]:
        shape = drawn["shape"] if len(inputs) == 2 else [1, 1]
        entry = case("drawn", inputs, {output: {"dtype": dtype.name, "shape": shape}})
        assert_all_passed(run_jsonl(write_cases(tmp_path, op, [entry]), "--check-only"))


@each_type
def test_sorts_and_combines_as_floats(dtype):
    x = np.float32([2, -1, 0.5, -4, 3, -0.25]).astype(dtype)
    assert_same(run("aten.topk", x, k=6), x[np.argsort(-x.astype(np.float32))])
    places = np.int64([0, 1, 0, 1, 2, 1])
    got = run("onnx.ScatterElements", np.full(3, -8, dtype), places, x, reduction="max")
    assert got.astype(float).tolist() == [2, -0.25, 3]
