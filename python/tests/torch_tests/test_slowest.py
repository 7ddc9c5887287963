"""`kb.torch.slowest`."""

import pytest
import torch
from backend_helpers import fresh_compiler  # noqa: F401

import kb
import kb.torch


def test_the_worst_kernel_comes_first_with_its_cause():
    def function(x, y):
        return x / torch.tensor(2.0).sqrt(), y[:, 0].sin()

    kernels = kb.torch.slowest(function, torch.empty(64), torch.empty(1 << 20, 16), count=1)
    assert len(kernels) == 1
    assert any("sin" in name for name in kernels[0].operators)
    assert kernels[0].excess_us > 0
    assert "uncoalesced" in str(kernels[0])


def test_the_backward_pass_counts():
    kernels = kb.torch.slowest(torch.nn.LayerNorm(64), torch.empty(32, 64))
    names = {name.partition("#")[0] for kernel in kernels for name in kernel.operators}
    assert {"aten.native_layer_norm", "aten.native_layer_norm_backward"} <= names


def test_a_count_must_be_positive():
    with pytest.raises(kb.InvalidError, match="count is 0"):
        kb.torch.slowest(torch.sin, torch.empty(4), count=0)
