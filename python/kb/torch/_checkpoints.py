"""Lets a checkpoint compute attention again as the plain call that it is without dropout.

PyTorch tags its attention kernels as random. Its partitioner would wrap each in an operator that
saves and restores the generator's state, which kb cannot take. So it is not shown the tags.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from kb.torch import _nodes as nodes
from kb.torch._call import Call


def _only_seems_random(node: fx.Node) -> bool:
    if not nodes.is_operator(node) or torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    return Call.bind(node.target, node.args, node.kwargs).get("dropout_p") == 0


def _untagged(op: Any) -> Callable[..., Any]:
    def attention(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs)

    return attention


def recomputing_attention(partition: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function that cuts a joint graph into its forward and backward pass."""

    def cut(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        operators = {}
        for node in joint.graph.nodes:
            if "recompute" in node.meta and _only_seems_random(node):
                op, node.target = node.target, _untagged(node.target)
                operators[node.target] = op
        passes = partition(joint, *args, **kwargs)
        for module in passes if operators else ():
            for node in module.graph.nodes:
                node.target = operators.get(node.target, node.target)
            module.recompile()
        return passes

    return cut
