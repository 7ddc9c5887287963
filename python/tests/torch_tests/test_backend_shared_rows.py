"""Reductions of the same rows that do not read each other's results."""

import pytest
import torch
from backend_helpers import check, fresh_compiler, under_kb  # noqa: F401

import kb.torch

FUNCTIONS = {
    "cosine": lambda a, b: (a * b).sum(1) / ((a * a).sum(1) * (b * b).sum(1)).sqrt(),
    "rescaled": lambda a, _: (a - a.amin(1, True)) / (a.amax(1, True) - a.amin(1, True)),
    "projected": lambda a, b: a - a.mean(1, True) - b * (a * b).mean(1, True),
    "apart": lambda a, b: (a.argmax(1), (a - b).abs().amax(1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_they_share_one_launch(name):
    (program,) = check(FUNCTIONS[name], *torch.randn(2, 37, 203).double()).programs
    assert [x.schedule for x in program.launches] == ["reduction"]


def test_each_has_its_own_live_rows():
    def both(a, b):
        return (a[: len(b)] * b).sum(1), a.amax(1)

    compiled, a = under_kb(both, dynamic=None), torch.randn(64, 96).double()
    with kb.torch.observe() as report:
        for rows in (40, 33, 63, 47):
            b = torch.randn(rows, 96).double()
            torch.testing.assert_close(compiled(a, b), both(a, b))
    assert len(report.programs) == 2
