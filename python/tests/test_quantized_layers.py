"""Epilogues that read two sums of quantised weights: a gated pair, and a rotary embedding."""

import json

import ml_dtypes
import numpy as np
import pytest

from helpers import assert_all_passed, case, run_jsonl, tensor

BF16 = ml_dtypes.bfloat16
SOURCE = """
op linear(x: T[M, 2 * H], q: u8[N, H], s: T[N, H / 16]) -> y: f32[M, N]
  code[n < N, k < 2 * H] = i32(q[n, k / 2] >> 4 * (k % 2) & 15)
  y[m, n] = sum(k: x[m, k] * T((code[n, k] - 8) * s[n, k / 32]))

op gated(x: [M, K], q: [N, H], s: [N, G], r: [N, H], t: [N, G], bias: [N]) -> y: f32[M, N]
  gate = linear(x, q, s)
  up = linear(x, r, t)
  y[m, n] = relu(gate[m, n] + bias[n]) * up[m, n]

op rotated(x: [M, K], q: [N, H], s: [N, G], by: [2 * D]) -> y: f32[M, N / D / 2, 2 * D]
  p = linear(x, q, s)
  y[m, h, d] = p[m, 2 * D * h + d] + by[d] * p[m, 2 * D * h + (d + D) % (2 * D)]
"""
SIZES = [(1, 72, 256), (3, 200, 352), (24, 264, 512)]
# mma.sync, wgmma, and each way to split k.
PINS = ["split_k=1,warps_k=1", "copy_b=tensor", "warps_k=2", "split_k=2"]


def weights(rng, n, k):
    """Small integers and powers of two keep every sum exact."""
    codes, scales = rng.integers(0, 16, (n, k)), 2.0 ** rng.integers(-1, 1, (n, k // 32))
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).astype(np.uint8)
    return packed, scales.astype(BF16), (codes - 8) * scales.repeat(32, 1)


def gated(rng, m, n, k):
    x, bias = rng.integers(-1, 2, (m, k)), rng.integers(-9, 9, n)
    (q, s, gate), (r, t, up) = weights(rng, n, k), weights(rng, n, k)
    inputs = {"x": x.astype(BF16), "q": q, "s": s, "r": r, "t": t, "bias": np.float32(bias)}
    return inputs, np.maximum(x @ gate.T + bias, 0) * (x @ up.T)


def rotated(rng, m, n, k):
    x, by, (q, s, wide) = rng.integers(-1, 2, (m, k)), rng.integers(-3, 4, 8), weights(rng, n, k)
    heads = (x @ wide.T).reshape(m, -1, 8)
    inputs = {"x": x.astype(BF16), "q": q, "s": s, "by": np.float32(by)}
    return inputs, heads + by * np.roll(heads, 4, -1)


def rows_of(folder, layer, sizes, *flags):
    rng, cases = np.random.default_rng(0), []
    for each in sizes:
        inputs, want = layer(rng, *each)
        exact = tensor(np.float32(want), tolerance=0, relTolerance=0)
        cases.append(case("x".join(map(str, each)), inputs, {"y": exact}))
    (folder / "layers.kb").write_text(SOURCE)
    (path := folder / "cases.json").write_text(json.dumps({"op": layer.__name__, "cases": cases}))
    return run_jsonl(path, "--define", folder / "layers.kb", *flags)


@pytest.mark.parametrize("layer", [gated, rotated])
@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_one_launch_is_exact(tmp_path, layer, arch):
    rows = rows_of(tmp_path, layer, SIZES, "--arch", arch, "--max-configs", 6)
    assert_all_passed(rows)
    assert [row["launches"] for row in rows] == [1] * len(SIZES)


@pytest.mark.parametrize("layer", [gated, rotated])
@pytest.mark.parametrize("pins", PINS)
def test_each_way_to_multiply(tmp_path, layer, pins):
    assert_all_passed(rows_of(tmp_path, layer, SIZES[-1:], "--config", pins))
