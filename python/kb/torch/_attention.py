"""Keeps what is peculiar to PyTorch's attention kernels out of the trace.

For cuDNN, PyTorch turns a boolean mask into an addend of -65504. kb could skip no tile of that, and
a fully masked row would give the mean of the values where every other kernel gives 0. So the mask
is converted first.

For another kernel it pads the mask and the log-sum-exp to round lengths, which are no polynomials
of a length that varies. With symbolic sizes the trace therefore gets the CPU's operator, on any
device, and its result is laid out as the captured graph expects.
"""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor, is_fake
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.nn import functional

from kb.torch._nodes import aten, is_symbolic

_ATTENTIONS = (
    functional.scaled_dot_product_attention,
    aten.scaled_dot_product_attention,
    aten.scaled_dot_product_attention.default,
)
#: The operators whose subgraphs AOT autograd traces through.
_INLINED = "tag_activation_checkpoint", "autograd_function_apply", "wrap"


def _plain_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """Gives None for a call that the CPU's operator, or kb's definition of it, would not take."""
    operands, device = [query, key, value, attn_mask], query.device.type
    if torch.is_autocast_enabled(device) and query.dtype != torch.float64:
        operands = [x if x is None else x.to(torch.get_autocast_dtype(device)) for x in operands]
    is_taken = (
        query.dim() == key.dim() == 4
        and key.shape == value.shape
        and query.shape[0] == key.shape[0]
        and (query.shape[1] == key.shape[1] or enable_gqa)
        and not any(0 in x.shape for x in (query, key))
        and not (attn_mask is not None and attn_mask.requires_grad and torch.is_grad_enabled())
    )
    if not is_taken:
        return None
    return aten._scaled_dot_product_flash_attention_for_cpu(
        *operands[:3], dropout_p, is_causal, attn_mask=operands[3], scale=scale
    )[0]


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *args: Any,
    order: tuple[int, ...] | None = None,
    **kwargs: Any,
) -> Tensor:
    """With symbolic sizes, `order` has the result's axes from the outermost in."""
    # A call that runs eagerly stays as it is.
    if not is_fake(query):
        return _ATTENTIONS[0](query, key, value, attn_mask, *args, **kwargs)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, query.new_zeros(()), query.new_full((), -math.inf))
    operands: Any = query, key, value, attn_mask, *args
    if order is None or (result := _plain_attention(*operands, **kwargs)) is None:
        return _ATTENTIONS[0](*operands, **kwargs)
    return result.permute(order).contiguous().movedim(tuple(range(len(order))), order)


def multi_head_attention(*args: Any, **kwargs: Any) -> Any:
    """For symbolic sizes. Dynamo does not look inside PyTorch's function."""
    inner = partial(attention, order=(2, 0, 1, 3))
    # Only tracing patches, and Dynamo's lock keeps two traces apart.
    patch = mock.patch.object(functional, "scaled_dot_product_attention", inner)
    with patch if is_fake(args[0]) else nullcontext():
        return functional.multi_head_attention_forward(*args, **kwargs)


#: What the captured graph may call after `replace_attention`.
REPLACEMENTS = attention, multi_head_attention


def _tensors_of(nodes: Iterable[fx.Node]) -> list[Tensor]:
    return [x for node in nodes if isinstance(x := node.meta.get("example_value"), Tensor)]


def _replace(node: fx.Node, device: str | None) -> None:
    """kb runs what is on `device`. PyTorch could not run the CPU's operator in its place."""
    tensors = _tensors_of(node.all_input_nodes)
    varies = any(map(is_symbolic, tensors)) and all(
        type(x) is FakeTensor and x.device.type == device and not has_free_unbacked_symbols(x)
        for x in tensors
    )
    if node.target in _ATTENTIONS:
        node.target = attention
        if varies:
            strides = node.meta["example_value"].stride()
            steps = [x if isinstance(x, int) else x.node.hint for x in strides]
            node.update_kwarg("order", tuple(sorted(range(len(steps)), key=lambda i: -steps[i])))
    elif varies:
        node.target = multi_head_attention


def replace_attention(captured: fx.GraphModule) -> None:
    """Change the graph that Dynamo captured, and its subgraphs."""
    modules = [x for x in captured.modules() if isinstance(x, fx.GraphModule)]
    nodes = [node for module in modules for node in module.graph.nodes]
    device = "cuda" if any(x.is_cuda for x in _tensors_of(nodes)) else "cpu"
    keeps_subgraphs = any(
        isinstance(x.target, torch._ops.HigherOrderOperator) and x.target.name() not in _INLINED
        for x in nodes
    )
    targets = *_ATTENTIONS, functional.multi_head_attention_forward
    for module in modules:
        if calls := [node for node in module.graph.nodes if node.target in targets]:
            for node in calls:
                _replace(node, None if keeps_subgraphs and module is not captured else device)
            module.recompile()
