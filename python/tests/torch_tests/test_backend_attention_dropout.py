"""Dropout of attention's weights: fused, and computed again from the seed for the gradients."""

import math
import os

import pytest
import torch
from backend_helpers import fresh_compiler, under_kb  # noqa: F401
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kb.torch

DEVICE = "cuda" if os.environ.get("KB_TEST_GPU") else "cpu"
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]


def attention(kernel, p, causal):
    def attend(q, k, v):
        if DEVICE == "cpu":
            # With dropout, PyTorch never chooses this one itself.
            return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, p, causal)[0]
        with sdpa_kernel(kernel):
            return functional.scaled_dot_product_attention(q, k, v, None, p, causal)

    return attend


def mask_of(compiled, q, k):
    """Equal scores and one-hot values show it, as many keys at a time as a head is wide."""
    parts = []
    for values in torch.eye(k.shape[2]).to(k).split(k.shape[3], 1):
        v = functional.pad(values, (0, k.shape[3] - values.shape[1])).expand_as(k).contiguous()
        torch.manual_seed(5)
        parts.append(compiled(*(x.detach().requires_grad_() for x in (q * 0, k, v))))
    return torch.cat(parts, 3)[..., : k.shape[2]] != 0


@pytest.mark.parametrize("kernel", KERNELS if DEVICE == "cuda" else [None])
@pytest.mark.parametrize(
    ("queries", "keys", "p", "causal", "dtype"),
    [
        (80, 80, 0.25, True, torch.bfloat16),
        (37, 50, 0.01, False, torch.float16),
        (20, 24, 0.5, False, torch.float32),
    ],
)
def test_results_and_gradients_drop_the_same_weights(kernel, queries, keys, p, causal, dtype):
    if dtype == torch.float32 and kernel not in (None, SDPBackend.EFFICIENT_ATTENTION):
        pytest.skip("PyTorch's kernel takes only 16 bits")
    q, k, v, outer = (
        torch.randn(1, 2, n, 64).to(DEVICE, dtype) for n in (queries, keys, keys, queries)
    )
    leaves = [x.requires_grad_() for x in (q, k, v)]
    compiled = under_kb(attention(kernel, p, causal))
    torch.manual_seed(5)
    with kb.torch.observe() as report:
        out = compiled(*leaves)
        assert max(x.numel() for x in out.grad_fn.saved_tensors) <= max(q.numel(), k.numel())
        got = out, *torch.autograd.grad(out, leaves, outer)

    visible = torch.ones(queries, keys, dtype=torch.bool, device=DEVICE).tril(0 if causal else keys)
    keeps = mask_of(compiled, q, k)
    draws = keeps[..., visible].double()
    assert abs(draws.mean() - (1 - p)) < 4.5 * math.sqrt(p * (1 - p) / draws.numel())

    q, k, v = leaves = [x.detach().double().requires_grad_() for x in leaves]
    weights = (q @ k.mT / 8).masked_fill(~visible, -math.inf).softmax(-1)
    exact = weights * keeps / (1 - p) @ v
    want = exact, *torch.autograd.grad(exact, leaves, outer.double())
    for mine, theirs in zip(got, want, strict=True):
        eps = torch.finfo(dtype).eps
        assert (mine - theirs).norm() < theirs.norm() * (
            8 * eps if dtype.itemsize == 4 else 0.6 * eps
        )
    if dtype.itemsize == 2:
        schedules = [[x.schedule for x in program.launches] for program in report.programs]
        assert [x.count("chain") for x in schedules] == [1, 2], schedules


def test_weights_are_dropped_independently():
    q = torch.zeros(2, 2, 64, 64, dtype=torch.float16, device=DEVICE)
    signs = mask_of(under_kb(attention(KERNELS[0], 0.5, False)), q, q).double() * 2 - 1
    # The correlation at every shift along the four axes, of which the first is none.
    correlations = torch.fft.ifftn(torch.fft.fftn(signs).abs() ** 2).real.flatten() / signs.numel()
    assert correlations[1:].abs().max() < 6 / math.sqrt(signs.numel())


@pytest.mark.parametrize("p", [0.0, 0.1])
@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
def test_no_launch_saves_the_state_of_pytorchs_generator(kernel, p):
    def attend(q):
        op = getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention")
        return op(q, q, q, *([p] if kernel == "flash" else [None, True, p]))[0]

    q = torch.randn(1, 1, 32, 16, dtype=torch.float16, device=DEVICE, requires_grad=True)
    with kb.torch.observe() as report:
        under_kb(attend)(q).backward(q)
    forward, _ = report.programs
    assert [x.schedule for x in forward.launches] == ["chain"]
