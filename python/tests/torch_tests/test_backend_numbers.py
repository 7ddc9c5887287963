"""A Python number that keeps changing compiles once more, and then no more."""

import pytest
import torch
from backend_helpers import assert_alike, fresh_compiler, under_kb  # noqa: F401
from torch import optim

import kb.torch


@pytest.mark.parametrize(
    ("kind", "options"),
    [(optim.AdamW, {"foreach": True}), (optim.SGD, {"momentum": 0.9, "foreach": False})],
)
def test_a_learning_rate_may_be_a_float(kind, options):
    mine, theirs = ([torch.nn.Parameter(torch.arange(6.0).cos())] for _ in range(2))
    optimisers = [kind(x, **options) for x in (mine, theirs)]
    steps = [torch.compile(optimisers[0].step, backend="kb"), optimisers[1].step]
    with kb.torch.observe() as report:
        for rate in (0.1, 0.2, 0.05, 0.3):
            for (weight,), optimiser, step in zip((mine, theirs), optimisers, steps, strict=True):
                weight.grad, optimiser.param_groups[0]["lr"] = torch.arange(6.0).sin(), rate
                step()
    torch.testing.assert_close(mine, theirs, rtol=1e-4, atol=1e-5)
    assert len(report.programs) == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_float_stays_an_argument(dtype):
    def function(x, y, z):
        scaled = x.add(y, alpha=z), x.sub(y, alpha=-z), x.addcmul(y, y, value=z), z - x
        return *scaled, x.addcdiv(x, y, value=z), x.lerp(y, z), x.clamp(-z, z), z**x

    compiled = under_kb(function, dynamic=True)
    x, y = torch.randn(3, 4, dtype=dtype), torch.rand(4, 3, dtype=dtype).T + 1
    with kb.torch.observe() as report:
        for z in (0.25, 0.75):
            exact = function(x.double(), y.double(), z)
            assert_alike(compiled(x, y, z), [result.to(dtype) for result in exact])
    assert len(report.programs) == 1
