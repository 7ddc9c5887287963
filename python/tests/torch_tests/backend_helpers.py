"""Runs a function under kb's backend and in eager mode, and compares all that a caller sees."""

import copy

import pytest
import torch
from torch.utils._pytree import tree_leaves

import kb.torch


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def tf32_flags():
    """Restores PyTorch's defaults. `monkeypatch` cannot, since they are no plain attributes."""
    yield
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = False, True


def under_kb(function, dynamic=False, **options):
    """It is strict unless `options` says otherwise."""
    options = {"strict": True, **options}
    return torch.compile(function, backend="kb", options=options, dynamic=dynamic, fullgraph=True)


def assert_alike(got, want):
    for mine, theirs in zip(tree_leaves(got), tree_leaves(want), strict=True):
        torch.testing.assert_close(mine, theirs, equal_nan=True)
        if isinstance(theirs, torch.Tensor):
            assert _strides(mine) == _strides(theirs)


def _strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def _sharing(values):
    tensors = [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.numel()]
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    return [storages.index(storage) for storage in storages]


def check(function, *inputs, compiled=None, **options):
    """Results, changed inputs, strides and aliasing must be eager's. Returns kb's report."""
    # A deep copy keeps offsets, and which tensors share memory.
    mine, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    torch.manual_seed(1)
    with kb.torch.observe() as report:
        got = (compiled or under_kb(function, **options))(*mine)
    torch.manual_seed(1)
    want = function(*theirs)
    assert_alike((got, mine), (want, theirs))
    assert _sharing((got, mine)) == _sharing((want, theirs))
    return report


def gradients(model, function, inputs):
    """Return the results of `function`, and the gradients of a fixed weighting of them."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    results = tree_leaves(function(*inputs))
    weights = [torch.arange(x.numel()).view(x.shape).cos().to(x.dtype) for x in results]
    leaves = [x for x in [*inputs, *model.parameters()] if x.requires_grad]
    return [*results, *torch.autograd.grad(results, leaves, weights)]


def check_training(model, *inputs, **options):
    """One forward and backward pass, against float64."""
    exact = copy.deepcopy(model).double()
    with kb.torch.observe() as report:
        got = gradients(model, under_kb(model, **options), inputs)
    want = gradients(exact, exact, [x.double() if x.is_floating_point() else x for x in inputs])
    for mine, theirs in zip([*got, *model.buffers()], [*want, *exact.buffers()], strict=True):
        torch.testing.assert_close(mine.double(), theirs.double(), rtol=1e-4, atol=1e-4)
    return report
