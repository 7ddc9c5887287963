"""A backward pass that runs in segments, and frees saved tensors on its way."""

import copy

import pytest
import torch
from backend_helpers import fresh_compiler, under_kb  # noqa: F401
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import kb.torch
from kb.torch import _segments, _slabs


class Network(nn.Module):
    """The table's gradient begins in the first segment and ends in the last."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 32)
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(6))

    def forward(self, ids):
        x = self.table(ids)
        for layer in self.layers:
            x = x + layer(x).tanh() * torch.tensor([0.5, 2.0]).repeat(16)
        return nn.functional.cross_entropy(x @ self.table.weight.T, ids)


@pytest.fixture
def launches(monkeypatch):
    """For each launch of a program: how many slabs of saved tensors were alive."""
    counts, slabs = [], []
    allocate, launch = _slabs.Slabs.allocate, kb.Program.launch

    def watched(self):
        made = allocate(self)
        slabs.extend(StorageWeakRef(x.untyped_storage()) for x in made)
        return made

    def counted(*args):
        counts.append(sum(not x.expired() for x in slabs))
        launch(*args)

    monkeypatch.setattr(_slabs, "_SLAB_BYTES", 1)
    monkeypatch.setattr(_slabs.Slabs, "allocate", watched)
    monkeypatch.setattr(kb.Program, "launch", counted)
    return counts


@pytest.mark.parametrize("keeps_graph", [False, True])
def test_segments_give_eagers_gradients_and_free_what_they_used(monkeypatch, launches, keeps_graph):
    monkeypatch.setattr(_segments, "LEAST_SAVED_BYTES", 1)
    model, ids = Network(), torch.randint(50, (24,))
    exact, compiled = copy.deepcopy(model).double(), under_kb(model)
    exact(ids).backward()
    with kb.torch.observe() as report:
        for _ in range(2):
            launches.clear()
            model.zero_grad()
            loss = compiled(ids)
            if keeps_graph:
                loss.backward(retain_graph=True)
                model.zero_grad()
                del launches[1:]
            loss.backward()
            for mine, theirs in zip(model.parameters(), exact.parameters(), strict=True):
                torch.testing.assert_close(mine.grad, theirs.grad.float(), rtol=1e-4, atol=1e-5)
            assert len(launches) > 3
            assert launches[-1] < launches[1] / 2
    assert len(report.programs) == 2


def test_a_small_pass_stays_whole(launches):
    under_kb(Network())(torch.randint(50, (24,))).backward()
    assert len(launches) == 2


def test_a_later_pass_may_retain_the_graph():
    x, compiled = torch.randn(4, 8, requires_grad=True), under_kb(lambda x: (x @ x.T).sin().sum())
    (first,) = torch.autograd.grad(compiled(x), x)
    loss = compiled(x)
    for _ in range(2):
        assert torch.equal(torch.autograd.grad(loss, x, retain_graph=True)[0], first)
