"""Decompositions of searches and scans, and of operators whose indices come from them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kb.torch._nodes import aten
from kb.torch._tracing import widened


def checked(places: Tensor, is_valid: Tensor) -> Tensor:
    """Return the integers `places`. Unless it `is_valid`, the kernel reports a bad index."""
    return places + places.new_zeros(1).index_select(0, (~is_valid).long().view(1))[0]


def searchsorted(
    sequence: Tensor,
    values: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """It takes eager's steps, and so agrees with it on NaN too."""
    dtype, length = torch.result_type(sequence, values), sequence.shape[-1]
    if not isinstance(values, Tensor):
        values = torch.full((), values, dtype=dtype, device=sequence.device)
    sequence = (sequence if sorter is None else sequence.gather(-1, sorter)).to(dtype)
    sought = (values.flatten() if sequence.dim() == 1 else values).to(dtype)
    low = torch.zeros_like(sought, dtype=torch.int64)
    high = low + length
    for _ in range(length.bit_length()):
        middle = (low + high) >> 1
        found = sequence.gather(-1, middle.clamp_max(length - 1))
        is_beyond = found > sought if right or side == "right" else found >= sought
        low = torch.where(is_beyond, low, torch.minimum(middle + 1, high))
        high = torch.where(is_beyond, middle, high)
    return low.reshape(values.shape).to(torch.int32 if out_int32 else torch.int64)


def _repeated_places(repeats: Tensor, *, output_size: int | None = None) -> Any:
    if output_size is None or (output_size and not repeats.numel()):
        return NotImplemented
    if not output_size:
        return repeats.new_zeros(0)
    ends, places = repeats.cumsum(0), torch.arange(output_size, device=repeats.device)
    is_valid = (ends[-1] == output_size) & (repeats >= 0).all()
    return checked(searchsorted(ends, places, right=True), is_valid).to(repeats.dtype)


def _put_by_mask(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    *whole, mask = indices
    if mask is None or mask.dtype != torch.bool or any(index is not None for index in whole):
        return NotImplemented
    axis, later = len(whole), x.shape[len(whole) + mask.dim() :]
    # The mask's axes become one, along which `values` has an item for each true, or one for all.
    rank = axis + 1 + len(later)
    values = values.reshape([*[1] * (rank - values.dim()), *values.shape][-rank:])
    flat, mask = x.reshape(*x.shape[:axis], mask.numel(), *later), mask.flatten()
    if (count := values.shape[axis]) != 1:
        if not count * flat.numel():
            return NotImplemented
        ends = mask.cumsum(0)
        values = values.index_select(axis, checked((ends - 1).clamp_min(0), ends[-1] == count))
    values = values.expand(flat.shape)
    mask = mask.view(-1, *[1] * len(later))
    return torch.where(mask, flat + values if accumulate else values, flat).view(x.shape)


def _scan(combine: Callable[..., list[Tensor]], state: list[Tensor], dim: int) -> list[Tensor]:
    """Each step joins an item with the one twice as far before it as the last step did."""
    length = state[0].shape[dim] if state[0].dim() else 1
    for step in range(max(length - 1, 0).bit_length()):
        count = length - 2**step
        joined = combine(*(x.narrow(dim, start, count) for start in (0, 2**step) for x in state))
        state = [
            torch.cat([x.narrow(dim, 0, 2**step), rest], dim)
            for x, rest in zip(state, joined, strict=True)
        ]
    return [x.clone() for x in state]


def _running_extreme(compare: Callable[..., Tensor], x: Tensor, dim: int) -> list[Tensor]:
    """The last of equal items wins, and so does the last NaN."""

    def combine(earlier: Tensor, its_place: Tensor, later: Tensor, place: Tensor) -> list[Tensor]:
        wins = compare(later, earlier) | later.isnan()
        return [torch.where(wins, later, earlier), torch.where(wins, place, its_place)]

    shape = [n if axis == dim % x.dim() else 1 for axis, n in enumerate(x.shape)]
    places = torch.arange(x.shape[dim] if shape else 1, device=x.device)
    return _scan(combine, [x, places.view(shape).expand(x.shape)], dim)


def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    def combine(a: Tensor, b: Tensor) -> list[Tensor]:
        low, high = torch.minimum(a, b), torch.maximum(a, b)
        # Two equal infinities have no difference.
        return [high + torch.where(low == high, 0, low - high).exp().log1p()]

    return _scan(combine, [widened(x)], dim)[0].to(x.dtype)


def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    """What counts the tokens of each expert. With no range, PyTorch takes the data's."""
    if not min < max or x.dtype not in (torch.float32, torch.float64, torch.int32, torch.int64):
        return NotImplemented
    values = x.flatten()
    if not x.is_floating_point():
        values, min, max = values.long(), int(min), int(max)
    is_inside = (values >= min) & (values <= max)
    scaled = torch.where(is_inside, values - min, 0) * bins
    places = torch.div(scaled, max - min, rounding_mode="trunc").long().clamp(0, bins - 1)
    # Few comparisons take one launch, and no atomics.
    if x.numel() * bins <= 1 << 22:
        is_own = places == torch.arange(bins, device=x.device)[:, None]
        return (is_own & is_inside).sum(1).to(x.dtype)
    return places.new_zeros(bins).scatter_add(0, places, is_inside.long()).to(x.dtype)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.searchsorted.Tensor: searchsorted,
    aten.searchsorted.Scalar: searchsorted,
    aten.repeat_interleave.Tensor: _repeated_places,
    aten.index_put.default: _put_by_mask,
    aten.cummax.default: partial(_running_extreme, torch.ge),
    aten.cummin.default: partial(_running_extreme, torch.le),
    aten.logcumsumexp.default: _logcumsumexp,
    aten.histc.default: _histc,
}
