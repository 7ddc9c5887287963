"""Decompositions of `embedding_bag` and its gradients."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kb.torch._nodes import aten
from kb.torch._sequences import checked, searchsorted
from kb.torch._tracing import untraced, widened

_SUM, _MEAN, _MAX = range(3)


class _Bags:
    def __init__(self, indices: Tensor, offsets: Tensor, count: int, padding: int) -> None:
        """There are `count` bags. `offsets` may have one more item, at which the last ends."""
        self.count, self.places = count, torch.arange(len(indices), device=indices.device)
        is_valid = (offsets[0] == 0) & (offsets.diff() >= 0).all() & (offsets[-1] <= len(indices))
        # On a GPU, the last bag takes all the indices that are left. On the CPU, PyTorch's modes
        # disagree about those.
        if len(offsets) > count and not offsets.is_cuda:
            is_valid = is_valid & (offsets[-1] == len(indices))
        starts_passed = searchsorted(offsets[:count], self.places, right=True)
        self.owners = checked((starts_passed - 1).clamp_min(0), is_valid)
        self.is_member = indices != padding
        self.sizes = self.sums(self.is_member.long()[:, None])

    def sums(self, rows: Tensor) -> Tensor:
        members = torch.where(self.is_member[:, None], rows, 0)
        return rows.new_zeros(self.count, rows.shape[1]).index_add(0, self.owners, members)

    def _extremes(self, rows: Tensor, counts: Tensor, reduce: str, neutral: float) -> Tensor:
        rows = torch.where(counts & self.is_member[:, None], rows, neutral)
        start = rows.new_full((self.count, rows.shape[1]), neutral)
        return start.scatter_reduce(0, self.owners[:, None].expand(rows.shape), rows, reduce)

    def places_of_maxima(self, rows: Tensor) -> Tensor:
        """The first of equal items wins. A NaN wins only as the first of its bag."""
        places, last = self.places[:, None], len(self.places) - 1
        first = self._extremes(places, places >= 0, "amin", last)[self.owners]
        most = self._extremes(rows, ~rows.isnan(), "amax", -math.inf)[self.owners]
        wins = (rows == most) | (rows.isnan() & (places == first))
        return self._extremes(places, wins, "amin", last)


def _embedding_bag(
    op: Any,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    options = scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset, padding_idx
    fakes = untraced(op, (weight, indices, offsets, *options), {})
    if not fakes[0].numel() * indices.numel():
        return [torch.zeros(x.shape, dtype=x.dtype, device=x.device) for x in fakes]
    bags = _Bags(indices, offsets, len(fakes[0]), padding_idx)
    rows, winners = widened(weight.index_select(0, indices)), indices.new_zeros(fakes[3].shape)
    if mode == _MAX:
        places, has_any = bags.places_of_maxima(rows), bags.sizes > 0
        output = torch.where(has_any, rows.gather(0, places), 0)
        winners = torch.where(has_any, indices[places], -1 if weight.is_cuda else 0)
    else:
        factors = per_sample_weights
        output = bags.sums(rows if factors is None else rows * factors[:, None])
        output = output / bags.sizes.clamp_min(1) if mode == _MEAN else output
    # PyTorch leaves some of these out, or adds an item, by the device and the mode.
    owners, sizes = (
        functional.pad(x, (0, fake.numel() - len(x))).to(fake.dtype)
        for x, fake in ((bags.owners, fakes[1]), (bags.sizes[:, 0], fakes[2]))
    )
    return output.to(weight.dtype), owners, sizes, winners.to(fakes[3].dtype)


def _weight_gradient(
    gradient: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _owners: Tensor,
    _sizes: Tensor,
    winners: Tensor,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Any:
    if scale_grad_by_freq or sparse:
        return NotImplemented
    if not gradient.numel() * indices.numel():
        return gradient.new_zeros(num_weights, gradient.shape[1])
    bags, outer = _Bags(indices, offsets, len(gradient), padding_idx), widened(gradient)
    total = outer.new_zeros(num_weights, outer.shape[1])
    if mode == _MAX:
        places, outer = winners.long().clamp_min(0), torch.where(bags.sizes > 0, outer, 0)
        return total.scatter_add(0, places, outer).to(gradient.dtype)
    rows = (outer / bags.sizes.clamp_min(1) if mode == _MEAN else outer)[bags.owners]
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    return total.index_add(0, indices, rows.where(bags.is_member[:, None], 0)).to(gradient.dtype)


def _factor_gradient(
    gradient: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _owners: Tensor,
    _mode: int,
    padding_idx: int = -1,
) -> Any:
    if not gradient.numel() * indices.numel():
        return gradient.new_zeros(len(indices))
    bags = _Bags(indices, offsets, len(gradient), padding_idx)
    products = widened(gradient)[bags.owners] * weight.index_select(0, indices)
    return products.sum(1).where(bags.is_member, 0).to(gradient.dtype)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **{
        op: partial(_embedding_bag, op)
        for op in (aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
    },
    aten._embedding_bag_backward.default: _weight_gradient,
    aten._embedding_bag_per_sample_weights_backward.default: _factor_gradient,
}
