"""Elementwise operators at the ends of their types, where ONNX's node tests do not go."""

import math
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers import CASES, DTYPES, FLOATS, INTEGERS, ROOT, case, check_cases, tensor
from test_oracles import TORCH_PYTHON

NAN, INF = math.nan, math.inf


def test_operators_that_the_traces_lack_agree_with_pytorch():
    if not Path(TORCH_PYTHON).is_file():
        pytest.skip("no PyTorch; run scripts/setup.sh torch, or set KB_TORCH_PYTHON")
    command = [TORCH_PYTHON, "-m", "kb_bench.check", "pytorch", CASES / "aten-elementwise.txt"]
    done = subprocess.run(command, cwd=ROOT / "python", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "100.0%" in done.stdout.splitlines()[-1], done.stdout


def extremes(dtype):
    info = np.iinfo(dtype)
    return sorted({info.min, info.max, 0, 1, 2, 7, max(info.min, -1), max(info.min, -7)})


def wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


DIVISIONS = ("onnx.Div", "onnx.Mod", "aten.floor_divide", "aten.remainder", "aten.fmod")


def truncated_quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) * (abs(a) == 1)


@pytest.mark.parametrize(
    ("op", "attrs", "function"),
    [
        ("onnx.Div", {}, truncated_quotient),
        ("onnx.Mod", {}, lambda a, b: a % b),
        ("onnx.Mod", {"fmod": 1}, lambda a, b: a - truncated_quotient(a, b) * b),
        ("aten.floor_divide", {}, lambda a, b: a // b),
        ("onnx.Pow", {}, integer_power),
        ("onnx.BitShift", {"direction": "LEFT"}, lambda a, b: a << b if 0 <= b < 64 else 0),
        ("onnx.BitShift", {"direction": "RIGHT"}, lambda a, b: a >> (b if 0 <= b < 64 else 64)),
    ],
)
def test_integers_never_trap(tmp_path, op, attrs, function):
    cases = []
    for dtype in INTEGERS:
        pairs = [(a, b) for a in extremes(dtype) for b in extremes(dtype)]
        if op in DIVISIONS:
            pairs = [(a, b) for a, b in pairs if b]
        left, right = (np.array(side, dtype) for side in zip(*pairs, strict=True))
        want = wrapped([function(a, b) for a, b in pairs], dtype)
        cases.append(case(dtype.name, {"left": left, "right": right}, {"out": want}, attrs))
    check_cases(tmp_path, op, cases)


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        *((op, {}) for op in DIVISIONS),
        ("onnx.Mod", {"fmod": 1}),
        ("aten.div", {"rounding_mode": "floor"}),
        ("aten.div", {"rounding_mode": "trunc"}),
    ],
)
def test_an_integer_divided_by_zero_is_an_error(tmp_path, op, attrs):
    cases = []
    for dtype in ("int8", "uint32", "int64"):
        left, right = np.ones((2, 37), dtype)
        cases.append(case(f"{dtype}-fine", {"left": left, "right": right}, {}, attrs))
        right[-1] = 0
        inputs = {"left": left, "right": right}
        cases.append(case(dtype, inputs, {}, attrs, expectError="divided by zero"))
    check_cases(tmp_path, op, cases)


def test_floats_saturate_to_integers(tmp_path):
    values = [NAN, INF, -INF, 1e30, -1e30, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, -1.5, 2.5]
    cases = []
    for source in (np.float32, np.float64):
        for name in ("int32", "int64", "uint32", "uint64"):
            info = np.iinfo(name)
            want = [0 if math.isnan(v) else int(max(info.min, min(v, info.max))) for v in values]
            x, y = np.array(values, source), np.array(want, name)
            cases.append(case(f"{x.dtype}-{name}", {"input": x}, {"output": y}, {"to": name}))
    check_cases(tmp_path, "onnx.Cast", cases)


def test_casts_between_all_types(tmp_path):
    x = np.array([0, 1, 2, 100, 127])
    cases = [
        case(f"{a}-{b}", {"input": x.astype(a)}, {"output": x.astype(a).astype(b)}, {"to": b.name})
        for a in DTYPES
        for b in DTYPES
        if a in FLOATS[:2] or b in FLOATS[:2] or b.kind == "b" or a.kind == "b"
    ]
    check_cases(tmp_path, "onnx.Cast", cases)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("onnx.Softplus", lambda x: np.logaddexp(0, x)),
        ("onnx.Sigmoid", lambda x: np.exp(-np.logaddexp(0, -x))),
        ("onnx.Mish", lambda x: x * np.tanh(np.logaddexp(0, x))),
        ("onnx.Elu", lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0)))),
        ("aten.silu", lambda x: x * np.exp(-np.logaddexp(0, -x))),
    ],
)
def test_activations_keep_their_precision_in_the_tails(tmp_path, op, function):
    x = np.float32([-1e30, -200, -60, -20, -1e-10, 0, 1e-10, 20, 60, 200, 1e30, NAN])
    with np.errstate(invalid="ignore"):
        want = tensor(np.float32(function(np.float64(x))), tolerance=1e-37, relTolerance=2e-6)
    check_cases(tmp_path, op, [case("tails", {"x": x}, {"y": want})])


def test_a_number_keeps_every_bit_and_does_not_wrap_in_a_comparison(tmp_path):
    big = 2**62 + 1
    cases = [
        case("int64", {"self": np.int64([big - 1, big])}, {"y": [True, False]}, {"other": big}),
        case("above", {"self": np.uint8([0, 200])}, {"y": [True, True]}, {"other": 300}),
        case("below", {"self": np.uint8([0, 200])}, {"y": [False, False]}, {"other": -1}),
        case("fraction", {"self": np.int32([1, 2])}, {"y": [True, False]}, {"other": 1.5}),
    ]
    check_cases(tmp_path, "aten.lt", cases)


def test_bounds_beyond_an_integer_type_do_not_wrap(tmp_path):
    x = np.uint8([0, 1, 200])
    wide = case("wide", {"input": x}, {"output": x}, {"min": -1, "max": 300})
    huge = case("huge", {"input": x}, {"output": x}, {"min": -3e38, "max": 3e38})
    check_cases(tmp_path, "onnx.Clip", [wide, huge])
    check_cases(tmp_path, "aten.clamp", [case("low", {"self": x}, {"y": x}, {"min": -1})])


def test_listed_constants(tmp_path):
    cases = [
        case("ints", {}, {"output": np.int64([3, 2**60 + 1])}, {"value_ints": [3, 2**60 + 1]}),
        case("floats", {}, {"output": np.float32([0.5, -2])}, {"value_floats": [0.5, -2]}),
        case("int", {}, {"output": np.int64(-4)}, {"value_int": -4}),
        case("float", {}, {"output": np.float32(0.25)}, {"value_float": 0.25}),
    ]
    check_cases(tmp_path, "onnx.Constant", cases)
