"""Finds the tensors that an aten graph reads by their positions in memory, as `as_strided` does.

For these, a copy in another layout or at another storage offset is not the same tensor.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

import kb
from kb.torch import _nodes as nodes
from kb.torch._call import Call
from kb.torch._nodes import aten


def _as_strided_copy(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return aten.as_strided(x, *args, **kwargs).clone(memory_format=torch.contiguous_format)


#: What AOT autograd takes apart for kb. Only its fakes are views of the right storage.
#: `_reshape_alias` takes any strides, and PyTorch's own decomposition ignores them.
#: An assertion with no message would be dropped as dead code.
WHILE_TRACING: dict[Any, Callable[..., Any]] = {
    aten._assert_async.default: lambda x: aten._assert_async.msg(x, "an assertion failed"),
    aten.as_strided_copy.default: _as_strided_copy,
    aten._reshape_alias.default: aten.as_strided.default,
    aten._reshape_alias_copy.default: _as_strided_copy,
}


def writes_to_alias(captured: fx.Graph) -> bool:
    """Whether it changes a `_reshape_alias`. AOT autograd would write that back as a reshape."""
    aliases = (aten._reshape_alias, aten._reshape_alias.default)
    fakes = (node.meta.get("example_value") for node in captured.nodes if node.target in aliases)
    return any(x is None or x.is_inference() or x._version for x in fakes)


def counts_from_storage(node: fx.Node) -> bool:
    """Whether it has a position that counts from the start of a storage."""
    if node.target is aten.sym_storage_offset.default:
        return True
    named = (
        Call.bind(node.target, node.args, node.kwargs) if nodes.is_operator(node) else node.kwargs
    )
    return any(name.endswith("storage_offset") and x is not None for name, x in named.items())


def _placed_by(node: fx.Node) -> list[fx.Node]:
    """Return the operands whose layout its result may inherit, or that it may read by strides."""
    return list(node.all_input_nodes[: 1 if nodes.is_operator(node) else None])


def _is_update(node: fx.Node) -> bool:
    """Whether its result is its operand with some elements changed, in the same layout."""
    name = nodes.name_of(node)
    return name == "aten.copy" or name.endswith("_scatter") or "functionalized" in name


def _inherits_layout(node: fx.Node) -> bool:
    return _is_update(node) or nodes.is_view(node) or nodes.is_item(node)


def _behind(readers: list[fx.Node]) -> set[fx.Node]:
    found: set[fx.Node] = set()
    while readers:
        unseen = set(_placed_by(readers.pop())) - found
        found |= unseen
        readers += filter(_inherits_layout, unseen)
    return found


def read_by_offset(graph: fx.Graph) -> set[fx.Node]:
    """Return the nodes whose storage offset matters."""
    return _behind(list(filter(counts_from_storage, graph.nodes)))


def read_by_strides(graph: fx.Graph) -> set[fx.Node]:
    """Return the nodes whose strides decide which elements an operator reads."""
    return _behind([node for node in graph.nodes if "as_strided" in nodes.name_of(node)])


def places_by_offset(graph: fx.Graph) -> set[int]:
    """Return the places of the arguments whose storage offset matters."""
    found = read_by_offset(graph)
    return {i for i, node in enumerate(graph.find_nodes(op="placeholder")) if node in found}


def _updated_among(placed: set[fx.Node]) -> list[Tensor]:
    operands = (x for node in placed if _is_update(node) for x in _placed_by(node))
    return [x for operand in operands for x in nodes.tensors_of(operand)]


def _has_gaps(x: Tensor) -> bool:
    """At the sizes of the call that is traced. Comparing symbols would add guards."""
    shape, strides = (
        [n if isinstance(n, int) else n.node.hint or 1 for n in numbers]
        for numbers in (x.shape, x.stride())
    )
    return kb.TensorSpec("uint8", shape, strides).storage_bytes > math.prod(shape)


def misreads_update(graph: fx.Graph) -> bool:
    """Whether it reads an update by position, and so needs its operand's offset or gaps."""
    counted = _updated_among(read_by_offset(graph).union(filter(counts_from_storage, graph.nodes)))
    strided = _updated_among(read_by_strides(graph))
    has_offset = not all(statically_known_true(x.storage_offset() == 0) for x in counted)
    return has_offset or any(map(_has_gaps, strided))
