"""Nodes, their order, and the copying of a function's or a branch's body into its caller."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from kb.errors import InvalidError

Opsets = Mapping[str, int]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(entries: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in entries}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _reads(node: onnx.NodeProto) -> list[str]:
    names = list(node.input)
    for graph in subgraphs(node):
        own = {"", *(item.name for items in (graph.input, graph.initializer) for item in items)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in _reads(inner)]
        names += [name for name in used + [item.name for item in graph.output] if name not in own]
    return list(filter(None, names))


@dataclass(frozen=True)
class Node:
    proto: onnx.NodeProto
    opsets: Opsets
    #: For messages: the node as the file has it.
    origin: str
    #: How many functions and branches it lies in.
    depth: int = 0

    @staticmethod
    def of(proto: onnx.NodeProto, opsets: Opsets) -> "Node":
        name = proto.name or next(filter(None, proto.output), "")
        return Node(proto, opsets, f"node {name!r} ({proto.op_type})")

    @property
    def domain(self) -> str:
        return domain_of(self.proto.domain)

    @property
    def op(self) -> str:
        """Gives "Gemm", or "com.example.Gemm" outside ONNX's own domain."""
        return f"{self.domain}.{self.proto.op_type}" if self.domain else self.proto.op_type

    @property
    def version(self) -> int:
        return self.opsets.get(self.domain, 1)

    @property
    def reads(self) -> list[str]:
        """Its inputs, and what its subgraphs take from outside."""
        return _reads(self.proto)

    @property
    def writes(self) -> list[str]:
        return list(filter(None, self.proto.output))

    def attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return onnx.helper.get_attribute_value(attribute)
        return default

    def schema(self) -> onnx.defs.OpSchema | None:
        try:
            return onnx.defs.get_schema(self.proto.op_type, self.version, self.domain)
        except (onnx.defs.SchemaError, TypeError):
            return None

    def local(self, name: str) -> str:
        """A name for a value inside this node, which no other node's can share."""
        return f"{self.writes[0]}::{name}"


def live_in_order(
    nodes: Sequence[Node], given: Collection[str], outputs: Iterable[str]
) -> list[Node]:
    """The nodes that `outputs` need, in the file's order where that is a legal one."""
    writers: dict[str, int] = {}
    for place, node in enumerate(nodes):
        for name in node.writes:
            if name in given or writers.setdefault(name, place) != place:
                raise InvalidError(f"{node.origin}: the value {name!r} is defined twice")
    needs: dict[int, set[int]] = {}
    readers = defaultdict(list)
    pending = [(name, "an output") for name in outputs]
    while pending:
        name, reader = pending.pop()
        if name not in writers and name not in given:
            raise InvalidError(f"{reader}: nothing defines the value {name!r}")
        if name in writers and (place := writers[name]) not in needs:
            reads = nodes[place].reads
            needs[place] = {writers[read] for read in reads if read in writers}
            pending += [(read, nodes[place].origin) for read in reads]
            for writer in needs[place]:
                readers[writer].append(place)
    ordered, ready = [], sorted(place for place, waits in needs.items() if not waits)
    while ready:
        ordered.append(place := heapq.heappop(ready))
        for later in readers[place]:
            needs[later].remove(place)
            if not needs[later]:
                heapq.heappush(ready, later)
    if stuck := [place for place, waits in needs.items() if waits]:
        raise InvalidError(f"{nodes[min(stuck)].origin}: depends on a cycle of nodes")
    return [nodes[place] for place in ordered]


def _bind(
    node: onnx.NodeProto,
    names: Mapping[str, str],
    attributes: Mapping[str, onnx.AttributeProto] | None,
) -> None:
    """Renames values, and gives attributes that refer to the caller's their values."""
    node.input[:] = [names.get(name, name) for name in node.input]
    node.output[:] = [names.get(name, name) for name in node.output]
    for graph in subgraphs(node):
        for info in graph.output:
            info.name = names.get(info.name, info.name)
        for inner in graph.node:
            _bind(inner, names, attributes)
    for attribute in list(node.attribute):
        if attributes is None or not attribute.ref_attr_name:
            continue
        if (given := attributes.get(attribute.ref_attr_name)) is None:
            node.attribute.remove(attribute)
        else:
            name = attribute.name
            attribute.CopyFrom(given)
            attribute.name = name


def _inline(
    call: Node,
    body: Sequence[onnx.NodeProto],
    names: dict[str, str],
    outputs: Sequence[str],
    opsets: Opsets,
    attributes: Mapping[str, onnx.AttributeProto] | None = None,
) -> list[Node]:
    if len(call.proto.output) > len(outputs):
        raise InvalidError(f"has {len(call.proto.output)} outputs, but its body {len(outputs)}")
    names |= {name: call.local(name) for proto in body for name in proto.output if name}
    copies = []
    for proto in body:
        copies.append(onnx.NodeProto())
        copies[-1].CopyFrom(proto)
        _bind(copies[-1], names, attributes)
    copies += [
        onnx.helper.make_node("Identity", [names.get(inner, inner)], [outer])
        for inner, outer in zip(outputs, call.proto.output, strict=False)
        if outer
    ]
    place = call.origin.partition(", in its ")[0]
    nodes = [
        Node(copy, opsets, f"{place}, in its {copy.op_type}", call.depth + 1) for copy in copies
    ]
    return live_in_order(nodes, set(call.reads), call.writes)


def inline_function(
    call: Node, function: onnx.FunctionProto, defaults: Iterable[onnx.AttributeProto] = ()
) -> list[Node]:
    if len(call.proto.input) > len(function.input):
        raise InvalidError(f"has {len(call.proto.input)} inputs, must have {len(function.input)}")
    names = dict.fromkeys(function.input, "") | dict(
        zip(function.input, call.proto.input, strict=False)
    )
    given = (*defaults, *function.attribute_proto, *call.proto.attribute)
    opsets = {**call.opsets, **opsets_of(function.opset_import)}
    return _inline(call, function.node, names, function.output, opsets, {a.name: a for a in given})


def inline_branch(call: Node, branch: onnx.GraphProto) -> list[Node]:
    body = [onnx.helper.make_node("Constant", [], [t.name], value=t) for t in branch.initializer]
    outputs = [info.name for info in branch.output]
    return _inline(call, [*body, *branch.node], {}, outputs, call.opsets)
