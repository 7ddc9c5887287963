"""Pools, softmaxes and extremes that a convolution takes from its accumulators."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import kb
from helpers import assert_all_passed, kb_run, run_jsonl
from kb_bench.convolutions import Convolution

SEED = int(os.environ.get("KB_TEST_SEED", "0"))


def pooled(y, window, stride):
    return sliding_window_view(y, (window, window), (2, 3))[:, :, ::stride, ::stride]


def softmax(y):
    powers = np.exp(y - y.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


# Each has kb's call and its arguments, and NumPy's results.
ENDINGS = {
    "max": ("max_pool2d", [[2, 2]], lambda y: [pooled(y, 2, 2).max((4, 5))]),
    "mean": ("avg_pool2d", [[3, 3], [4, 4]], lambda y: [pooled(y, 3, 4).mean((4, 5))]),
    "softmax": ("_softmax", [1, False], lambda y: [softmax(y)]),
    "min": ("min.dim", [1], lambda y: [y.min(1), y.argmin(1)]),
    "logsumexp": ("logsumexp", [[1]], lambda y: [np.log(np.exp(y).sum(1))]),
    "whole": ("mean.dim", [[2, 3]], lambda y: [y.mean((2, 3))]),
}


def convolved(x, w, bias):
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("nchwrs,ocrs->nohw", windows, w, optimize=True) + bias[:, None, None]


def graph_text(ending, x, w, bias, is_transposed=False, tf32=True):
    graph = kb.Graph(tf32=tf32)
    given = [
        graph.input(kb.TensorSpec(y.dtype, y.shape, [n // y.itemsize for n in y.strides]))
        for y in (x, w, bias)
    ]
    (y,) = graph.call("aten.convolution", *given, padding=[1, 1], transposed=is_transposed)
    (y,) = graph.call("aten.relu", y)
    name, arguments, _ = ENDINGS[ending]
    for result in graph.call(f"aten.{name}", y, *arguments):
        graph.output(result)
    # Only a large product takes them by itself.
    knobs = "kb.knobs = {reduce.0 = true}" + ", kb.tf32" * tf32
    return re.sub(r"module.*", f"module attributes {{{knobs}}} {{", graph.mlir(), count=1)


def checked(folder, text, *flags):
    """A program from kb-run, since only that sets a graph's knobs."""
    (path := folder / "graph.mlir").write_text(text)
    rows = run_jsonl(path, "--max-work", 0, "--save-programs", folder / "saved", *flags)
    assert_all_passed(rows)
    return kb.Program.load(Path(rows[0]["program"]).read_bytes())


def drawn(rng, dtype, batch, channels, filters, pixels):
    """Sums of these are exact."""
    x = rng.integers(-2, 3, (batch, *pixels, channels)).astype(dtype).transpose(0, 3, 1, 2)
    w = (rng.integers(-1, 2, (filters, 3, 3, channels)) / 8).astype(dtype).transpose(0, 3, 1, 2)
    return x, w, rng.integers(-2, 3, filters).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_convolution_is_not_stored(tmp_path, ending, dtype):
    rng = np.random.default_rng([SEED, *ending.encode()])
    pixels = (130, 131) if ending == "whole" else rng.integers(9, 24, 2)
    arrays = drawn(rng, dtype, 2, 16 if ending == "whole" else 32, rng.choice([10, 24, 72]), pixels)
    program = checked(tmp_path, graph_text(ending, *arrays))
    (product,) = (x for x in program.launches if x.schedule == "contraction")
    assert product is program.launches[-1]
    y = np.maximum(convolved(*(x.astype(np.float64) for x in arrays)), 0)
    for got, want in zip(program(*arrays), ENDINGS[ending][2](y), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-7)
    flags = "--max-configs", 4, "--seed", SEED, "--max-work", 0
    assert_all_passed(run_jsonl(tmp_path / "graph.mlir", *flags))


@pytest.mark.parametrize(("channels", "filters"), [(3, 24), (3, 72), (8, 128)])
@pytest.mark.parametrize("ending", ["max", "mean", "softmax", "min"])
def test_exact_f32_is_not_stored(tmp_path, ending, channels, filters):
    rng = np.random.default_rng([SEED, *ending.encode()])
    arrays = drawn(rng, np.float32, 2, channels, filters, rng.integers(9, 24, 2))
    program = checked(tmp_path, graph_text(ending, *arrays, tf32=False))
    assert program.launches[-1].schedule == "contraction"
    y = np.maximum(convolved(*(x.astype(np.float64) for x in arrays)), 0)
    for got, want in zip(program(*arrays), ENDINGS[ending][2](y), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)
    flags = "--max-configs", 6, "--seed", SEED, "--max-work", 0
    assert_all_passed(run_jsonl(tmp_path / "graph.mlir", *flags))


@pytest.mark.parametrize("ending", ["max", "softmax", "min"])
def test_pieces_of_f32_are_not_stored(tmp_path, ending):
    x, w, bias = drawn(np.random.default_rng(SEED), np.float32, 1, 32, 128, (80, 84))
    # The first piece of the largest float rounds up to an infinity.
    x[0, 3, 7, 9], x[0, 5, 40, 41] = np.finfo(np.float32).max, -np.inf
    program = checked(tmp_path, graph_text(ending, x, w, bias, tf32=False))
    assert "kb.pieces" in kb_run(tmp_path / "graph.mlir", "--emit", "kernel").stdout
    assert program.launches[-1].schedule == "contraction"
    with np.errstate(invalid="ignore"):
        y = np.maximum(convolved(*(each.astype(np.float64) for each in (x, w, bias))), 0)
        wanted = ENDINGS[ending][2](y)
    for got, want in zip(program(x, w, bias), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=4e-6)


@pytest.mark.parametrize(("channels", "is_taken"), [(8, True), (64, False)])
def test_only_a_shallow_exact_convolution_takes_a_wide_pool(tmp_path, channels, is_taken):
    each = Convolution("f32", 32, channels, 128, (128, 128), (3, 3), (1, 1), (0, 0), (1, 1))
    text = each.pooled("wide", "avg", 4).replace("allow_tf32 = 1", "allow_tf32 = 0")
    (path := tmp_path / "graph.mlir").write_text(text)
    assert ("kb.short" in kb_run(path, "--emit", "kernel").stdout) == is_taken


@pytest.mark.parametrize(("batch", "is_taken"), [(32, True), (2, False)])
def test_a_large_convolution_takes_a_wide_pool_by_default(tmp_path, batch, is_taken):
    each = Convolution("f32", batch, 8, 128, (128, 128), (3, 3), (1, 1), (0, 0), (1, 1))
    (path := tmp_path / "graph.mlir").write_text(each.pooled("wide", "avg", 4))
    assert ("kb.short" in kb_run(path, "--emit", "kernel").stdout) == is_taken


@pytest.mark.parametrize(("classes", "is_taken"), [(16, True), (96, False)])
def test_an_exact_matrix_product_takes_only_short_rows(tmp_path, classes, is_taken):
    graph = kb.Graph()
    x, w = (graph.input(kb.TensorSpec("float32", s)) for s in ((600000, 64), (64, classes)))
    graph.output(*graph.call("aten._softmax", *graph.call("aten.mm", x, w), 1, False))
    (path := tmp_path / "graph.mlir").write_text(graph.mlir())
    assert ("kb.short" in kb_run(path, "--emit", "kernel").stdout) == is_taken


@pytest.mark.parametrize("loader", ["all", "warp"])
def test_a_block_pools_several_tiles_of_a_transposed_convolution(tmp_path, loader):
    x, w, bias = drawn(np.random.default_rng(SEED), np.float16, 3, 16, 16, (112, 120))
    # Its terms do not exist at the border.
    w[3, 5, 0, 0] = np.inf
    text = graph_text("max", x, w, bias, is_transposed=True).replace(
        "{reduce", "{pack.0 = true, reduce"
    )
    config = f"tile_m=64,tile_n=32,resident=1,copy_a=tensor,copy_b=tensor,loader={loader}"
    program = checked(tmp_path, text, "--config", config)
    assert program.launches[-1].blocks == 132
    y = np.zeros((3, 16, 114, 122))
    with np.errstate(invalid="ignore"):
        for r, s in np.ndindex(3, 3):
            y[:, :, r : r + 112, s : s + 120] += np.einsum(
                "nchw,co->nohw", x.astype(float), w[..., r, s].astype(float)
            )
    y = np.maximum(y[:, :, 1:-1, 1:-1] + bias[:, None, None], 0)
    np.testing.assert_array_equal(program(x, w, bias)[0], pooled(y, 2, 2).max((4, 5)))
