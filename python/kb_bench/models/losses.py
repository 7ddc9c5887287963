"""Trains a network under kb and in eager mode, from the same weights and on the same batches."""

import copy
import statistics
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from kb_bench.models import convnets, large
from kb_bench.report import Table

#: The two mean losses of a stretch may differ by this share of what eager mode's falls in all.
_GAP = 0.05
_STRETCHES = 10

Batches = Sequence[tuple[Tensor, ...]]


def _gpt(small: bool, steps: int) -> tuple[nn.Module, Batches]:
    """Each token is 1 to 4 more than the last. There is no dropout, whose masks would differ."""
    sizes = {"n_layer": 4, "n_embd": 256, "n_head": 4, "vocab_size": 512}
    network = large.gpt2(small, **sizes, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
    gaps = torch.randint(1, 5, (steps, 2, 8) if small else (steps, 16, 256))
    return network, [(x.cumsum(-1) % network.config.vocab_size,) for x in gaps]


def _resnet(small: bool, steps: int) -> tuple[nn.Module, Batches]:
    """An image is its class's pattern in much noise."""
    network = convnets.resnet18((8, 8) if small else (32, 32, 64, 64, 128, 128), classes=10)
    batch, pixels = (4, 8) if small else (128, 32)
    patterns, labels = torch.randn(10, 3, pixels, pixels), torch.randint(10, (steps, batch))
    return network, [(0.3 * patterns[y] + torch.randn_like(patterns[y]), y.clone()) for y in labels]


_TASKS = {
    "gpt": (_gpt, partial(torch.optim.AdamW, lr=5e-4)),
    "resnet": (_resnet, partial(torch.optim.SGD, lr=0.01, momentum=0.9)),
}


def compare(name: str, own: Sequence[float], eager: Sequence[float]) -> Table:
    """A line for each stretch of steps."""
    length = max(len(eager) // _STRETCHES, 1)
    limit = _GAP * (eager[0] - statistics.fmean(eager[-length:]))
    table = [[f"{name}, steps", "kb's loss", "eager's", "check"]]
    for first in range(0, len(eager), length):
        got, want = (statistics.fmean(x[first : first + length]) for x in (own, eager))
        verdict = "passed" if abs(got - want) < limit else "FAILED"
        table.append([f"{first + 1} to {first + length}", f"{got:.4f}", f"{want:.4f}", verdict])
    return table


def _train(name: str, device: str, small: bool) -> Table:
    make, new_optimiser = _TASKS[name]
    with torch.device(device):
        # Three steps teach something only if they are on one batch.
        initial, batches = make(small, 1 if small else 200)
    curves = []
    for is_eager in (False, True):
        wrap = partial(torch.compile, backend="kb", options={"strict": True}, disable=is_eager)
        network = copy.deepcopy(initial)
        optimiser = new_optimiser(network.parameters(), foreach=True)
        loss_of, step = wrap(large.loss_of(network, torch.bfloat16)), wrap(optimiser.step)
        losses = []
        with torch.enable_grad():
            for batch in [*batches] * (3 if small else 1):
                optimiser.zero_grad()
                loss = loss_of(*batch)
                loss.backward()
                step()
                losses.append(loss.item())
        curves.append(losses)
    return compare(name, *curves)


PARTS: dict[str, Callable[[str, bool], Table]] = {name: partial(_train, name) for name in _TASKS}
