"""Decompositions of unpooling, uneven adaptive pooling, and gradients of padding and sampling."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kb.torch._nodes import aten
from kb.torch._tracing import widened

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
#: The one mode, padding and `align_corners` for which `grid_sample` calls cuDNN.
_CUDNN = _BILINEAR, _ZEROS, True


def _replication_gradient(gradient: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
    total = widened(gradient)
    for pair, (before, after) in enumerate(zip(padding[::2], padding[1::2], strict=True)):
        rows, size = total.transpose(-1 - pair, -1), x.shape[-1 - pair]
        places = torch.arange(size, device=x.device)
        inner = functional.pad(rows, (-before, -after))
        if before > 0:
            inner = inner + rows[..., :before].sum(-1, keepdim=True).where(places == 0, 0)
        if after > 0:
            inner = inner + rows[..., -after:].sum(-1, keepdim=True).where(places == size - 1, 0)
        total = inner.transpose(-1 - pair, -1)
    return total.to(gradient.dtype)


def _windows(x: Tensor, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return a row of flat places for each window of an adaptive pool, and which are inside it.

    A short window repeats its last place along each axis.
    """
    places = torch.zeros(1, 1, dtype=torch.int64, device=x.device)
    inside = places == 0
    for size, count in zip(x.shape[-len(counts) :], counts, strict=True):
        longest = max(-(-(i + 1) * size // count) - i * size // count for i in range(count))
        window = torch.arange(count, device=x.device)[:, None, None]
        along = window * size // count + torch.arange(longest, device=x.device)
        last = ((window + 1) * size - 1) // count
        places = places[:, None, :, None] * size + torch.minimum(along, last)
        inside = inside[:, None, :, None] & (along <= last)
        places, inside = (y.flatten(2).flatten(0, 1) for y in (places, inside))
    return places, inside


def _average_pool(x: Tensor, counts: Sequence[int]) -> Tensor:
    places, inside = _windows(x, counts)
    items = widened(x).flatten(-len(counts))[..., places].where(inside, 0)
    return (items.sum(-1) / inside.sum(-1)).unflatten(-1, counts).to(x.dtype)


def _average_pool_gradient(rank: int, gradient: Tensor, x: Tensor) -> Tensor:
    """Each element gathers from the windows that hold it, one axis after another."""
    total = widened(gradient)
    for axis in range(-rank, 0):
        size, count = x.shape[axis], gradient.shape[axis]
        window = torch.arange(count, device=x.device)
        lengths = ((window + 1) * size - 1) // count + 1 - window * size // count
        # Those windows are the ones of the pool in the other direction.
        shares = total.transpose(axis, -1) / lengths
        places, inside = _windows(shares, [size])
        total = shares[..., places].where(inside, 0).sum(-1).transpose(axis, -1)
    return total.to(x.dtype)


def _max_pool(x: Tensor, counts: Sequence[int]) -> list[Tensor]:
    """The first of equal items wins, and the last NaN."""
    flat, places = x.flatten(-len(counts)), _windows(x, counts)[0]
    items = flat[..., places]
    first = places.where(items == items.amax(-1, keepdim=True), flat.shape[-1]).amin(-1)
    last_nan = places.where(items.isnan(), -1).amax(-1)
    winners = last_nan.where(last_nan >= 0, first)
    return [y.unflatten(-1, counts) for y in (flat.gather(-1, winners), winners)]


def _max_pool_gradient(rank: int, gradient: Tensor, x: Tensor, winners: Tensor) -> Tensor:
    total = widened(torch.zeros_like(x.flatten(-rank)))
    total = total.scatter_add(-1, winners.flatten(-rank), widened(gradient).flatten(-rank))
    return total.reshape(x.shape).to(x.dtype)


def _max_unpool(x: Tensor, places: Tensor, size: Sequence[int], *_: Any) -> Tensor:
    """Unlike PyTorch's decomposition, a scatter refuses a place outside its own image."""
    zeros = x.new_zeros(*x.shape[: -len(size)], math.prod(size))
    flat = zeros.scatter(-1, places.flatten(-len(size)), x.flatten(-len(size)))
    return flat.unflatten(-1, size)


def _folded(place: Tensor, size: int, padding: int, align_corners: bool) -> tuple[Tensor, Tensor]:
    """Return the place that the padding reads for `place`, and its derivative."""
    slope = torch.ones_like(place)
    if padding == _ZEROS:
        return place, slope
    low, span = (0, size - 1) if align_corners else (-0.5, size)
    if padding == _REFLECTION and span:
        distance = (place - low).abs()
        rest, is_mirrored = distance.fmod(span), (distance / span).floor() % 2 == 1
        slope = torch.where(is_mirrored != (place < low), -slope, slope)
        place = torch.where(is_mirrored, span - rest, rest) + low
    return place.clamp(0, size - 1), slope.where((place > 0) & (place < size - 1), 0)


def _taps(
    coordinate: Tensor, size: int, mode: int, padding: int, align_corners: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the places that are read along one axis, their weights, and their slopes."""
    scale = (size - 1) / 2 if align_corners else size / 2
    place = (coordinate + 1) * scale if align_corners else ((coordinate + 1) * size - 1) / 2
    if mode == _BICUBIC:
        steps = torch.arange(-1, 3, device=place.device)
        places = place.floor() + steps
        # Keys's kernel with a = -0.75, at the distance of each tap.
        d, is_near = (place - places).abs(), (steps == 0) | (steps == 1)
        weights = torch.where(
            is_near, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2
        )
        slopes = torch.where(is_near, (3.75 * d - 4.5) * d, -0.75 * (d - 2) * (3 * d - 4))
        slopes = slopes.where(steps <= 0, -slopes) * scale
        return _folded(places, size, padding, align_corners)[0], weights, slopes
    place, slope = _folded(place, size, padding, align_corners)
    if mode == _NEAREST:
        return place.round(), torch.ones_like(place), torch.zeros_like(place)
    steps, fraction = torch.arange(2, device=place.device), place - place.floor()
    weights = torch.where(steps == 1, fraction, 1 - fraction)
    return place.floor() + steps, weights, slope * scale * (2 * steps - 1)


def _grid_sample_gradient(
    gradient: Tensor, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool, _: Any
) -> list[Tensor]:
    # The axes are the batch, the channels, the points, and the taps along each of the image's.
    sizes, points = x.shape[2:], widened(grid).flatten(1, -2)[:, None]
    places, inside, weights, slopes = [], [], [], []
    for axis, size in enumerate(sizes):
        taps = _taps(points[..., -1 - axis, None], size, mode, padding, align_corners)
        shape = [-1 if each == axis else 1 for each in range(len(sizes))]
        place, weight, slope = (y.unflatten(-1, shape) for y in taps)
        inside.append((place >= 0) & (place < size))
        places.append(place.where(inside[-1], 0).long() * math.prod(sizes[axis + 1 :]))
        weights.append(weight)
        slopes.append(slope)
    is_read, flat = reduce(torch.logical_and, inside).flatten(3), widened(x).flatten(2)
    index = reduce(torch.add, places).flatten(2).expand(-1, x.shape[1], -1)
    outer = widened(gradient).flatten(2)[..., None]

    def weighted(values: Tensor, factors: Sequence[Tensor]) -> Tensor:
        return (values * reduce(torch.mul, factors).flatten(3)).where(is_read, 0)

    of_x = torch.zeros_like(flat).scatter_add(2, index, weighted(outer, weights).flatten(2))
    of_x = of_x.reshape(x.shape).to(x.dtype)
    if mode == _NEAREST:
        return [of_x, torch.zeros_like(grid)]
    products = outer * flat.gather(2, index).unflatten(2, is_read.shape[2:])
    of_grid = [
        weighted(products, [*weights[:axis], slopes[axis], *weights[axis + 1 :]]).sum((1, 3))
        for axis in reversed(range(len(sizes)))
    ]
    return [of_x, torch.stack(of_grid, -1).view(grid.shape).to(grid.dtype)]


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.replication_pad1d_backward.default: _replication_gradient,
    aten.replication_pad2d_backward.default: _replication_gradient,
    aten.replication_pad3d_backward.default: _replication_gradient,
    aten._adaptive_avg_pool3d.default: _average_pool,
    aten._adaptive_avg_pool2d_backward.default: partial(_average_pool_gradient, 2),
    aten._adaptive_avg_pool3d_backward.default: partial(_average_pool_gradient, 3),
    aten.adaptive_max_pool2d.default: _max_pool,
    aten.adaptive_max_pool3d.default: _max_pool,
    aten.adaptive_max_pool2d_backward.default: partial(_max_pool_gradient, 2),
    aten.adaptive_max_pool3d_backward.default: partial(_max_pool_gradient, 3),
    aten.max_unpool2d.default: _max_unpool,
    aten.max_unpool3d.default: _max_unpool,
    aten.grid_sampler_2d_backward.default: _grid_sample_gradient,
    aten.grid_sampler_3d_backward.default: _grid_sample_gradient,
    aten.cudnn_grid_sampler.default: lambda x, grid: aten.grid_sampler_2d(x, grid, *_CUDNN),
    aten.cudnn_grid_sampler_backward.default: lambda x, grid, gradient: _grid_sample_gradient(
        gradient, x, grid, *_CUDNN, None
    ),
}
