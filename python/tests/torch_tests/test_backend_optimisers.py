"""A compiled optimiser updates many tensors in a few launches, in place."""

import os
import random

import pytest
import torch
from backend_helpers import check, fresh_compiler  # noqa: F401
from torch import optim

import kb.torch

DEVICE = "cuda" if os.environ.get("KB_TEST_GPU") else "cpu"
SEED = int(os.environ.get("KB_TEST_SEED", "0"))
SHAPES = [(5,), (33, 31), (2, 4, 3, 3), (64, 16), (64, 16), ()]


def parameters():
    torch.manual_seed(0)
    tensors = [torch.randn(shape, device=DEVICE) for shape in SHAPES]
    tensors[2] = tensors[2].to(memory_format=torch.channels_last)
    return [torch.nn.Parameter(x) for x in tensors]


def train(kind, options, compiles):
    """Take three steps with three learning rates, and return the parameters and their states."""
    weights, rate = parameters(), torch.tensor(0.1, device=DEVICE)
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    optimiser = kind(weights, lr=0.1, foreach=True, capturable=compiles, **options)
    step = torch.compile(optimiser.step, backend="kb") if compiles else optimiser.step
    for each in (0.1, 0.05, 0.2):
        for weight in weights:
            weight.grad.normal_()
        optimiser.param_groups[0]["lr"] = rate.fill_(each) if compiles else each
        step()
    return weights, [dict(optimiser.state[x]) for x in weights]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (optim.AdamW, {}),
        (optim.Adam, {"amsgrad": True, "weight_decay": 0.1}),
        (optim.NAdam, {}),
    ],
)
def test_an_optimiser_is_one_program_of_few_launches(kind, options):
    with kb.torch.observe() as report:
        got = train(kind, options, compiles=True)
    want = train(kind, options, compiles=False)
    torch.testing.assert_close(got, want, check_device=False, rtol=1e-4, atol=1e-5)
    (program,) = report.programs
    assert not report.left
    assert len(program.launches) <= 5, program.launches


@pytest.mark.parametrize("limit", [0.5, 1e6])
def test_clipping_takes_few_launches_for_many_gradients(limit):
    def clip(weights):
        return torch.nn.utils.clip_grad_norm_(weights, limit, foreach=True)

    def clipped(function):
        weights = [each for _ in range(4) for each in parameters()]
        for scale, weight in enumerate(weights):
            weight.grad = weight.detach() * scale
        return function(weights), [x.grad for x in weights]

    with kb.torch.observe() as report:
        got = clipped(torch.compile(clip, backend="kb"))
    torch.testing.assert_close(got, clipped(clip))
    (program,) = report.programs
    assert not report.left
    assert len(program.launches) <= 5, program.launches


def test_tensors_that_update_each_other_take_one_launch_and_no_copy():
    def step(weights, gradients, speeds):
        for weight, gradient, speed in zip(weights, gradients, speeds, strict=True):
            speed.mul_(0.9).add_(gradient)
            weight.sub_(gradient + 0.9 * speed, alpha=0.1)

    lists = [[x.detach() * (place + 1) for x in parameters()[:-1]] for place in range(3)]
    (program,) = check(step, *lists).programs
    assert (len(program.launches), program.workspace_bytes) == (1, 0)


@pytest.mark.parametrize("seed", range(SEED, SEED + 6))
def test_seeded_updates_read_the_old_values(seed):
    draw = random.Random(seed).choice
    views = [torch.clone, torch.clone, torch.clone, torch.t, lambda x: x[:1], torch.max]
    steps = [(draw(range(5)), draw(range(5)), draw(views), draw([0, 1, 1])) for _ in range(7)]

    def update(*tensors):
        for target, source, view, keeps in steps:
            change = view(tensors[source]).sin()
            tensors[target].copy_(tensors[target] * 0.5 + change if keeps else change)
        return tensors[0] + tensors[1]

    tensors = [torch.randn(37, 37, device=DEVICE) / 37 for _ in range(5)]
    check(update, *(draw([x, x, x, x.T]) for x in tensors))
