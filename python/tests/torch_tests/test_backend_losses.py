"""What a cross-entropy over a vocabulary stores."""

import pytest
import torch
from backend_helpers import fresh_compiler, under_kb  # noqa: F401
from torch import nn

import kb.torch

ROWS, CLASSES = 48, 2000


def loss(x, weights, labels):
    logits = (x @ weights.T).to(torch.promote_types(x.dtype, torch.float32))
    return nn.functional.cross_entropy(logits.view(-1, CLASSES), labels)


@pytest.mark.parametrize("trains", [False, True])
def test_no_wide_copy_of_the_logits_is_stored(trains):
    x, weights = torch.randn(2, ROWS // 2, 16).bfloat16(), torch.randn(CLASSES, 16).bfloat16()
    labels = torch.randint(CLASSES, (ROWS,)).index_fill(0, torch.tensor([3]), -100)

    def run(function, dtype):
        inputs = [each.to(dtype, copy=True).requires_grad_(trains) for each in (x, weights)]
        result = function(*inputs, labels)
        return [result, *(torch.autograd.grad(result, inputs) if trains else ())]

    with kb.torch.observe() as report:
        got = run(under_kb(loss), torch.bfloat16)
    eager, exact = run(loss, torch.bfloat16), run(loss, torch.float64)
    for mine, theirs, true in zip(got, eager, exact, strict=True):
        assert (mine - true).norm() <= 2 * (theirs - true).norm()
    for program in report.programs:
        stored = program.workspace_bytes + sum(
            torch.Size(each.spec.shape).numel() * (4 if each.spec.dtype == "float32" else 2)
            for each in program.outputs
        )
        assert stored < 4 * ROWS * CLASSES


@pytest.mark.parametrize("change", [lambda z: z.div_(0.5), lambda z: z.detach().div_(0.5)])
def test_returned_logits_may_change_before_the_backward_pass(change):
    def model(x, weights, labels):
        logits = x @ weights.T
        return nn.functional.cross_entropy(logits.view(-1, CLASSES), labels), logits

    x, weights = torch.randn(2, 3, 8, requires_grad=True), torch.randn(CLASSES, 8)
    labels = torch.randint(CLASSES, (6,))

    def gradient(function):
        result, logits = function(x, weights, labels)
        change(logits)
        return torch.autograd.grad(result, x)

    torch.testing.assert_close(gradient(under_kb(model)), gradient(model))
