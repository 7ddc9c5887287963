"""Gives a boolean attention mask the same meaning, whichever kernel PyTorch picks.

For cuDNN, PyTorch turns it into an addend of -65504. kb could skip no tile of that, and a fully
masked row would give the mean of the values where every other kernel gives 0. Picking another
kernel would change the strides that the captured graph counts on, so the mask is converted first.
"""

import math
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import is_fake
from torch.nn import functional

from kb.torch._nodes import aten

_ATTENTIONS = (
    functional.scaled_dot_product_attention,
    aten.scaled_dot_product_attention,
    aten.scaled_dot_product_attention.default,
)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    # A call that runs eagerly stays as it is.
    if attn_mask is not None and attn_mask.dtype == torch.bool and is_fake(query):
        attn_mask = torch.where(attn_mask, query.new_zeros(()), query.new_full((), -math.inf))
    return _ATTENTIONS[0](query, key, value, attn_mask, *args, **kwargs)


def hide_by_infinity(captured: fx.GraphModule) -> None:
    """Change the graph that Dynamo captured, and its subgraphs."""
    for module in captured.modules():
        nodes = module.graph.nodes if isinstance(module, fx.GraphModule) else ()
        if calls := [node for node in nodes if node.target in _ATTENTIONS]:
            for node in calls:
                node.target = attention
            module.recompile()
