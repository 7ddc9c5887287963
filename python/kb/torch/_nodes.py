"""Questions about the nodes of an aten graph. Tensors here are fakes that tracing left behind."""

import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate

from kb.sizes import SizeRange, bound, ranges_in, same

aten = torch.ops.aten
#: Set in the `meta` of a node that computes a number in Python.
ON_HOST = "kb_on_host"


def example(node: fx.Node) -> Any:
    if node.op == "get_attr":
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return node.meta.get("val")


def tensors_of(node: fx.Node) -> list[Tensor]:
    value = example(node)
    values = value if isinstance(value, list | tuple) else [value]
    return [item for item in values if isinstance(item, Tensor)]


def is_item(node: fx.Node) -> bool:
    """Whether it takes one of an operator's several results."""
    return node.target is operator.getitem


def is_operator(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def name_of(node: fx.Node) -> str:
    """Return "aten.add" for any of its overloads."""
    if is_operator(node):
        return str(node.target.overloadpacket)
    return getattr(node.target, "__name__", str(node.target))


def is_view(node: fx.Node) -> bool:
    """Whether its result lies in the memory of its first argument."""
    if is_item(node):
        return is_view(node.args[0])
    return is_operator(node) and (node.target.is_view or node.target is aten._unsafe_view.default)


def mutates(node: fx.Node) -> bool:
    return is_operator(node) and bool(node.target._schema.is_mutable)


def root_of(node: fx.Node) -> fx.Node:
    """Return the node that owns the memory of `node`."""
    while is_view(node):
        node = node.args[0]
    return node


def wanted_results(node: fx.Node) -> list[Tensor | None]:
    """Return an operator's results, with None for each that is no tensor or is never used."""
    value = example(node)
    if not isinstance(value, list | tuple):
        return [value if isinstance(value, Tensor) else None]
    used = {user.args[1] for user in node.users if is_item(user) and user.users}
    if not all(map(is_item, node.users)):
        used = set(range(len(value)))
    return [x if i in used and isinstance(x, Tensor) else None for i, x in enumerate(value)]


def is_symbolic(value: object) -> bool:
    if isinstance(value, Tensor):
        return bool(value._has_symbolic_sizes_strides)
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill a range of memory, each once."""
    step = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True), key=_highest):
        if bound(size) > 1 and not same(stride, step):
            return same(tensor.numel(), 0)
        step *= size
    return True


def _highest(dims: Any) -> list[int]:
    return list(map(bound, dims))


def memory_order(tensor: Tensor) -> list[int]:
    """Return the permutation that makes a dense tensor row-major."""
    return sorted(range(tensor.dim()), key=_highest(tensor.stride()).__getitem__, reverse=True)


def ranges_of(node: fx.Node) -> list[SizeRange]:
    """Return those of the sizes that its arguments and its results depend on."""
    dims: list[Any] = []
    map_aggregate((node.args, node.kwargs), dims.append)
    for x in (x for each in (node, *node.all_input_nodes) for x in tensors_of(each)):
        dims += [*x.shape, *x.stride()]
    return ranges_in(dims)


def span(tensor: Tensor) -> int:
    """Return the elements from its first to just past its last."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in axes) if tensor.numel() else 0


def overlap(a: Tensor, b: Tensor) -> bool:
    """Whether the ranges of addresses of two real tensors meet."""
    ends = [x.data_ptr() + span(x) * x.itemsize for x in (a, b)]
    return bool(max(a.data_ptr(), b.data_ptr()) < min(ends))


def signature(node: fx.Node) -> str:
    """Return a text that is equal for nodes which do the same to tensors of the same kind."""

    def describe(item: object) -> object:
        value = example(item) if isinstance(item, fx.Node) else item
        if isinstance(value, Tensor):
            return value.dtype, value.device, value.shape, value.stride()
        return value

    return repr(
        (node.target, map_aggregate((node.args, node.kwargs, wanted_results(node)), describe))
    )
