"""What a forward pass saves for the backward pass, and where that lies."""

from contextlib import nullcontext

import pytest
import torch
from backend_helpers import check_training, fresh_compiler, under_kb  # noqa: F401
from torch import nn
from torch.autograd.graph import saved_tensors_hooks

import kb.torch


class Layers(nn.Module):
    def __init__(self, activation=torch.tanh):
        super().__init__()
        self.activation = activation
        self.layers = nn.ModuleList(nn.Linear(*x) for x in [(7, 13), (13, 9), (9, 11), (11, 5)])

    def forward(self, x):
        for layer in self.layers:
            x = self.activation(layer(x))
        return x


def storage_of(x):
    return x.untyped_storage().data_ptr()


def own_saved(result, model, x):
    known = set(map(storage_of, [result, x, *model.parameters()]))
    return [y for y in result.grad_fn.saved_tensors if storage_of(y) not in known]


@pytest.mark.parametrize("is_hooked", [False, True])
def test_saved_tensors_share_memory_unless_a_hook_may_free_them(is_hooked):
    model, x = Layers(), torch.randn(6, 7)
    compiled = under_kb(model)
    compiled(x)
    with saved_tensors_hooks(torch.detach, torch.detach) if is_hooked else nullcontext():
        result = compiled(x)
    saved = own_saved(result, model, x)
    assert len(saved) >= 3
    assert len(set(map(storage_of, saved))) == (len(saved) if is_hooked else 1)
    assert result.untyped_storage().nbytes() == result.nbytes
    # A later call leaves them alone.
    compiled(x * 2)
    weights = list(model.parameters())
    got, want = (torch.autograd.grad(y.sum(), weights) for y in (result, model(x)))
    torch.testing.assert_close(got, want)


def test_a_position_in_a_saved_tensor_counts_from_its_own_start():
    def shifted(y):
        y = y.tanh()
        return y * y.as_strided(y.shape, (1, 1), 2)

    model, x = Layers(shifted), torch.randn(6, 7)
    check_training(model, x, strict=False)
    result = under_kb(model, strict=False)(x)
    saved = own_saved(result, model, x)
    assert len(set(map(storage_of, saved))) == len(saved) > 1


def test_no_view_of_a_weight_is_saved():
    model, x = Layers(), torch.randn(6, 7)
    check_training(model, x)
    result = under_kb(model)(x)
    saved = {(storage_of(y), y.stride()) for y in result.grad_fn.saved_tensors}
    for layer in model.layers[1:]:
        assert (storage_of(layer.weight), layer.weight.stride()) in saved


def test_a_norm_saves_its_input_before_the_widening():
    def normed(x, w):
        y = x @ w
        return nn.functional.layer_norm(y.float(), y.shape[-1:]).pow(3).sum()

    x, w = (torch.randn(n, 32).bfloat16().requires_grad_() for n in (24, 32))
    with kb.torch.observe() as report:
        got = torch.autograd.grad(under_kb(normed)(x, w), [x, w])
    large = [y.spec.dtype for y in report.programs[0].outputs if y.spec.shape == (24, 32)]
    assert sorted(large) == ["bfloat16", "float32"]
    torch.testing.assert_close(got, torch.autograd.grad(normed(x, w), [x, w]), rtol=2e-2, atol=0.1)
