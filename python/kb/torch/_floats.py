"""Keeps a Python float that changes, such as a learning rate, out of the graph's text.

Dynamo passes such a float as a tensor. AOT autograd keeps it one only where it is an operand of
plain arithmetic, and otherwise has Dynamo compile again for each value. These decompositions
apply to calls with such a float alone, and turn them into plain arithmetic.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from kb.torch._decompositions import find_decomposition
from kb.torch._nodes import aten
from kb.torch._tracing import laid_out, untraced, widened


def _varies(*values: object) -> bool:
    return any(isinstance(x, torch.SymFloat) for x in tree_leaves(values))


def _tensor(number: Any, like: Tensor) -> Any:
    return like.new_ones(()) * number if _varies(number) else number


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else x.clamp_min(_tensor(min, x))
    return x if max is None else x.clamp_max(_tensor(max, x))


_FORMULAS: dict[Any, Callable[..., Tensor]] = {
    aten.add.Tensor: lambda a, b, alpha: a + b * alpha,
    aten.sub.Tensor: lambda a, b, alpha: a - b * alpha,
    aten.add.Scalar: lambda a, b, alpha=1: a + b * alpha,
    aten.sub.Scalar: lambda a, b, alpha=1: a - b * alpha,
    aten.rsub.Scalar: lambda a, b, alpha=1: a * -alpha + b,
    aten.mul.Scalar: lambda a, b: a * b,
    aten.div.Scalar: lambda a, b: a / b,
    aten.addcmul.default: lambda x, a, b, value: x + a * b * value,
    aten.addcdiv.default: lambda x, a, b, value: x + a / b * value,
    aten.lerp.Scalar: lambda a, b, weight: a.lerp(b, _tensor(weight, a)),
    aten.pow.Scalar: lambda base, x: _tensor(base, x).pow(x),
    aten.clamp.default: _clamp,
    aten.clamp_min.default: _clamp,
    aten.clamp_max.default: lambda x, max: _clamp(x, max=max),
    aten.fill.Scalar: lambda x, value: _tensor(value, x),
}
_ON_LISTS = (
    "add",
    "sub",
    "mul",
    "div",
    "addcmul",
    "addcdiv",
    "lerp",
    "pow",
    "clamp_min",
    "clamp_max",
)


def _as_arithmetic(op: Any, *args: Any, **kwargs: Any) -> Any:
    # The operand of these two is plain arithmetic already.
    if not _varies(kwargs if op in (aten.add.Tensor, aten.sub.Tensor) else (args, kwargs)):
        return NotImplemented
    if not all(x.is_floating_point() for x in args if isinstance(x, Tensor)):
        return NotImplemented
    # As in eager mode, 16-bit results are rounded once.
    value = _FORMULAS[op](*tree_map_only(Tensor, widened, args), **kwargs)
    return laid_out(untraced(op, args, kwargs), value)


def _one_by_one(op: Any, *args: Any, **kwargs: Any) -> Any:
    function = find_decomposition(op)
    if function is None or not _varies(args, kwargs):
        return NotImplemented
    return function(*args, **kwargs)


#: For AOT autograd.
AS_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    **{op: partial(_as_arithmetic, op) for op in _FORMULAS},
    **{
        op: partial(_one_by_one, op)
        for packet in (getattr(aten, f"_foreach_{name}") for name in _ON_LISTS)
        for op in map(partial(getattr, packet), packet.overloads())
        if not op._schema.is_mutable
    },
}
