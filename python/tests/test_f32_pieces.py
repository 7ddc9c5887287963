"""Products of f32 as pieces of bf16 must be as good as a plain sum in f32."""

import subprocess
from functools import cache

import ml_dtypes
import numpy as np
import pytest

import kb
from helpers import DEVICE, KB_OPT, assert_all_passed, run_jsonl

M = N = 64
#: The target, a config, and the terms that are left out so that both operands need a padded copy.
METHODS = {
    "wgmma": ("sm_90a", "copy_a=tensor,split_k=1", 1),
    "wgmma from registers": ("sm_90a", "copy_a=padded,copy_b=tensor,split_k=1", 0),
    "mma.sync": ("sm_80", "copy_a=padded,copy_b=padded,split_k=1", 0),
}
each_method = pytest.mark.parametrize("method", METHODS)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def kernels_of(op, *shapes, arch="sm_90a", **attrs):
    """With one multiprocessor, a small product is worth cutting."""
    graph = kb.Graph()
    inputs = [graph.input(kb.TensorSpec("float32", shape)) for shape in shapes]
    graph.output(graph.call(op, *inputs, **attrs)[0])
    text = graph.mlir()
    text = text[text.index("func.func") : text.rindex("}")]
    module = f'module attributes {{kb.target = "{arch}", kb.sms = 1}} {{ {text} }}'
    passes = ["expand-ops", "find-contractions", "simplify-index", "fuse", "pack-factors"]
    command = [KB_OPT, *(f"--kb-{name}" for name in passes)]
    text = subprocess.run(command, input=module, capture_output=True, text=True, check=True).stdout
    assert "kb.pieces" in text
    return text.replace(f'kb.sms = 1 : i64, kb.target = "{arch}"', "")


@cache
def product(method, depth):
    """A batch repeats it, so that its launches are worth their while."""
    arch, config, fewer = METHODS[method]
    k, batch = depth - fewer, 1024 // depth
    graph = kb.Graph.parse(kernels_of("aten.bmm", (batch, M, k), (batch, k, N), arch=arch))
    program = graph.compile(DEVICE, db="none", config=config)
    return lambda a, b: program(*(np.float32([x] * batch) for x in (a[:, :k], b[:k])))[0][-1]


def plain_sum(a, b):
    """One FMA in f32 for each term, in order."""
    total = np.zeros((a.shape[0], b.shape[1]), np.float32)
    for column, row in zip(a.T.astype(np.float64), b.astype(np.float64), strict=True):
        total = (total + np.outer(column, row)).astype(np.float32)
    return total


def inputs_of(kind, k):
    rng = np.random.default_rng(k)
    a, b = rng.standard_normal((M, k)), rng.standard_normal((k, N))
    if kind == "uniform":
        a, b = rng.random((M, k)), rng.random((k, N))
    elif kind == "cancelling":
        a[:, k // 2 :], b[k // 2 :] = -a[:, : k // 2] * (1 + 1e-4), b[: k // 2]
    elif kind == "ranged":
        a, b = a * 2.0 ** rng.integers(-12, 12, a.shape), b * 2.0 ** rng.integers(-12, 12, b.shape)
    elif kind == "tiny":
        a, b = (abs(a) + 1) * 2.0**-126, b * 2.0**100
    elif kind == "huge":
        a, b = rng.uniform(-1, 1, a.shape) * np.finfo(np.float32).max, b * 2.0**-10
    a[:, k // 2 - 1] = a[:, -1] = 0
    return np.float32(a), np.float32(b)


def error_of(got, a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.sqrt(np.mean(((got - a @ b) / (abs(a) @ abs(b))) ** 2))


@each_method
@pytest.mark.parametrize(
    ("kind", "k"),
    [(kind, 128) for kind in ("uniform", "normal", "cancelling", "ranged", "tiny", "huge")]
    + [("uniform", 1024)],
)
def test_the_error_is_no_greater_than_a_plain_sum_has(method, k, kind):
    a, b = inputs_of(kind, k)
    assert error_of(product(method, k)(a, b), a, b) <= error_of(plain_sum(a, b), a, b)


def test_a_long_sum_on_the_tensor_cores_would_be_worse():
    """So the test above can fail: the instruction's errors all point towards zero."""
    a, b = (x.astype(ml_dtypes.bfloat16) for x in inputs_of("uniform", 2048))
    square = kb.define(
        "op f(a: [M, K], b: [K, N]) -> c: f32[M, N] c[i, j] = sum(k: a[i, k] * b[k, j])"
    )
    got = square.with_options(config="split_k=1,warps_k=1")(a, b)
    assert error_of(got, a, b) > 2 * error_of(plain_sum(a, b), a, b)
    assert (got <= a.astype(np.float64) @ b.astype(np.float64)).all()


@each_method
def test_the_identity_keeps_every_finite_float(method):
    bits = np.random.default_rng(0).integers(0, 0x7F800000, (M, 128), dtype=np.uint32)
    bits[0, :8] = [1, 0x7FFF, 0x8000, 0x7FFFFF, 0x800001, 0x7F7F8000, 0x7F7FFFFF, 0]
    bits[1] %= 1 << 24
    x = bits.view(np.float32) * np.float32([1, -1] * 64)
    multiply = product(method, 128)
    np.testing.assert_array_equal(multiply(x, np.eye(128, N)), x[:, :N])
    np.testing.assert_array_equal(multiply(np.eye(M, 128), x.T), x.T[:M])


@each_method
def test_special_values_meet_as_in_f32(method):
    info = np.finfo(np.float32)
    sizes = [
        np.inf,
        np.nan,
        0,
        1,
        0.7,
        1 + 2**-20,
        3,
        info.max,
        3e38,
        1.8e19,
        1e-20,
        info.tiny * 1.1,
    ]
    values = np.resize(np.float32([*sizes, *np.negative(sizes), 1e-45]), M)
    a, b = np.zeros((M, 128), np.float32), np.zeros((128, N), np.float32)
    a[:, 77] = b[77] = values
    got, want = product(method, 128)(a, b), np.outer(values, values)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    # The least subnormal counts only to within half of itself.
    usual = ~np.logical_or.outer(*[values == np.float32(1e-45)] * 2) | ~np.isfinite(want)
    np.testing.assert_allclose(got[usual], want[usual], rtol=2**-22, atol=3e-45)


@each_method
def test_nothing_overflows_sooner_than_in_f32(method):
    """The nearest bf16 of these factors are powers of two, whose products overflow."""
    below = np.float32(1 - 2**-12)
    a, b = np.zeros((M, 128), np.float32), np.zeros((128, N), np.float32)
    a[:, 5], b[5] = below * 2.0**64, below * 2.0**64
    a[1, 100], b[100, ::2] = -a[1, 5] * 2.0**10, b[5, ::2] * 2.0**-10
    a[2, 5], a[2, 6:70], b[6:70] = 0, below * 2.0**121, 2 * below
    want = plain_sum(a, b)
    assert np.isfinite(want).all()
    np.testing.assert_allclose(product(method, 128)(a, b), want, rtol=2**-22)


def test_the_products_of_a_gated_layer_stay_apart():
    """A sum that is not finite is added again from one product's terms."""
    graph = kb.Graph()
    x, *weights = (graph.input(kb.TensorSpec("float32", (2048, 2048))) for _ in range(3))
    gate, up = (graph.call("aten.mm", x, each)[0] for each in weights)
    graph.output(graph.call("aten.mul", gate, up)[0])
    command = [KB_OPT, "--kb-pipeline=last=kernel"]
    done = subprocess.run(command, input=graph.mlir(), capture_output=True, text=True, check=True)
    assert max(each.count("kb.pieces") for each in done.stdout.split("kb.kernel")) == 1


@pytest.mark.parametrize(
    ("arch", "op", "shapes", "attrs"),
    [
        ("sm_90a", "onnx.ConvTranspose", [(2, 64, 9, 9), (64, 32, 3, 3)], {"strides": [2, 2]}),
        ("sm_80", "aten.bmm", [(2, 70, 200), (2, 200, 90)], {}),
        ("sm_90a", "onnx.Gemm", [(250, 130), (250, 75), (75,)], {"transA": 1}),
        ("sm_90a", "onnx.Conv", [(2, 30, 9, 9), (64, 30, 3, 3)], {"pads": [1, 1, 1, 1]}),
    ],
)
def test_ragged_products_and_convolutions(tmp_path, arch, op, shapes, attrs):
    path = tmp_path / "kernels.mlir"
    path.write_text(kernels_of(op, *shapes, arch=arch, **attrs))
    assert_all_passed(run_jsonl(path, "--check-only", "--arch", arch))
