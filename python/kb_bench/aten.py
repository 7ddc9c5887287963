"""Calls PyTorch as a row of a trace says, also where the operator's schema has changed since."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from kb.bench import compare
from kb_bench.trace import Call, Symbol, TensorArg

_PLACEMENT = ("device", "layout", "pin_memory")


def _upsample_backward(
    name: str, grad: torch.Tensor, _: object, input_size: list[int], *rest: Any
) -> Any:
    *align_corners, scales = rest
    op = getattr(torch.ops.aten, name).default
    return op(grad, grad.shape[2:], input_size, *align_corners, *(scales or ()))


_ADAPTERS: dict[str, Callable[..., Any]] = {
    "aten.sum.SymInt": torch.ops.aten.sum.dim_IntList,
    "aten.im2col_backward.default": torch.ops.aten.col2im.default,
    "aten.col2im_backward.default": torch.ops.aten.im2col.default,
    **{
        f"aten.{name}.vec": partial(_upsample_backward, name)
        for name in ("upsample_nearest2d_backward", "upsample_bilinear2d_backward")
    },
}


def _operator(op: str) -> Callable[..., Any]:
    name, _, overload = op.removeprefix("aten.").partition(".")
    return _ADAPTERS.get(op) or getattr(getattr(torch.ops.aten, name), overload or "default")


def _updates_statistics(op: str, call: Call) -> bool:
    return op.split(".")[1] == "native_batch_norm" and bool(call[0][3] and call[0][5])


def changed_inputs(op: str, call: Call) -> tuple[int, ...]:
    """The places, among the call's tensors, of those that it overwrites."""
    if _updates_statistics(op, call):
        return -2, -1
    return (0,) if op.split(".")[1].endswith("_") else ()


def _resolved(value: Any) -> Any:
    return getattr(torch, value.name) if isinstance(value, Symbol) else value


def _filled(value: Any, inputs: Iterator[torch.Tensor]) -> Any:
    if isinstance(value, list):
        return [_filled(item, inputs) for item in value]
    return next(inputs) if isinstance(value, TensorArg) else value


def function(op: str, call: Call) -> Callable[..., list[Any]]:
    """It takes the call's tensors in order, and gives a list of results.

    As in kb, the running statistics that a batch norm updates come last among them.
    """
    target, updates_statistics = _operator(op), _updates_statistics(op, call)
    args = [_resolved(value) for value in call[0]]
    kwargs = {key: _resolved(value) for key, value in call[1].items() if key not in _PLACEMENT}

    def run(*inputs: torch.Tensor) -> list[Any]:
        rest = iter(inputs)
        results = target(*_filled(args, rest), **{k: _filled(v, rest) for k, v in kwargs.items()})
        if updates_statistics:
            return [*results, *inputs[-2:]]
        return list(results) if isinstance(results, list | tuple) else [results]

    return run


def reference(
    op: str, call: Call, inputs: Sequence[torch.Tensor], wide: torch.dtype | None = None
) -> list[Any]:
    """Works on copies of the inputs, whose floats have the type `wide` if that is given."""
    copies = [x.to(wide if x.is_floating_point() else None, copy=True) for x in inputs]
    args = list(call[0])
    if wide and "softmax" in op:
        # The last argument describes the type of the input.
        args[-1] = wide if "backward" in op else False
    return function(op, (args, call[1]))(*copies)


def difference(
    op: str,
    place: int,
    got: torch.Tensor,
    want: torch.Tensor,
    inputs: Sequence[torch.Tensor],
    call: Call,
) -> str:
    """Compare one result, but for what PyTorch leaves open."""
    if place > 0 and op.split(".")[1] == "native_batch_norm" and not call[0][5]:
        # In inference a GPU gives the running statistics here, and the CPU and kb nothing.
        return ""
    if got.shape == want.shape and got.dtype == want.dtype:
        if "empty" in op:
            return ""
        if op.startswith("aten.topk") and place == 1:
            # Equal elements may come in any order.
            axis = call[0][2] if len(call[0]) > 2 else call[1].get("dim", -1)
            if (got.sort(axis).values.diff(dim=axis) == 0).any():
                return "an index is repeated"
            got, want = inputs[0].gather(axis, got), inputs[0].gather(axis, want)
    return compare.difference(got, want)
