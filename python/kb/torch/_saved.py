"""Chooses how the forward pass stores what it saves for the backward pass.

Convolutions are fastest with channels last, and a saved tensor's layout is nobody else's business.
The conversions that this adds to both passes cost nothing inside a program.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import CheckpointPolicy

from kb.torch import _nodes as nodes
from kb.torch._nodes import aten
from kb.torch._recomputed import Recomputation

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_VECTOR_BYTES = 16


def _convolved_shapes(backward: fx.Graph) -> set[torch.Size]:
    """Return the shapes on either side of each convolution that mixes channels."""
    calls = backward.find_nodes(op="call_function", target=aten.convolution_backward.default)
    mixing = (x for x in calls if not _is_symbolic(x) and nodes.example(x.args[2]).shape[1] > 1)
    return {nodes.example(image).shape for call in mixing for image in call.args[:2]}


def _is_symbolic(call: fx.Node) -> bool:
    return any(nodes.is_symbolic(nodes.example(x)) for x in call.all_input_nodes)


def _narrowest_type(saved: fx.Node) -> torch.dtype:
    """A pool's indices count the pixels of one image."""
    dtype = nodes.example(saved).dtype
    if not nodes.is_item(saved) or dtype != torch.int64:
        return dtype
    pool = saved.args[0]
    if pool.target is not aten.max_pool2d_with_indices.default or _is_symbolic(pool):
        return dtype
    pixels = math.prod(nodes.example(pool.args[0]).shape[-2:])
    return torch.int16 if pixels < 2**15 else dtype


def _converted(node: fx.Node, like: Tensor, dtype: torch.dtype, layout: Any) -> fx.Node:
    options = {"dtype": dtype, "memory_format": layout}
    copy = node.graph.call_function(aten._to_copy.default, (node,), options)
    with like.fake_mode:
        copy.meta.update(node.meta, val=torch.empty_like(like, **options))
    return copy


def _store_otherwise(saved: fx.Node, argument: fx.Node, shapes: set[torch.Size]) -> None:
    x = nodes.example(saved)
    if not isinstance(x, Tensor) or nodes.is_symbolic(x) or x.dim() not in _CHANNELS_LAST:
        return
    if x.storage_offset() or not nodes.is_dense(x):
        return
    turns = x.is_contiguous() and x.shape in shapes and x.shape[1] * x.itemsize % _VECTOR_BYTES == 0
    dtype = _narrowest_type(saved)
    if not turns and dtype == x.dtype:
        return
    there, back = (_CHANNELS_LAST[x.dim()], torch.contiguous_format)
    if not turns:
        there = back = torch.preserve_format
    output = saved.graph.output_node()
    with saved.graph.inserting_before(output):
        stored = _converted(saved, x, dtype, there)
    output.replace_input_with(saved, stored)
    with argument.graph.inserting_before(min(argument.users)):
        restored = _converted(argument, x, x.dtype, back)
    argument.replace_all_uses_with(restored, lambda user: user is not restored)
    argument.meta["val"] = nodes.example(stored)


def _keep_readers_of_changed_inputs(joint: fx.Graph) -> None:
    """The backward pass would compute them again from the new values."""
    writes = joint.find_nodes(op="call_function", target=aten.copy_.default)
    changed = {x.args[0] for x in writes if x.meta.get("partitioner_tag") != "must_be_in_backward"}
    for node in joint.nodes:
        is_forward = node.meta.get("partitioner_tag") == "is_forward"
        computes = nodes.is_operator(node) and not nodes.is_view(node) and nodes.tensors_of(node)
        if is_forward and computes and changed & set(map(nodes.root_of, node.all_input_nodes)):
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)


def storing_compactly(partition: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function that cuts a joint graph into its forward and backward pass."""

    def cut(joint: fx.GraphModule, *args: Any, num_fwd_outputs: int, **kwargs: Any) -> Any:
        _keep_readers_of_changed_inputs(joint.graph)
        forward, backward = partition(joint, *args, num_fwd_outputs=num_fwd_outputs, **kwargs)
        recomputation = Recomputation(forward.graph, backward.graph, num_fwd_outputs)
        recomputation.save_owners_of_views()
        recomputation.save_narrow()
        recomputation.save_owners_of_views()
        recomputation.drop_maps()
        shapes = _convolved_shapes(backward.graph)
        results = [x for x in forward.graph.output_node().args[0] if isinstance(x, fx.Node)]
        roots = Counter(map(nodes.root_of, results))
        for saved, argument in recomputation.arguments.items():
            # What the caller has, or a view shares, would be stored twice.
            is_private = roots[saved] == 1 and saved.op == "call_function"
            if is_private and argument.users:
                _store_otherwise(saved, argument, shapes)
        forward.recompile()
        backward.recompile()
        return forward, backward

    return cut
