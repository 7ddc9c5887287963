"""Divides an aten graph into stages, which are kb programs and PyTorch's calls in turn.

The order stays that of the graph, so that tensors live as long as they do in eager mode and
random numbers are drawn in the same order. A node joins the latest stage of its kind unless it
needs something from after that.

Views and literals belong to no stage. They cost nothing, so each reader makes its own: a view
that leaves a program does so as its root, and so keeps its strides and its aliasing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import fx

from kb.errors import SizeNeededError
from kb.sizes import bound
from kb.torch import _nodes as nodes
from kb.torch._lowering import Translator, is_literal, operands_of
from kb.torch._nodes import aten
from kb.torch._seed_operators import DRAW_SEED

_COPIES = ("aten._to_copy", "aten.copy", "aten.copy_", "prims.device_put")
_LITERALS = (aten.lift_fresh_copy.default, aten.scalar_tensor.default, aten._to_copy.default)
_MOST_COPIED_BYTES = 4 << 20


@dataclass
class Stage:
    #: None for PyTorch.
    device: torch.device | None
    members: list[fx.Node] = field(default_factory=list)

    def operands(self) -> list[fx.Node]:
        return [operand for node in self.members for operand in operands_of(node)]


def uses_gpu(graph: fx.Graph) -> bool:
    return any(tensor.is_cuda for node in graph.nodes for tensor in nodes.tensors_of(node))


class Partition:
    def __init__(self, graph: fx.Graph, translator: Translator) -> None:
        #: Even places hold PyTorch's stages, and odd ones kb's. Any may be empty.
        self.stages = [Stage(None)]
        self.floating: set[fx.Node] = set()
        #: Why each node that should have run in kb does not.
        self.refusals: dict[fx.Node, str] = {}
        self._translator, self._uses_gpu = translator, uses_gpu(graph)
        self._place: dict[fx.Node, int] = {}
        self._latest = {False: 0, True: 1}
        # By root: the last stage that reads it, and the first that may read what was written.
        self._read: dict[fx.Node, int] = {}
        self._written: dict[fx.Node, int] = {}
        for node in graph.nodes:
            self._add(node)

    def sources(self, operands: list[fx.Node]) -> list[fx.Node]:
        """Return the nodes that a program reads for `operands`, behind any floating ones."""
        behind = [x for node in self.floating_behind(operands) for x in operands_of(node)]
        return [node for node in operands + behind if node not in self.floating]

    def floating_behind(
        self, operands: list[fx.Node], reads: Callable[[fx.Node], list[fx.Node]] = operands_of
    ) -> list[fx.Node]:
        """Return the floating nodes that must be made for `operands`, in the graph's order."""
        found: set[fx.Node] = set()
        pending = list(operands)
        while pending:
            if (node := pending.pop()) in self.floating and node not in found:
                found.add(node)
                pending += reads(node)
        return sorted(found)

    def _add(self, node: fx.Node) -> None:
        if is_literal(node):
            self.floating.add(node)
        elif node.op != "call_function" or node.target is aten._assert_tensor_metadata.default:
            return
        elif not nodes.is_item(node):
            self._add_call(node)
        elif node.args[0] in self.floating:
            self.floating.add(node)
        else:
            self._put(node, self._place[node.args[0]])

    def _add_call(self, node: fx.Node) -> None:
        is_number = node.target in _LITERALS and all(map(is_literal, node.all_input_nodes))
        floats = nodes.is_view(node) or (is_number and nodes.example(node).is_cpu)
        if _is_complex_view(node) or (not floats and self._is_host_work(node)):
            self._schedule(node, None)
            return
        reason = self._translator.refusal(node) or _misplacement(node)
        if reason:
            self.refusals[node] = reason
            self._schedule(node, None)
        elif floats:
            self.floating.add(node)
        else:
            self._schedule(node, nodes.tensors_of(node)[0].device)

    def _is_host_work(self, node: fx.Node) -> bool:
        """Whether it is no kernel of kb's device: host arithmetic, a transfer, or the seed."""
        if node.target is DRAW_SEED or nodes.ON_HOST in node.meta or _is_ranged_write(node):
            return True
        read = {x.device for operand in node.all_input_nodes for x in nodes.tensors_of(operand)}
        made = {x.device for x in nodes.tensors_of(node)[:1]}
        if nodes.name_of(node) in _COPIES and {x for x in read if x.type != "cpu"} - made:
            return True
        devices = read | made
        return not devices or (self._uses_gpu and all(x.type == "cpu" for x in devices))

    def _schedule(self, node: fx.Node, device: torch.device | None) -> None:
        in_kb = device is not None
        roots = [nodes.root_of(operand) for operand in node.all_input_nodes]
        changed = (roots[:1] if in_kb else roots) if nodes.mutates(node) else []
        place = max(
            [self._latest[in_kb]]
            + [self._place.get(source, 0) for source in self.sources(node.all_input_nodes)]
            + [self._place.get(root, 0) for root in roots]
            + [self._written.get(root, 0) for root in roots]
            + [self._read.get(root, 0) for root in changed]
        )
        place += place % 2 != in_kb
        while place < len(self.stages) and self.stages[place].device not in (None, device):
            place += 2
        self._put(node, place)
        self.stages[place].device, self._latest[in_kb] = device, place
        for root in roots:
            self._read[root] = max(self._read.get(root, 0), place)
        for root in changed:
            self._written[root] = place + in_kb

    def _put(self, node: fx.Node, place: int) -> None:
        self.stages += [Stage(None) for _ in range(len(self.stages), place + 1)]
        self.stages[place].members.append(node)
        self._place[node] = place


def _is_ranged_write(node: fx.Node) -> bool:
    """No program writes over an input whose size varies, so PyTorch copies the result there.

    That would move all of a large cache for the sake of one row. Such a size stays a number.
    """
    if node.target is not aten.copy_.default or not (ranges := nodes.ranges_of(node.args[0])):
        return False
    target, name = nodes.example(node.args[0]), nodes.name_of(nodes.root_of(node.args[1]))
    is_partial = "scatter" in name or name.startswith("aten.index_")
    if is_partial and bound(target.numel()) * target.itemsize > _MOST_COPIED_BYTES:
        raise SizeNeededError(f"{name} in place: {SizeNeededError.of(ranges[0].name)}")
    return True


def _is_complex_view(node: fx.Node) -> bool:
    """PyTorch makes it without a launch. Programs read and write the real side."""
    sides = (node, node.args[0]) if nodes.is_view(node) else ()
    return any(x.is_complex() for side in sides for x in nodes.tensors_of(side))


def _misplacement(node: fx.Node) -> str | None:
    device = nodes.tensors_of(node)[0].device
    if device.type not in ("cpu", "cuda"):
        return f"its tensors are on the device '{device}'"
    if nodes.mutates(node) and node.args[0].op != "placeholder":
        return "it changes a tensor in place"
    return None
