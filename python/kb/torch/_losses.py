"""Lets a cross-entropy over many classes save its logits, in place of their log-softmax.

The logits are there anyway, and under autocast half as wide. With two numbers for each row, the
backward pass computes the log-softmax again as it reads them, and no pass stores it.

Before:  y = log_softmax(x.float())                    saved: y
After:   y = x.float() - greatest - log(total)         saved: x, greatest, log(total)
"""

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from kb.torch import _nodes as nodes
from kb.torch._nodes import aten

# A shorter row is cheap to store, and one kernel then takes all passes over it.
_FEWEST_CLASSES = 1024
_ALIASES = (aten.alias.default, aten.detach.default)
_VIEWS = (aten.view.default, aten._unsafe_view.default, *_ALIASES)
_READERS = (
    aten.nll_loss_forward.default,
    aten.nll_loss_backward.default,
    aten._log_softmax_backward_data.default,
)


def save_logits(joint: fx.GraphModule) -> None:
    """Rewrite a graph of both passes in place, before it is cut in two."""
    calls = joint.graph.find_nodes(op="call_function", target=aten._log_softmax.default)
    for call in filter(_is_of_cross_entropy, calls):
        _take_apart(call)
    if calls:
        joint.recompile()


def _with_aliases(node: fx.Node) -> list[fx.Node]:
    return [
        node,
        *(x for user in node.users if user.target in _ALIASES for x in _with_aliases(user)),
    ]


def _is_of_cross_entropy(call: fx.Node) -> bool:
    y, dim = nodes.example(call), call.args[1]
    readers = {user.target for x in _with_aliases(call) for user in x.users} - set(_ALIASES)
    return (
        "recompute" not in call.meta
        and readers == set(_READERS)
        and not statically_known_true(y.shape[dim] < _FEWEST_CLASSES)
    )


def _tag(node: fx.Node, policy: CheckpointPolicy) -> None:
    if "recompute" not in node.meta:
        node.meta.update(recompute=policy, ac_graph_id=0)


def _is_free(node: fx.Node) -> bool:
    """Whether it is a view or a widening, which a reader does in passing."""
    if node.target is aten._to_copy.default:
        x, y = nodes.example(node.args[0]), nodes.example(node)
        return bool(x.device == y.device and x.itemsize < y.itemsize)
    return node.target in _VIEWS


def _is_shared(node: fx.Node) -> bool:
    """Whether the caller has its memory, and so may change it before the backward pass."""
    memory, results = nodes.root_of(node), node.graph.output_node().all_input_nodes
    return memory.op == "placeholder" or memory in map(nodes.root_of, results)


def _take_apart(call: fx.Node) -> None:
    graph, y = call.graph, nodes.example(call)
    logits, dim = call.args[:2]
    wide = torch.promote_types(y.dtype, torch.float32)

    def add(op: Any, *args: Any, saved: bool = False, **kwargs: Any) -> fx.Node:
        node = graph.call_function(op, args, kwargs)
        with y.fake_mode:
            value = op(*fx.map_arg(args, nodes.example), **kwargs)
        node.meta.update({k: v for k, v in call.meta.items() if k != "tensor_meta"}, val=value)
        _tag(node, CheckpointPolicy.MUST_SAVE if saved else CheckpointPolicy.MUST_RECOMPUTE)
        return node

    def convert(node: fx.Node, dtype: torch.dtype) -> fx.Node:
        is_so = nodes.example(node).dtype == dtype
        return node if is_so else add(aten._to_copy.default, node, dtype=dtype)

    def again(node: fx.Node, saved: fx.Node) -> fx.Node:
        if not _is_free(node):
            return saved
        return add(node.target, again(node.args[0], saved), *node.args[1:], **node.kwargs)

    while _is_free(logits):
        logits = logits.args[0]
    with graph.inserting_before(call):
        if _is_shared(logits):
            logits = add(aten.clone.default, logits, saved=True)
        _tag(logits, CheckpointPolicy.MUST_SAVE)
        x = convert(again(call.args[0], logits), wide)
        greatest = add(aten.amax.default, x, [dim], True, saved=True)
        shifted = add(aten.sub.Tensor, x, greatest)
        total = add(aten.sum.dim_IntList, add(aten.exp.default, shifted), [dim], True)
        result = add(aten.sub.Tensor, shifted, add(aten.log.default, total, saved=True))
        result = convert(result, y.dtype)
    for alias in _with_aliases(call)[1:]:
        _tag(alias, CheckpointPolicy.MUST_RECOMPUTE)
    call.replace_all_uses_with(result)
    graph.erase_node(call)
