"""Reductions, norms, losses and pools where ONNX's node tests do not reach."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers import CASES, FLOATS, INTEGERS, ROOT, case, check_cases, draw, random_layout, tensor
from test_oracles import TORCH_PYTHON


def test_corners_agree_with_pytorch():
    if not Path(TORCH_PYTHON).is_file():
        pytest.skip("no PyTorch; run scripts/setup.sh torch, or set KB_TORCH_PYTHON")
    rows = CASES / "aten-reductions.txt"
    command = [TORCH_PYTHON, "-m", "kb_bench.check", "pytorch", rows, "--max-work", "1e6"]
    done = subprocess.run(command, cwd=ROOT / "python", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "100.0%" in done.stdout.splitlines()[-1], done.stdout


@pytest.mark.parametrize(("op", "oracle"), [("Sum", np.sum), ("Max", np.max), ("Min", np.min)])
def test_any_axes_type_and_layout(tmp_path, op, oracle):
    rng, cases = np.random.default_rng(1), []
    for dtype in [*FLOATS, *INTEGERS]:
        x = draw(rng, rng.integers(1, 9, 4), dtype)
        axes = rng.permutation(4)[: rng.integers(1, 5)]
        keep = int(rng.integers(2))
        want = oracle(x.astype(np.int64), axis=tuple(axes), keepdims=bool(keep)).astype(dtype)
        inputs = {"data": tensor(x, **random_layout(rng, x.shape)), "axes": axes}
        cases.append(case(dtype.name, inputs, {"reduced": want}, {"keepdims": keep}))
    check_cases(tmp_path, f"onnx.Reduce{op}", cases)


def test_argmax_takes_the_first_or_last_of_ties(tmp_path):
    x = np.random.default_rng(2).integers(0, 4, (3, 5000)).astype(np.float32)
    x[1], x[2, [70, 4000]] = -np.inf, np.nan
    wants = [x.argmax(1), 4999 - x[:, ::-1].argmax(1)]
    attrs = [{"axis": 1, "keepdims": 0, "select_last_index": last} for last in (0, 1)]
    cases = [case(f"last{i}", {"data": x}, {"reduced": wants[i]}, attrs[i]) for i in (0, 1)]
    check_cases(tmp_path, "onnx.ArgMax", cases)


@pytest.mark.parametrize("length", [999, 20_001])
def test_variance_does_not_cancel(tmp_path, length):
    noise = np.random.default_rng(3).standard_normal(length)
    # These are the places from which a long row's mean is guessed.
    spiked = noise.copy()
    spiked[[length // 7 * k + k for k in (1, 3, 6)]] = 1e4
    x = np.float32([1e5 + noise, np.full(length, 3000.1), spiked])
    exact = x.astype(np.float64)
    mean = exact.mean(1, keepdims=True)
    inverse = 1 / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    wants = {"Y": (exact - mean) * inverse, "Mean": mean, "InvStdDev": inverse}
    outputs = {
        name: tensor(np.float32(want), tolerance=1e-6, relTolerance=5e-6)
        for name, want in wants.items()
    }
    inputs = {"X": x, "Scale": np.ones(1, np.float32)}
    check_cases(tmp_path, "onnx.LayerNormalization", [case("rows", inputs, outputs)])


def normal(*shape):
    return {"dtype": "float16", "shape": list(shape), "dist": "normal"}


@pytest.mark.parametrize(
    ("op", "parameters", "attrs"),
    [
        ("Softmax", [], {}),
        ("LogSoftmax", [], {"axis": 1}),
        ("LayerNormalization", [16, 16], {}),
        ("RMSNormalization", [16], {}),
        ("InstanceNormalization", [64, 64], {}),
        ("GroupNormalization", [64, 64], {"num_groups": 4}),
        ("BatchNormalization", [64] * 4, {"training_mode": 1}),
    ],
)
def test_is_one_launch(tmp_path, op, parameters, attrs):
    x = normal(2, 64, 4, 16)
    inputs = {"in": x, **{f"p{i}": normal(size) for i, size in enumerate(parameters)}}
    outputs = {"out": {"dtype": "float16", "shape": x["shape"]}}
    rows = check_cases(tmp_path, f"onnx.{op}", [case("rows", inputs, outputs, attrs)])
    assert rows[0]["launches"] == 1


@pytest.mark.parametrize("label", [-1, 3, 2**40])
def test_a_class_out_of_range_is_refused(tmp_path, label):
    inputs = {"input": np.ones((2, 3), np.float32), "target": np.int64([0, label])}
    refused = case("bad", inputs, {}, expectError="'target' holds a class outside [0, 3)")
    ignored = case("ignored", inputs, {"loss": np.float32(-1)}, {"ignore_index": label})
    check_cases(tmp_path, "onnx.NegativeLogLikelihoodLoss", [refused, ignored])


@pytest.mark.parametrize("index", [-1, 2, 8, 2**32])
def test_an_index_outside_its_window_is_refused(tmp_path, index):
    inputs = {
        "grad_output": np.ones((1, 1, 2), np.float32),
        "self": np.ones((1, 2, 4), np.float32),
        "indices": np.int64([[[index, 7]]]),
    }
    refused = case("bad", inputs, {}, {"kernel_size": [2]}, expectError="outside its own window")
    check_cases(tmp_path, "aten.max_pool2d_with_indices_backward", [refused])


def test_einsum_broadcasts_and_takes_diagonals(tmp_path):
    rng, cases = np.random.default_rng(4), []
    for equation, shapes in {
        "...ik,...kj": [(2, 1, 9, 8), (3, 8, 5)],
        "bA,Ac,cc->b": [(4, 5), (5, 3), (3, 3)],
        "ba": [(2, 3)],
        "i...,i->...": [(4, 2, 3), (1,)],
        ",ij->": [(), (3, 0)],
    }.items():
        arrays = [draw(rng, shape, np.float32) for shape in shapes]
        inputs = {f"x{i}": array for i, array in enumerate(arrays)}
        want = {"Output": np.einsum(equation, *arrays)}
        cases.append(case(equation, inputs, want, {"equation": equation}))
    check_cases(tmp_path, "onnx.Einsum", cases)


def test_data_of_infinities_and_of_a_stretch_of_nan(tmp_path):
    def of(shape, **data):
        return {"dtype": "float16", "shape": shape, "data": data}

    fills = {
        "low": (of([2, 3], kind="negativeInfinity"), [-np.inf] * 2),
        "high": (of([2, 3], kind="positiveInfinity"), [np.inf] * 2),
        "nan": (of([3, 2], kind="cycle", values=[1, 4], nanStart=2, nanCount=2), [4, np.nan, 4]),
    }
    cases = [
        case(name, {"x": x}, {"y": np.float16(y)}, {"axes": [1], "keepdims": 0})
        for name, (x, y) in fills.items()
    ]
    check_cases(tmp_path, "onnx.ReduceMax", cases)
