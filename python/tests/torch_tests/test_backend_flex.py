"""`flex_attention`, against attention by its definition in f64."""

import math
import os

import pytest
import torch
from backend_helpers import fresh_compiler, under_kb  # noqa: F401
from torch.nn.attention import flex_attention as flex
from torch.utils.checkpoint import checkpoint

import kb.torch

DEVICE = "cuda" if os.environ.get("KB_TEST_GPU") else "cpu"
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64


@pytest.fixture(autouse=True)
def gradients_on_cpu(monkeypatch):
    """PyTorch refuses them because Inductor has no kernel for them."""
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)


def normal(*shape, dtype=F32):
    return torch.randn(shape).to(DEVICE, dtype)


def heads(dtype=F32, queries=20, keys=37, count=2, shared=2, batch=1):
    sizes = [(count, queries), (shared, keys), (shared, keys)]
    return [normal(batch, length, n, 16, dtype=dtype).transpose(1, 2) for n, length in sizes]


def block_mask(mod, q, k, batch=None, count=None, block=16):
    return flex.create_block_mask(mod, batch, count, q.shape[2], k.shape[2], DEVICE, block)


def defined(q, k, v, score_mod=None, mask_mod=None, scale=0.25):
    """The mods get indices that broadcast. Returns the output and the log-sum-exp."""
    q, k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (q, k, v))
    scores = q @ k.mT * scale
    at = torch.meshgrid(*(torch.arange(n, device=DEVICE) for n in scores.shape), indexing="ij")
    scores = score_mod(scores, *at) if score_mod else scores
    scores = scores.masked_fill(~mask_mod(*at), -math.inf) if mask_mod else scores
    is_masked = scores.isneginf().all(-1, keepdim=True)
    scores = scores.masked_fill(is_masked, 0)
    weights = scores.softmax(-1).masked_fill(is_masked, 0)
    return weights @ v, scores.logsumexp(-1).masked_fill(is_masked[..., 0], -math.inf)


def assert_near(got, exact, roundings=0.6):
    limit = {F32: 3e-6, F64: 1e-13}.get(got.dtype, roundings * torch.finfo(got.dtype).eps)
    assert got.shape == exact.shape
    assert torch.equal(got.isneginf(), exact.isneginf())
    got, exact = (x.double().masked_fill(x.isneginf(), 0) for x in (got, exact))
    assert (got - exact).norm() <= limit * exact.norm()


def assert_fused(report, chains, scores):
    """Each program has its number of `chains`, and no room for the scores in 16 bits."""
    for program, count in zip(report.programs, chains, strict=True):
        schedules = [launch.schedule for launch in program.launches]
        assert (schedules.count("chain"), schedules.count("contraction")) == (count, 0), schedules
        assert program.workspace_bytes < 2 * scores


def causal(b, h, i, j):
    return i >= j


def window(b, h, i, j):
    return (i >= j) & (i - j < 9)


def softcap(score, b, h, i, j):
    return torch.tanh(score / 2) * 2


def common_mods(name, length):
    slopes = 0.5 ** torch.arange(3.0, 7.0, device=DEVICE)
    documents = (torch.arange(length, device=DEVICE) * 1.0).sqrt().long() // 3
    return {
        "plain": (None, None),
        "causal": (None, causal),
        "causal_by_score": (lambda s, b, h, i, j: torch.where(i >= j, s, -math.inf), None),
        "window": (None, window),
        "alibi": (lambda s, b, h, i, j: s + slopes[h] * (j - i), causal),
        "softcap": (softcap, None),
        "documents": (None, lambda b, h, i, j: (documents[i] == documents[j]) & (i >= j)),
    }[name]


MODS = ["plain", "causal", "causal_by_score", "window", "alibi", "softcap", "documents"]


@pytest.mark.parametrize("name", MODS)
def test_common_mods_are_one_chain(name):
    q, k, v = heads(F16 if len(name) % 2 else BF16, 150, 150, shared=1)
    score_mod, mask_mod = common_mods(name, 150)
    mask = mask_mod and block_mask(mask_mod, q, k, block=64)
    with kb.torch.observe() as report:
        got = under_kb(flex.flex_attention)(q, k, v, score_mod, mask, enable_gqa=True)
    assert_fused(report, [1], scores=2 * 150 * 150)
    assert_near(got, defined(q, k, v, score_mod, mask_mod)[0])
    assert got.stride()[1:] == q.stride()[1:]


@pytest.mark.parametrize("backend", ["AUTO", "FLASH"])
def test_log_sum_exp_and_fully_masked_rows(backend):
    def mask_mod(b, h, i, j):
        return (i - 3 * h > j) & (j >= b)

    def attend(*x):
        options = {"return_aux": flex.AuxRequest(lse=True), "kernel_options": {"BACKEND": backend}}
        return flex.flex_attention(*x, block_mask=mask, scale=40.0, **options)

    q, k, v = heads(F64, batch=2)
    mask = block_mask(mask_mod, q, k, 2, 2, (8, 16))
    got, aux = under_kb(attend)(q, k, v)
    want, logs = defined(q, k, v, None, mask_mod, 40.0)
    assert_near(got, want)
    assert_near(aux.lse, logs)


@pytest.mark.skipif(DEVICE == "cpu", reason="PyTorch gives the maxima only on a GPU")
def test_maxima():
    q, k, v = heads(BF16)
    _, aux = under_kb(flex.flex_attention)(q, k, v, return_aux=flex.AuxRequest(max_scores=True))
    assert_near(aux.max_scores, (q.double() @ k.double().mT).amax(-1) / 4)


def test_block_lists_overrule_mask_mod_and_are_read_at_each_call():
    def lists(*values):
        return torch.tensor(values, dtype=torch.int32, device=DEVICE)[None, None]

    q, k, v = heads()
    partial, full = (lists(1, 2), lists([0, 1, 2], [2, 1, 0])), lists([2, 0, 0], [0, 0, 0])
    compiled = under_kb(flex.flex_attention)
    # In a table, 0 is a hidden block, 1 a partial one and 2 a full one.
    for counts, table in [((1, 0), [[1, 0, 2], [0, 1, 1]]), ((0, 1), [[1, 0, 0], [2, 1, 1]])]:
        mask = flex.BlockMask.from_kv_blocks(*partial, lists(*counts), full, 16, causal, (20, 37))
        kinds = lists(*table)[0, 0]

        def meant(b, h, i, j, kinds=kinds):
            return kinds[i // 16, j // 16] + (i >= j) >= 2

        assert_near(compiled(q, k, v, block_mask=mask), defined(q, k, v, None, meant)[0])


def test_constants_of_a_mod_are_not_rounded_to_16_bits():
    def score_mod(score, b, h, i, j):
        return torch.where(j == 0, 1001.3, score + 1000)

    q, k, v = heads(BF16)
    assert_near(under_kb(flex.flex_attention)(q, k, v, score_mod), defined(q, k, v, score_mod)[0])


def test_sizes_that_change():
    def attend(q, k, v):
        return flex.flex_attention(q, k, v, lambda s, b, h, i, j: s + (j - i) / k.shape[2])

    compiled = under_kb(attend, dynamic=True)
    for keys in (9, 21):
        q, k, v = heads(keys=keys)
        want = defined(q, k, v, lambda s, b, h, i, j, keys=keys: s + (j - i).double() / keys)
        assert_near(compiled(q, k, v), want[0])


def test_an_operator_that_kb_lacks_stays_in_pytorch_alone():
    def score_mod(score, *_):
        return (score.abs() + 1).lgamma()

    q, k, v = heads()
    with kb.torch.observe() as report, pytest.warns(kb.torch.FallbackWarning):
        got = under_kb(flex.flex_attention, strict=False)(q, k, v, score_mod)
    assert list(report.left) == ["aten.lgamma"]
    assert_near(got, defined(q, k, v, score_mod)[0])


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_boolean_mask_of_sdpa_hides_as_a_mask_mod_does(checkpointed):
    """On a Hopper GPU PyTorch picks cuDNN, whose own mask leaves a fully masked row visible."""

    def attend(*x):
        return torch.nn.functional.scaled_dot_product_attention(*x, attn_mask=mask)

    def outer(*x):
        return [checkpoint(attend, *x, use_reentrant=False) if checkpointed else attend(*x)]

    mask = torch.ones(20, 40, dtype=torch.bool, device=DEVICE).tril(-3)
    inputs = heads(BF16, keys=40)
    check_gradients(outer, lambda *x: defined(*x, None, lambda b, h, i, j: mask[i, j])[:1], inputs)


def check_gradients(attend, exact, inputs):
    def gradients(function, tensors):
        leaves = [x.detach().requires_grad_() for x in tensors]
        results = function(*leaves)
        weights = [torch.arange(x.numel()).view(x.shape).cos().bfloat16().to(x) for x in results]
        return torch.autograd.grad(results, leaves, weights)

    with kb.torch.observe() as report:
        got = gradients(under_kb(attend), inputs)
    for mine, theirs in zip(got, gradients(exact, [x.double() for x in inputs]), strict=True):
        assert_near(mine, theirs, roundings=1)
    return report


@pytest.mark.parametrize(("dtype", "shared"), [(BF16, 2), (F16, 1), (F64, 1)])
def test_gradients(dtype, shared):
    def mask_mod(b, h, i, j):
        return i > j + 1

    def attend(*x):
        request = flex.AuxRequest(lse=True)
        output, aux = flex.flex_attention(*x, softcap, mask, enable_gqa=True, return_aux=request)
        return [output, aux.lse] if dtype != F64 else [output]

    inputs = heads(dtype, 70, 90, shared=shared)
    mask = block_mask(mask_mod, *inputs[:2])
    count = 1 if dtype == F64 else 2
    report = check_gradients(attend, lambda *x: defined(*x, softcap, mask_mod)[:count], inputs)
    if dtype != F64:
        assert_fused(report, [1, 2], scores=2 * 70 * 90)


def test_gradients_of_captured_tensors_and_of_keys_that_a_batch_shares():
    def mod_of(slopes, bias, gain):
        return lambda s, b, h, i, j: (
            s * gain + slopes[h] * (j - i) / 8 + bias[h, i - j] * bias[0, j]
        )

    def attend(q, k, v, *captured):
        return [flex.flex_attention(q, k, v, mod_of(*captured), mask)]

    q, k, v = heads(F64, batch=2, queries=12, keys=10)
    mask = block_mask(causal, q, k, batch=2)
    inputs = [q, k[:1], v[:1], *(normal(*shape, dtype=F64) for shape in [(2,), (2, 12), ()])]
    check_gradients(attend, lambda *x: defined(*x[:3], mod_of(*x[3:]), causal)[:1], inputs)
