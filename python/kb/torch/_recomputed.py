"""Lets the backward pass make again what costs more to save.

PyTorch's partitioner counts on Inductor's decompositions and on its free views. Here each saved
view costs the host a call, and a gradient such as `tanh_backward` fuses with whatever it reads.

Before:  saved: x, tanh(x.float()), y.float(), w.t()
After:   saved: x, y, w
"""

from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from kb.torch import _nodes as nodes
from kb.torch._nodes import aten

#: Marks the tensors whose versions PyTorch does not check. It counts on their places.
_WITHOUT_VERSION = "saved_tensor_with_no_vc_check"
_PRODUCTS = aten.mm.default, aten.bmm.default, aten.convolution_backward.default


def _is_map(node: fx.Node) -> bool:
    if not nodes.is_operator(node) or nodes.mutates(node):
        return False
    if node.target is aten._to_copy.default:
        return bool(nodes.example(node).device == nodes.example(node.args[0]).device)
    tags = node.target.tags
    return torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags


def _readers(node: fx.Node) -> list[fx.Node]:
    """Return what reads it, or a view of it."""
    return [x for user in node.users for x in (_readers(user) if nodes.is_view(user) else [user])]


def _bytes(node: fx.Node) -> Any:
    return sum(x.numel() * x.itemsize for x in nodes.tensors_of(node))


def _is_cheap(node: fx.Node) -> bool:
    kept = (CheckpointPolicy.MUST_SAVE, CheckpointPolicy.PREFER_SAVE)
    return nodes.is_view(node) or (_is_map(node) and node.meta.get("recompute") not in kept)


class Recomputation:
    """Changes both passes in place."""

    def __init__(self, forward: fx.Graph, backward: fx.Graph, num_results: int) -> None:
        self._output, self._backward = forward.output_node(), backward
        self._num_results = num_results
        arguments = {x.name: x for x in backward.find_nodes(op="placeholder")}
        #: For each saved value, the backward pass's argument.
        self.arguments = {x: arguments[x.name] for x in self._saved() if x.name in arguments}

    def _saved(self) -> list[fx.Node]:
        return list(self._output.args[0][self._num_results :])

    def _set_saved(self, saved: list[fx.Node]) -> None:
        results = self._output.args[0]
        self._output.args = (type(results)([*results[: self._num_results], *saved]),)

    def _candidates(self) -> list[fx.Node]:
        return sorted(
            x
            for x in self.arguments
            if isinstance(nodes.example(x), Tensor) and not x.meta.get(_WITHOUT_VERSION)
        )

    def save_owners_of_views(self) -> None:
        for view in filter(nodes.is_view, reversed(self._candidates())):
            path = [view]
            while nodes.is_view(owner := path[0].args[0]):
                path.insert(0, owner)
            sizes = {x for node in path for x in node.all_input_nodes} - {owner, *path}
            is_plain = owner.op != "get_attr" and not owner.meta.get(_WITHOUT_VERSION)
            if is_plain and sizes <= self.arguments.keys():
                self._save_before(view, owner)
                self._replace(view, path)

    def save_narrow(self) -> None:
        """Autocast widens what a norm reads. A product must find its operand as it is."""
        results = [x for x in self._output.args[0][: self._num_results] if isinstance(x, fx.Node)]
        shared = set(map(nodes.root_of, results))
        for saved in self._candidates():
            if saved.target is not aten._to_copy.default or not _is_cheap(saved):
                continue
            source = saved.args[0]
            # The caller may change what it has before the backward pass.
            is_private = (
                owner := nodes.root_of(source)
            ).op == "call_function" and owner not in shared
            is_wider = nodes.example(source).itemsize < nodes.example(saved).itemsize
            is_multiplied = any(x.target in _PRODUCTS for x in _readers(self.arguments[saved]))
            if (
                is_private
                and is_wider
                and not (is_multiplied or saved in shared or source.meta.get(_WITHOUT_VERSION))
            ):
                self._save_before(saved, source)
                self._replace(saved, [saved])

    def drop_maps(self) -> None:
        """A map goes if only maps read it, and they can read fewer bytes that are saved anyway."""
        for saved in reversed(self._candidates()):
            if not (_is_map(saved) and all(map(_is_map, _readers(self.arguments[saved])))):
                continue
            path, sources = {saved}, set()
            pending = list(saved.all_input_nodes)
            while pending:
                if (node := pending.pop()) in self.arguments:
                    sources.add(node)
                elif node not in path:
                    path.add(node)
                    pending += node.all_input_nodes if _is_cheap(node) else []
            reads_less = statically_known_true(sum(map(_bytes, sources)) <= _bytes(saved))
            if reads_less and all(map(_is_cheap, path)):
                self._replace(saved, sorted(path))

    def _save_before(self, other: fx.Node, node: fx.Node) -> None:
        if node in self.arguments:
            return
        saved = self._saved()
        saved.insert(saved.index(other), node)
        self._set_saved(saved)
        with self._backward.inserting_before(self.arguments[other]):
            argument = self.arguments[node] = self._backward.placeholder(node.name)
        argument.target, argument.meta["val"] = argument.name, nodes.example(node)

    def _replace(self, saved: fx.Node, path: list[fx.Node]) -> None:
        """`path` computes `saved` from other saved values."""
        argument = self.arguments.pop(saved)
        if argument.users:
            copies: dict[fx.Node, fx.Node] = {}
            with self._backward.inserting_before(min(argument.users)):
                for node in path:
                    copies[node] = self._backward.node_copy(
                        node, lambda x: copies.get(x) or self.arguments[x]
                    )
            argument.replace_all_uses_with(copies[saved])
        self._backward.erase_node(argument)
        self._set_saved([x for x in self._saved() if x is not saved])
        for node in reversed(path):
            if not node.users:
                node.graph.erase_node(node)
