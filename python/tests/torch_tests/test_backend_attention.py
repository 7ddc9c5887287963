"""Attention, however it is written, is one kernel, and no further from f64 than eager is."""

import math
import os
import random

import pytest
import torch
from backend_helpers import fresh_compiler, under_kb  # noqa: F401
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kb.torch

DEVICE = "cuda" if os.environ.get("KB_TEST_GPU") else "cpu"
SEED = int(os.environ.get("KB_TEST_SEED", "0"))
F16, BF16 = torch.float16, torch.bfloat16
sdpa = functional.scaled_dot_product_attention


def normal(*shape, dtype=BF16):
    return torch.randn(shape).to(DEVICE, dtype)


def heads(queries=40, keys=150, size=16, dtype=BF16, count=2, shared=2):
    return [
        normal(1, n, length, size, dtype=dtype)
        for n, length in [(count, queries), *[(shared, keys)] * 2]
    ]


def distance(got, exact):
    assert torch.equal(got.isnan(), exact.isnan())
    return float((got.double() - exact).nan_to_num().norm() / exact.nan_to_num().norm())


def assert_fused(function, *inputs, chains=1, launches=None, separate=None):
    """`separate` is the function by separate operators, where `function` is not."""
    with kb.torch.observe() as report:
        got = under_kb(function)(*inputs)
    with sdpa_kernel(SDPBackend.MATH):
        eager = (separate or function)(*inputs)
        exact = (separate or function)(
            *(x.double() if x.is_floating_point() else x for x in inputs)
        )
    # One rounding of the weights and one of the result are the least that 16 bits take.
    least = torch.finfo(got.dtype).eps * 0.45
    assert distance(got, exact) <= max(1.05 * distance(eager, exact), least)
    schedules = [launch.schedule for program in report.programs for launch in program.launches]
    assert schedules.count("chain") == chains, schedules
    assert len(schedules) == (launches or chains), schedules


def scores(q, k):
    return q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])


def distances(q, k):
    """How far each key is behind each query."""
    queries, keys = (torch.arange(x.shape[-2], device=x.device) for x in (q, k))
    return queries[:, None] - keys


def by_hand(q, k, v):
    return scores(q, k).softmax(-1) @ v


def softmax_in_f32(q, k, v):
    wide = torch.promote_types(q.dtype, torch.float32)
    return (q * 0.25 @ k.mT).softmax(-1, dtype=wide).to(q.dtype) @ v


def divided_last(q, k, v):
    x = scores(q, k)
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights @ v / weights.sum(-1, keepdim=True)


def by_einsum(q, k, v):
    weights = torch.einsum("bhqd,bhkd->bhqk", q, k).mul(0.25).softmax(3)
    return torch.einsum("bhqk,bhkd->bqhd", weights, v).flatten(2)


def softcap(q, k, v):
    return (torch.tanh(scores(q, k) / 2) * 2).softmax(-1) @ v


def alibi(q, k, v):
    slopes = 0.5 ** (torch.arange(q.shape[1], device=q.device) + 4.0)
    bias = -distances(q, k).abs() * slopes[:, None, None]
    return (scores(q, k) + bias.to(q.dtype)).softmax(-1) @ v


def window(q, k, v):
    behind = distances(q, k)
    return scores(q, k).masked_fill((behind < 0) | (behind > 20), -math.inf).softmax(-1) @ v


def sigmoid(q, k, v):
    return torch.sigmoid(scores(q, k).masked_fill(distances(q, k) < 0, -math.inf) - 2) @ v


def retention(q, k, v):
    return (scores(q, k) * (distances(q, k) >= 0)) @ v


def math_form(q, k, v):
    with sdpa_kernel(SDPBackend.MATH):
        return sdpa(q, k, v, distances(q, k) >= -3)


FORMS = [sdpa, by_hand, softmax_in_f32, divided_last, by_einsum, softcap, alibi, window]


@pytest.mark.parametrize("form", [*FORMS, sigmoid, retention, math_form])
def test_each_way_to_write_it_is_one_launch(form):
    assert_fused(form, *heads(dtype=F16 if len(form.__name__) % 2 else BF16))


def test_a_reduction_that_cannot_run_along_takes_a_sweep_of_its_own():
    def centred(q, k, v):
        x = scores(q, k)
        return (x - x.mean(-1, keepdim=True)).relu() @ v

    assert_fused(centred, *heads(), launches=3)


@pytest.mark.parametrize("seed", range(SEED, SEED + 5))
def test_seeded_shapes_and_strides(seed):
    draw = random.Random(seed).choice
    shared, size = draw([1, 2]), draw([16, 24, 40, 72, 80, 128])
    lengths = draw([1, 3, 65, 130]), draw([17, 64, 129, 200])
    inputs = heads(*lengths, size, draw([F16, BF16]), shared * draw([1, 3]), shared)
    inputs = [x.transpose(1, 2).contiguous().transpose(1, 2) if draw([0, 1]) else x for x in inputs]
    causal = draw([False, True])
    assert_fused(lambda *x: sdpa(*x, is_causal=causal, enable_gqa=True), *inputs)


@pytest.mark.parametrize("gain", [30.0, 1e5])
def test_huge_scores(gain):
    q, k, v = heads()
    assert_fused(sdpa, q * gain, k * gain, v)


@pytest.mark.parametrize("kind", ["bool", "infinite", "lowest"])
def test_masks_of_data_with_holes_and_blind_rows(kind):
    mask = torch.rand(1, 1, 40, 300, device=DEVICE) < 0.7
    mask[..., :20, :] = True
    mask[..., 140:] = False
    mask[..., 3, :], mask[..., 5, :135] = False, False
    if kind != "bool":
        hidden = -math.inf if kind == "infinite" else torch.finfo(BF16).min
        mask = torch.where(mask, 0, hidden).to(BF16)
    assert_fused(sdpa, *heads(keys=300, count=4, shared=4), mask, launches=2)


def test_a_blind_row_of_a_plain_softmax_is_nan():
    def masked(q, k, v, mask):
        return scores(q, k).masked_fill(mask, -math.inf).softmax(-1) @ v

    mask = torch.rand(40, 100, device=DEVICE) < 0.3
    mask[7] = True
    assert_fused(masked, *heads(keys=100), mask)


def test_tiles_that_a_mask_hides_are_not_read():
    q, k, v = heads(keys=600)
    lengths = torch.tensor([90], device=DEVICE)

    def padded(q, k, v, lengths):
        return sdpa(q, k, v, torch.arange(600, device=q.device) < lengths[:, None, None, None])

    want = padded(q, k, v, lengths)
    v[:, :, 256:] = math.nan
    torch.testing.assert_close(under_kb(padded)(q, k, v, lengths), want, atol=0.02, rtol=0.02)


def test_keys_from_pages():
    def paged(q, keys, values, table):
        k, v = (x[table].flatten(1, 2).transpose(1, 2) for x in (keys, values))
        return sdpa(q, k, v, enable_gqa=True)

    table = torch.randperm(24, device=DEVICE)[:20].view(2, 10)
    assert_fused(paged, normal(2, 4, 1, 32), normal(24, 16, 2, 32), normal(24, 16, 2, 32), table)


def test_weights_that_are_returned_are_stored():
    def both(q, k, v):
        weights = scores(q, k).softmax(-1)
        return torch.cat([weights @ v, weights], -1)

    inputs = heads()
    torch.testing.assert_close(under_kb(both)(*inputs), both(*inputs), atol=0.02, rtol=0.02)


@pytest.mark.parametrize(
    ("lengths", "size", "shared", "causal"),
    [((130, 130), 32, 1, True), ((64, 64), 64, 2, False), ((50, 77), 40, 2, False)],
)
def test_gradients(lengths, size, shared, causal):
    def attend(*x):
        return sdpa(*x, is_causal=causal, enable_gqa=True)

    def gradients(function, inputs):
        leaves = [x.detach().requires_grad_() for x in inputs[:3]]
        return torch.autograd.grad(function(*leaves), leaves, inputs[3])

    inputs = [*heads(*lengths, size, shared=shared), normal(1, 2, lengths[0], size)]
    with kb.torch.observe() as report:
        got = gradients(under_kb(attend), inputs)
    for mine, exact in zip(got, gradients(attend, [x.double() for x in inputs]), strict=True):
        assert distance(mine, exact) < 0.6 * torch.finfo(BF16).eps
    assert [[x.schedule for x in program.launches] for program in report.programs] == [
        ["chain"],
        ["reduction", "chain", "chain"],
    ]


def with_learnt_bias(q, k, v, table, places):
    """As a GPU would trace it. The CPU takes PyTorch's math form."""
    bias = table[places].permute(2, 0, 1).to(q.dtype).expand(len(q), -1, -1, -1)
    if q.dtype == torch.float64:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, bias, scale=0.3)
    op = torch.ops.aten._scaled_dot_product_efficient_attention
    return op(q, k, v, bias, True, scale=0.3)[0]


def test_a_learnt_bias_gets_its_gradient():
    leaves = [*torch.randn(3, 2, 2, 24, 16).half(), torch.randn(9, 2)]
    places, weights = torch.randint(9, (24, 24)), torch.randn(2, 2, 24, 16).half()

    def gradients(function, convert):
        inputs = [convert(x).requires_grad_() for x in leaves]
        result = function(*inputs, places.to(inputs[0].device))
        return torch.autograd.grad(result, inputs, convert(weights))

    with kb.torch.observe() as report:
        got = gradients(under_kb(with_learnt_bias), lambda x: x.to(DEVICE, copy=True))
    assert len(report.programs) == 2
    for mine, true in zip(got, gradients(with_learnt_bias, torch.Tensor.double), strict=True):
        assert (mine.cpu() - true).norm() <= 2e-3 * true.norm()


def test_a_bias_that_a_batch_shares_is_packed_along_the_keys():
    q, k, v = torch.randn(3, 8, 2, 259, 16).half()
    table, places = torch.randn(9, 2), torch.randint(9, (259, 259))
    with kb.torch.observe() as report:
        got = under_kb(with_learnt_bias)(*(x.to(DEVICE) for x in (q, k, v, table, places)))
    want = with_learnt_bias(q.double(), k.double(), v.double(), table.half(), places)
    assert (got.cpu() - want).norm() <= 1e-3 * want.norm()
    assert "2x259x264" in " ".join(x.name for x in report.programs[0].launches)
