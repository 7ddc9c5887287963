"""Whether a contender's results are eager PyTorch's."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from kb.bench import compare

#: KernelBench's, by precision.
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 1e-2}
#: A result may also lie this many times as far from the float64 one as eager PyTorch's does.
_ERROR_FACTOR = 4
_PIECE = 1 << 26


def _pieces(*tensors: Tensor) -> Iterator[list[Tensor]]:
    """Even samples that cover the tensors, so that comparing takes little memory."""
    flat, count = [x.reshape(-1) for x in tensors], 1 + tensors[0].numel() // _PIECE
    for first in range(count):
        yield [x[first::count].contiguous() for x in flat]


def _are_large(got: Any, want: Any) -> bool:
    are_tensors = isinstance(got, Tensor) and isinstance(want, Tensor)
    return are_tensors and got.shape == want.shape and got.numel() > _PIECE


def _pairs(got: Any, want: Any) -> Iterator[Sequence[Any]]:
    return _pieces(got, want) if _are_large(got, want) else iter([(got, want)])


def max_error(gots: Sequence[Any], wants: Sequence[Any]) -> float:
    pairs = (pair for both in zip(gots, wants, strict=False) for pair in _pairs(*both))
    return max((compare.max_error([got], [want]) or 0 for got, want in pairs), default=0)


def are_close(gots: Sequence[Any], wants: Sequence[Any], tolerance: float) -> bool:
    """KernelBench's own test, which any result passes that is smaller than the tolerance."""
    return len(gots) == len(wants) and all(
        (got.shape, got.dtype) == (want.shape, want.dtype)
        and all(torch.allclose(a, b, tolerance, tolerance) for a, b in _pairs(got, want))
        for got, want in zip(gots, wants, strict=True)
        if isinstance(got, Tensor) and isinstance(want, Tensor)
    )


def _errors(x: Tensor, exact: Tensor) -> tuple[float, float]:
    """The largest, and the root of the sum of squares."""
    largest = squares = 0.0
    for mine, truth in _pieces(x, exact):
        same = (mine == truth) | (mine.isnan() & truth.isnan())
        gaps = torch.where(same, 0, (mine - truth).abs()).nan_to_num(math.inf, math.inf)
        largest, squares = max(largest, float(gaps.max())), squares + float(gaps.square().sum())
    return largest, math.sqrt(squares)


def _is_as_accurate(got: Any, want: Any, exact: Any) -> bool:
    if not all(isinstance(x, Tensor) and x.is_floating_point() for x in (got, want, exact)):
        return False
    if not (got.shape == want.shape == exact.shape and got.dtype == want.dtype and got.numel()):
        return False
    errors = zip(_errors(got, exact), _errors(want, exact), strict=True)
    return all(mine <= _ERROR_FACTOR * theirs < math.inf for mine, theirs in errors)


def fault(
    gots: Sequence[Any],
    wants: Sequence[Any],
    tolerance: float,
    exact: Callable[[], Sequence[Any] | None],
) -> str:
    """Say what is wrong, or return "". `exact` gives the results in float64, if it can.

    The tolerance is relative to each value plus the result's RMS. Where a computation is so
    sensitive that rounding alone exceeds it, the distance from float64 decides.
    """
    if len(gots) != len(wants):
        return compare.differences(gots, wants)
    for place, (got, want) in enumerate(zip(gots, wants, strict=True)):
        messages = (compare.differences([a], [b], tolerance) for a, b in _pairs(got, want))
        if message := next(filter(None, messages), ""):
            truths = exact()
            if not truths or not _is_as_accurate(got, want, truths[place]):
                where = " (in a sample of it)" * _are_large(got, want)
                return f"result {place}{where}: {message.removeprefix('result 0: ')}"
    return ""
