"""Decompositions of the operators that read the bits of numbers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kb.torch._nodes import aten

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _bits(x: Tensor) -> Tensor:
    return x.view(_INTEGERS[x.itemsize])


def _view_in_another_width(x: Tensor, dtype: torch.dtype) -> Any:
    """The lowest byte comes first in memory."""
    if x.itemsize == dtype.itemsize:
        return NotImplemented
    narrow, wide = sorted((x.itemsize, dtype.itemsize))
    shifts = torch.arange(0, 8 * wide, 8 * narrow, dtype=_INTEGERS[wide], device=x.device)
    if x.itemsize == wide:
        return (_bits(x)[..., None] >> shifts).to(_INTEGERS[narrow]).flatten(-2).view(dtype)
    pieces = _bits(x).unflatten(-1, (-1, len(shifts))).to(shifts.dtype) & (256**narrow - 1)
    return (pieces << shifts).sum(-1).to(shifts.dtype).view(dtype)


def _signbit(x: Tensor) -> Tensor:
    return (_bits(x) if x.is_floating_point() else x) < 0


def _copysign(magnitude: Tensor, sign: Tensor | float) -> Tensor:
    dtype = torch.result_type(magnitude, sign)
    dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
    if not isinstance(sign, Tensor):
        sign = torch.full((), sign, dtype=torch.float64, device=magnitude.device)
    limits = torch.iinfo(_INTEGERS[dtype.itemsize])
    positive = _bits(magnitude.to(dtype)) & limits.max
    return torch.where(_signbit(sign), positive | limits.min, positive).view(dtype)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.view.dtype: _view_in_another_width,
    aten.signbit.default: _signbit,
    aten.copysign.Tensor: _copysign,
    aten.copysign.Scalar: _copysign,
}
