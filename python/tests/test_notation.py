"""Operators in index notation against NumPy: the manual's examples, then each construct."""

import json
import math
import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import kb
from helpers import (
    CASES,
    ROOT,
    assert_all_passed,
    case,
    kb_run,
    random_layout,
    run_jsonl,
    tensor,
    write_cases,
)

EXAMPLES = CASES / "notation"
erf = np.vectorize(math.erf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def scaled_gram(x, bias, alpha=1.0):
    return {"y": np.maximum(alpha * x @ x.transpose(0, 2, 1) + bias, 0)}


def rms_norm(x, weight, eps=1e-6):
    scale = (np.mean(x * x, axis=1) + eps) ** -0.5
    return {"y": x * scale[:, None] * weight, "scale": scale}


def rotary(x, cosine, sine):
    real, imaginary = np.split(x, 2, axis=2)
    turned = (real + 1j * imaginary) * (cosine + 1j * sine)[:, None]
    return {"y": np.concatenate([turned.real, turned.imag], axis=2)}


def stencil(u, rate=0.25):
    p = np.pad(u, 1)
    return {"next": u + rate * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)}


def gated_matmul(x, gate, up):
    return {"y": (x @ gate) * sigmoid(x @ gate) * (x @ up)}


def local_attention(q, k, v, window=256):
    behind = np.subtract.outer(*[np.arange(q.shape[1])] * 2)
    scores = 30 * np.tanh(q @ k.transpose(0, 2, 1) / math.sqrt(q.shape[2]) / 30) - behind / 64
    weights = np.exp(scores) * (behind >= 0) * (behind < window)
    return {"y": weights @ v / weights.sum(axis=2, keepdims=True)}


ORACLES = [
    (scaled_gram, {"x": (2, 19, 24), "bias": (19,)}, {"alpha": -0.5}),
    (rms_norm, {"x": (5, 70), "weight": (70,)}, {"eps": 0.25}),
    (rotary, {"x": (5, 3, 12), "cosine": (5, 6), "sine": (5, 6)}, {}),
    (stencil, {"u": (9, 14)}, {"rate": 0.1}),
    (local_attention, dict.fromkeys("qkv", (2, 40, 16)), {"window": 9}),
    (gated_matmul, {"x": (17, 40), "gate": (40, 24), "up": (40, 24)}, {}),
]


@pytest.mark.parametrize(("oracle", "shapes", "attrs"), ORACLES)
def test_examples_agree_with_numpy(tmp_path, oracle, shapes, attrs):
    rng, op, cases = np.random.default_rng(0), oracle.__name__, []
    for dtype, given in ((np.float16, {}), (np.float32, attrs)):
        arrays = {name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items()}
        exact = oracle(**{name: x.astype(np.float64) for name, x in arrays.items()}, **given)
        outputs = {k: y.astype(np.float32 if k == "scale" else dtype) for k, y in exact.items()}
        if dtype is np.float32:
            arrays = {k: tensor(x, **random_layout(rng, x.shape)) for k, x in arrays.items()}
        cases.append(case(dtype.__name__, arrays, outputs, given))
    files = (write_cases(tmp_path, op, cases), EXAMPLES / f"{op}.json")
    rows = run_jsonl(*files, "--define", EXAMPLES / f"{op}.kb", "--case=f*", "--case=*-small")
    assert_all_passed(rows, [*cases, {"name": f"{op}-small"}])


def test_the_packed_example_agrees_with_numpy():
    path, rng = EXAMPLES / "int4_linear.kb", np.random.default_rng(0)
    x, packed = np.float16(rng.integers(-2, 3, (5, 12))), rng.integers(0, 256, (3, 6), np.uint8)
    scale = np.float16([0.5, 1, -2])
    weights = (np.stack([packed % 16, packed // 16], -1).reshape(3, 12) - 8.0) * scale[:, None]
    np.testing.assert_array_equal(kb.define(path.read_text())(x, packed, scale), x @ weights.T)
    assert_all_passed(run_jsonl(path.with_suffix(".json"), "--define", path, "--preset=small"))


def test_the_manual_shows_the_examples_as_they_are():
    manual = (ROOT / "docs" / "operators.md").read_text()
    shown = re.findall(r"```kb\n(.*?)```", manual, re.DOTALL)
    assert sorted(shown) == sorted(path.read_text() for path in EXAMPLES.glob("*.kb"))


_rng = np.random.default_rng(1)
X = _rng.uniform(-2, 2, (6, 10)).astype(np.float32)
V = _rng.uniform(0.1, 0.9, 10).astype(np.float32)
N = _rng.integers(-9, 10, 10).astype(np.int32)
AT = np.int64([3, 0, 9, 9, 5, 1, 2])
STRAY = np.int32([3, -1, 10, 9, 2**31 - 1, 0, -(2**31)])
INPUTS = {"x": X, "v": V, "n": N, "at": AT, "stray": STRAY}
HEAD = "(x: [R, C], v: [C], n: [C], at: [A], stray: [A], step = 2, gain = 1.5)"
COLUMNS = np.arange(10)
IS_INSIDE = (STRAY >= 0) & (STRAY < 10)
PICKED = V[np.clip(STRAY, 0, 9)]

# The output's declaration, the body, and what NumPy gives.
CONSTRUCTS = [
    ("[R]", "y[r] = max(c: x[r, c]) - min(c: x[r, c])", np.ptp(X, axis=1)),
    ("[]", "y = sum(r, c: x[r, c] * v[c])", (X * V).sum()),
    ("[R]", "y[r] = prod(c < 4: x[r, c]) + mean(c: x[r, c])", X[:, :4].prod(1) + X.mean(1)),
    (
        "i64[R]",
        "y[r] = argmax(c: x[r, c]) * C + argmin(c: x[r, c])",
        X.argmax(1) * 10 + X.argmin(1),
    ),
    ("[C]", "y[c] = sum(k in -1..2: v[c + k] else 0)", np.convolve(V, np.ones(3), "same")),
    ("[C]", "y[c] = sum(k < 0: v[k + 99]) + sum(k < 3: 1)", np.full(10, 3)),
    ("[C]", "y[c] = v[c + 1] else -0.1", np.append(V[1:], -0.1)),
    ("[C]", "y[c] = v[c - 1] else v[c + 1]", np.append(V[1], V[:-1])),
    ("[C]", "y[c] = max(k < 3: -v[c + k] else inf)", [-V[c : c + 3].min() for c in COLUMNS]),
    ("[C / step]", "y[c] = v[step * c + 1] * gain", V[1::2] * 1.5),
    ("[2 * C]", "y[c] = v[c / 2] + c / 4", V.repeat(2) + np.arange(20) / 4),
    ("[C]", "y[c] = v[(c - 3) % C] + v[C - 1 - c]", np.roll(V, 3) + V[::-1]),
    ("[C]", "y[c] = v[clamp(c * c - 4, 0, C - 1)]", V[np.clip(COLUMNS**2 - 4, 0, 9)]),
    ("[C + R]", "y[i] = i < C ? v[i] : x[i - C, 0]", np.append(V, X[:, 0])),
    ("[C]", "y[c] = c + 1 < C && v[c + 1] > 0.5 ? 1 : 0", np.append(V[1:] > 0.5, 0)),
    ("[R]", "y[r] = r != 0 ? sum(c: x[r - 1, c]) : -1", np.append(-1, X[:-1].sum(1))),
    ("[R]", "y[r] = sum(c: c <= r ? x[r, c] : 0)", np.tril(X).sum(1)),
    ("[C]", "y[c] = C > 99 ? v[99] : v[c]", V),
    ("[R, A]", "y[r, a] = x[r, at[a]]", X[:, AT]),
    ("[A]", "y[a] = v[stray[a]] else 7", np.where(IS_INSIDE, PICKED, 7)),
    ("[A]", "y[a] = stray[a] < 0 || stray[a] >= C ? 0 : v[stray[a]]", PICKED * IS_INSIDE),
    (
        "[R, C]",
        "y[r, c] = cumsum(c: x[r, c]) + cummin(c: v[c])",
        X.cumsum(1) + np.fmin.accumulate(V),
    ),
    (
        "[R, C]",
        "y[r, c] = cummax(r: x[r, c]) * cumprod(c: v[c])",
        np.fmax.accumulate(X) * V.cumprod(),
    ),
    ("[C]", "y[c] = c >= 5 ? cumsum(c: v[c]) : 0", V.cumsum() * (COLUMNS >= 5)),
    (
        "[R, C]",
        "top[r] = max(c: x[r, c]); e[r, c] = exp(x[r, c] - top[r])\n"
        "y[r, c] = e[r, c] / sum(k: e[r, k])  # a softmax",
        np.exp(X) / np.exp(X).sum(1, keepdims=True),
    ),
    ("[C / 2]", "h = C / 2; all = sum(c: v[c]); y[c] = v[c + h] / all", V[5:] / V.sum()),
    ("[]", "y = sum(r: max(c: x[r, c] - mean(k: x[k, c])))", (X - X.mean(0)).max(1).sum()),
    ("[R, R]", "y[i, j] = sum(k: gain * x[i, k] * x[j, k])", 1.5 * X @ X.T),
    ("i32[C]", "y[c] = n[c] // 4 * 100 + n[c] % -4 - -7 // 2", N // 4 * 100 + N % -4 + 4),
    ("[C]", "y[c] = n[c] / 4 + i32(v[c] * 5) + -v[c] ** 2", N / 4 + np.trunc(V * 5) - V**2),
    ("i32[C]", "y[c] = u8(n[c]) + u8(200) + !n[c]", N % 256 + 200 + (N == 0)),
    ("[C]", "y[c] = f16(v[c]) - v[c]", V.astype(np.float16) - V),
    ("bool[R]", "y[r] = min(c: x[r, c] > -1.8)", (X > -1.8).all(1)),
    ("f64[C]", "y[c] = n[c] * 0.1 + pi", N * 0.1 + np.pi),
    (
        "i32[C]",
        "y[c] = (n[c] & 0xf0 | ~n[c] >> 1 ^ n[c] << c) + (1 << 3 | 1) + (~u8(n[c]) >> 4)",
        (N & 0xF0 | ~N >> 1 ^ N << COLUMNS) + 9 + (~N.astype(np.uint8) >> 4),
    ),
    ("i64[C]", "y[c] = u32(n[c]) << 28 >> 28", N & 15),
    ("bool[C]", "y[c] = ~(n[c] > 0) ^ (c < 5)", ~(N > 0) ^ (COLUMNS < 5)),
    (
        "[C]",
        "y[c] = v[c ^ 1] + v[c >> 1] + v[c & 3]",
        V[COLUMNS ^ 1] + V[COLUMNS >> 1] + V[COLUMNS & 3],
    ),
    ("[C]", "y[c] = sum(k <= c: v[k]) + prod(k < c: v[k])", V.cumsum() + V.cumprod() / V),
    (
        "[C]",
        "y[c] = mean(k in max(c - 2, 0)..c + 1: v[k]) + max(k in c..min(c + 2, C): -v[k])",
        [V[max(c - 2, 0) : c + 1].mean() - V[c : c + 2].min() for c in COLUMNS],
    ),
    ("[C]", "y[c] = sum(k < (c / 5 + 1) * 5: v[k])", V.cumsum()[[4, 9]].repeat(5)),
    (
        "[A]",
        "y[a] = sum(k < at[a]: v[k] * max(r: x[r, k]))",
        [(V * X.max(0))[:n].sum() for n in AT],
    ),
    ("[]", "y = sum(i, j < i: v[i] * v[j])", np.tril(np.outer(V, V), -1).sum()),
    ("[R]", "y[r] = sum(k < argmax(c: x[r, c]): v[k])", [V[:n].sum() for n in X.argmax(1)]),
    (
        "i64[C]",
        "y[c] = argmin(k in c..C: v[k]) * C + argmax(k in c..C: k < 0 ? v[k] : -inf)",
        [(c + V[c:].argmin()) * 10 + c for c in COLUMNS],
    ),
    (
        "[R]",
        "s, order = aten.topk(x, R, dim = 0, largest = false); y[r] = s[r, 0] + order[r, 1]",
        np.sort(X[:, 0]) + X[:, 1].argsort(),
    ),
    ("[2 * C]", "y = aten.cat([v, aten._to_copy(n, dtype = f32)])", np.append(V, N)),
    ("[C]", "y = op7(x, v, n, at, stray, gain = 2 * gain)", np.append(V[1], V[:-1])),
]
FUNCTIONS = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "exp2", "expm1", "log", "log2")},
    **{name: getattr(np, name) for name in ("log10", "log1p", "sin", "cos", "tan", "sinh")},
    **{name: getattr(np, name) for name in ("cosh", "tanh", "asin", "acos", "atan")},
    "rsqrt": lambda x: x**-0.5,
    "erf": erf,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
}
ON_ANY_SIGN = ("abs", "floor", "ceil", "trunc", "round")


def pick_by_row(calls):
    """One operator for many calls: row i of its output is call i."""
    return "y[i, c] = " + "".join(f"i == {i} ? {call} : " for i, call in enumerate(calls)) + "nan"


CONSTRUCTS += [
    (
        f"[{len(FUNCTIONS)}, C]",
        pick_by_row(f"{name}(v[c])" for name in FUNCTIONS),
        [function(V.astype(np.float64)) for function in FUNCTIONS.values()],
    ),
    (
        f"[{len(ON_ANY_SIGN)}, C]",
        pick_by_row(f"{name}(x[0, c])" for name in ON_ANY_SIGN),
        [getattr(np, name)(X[0]) for name in ON_ANY_SIGN],
    ),
    (
        "[4, C]",
        pick_by_row(
            ["atan2(x[0, c], x[1, c])", "pow(v[c], x[0, c])", "isnan(log(n[c]))", "isinf(1 / c)"]
        ),
        [np.atan2(X[0], X[1]), V ** X[0], N < 0, COLUMNS == 0],
    ),
]
DTYPES = {"": "float32", "f64": "float64", "i32": "int32", "i64": "int64", "bool": "bool"}


def define(folder, text):
    path = folder / "ops.kb"
    path.write_text(text)
    return path


def test_constructs_agree_with_numpy(tmp_path):
    text, files, cases = "", [], []
    for number, (declaration, body, expected) in enumerate(CONSTRUCTS):
        text += f"op op{number}{HEAD} -> y: {declaration}\n{body}\n"
        y = np.asarray(expected).astype(DTYPES[declaration.partition("[")[0]])
        cases.append(case(body[:70], INPUTS, {"y": y}))
        files.append(write_cases(tmp_path, f"op{number}", cases[-1:]))
    assert_all_passed(run_jsonl(*files, "--define", define(tmp_path, text)), cases)


# What follows the inputs, and a part of the refusal.
REFUSALS = [
    (
        "y: [A]\ny[a] = v[stray[a]]",
        "an index for axis 0 of 'v' is out of range, must be in [0, 10)",
    ),
    ("y: [C]\ny[c] = c > 2 ? v[c + 1] : 0", "an index for axis 0 of 'v' is out of range"),
    ("y: [C]\ny[c] = v[c - 1]", "this subscript reaches -1, but axis 0 of 'v' has size 10"),
    ("y: [C]\ny[c] = v[v[c]]", "the subscript of axis 0 of 'v' is a float"),
    (
        "y: []\ny = sum(k: v[k] * at[k])",
        "'k' runs over 10 in axis 0 of 'v', but over 7 in axis 0 of 'at'",
    ),
    ("y: [R - C]\ny[i] = 0", "axis 0 of 'y' would have size -4"),
    ("y: [A * gain]\ny[i] = 0", "must be an integer"),
    ("y: [C / (step - 2)]\ny[i] = 0", "the divisor is 0"),
    ("y: [C * 9223372036854775807]\ny[i] = 0", "does not fit in 64 bits"),
    ("y: []\ny = sum(i < 99999999, j < 99999999: 1)", "which is too large"),
    ("y: []\ny = argmax(k < 0: v[k])", "'argmax' is taken over an empty range"),
    ("y: [C]\ny[c] = v[c] ^ 2", "'^' takes integers; a power is written **"),
    ("y: [A]\ny[a] = sum(k < stray[a]: v[k])", "the range of 'k' must lie in [0, 10)"),
    ("y: [A]\ny[a] = sum(k < at[a]: k)", "the range of 'k' has no limit"),
    ("y: [C]\ny[c] = argmax(k < c: v[k])", "'argmax' is taken over an empty range"),
    ("y: [C]\ny[c] = sum(k in c - 1..c: v[k])", "an index for axis 0 of 'v' is out of range"),
    ("y: [R]\ny = aten.neg(v)", "axis 0 of 'y' has size 10, must have 6"),
    ("y: [C]\nt = aten.neg(x); y[c] = t[c]", "'t' has the shape [6, 10], must have rank 1"),
    ("y: [C]\ny = aten.neg(v, axis = 1)", "'aten.neg' has no such parameter"),
    ("y: [C]\ny = aten._softmax(v, v)", "'dim' of 'aten._softmax' cannot be this"),
    ("y: [C]\ny = onnx.Compress(v, aten.gt(v, 0.5))", "gives a size that depends on data"),
    ("y: []\nt[k in 1..3] = v[k]; y = t[1]", "an axis of 't' must start at 0"),
]


def test_refusals_that_depend_on_the_case(tmp_path):
    text, files = "", []
    for number, (rest, refusal) in enumerate(REFUSALS):
        text += f"op op{number}{HEAD} -> {rest}\n"
        entry = case(str(number), INPUTS, {}, expectError=refusal)
        files.append(write_cases(tmp_path, f"op{number}", [entry]))
    rows = run_jsonl(*files, "--define", define(tmp_path, text))
    assert len(rows) == len(REFUSALS)
    assert_all_passed(rows)


GROUPS = """op f(x: T[N, ..., C], like: U[...]) -> y: U[N, ..., C], total: T[N]
  total[n] = mean(..., c: x[n, ..., c])
  y[n, ..., c] = U(cumsum(c: x[n, ..., c])) * like[...]"""


@pytest.mark.parametrize("middle", [(), (3,), (2, 1, 3)])
def test_an_ellipsis_and_type_variables(middle):
    rng, f = np.random.default_rng(0), kb.define(GROUPS)
    x, like = rng.integers(-9, 9, (2, *middle, 4)) / 4, rng.integers(1, 5, middle, np.int16)
    y, total = f(x, np.asarray(like))
    np.testing.assert_array_equal(y, np.int16(x.cumsum(-1)) * like[..., None], strict=True)
    np.testing.assert_allclose(total, x.reshape(2, -1).mean(1), strict=True)


def test_an_ellipsis_and_type_variables_must_agree():
    f = kb.define("op f(a: T[..., C], b: T[..., C]) -> y: [C]  y[c] = sum(...: b[..., c])")
    ones = np.ones((2, 3), np.float32)
    for a, b, message in (
        (ones, ones[0], "so its '...' is [], must be [2]"),
        (ones, np.float16(ones), "'b' is float16, must be float32"),
        (ones[0, 0, ...], ones, "must have rank 1 or more"),
        (ones, ones[:, :2], "axis 1 of 'b' has size 2, must have 3: 'C' is 3 from axis 1"),
    ):
        with pytest.raises(kb.InvalidError, match=re.escape(message)):
            f(a, b)
    assert f(ones[0], ones[0]).tolist() == [1, 1, 1]


def scaling(name, factor):
    return kb.define(f"op {name}(x: [...]) -> y: [...]  y[...] = {factor} * x[...]")


TWICE = "op twice(x: [N]) -> y: [N]  y = times(times(x))"


def test_a_call_means_the_latest_definition_when_its_caller_is_defined():
    callers = []
    for factor in (2, 3, 2):
        scaling("times", factor)
        callers.append(kb.define(TWICE))
    assert [caller(np.float32([1]))[0] for caller in callers] == [4, 9, 4]
    assert callers[0] is callers[2]


def test_calls_cannot_grow_without_bound():
    lines = [f"op g{n + 1}(x: [N]) -> y: [N]  y = g{n}(g{n}(x))" for n in range(30)]
    with pytest.raises(kb.InvalidError, match="when they are written out"):
        kb.define("\n".join(["op g0(x: [N]) -> y: [N]  y[i] = x[i]", *lines]))


LOAD = """import pickle, sys, numpy, kb
kb.define("op twice(x: [N]) -> y: [N]  y[i] = 0")
ops = [*pickle.load(sys.stdin.buffer), kb.ops.twice]
print([int(op(numpy.float32([1]))[0]) for op in ops], ops[1]._options)"""


def test_a_pickled_operator_keeps_its_meaning_in_another_process():
    ops = []
    for factor in (2, 3):
        scaling("times", factor)
        ops.append(kb.define(TWICE).with_options(tf32=True))
    data = pickle.dumps([*ops, kb.ops.neg])
    assert pickle.loads(data) == [*ops, kb.ops.neg]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    command = [sys.executable, "-c", LOAD]
    done = subprocess.run(command, input=data, capture_output=True, check=True, env=environment)
    assert done.stdout.decode().strip() == "[4, 9, -1, 0] {'tf32': True}"


def test_an_operator_compiles_from_specs():
    op, spec = scaling("from_spec", 2).with_options(device="sim"), kb.TensorSpec("f32", [3])
    assert op.compile(spec) is op.compile(np.float32([1, 2, 3]))
    with pytest.raises(kb.InvalidError, match="has no data"):
        op(spec)


def test_overloads_are_named_as_in_traces():
    assert kb.ops["aten.mm.default"] is kb.ops.aten.mm.default is kb.ops.mm
    assert kb.ops["aten.add.Tensor"] is kb.ops.aten.add.Tensor is kb.ops.add
    assert kb.ops.aten.max.dim is kb.ops["aten.max.dim"] is not kb.ops["aten.max.default"]
    assert kb.infer("aten.sum.dim_IntList", kb.TensorSpec("f32", [2, 3]), [1])[0].shape == (2,)
    assert kb.ops.aten.sum.dim_IntList is kb.ops.sum
    assert not hasattr(kb.ops.mm, "synchronise")


def test_lanes_that_read_one_address_count_its_bytes_once(tmp_path):
    path = define(tmp_path, "op f(x: [N]) -> y: []  y = sum(i < 4096: x[i / 4096] * i)")
    file = write_cases(
        tmp_path, "f", [case("c", {"x": np.float32([1])}, {"y": np.float32(8386560)})]
    )
    (row,) = run_jsonl(file, "--define", path, "--explain")
    assert all(0 < launch["sector_efficiency"] <= 1 for launch in row["explain"])


def test_inputs_must_fit_their_declarations(tmp_path):
    text = "op f(a: f32[M, K], b: [K, 2 * P + 1], n: int) -> y: [P]\n  y[p] = b[0, (p + 1) % P] * n"
    good, ones = {"n": 3}, lambda *shape: np.ones(shape, np.float32)
    rows = [
        (
            ones(2, 4),
            ones(5, 3),
            good,
            "axis 0 of 'b' has size 5, must have 4: 'K' is 4 from axis 1 of 'a'",
        ),
        (ones(2, 4), ones(4, 4), good, "axis 1 of 'b' has size 4, which gives 'P' no whole value"),
        (ones(4), ones(4, 3), good, "'a' has the shape [4], must have rank 2"),
        (np.float16(ones(2, 4)), ones(4, 3), good, "'a' is float16, must be float32"),
        (ones(2, 4), ones(4, 3), {}, "'n' is missing"),
        (ones(2, 4), ones(4, 3), {"n": 0.5}, "'n' must be an integer"),
    ]
    cases = [case(e, {"a": a, "b": b}, {}, attrs, expectError=e) for a, b, attrs, e in rows]
    cases.append(case("fits", {"a": ones(2, 4), "b": ones(4, 5)}, {"y": 3 * ones(2)}, good))
    cases.append(case("empty", {"a": ones(2, 0), "b": ones(0, 1)}, {"y": ones(0)}, good))
    rows = run_jsonl(write_cases(tmp_path, "f", cases), "--define", define(tmp_path, text))
    assert_all_passed(rows, cases)


# A file, in which @ marks where the caret belongs, and a part of the message.
F = "op f(x: [N]) -> y: [N]\n  "
MISTAKES = [
    ("@", "expected 'op', but the file ends"),
    (F + "y[i] = x[i] +@", "expected an expression, but the file ends"),
    (F + "y[i] = x[i] @$ 2", "unexpected character '$'"),
    (F + "y[i] = @2x", "'2x' is not a number"),
    (F + "y[i] = @99999999999999999999", "an integer must be less than 2^63"),
    (F + "y[i] = x[i@)", "expected ',' or ']', found ')'"),
    (F + "y[i] = 1 @if i else 0", "a condition is written c ? a : b"),
    (F + "y[i] = 0 < i @< 3", "comparisons do not chain"),
    (F + "y[i] = @z[i]", "unknown name 'z'"),
    (F + "y[i] = @sqr(x[i])", "unknown function 'sqr'; did you mean 'sqrt'?"),
    (F + "y[i] = @summ(k: x[k])", "did you mean 'sum'?"),
    (F + "y[i] = @sum(x[i])", "'sum' needs an index"),
    (F + "y[i] = @exp(1, 2)", "'exp' takes 1 argument, not 2"),
    (F + "y[i] = @x[i, i]", "'x' has rank 1, but is read with rank 2"),
    (F + "y[i] = @N[i]", "'N' is not a tensor"),
    (F + "y[i] = @y[i - 1] else 0", "'y' is read before it is defined"),
    (F + "y[i] = sum(@k: x[i + k])", "so give its range"),
    (F + "t[j, @k < j] = x[j]", "must be arithmetic on sizes"),
    (F + "y[i] = sum(k < i: cumsum(@k: x[k]))", "a scan cannot run along 'k'"),
    (F + "y[i] = @x[...]", "'x' has rank 1, but is read with the axes [...]"),
    (F + "y[i] = sum(@...: 1)", "no input's shape has '...'"),
    (F + "y[i] = 1 + @aten.neg(x)", "is an operator on whole tensors"),
    (F + "y = @aten.nug(x)", "unknown operator 'aten.nug'"),
    (F + "y = @f(x)", "unknown function 'f'"),
    (F + "y, @z = x[0]", "only a call of an operator has several results"),
    ("op f(x: [..., N]) -> y: [N]\n  y[i] = x[@..., i]", "'...' is not in scope"),
    ("op f(x: [...]) -> y: [...]\n  y[...] = @... + 1", "'...' stands for axes"),
    ("op f(x: [@..., ...]) -> y: []", "only one '...'"),
    ("op f(x: [N]) -> y: @T[N]", "no input has the type 'T'"),
    (F + "y[i] = sum(@i: x[i])", "'i' is defined already"),
    (F + "y[i] = cumsum(@k: x[k])", "a scan runs along an index that is in scope"),
    (F + "y[@i < 3] = 0", "gives the range of 'i' already"),
    (F + "@y[i, j] = 0", "'y' has rank 1, but is defined with rank 2"),
    (F + "y[i] = 0\n  @y[i] = 1", "'y' is defined already"),
    (F + "y[i] = 0\nop @f(x: []) -> y: []\n  y = x", "the operator 'f' is defined already"),
    ("op f(x: [N]) -> @y: [N]", "the output 'y' is never defined"),
    ("op f(x: [N]) -> y: [@M]\n  y[i] = 0", "no input's shape gives the size 'M'"),
    ("op f(x: [@N * N]) -> y: []\n  y = 0", "no input's shape gives the size 'N'"),
    ("op f(x: @f17[N]) -> y: []", "a type such as f16"),
    ("op f(x: [N], n: int = @0.5) -> y: []", "must be an integer"),
]


def refusal_of(path):
    done = kb_run("--define", path, "--list-ops")
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr.splitlines()


@pytest.mark.parametrize(("marked", "message"), MISTAKES)
def test_a_mistake_gets_a_caret(tmp_path, marked, message):
    before = marked.partition("@")[0].split("\n")
    text = marked.replace("@", "")
    first, line, caret = refusal_of(define(tmp_path, text))
    assert f"ops.kb:{len(before)}:{len(before[-1]) + 1}: " in first
    assert message in first
    assert line == text.split("\n")[len(before) - 1]
    assert caret.index("^") == len(before[-1])


@pytest.mark.parametrize(
    ("piece", "count", "message"),
    [
        ("(", 50000, "nested too deeply"),
        ("-", 50000, "nested too deeply"),
        ("1 ? 1 : ", 50000, "nested too deeply"),
        ("1 + ", 50000, "operations deep"),
        ("1 y[i] = ", 50000, "at most 20000 tokens"),
        (" ", 1 << 20, "at most 1 MiB"),
    ],
)
def test_limits(tmp_path, piece, count, message):
    assert message in refusal_of(define(tmp_path, F + "y[i] = " + piece * count + "1"))[0]


def test_a_defined_name_wins_unless_the_domain_is_given(tmp_path):
    path = define(tmp_path, "op matmul(a: [M, K], b: [K, M]) -> y: [M, M]\n  y[i, j] = 7")
    ones = np.ones((2, 2), np.float32)
    file = tmp_path / "matmul.json"
    file.write_text(json.dumps({"cases": [case("c", {"a": ones, "b": ones}, {"y": 7 * ones})]}))
    for flags, op in (
        ([], "matmul"),
        (["--op=matmul"], "matmul"),
        (["--op=onnx.matmul"], "onnx.MatMul"),
    ):
        (row,) = run_jsonl(file, "--define", path, *flags)
        assert (row["op"], row["status"]) == (op, "passed" if op == "matmul" else "failed")
    assert f"--define={path}" in row["repeat"]


def test_an_edited_definition_gets_a_new_reference(tmp_path):
    spec = {"dtype": "float32", "shape": [8]}
    file = write_cases(tmp_path, "f", [case("c", {"x": spec}, {"y": spec})])
    for body in ("x[i] + 1", "x[i] + 2"):
        assert_all_passed(run_jsonl(file, "--define", define(tmp_path, F + "y[i] = " + body)))


def test_a_defined_operator_is_tuned():
    flags = ("--define", EXAMPLES / "rms_norm.kb", "--preset=small", "--tune", "--budget=1")
    (row,) = run_jsonl(EXAMPLES / "rms_norm.json", *flags)
    assert row["status"] == "passed"
    assert row["tuning"]["trials"] > 0
