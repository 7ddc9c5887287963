"""Adds the nodes of an aten graph to a kb graph.

A call is tried by its rule or under its own name, and then as its decomposition. A view that kb
has no name for is read from the memory of its root.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

import kb
from kb.errors import SizeNeededError
from kb.sizes import same
from kb.torch import _nodes as nodes
from kb.torch._call import Call, Results, find_signature
from kb.torch._decompositions import decompose, find_decomposition, refuse_as_eager
from kb.torch._positions import counts_from_storage
from kb.torch._ranged_tracing import at_highest, decompose_ranged
from kb.torch._rules import RULES, cast
from kb.torch._settings import Switches

Refusal = (kb.UnsupportedError, kb.InvalidError)
_MAX_NESTING = 16


def reads_by_strides(node: fx.Node) -> bool:
    if nodes.is_item(node) or not nodes.is_view(node):
        return False
    name = nodes.name_of(node)
    return name == "aten.as_strided" or not (name in RULES or find_signature(node.target))


def operands_of(node: fx.Node) -> list[fx.Node]:
    """Return the nodes whose values the translation of `node` reads."""
    return [nodes.root_of(node)] if reads_by_strides(node) else list(node.all_input_nodes)


def is_literal(node: fx.Node) -> bool:
    """Whether it is a number in the program's text, which tracing made a tensor of."""
    value = nodes.example(node) if node.op == "get_attr" else None
    return isinstance(value, Tensor) and value.dim() == 0 and value.is_cpu


def _check_kinds(node: fx.Node) -> None:
    if not nodes.is_operator(node):
        raise kb.UnsupportedError("it is no aten operator")
    operands = [nodes.example(operand) for operand in node.all_input_nodes]
    results = [x for x in nodes.wanted_results(node) if x is not None]
    if not results:
        raise kb.UnsupportedError("it gives no tensor")
    for value in [*operands, *results]:
        if nodes.is_symbolic(value) or not isinstance(value, Tensor):
            raise kb.UnsupportedError("a size or an argument is known only when it runs")
        if value.layout != torch.strided or value.is_neg():
            raise kb.UnsupportedError("a tensor is not a plain array")
        kb.spec.dtype_name(value.dtype)


@dataclass
class Translator:
    """What the graphs that come from one aten graph share."""

    switches: Switches
    decompositions: dict[str, fx.GraphModule] = field(default_factory=dict)
    _refusals: dict[str, str | None] = field(default_factory=dict)

    def refusal(self, node: fx.Node) -> str | None:
        """Return why kb does not take the node, or None if it does."""
        try:
            _check_kinds(node)
        except Refusal as error:
            return str(error)
        if reads_by_strides(node) or counts_from_storage(node):
            return self._try(node)
        key = nodes.signature(node)
        if key not in self._refusals:
            self._refusals[key] = self._try(node)
        return self._refusals[key]

    def _try(self, node: fx.Node) -> str | None:
        graph = kb.Graph()

        def declare(operand: fx.Node) -> kb.Value | None:
            if operand is node:
                return None
            tensor = nodes.example(operand)
            return graph.input(kb.TensorSpec(tensor.dtype, tensor.shape))

        try:
            Lowering(self, graph, declare).value(node)
        except SizeNeededError as error:
            name = nodes.name_of(node)
            raise error if name in str(error) else SizeNeededError(f"{name}: {error}") from None
        except Refusal as error:
            return str(error)
        return None


@dataclass
class Lowering:
    translator: Translator
    graph: kb.Graph
    #: Gives the value of a node that is computed elsewhere, and None for one to translate.
    outside: Callable[[fx.Node], kb.Value | None]
    #: The signatures of the calls whose decompositions this is inside. One may call its own
    #: operator with other arguments, as a roll along two axes is two along one.
    enclosing: tuple[str, ...] = ()
    _values: dict[fx.Node, Any] = field(default_factory=dict)

    def value(self, node: fx.Node) -> Any:
        """Return a value, or a list for several results. What it needs is translated first."""
        if node not in self._values:
            self._values[node] = self.outside(node) or self._translate(node)
        return self._values[node]

    def _translate(self, node: fx.Node) -> Any:
        if nodes.is_item(node):
            return self.value(node.args[0])[node.args[1]]
        if is_literal(node):
            number = nodes.example(node)
            return self.graph.call("aten.full", [], number.item(), number.dtype)[0]
        if self.enclosing:
            _check_kinds(node)
        wanted = nodes.wanted_results(node)
        call = Call(self.graph, node.target, {}, wanted, self.translator.switches)
        if reads_by_strides(node):
            results = [x if x is None else self._strided(call, node, x) for x in wanted]
        else:
            results = self._call(call, node)
        return results if isinstance(nodes.example(node), list | tuple) else results[0]

    def _call(self, call: Call, node: fx.Node) -> list[kb.Value | None]:
        rule = RULES.get(nodes.name_of(node))
        if rule is None and torch.Tag.nondeterministic_seeded in call.op.tags:
            if not find_signature(call.op):
                raise kb.UnsupportedError("it draws random numbers")
        elif nodes.mutates(node) and (rule is None or self.enclosing):
            raise kb.UnsupportedError("it changes a tensor in place")
        call.args = Call.bind(call.op, *fx.map_arg((node.args, node.kwargs), self.value))
        try:
            return _as_wanted(call, rule(call) if rule else call.direct())
        except SizeNeededError:
            raise
        except Refusal as refusal:
            function = find_decomposition(call.op)
            # A decomposition is traced on tensors that have storages of their own.
            if function is None or nodes.mutates(node) or counts_from_storage(node):
                raise
            try:
                return _as_wanted(call, self._decomposed(call, node, function))
            except SizeNeededError:
                raise
            except Refusal:
                raise refusal from None

    def _decomposed(self, call: Call, node: fx.Node, function: Callable[..., Any]) -> Results:
        known, key = self.translator.decompositions, nodes.signature(node)
        if key in self.enclosing or len(self.enclosing) >= _MAX_NESTING:
            raise kb.UnsupportedError("its decomposition does not end")
        if key not in known:
            is_ranged = bool(nodes.ranges_of(node))
            if not self.enclosing:
                refuse_as_eager(at_highest(node) if is_ranged else node)
            known[key] = (decompose_ranged if is_ranged else decompose)(node, function)
        parts, operands = known[key].graph, []
        fx.map_arg((node.args, node.kwargs), lambda x: operands.append(self.value(x)))
        given = dict(zip(parts.find_nodes(op="placeholder"), operands, strict=True))
        inner = Lowering(self.translator, self.graph, given.get, (*self.enclosing, key))
        # In order, so that a long chain needs no deep recursion.
        for part in parts.nodes:
            if part.op != "output" and nodes.tensors_of(part):
                inner.value(part)
        return [result and inner.value(result) for result in parts.output_node().args[0]]

    def _strided(self, call: Call, node: fx.Node, view: Tensor) -> kb.Value:
        root = nodes.root_of(node)
        whole = nodes.example(root)
        if nodes.is_symbolic(whole) or whole.dtype != view.dtype or not nodes.is_dense(whole):
            raise kb.UnsupportedError("it depends on how a tensor lies in memory")
        memory = call("permute", self.value(root), nodes.memory_order(whole))
        first = view.storage_offset() - whole.storage_offset()
        return call("as_strided", memory, list(view.shape), list(view.stride()), first)


def _as_wanted(call: Call, results: Results) -> list[kb.Value | None]:
    """Give each result that is needed the type that it has in PyTorch, and check its shape."""
    fitted: list[kb.Value | None] = []
    for place, tensor in enumerate(call.wanted):
        value = results[place] if place < len(results) else None
        if tensor is None:
            value = None
        elif same(tensor.numel(), 0) and not (value and same(value.shape, tensor.shape)):
            value = call.filled(tensor, 0)
        elif not (value and same(value.shape, tensor.shape) and value.dynamic_axis is None):
            raise kb.UnsupportedError(f"result {place} has another shape in kb")
        elif "float" in value.dtype and kb.spec.ITEM_BYTES[value.dtype] < tensor.itemsize:
            raise kb.UnsupportedError(f"result {place} is only {value.dtype} in kb")
        else:
            value = cast(call, value, tensor.dtype)
        fitted.append(value)
    return fitted
