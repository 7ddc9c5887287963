"""Long rows, rows that lie across memory, and shifted scans, against eager mode."""

import math

import pytest
import torch
from backend_helpers import check, check_training, fresh_compiler, under_kb  # noqa: F401
from torch import nn
from torch.nn import functional


@pytest.mark.parametrize(("length", "dim"), [(1 << 16, 1), (50257, 1), (33001, 0)])
def test_a_softmax_of_long_rows(length, dim):
    x = torch.randn(5, length) * 4
    x[0, -1] = 90
    x[1, : length // 2] = -math.inf
    x[2] = -math.inf
    x[3, 7] = math.inf
    x = x.movedim(1, dim).contiguous()

    def both(y):
        return y.softmax(dim), y.log_softmax(dim)

    for got, want in zip(under_kb(both)(x), both(x.double()), strict=True):
        torch.testing.assert_close(got.double(), want, rtol=2e-5, atol=1e-30, equal_nan=True)


def after_zeros(x, dim, count=1):
    return torch.cat([torch.zeros_like(x.narrow(dim, 0, count)), x], dim)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: after_zeros(x.cumsum(1), 1)[:, :-1].contiguous(), torch.float32),
        (lambda x: after_zeros(x[:, :-1].cumsum(1), 1), torch.float16),
        (lambda x: after_zeros(x.cumsum(0), 0, 2), torch.int32),
        (lambda x: functional.pad(x.sign().cumprod(1), (1, -1), value=5), torch.float32),
    ],
)
def test_an_exclusive_scan_is_one_launch(function, dtype):
    report = check(function, torch.randint(1, 3, (6, 300)).to(dtype))
    assert [x.schedule for x in report.programs[0].launches] == ["scan"]


def test_reductions_of_an_image_with_channels_last():
    def reductions(x):
        return (
            functional.max_pool2d(x, 3, 2, 1, return_indices=True),
            functional.group_norm(x, 3),
            functional.instance_norm(x),
            x.flatten(1).max(1),
            x.softmax(2),
            x.var((1, 2, 3)),
        )

    x = torch.randint(-9, 9, (2, 12, 9, 7)).float().contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(under_kb(reductions)(x), reductions(x))


def test_blocks_share_the_long_columns_of_a_batch_norm():
    x = torch.randn(4, 16, 32, 32).contiguous(memory_format=torch.channels_last)
    for program in check_training(nn.BatchNorm2d(16), x).programs:
        configs = [x.config for x in program.launches if x.schedule == "reduction"]
        assert {config.endswith("split=1") for config in configs} == {False}
