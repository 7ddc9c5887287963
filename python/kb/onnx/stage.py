"""Builds a graph of as much of a model as the known sizes allow.

A node must wait if it reads a value whose size depends on data, or if a value that varies decides
its shape or its branch. Those nodes are the next stage, which is built once this one has run.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from kb.errors import InvalidError, SizeNeededError, UnsupportedError
from kb.graph import Graph, Value
from kb.onnx import nibbles
from kb.onnx.loading import Loaded
from kb.onnx.nodes import Node
from kb.onnx.shapes import SizeArray, fold_sizes
from kb.onnx.walk import Array, Walk, attributes_of, blaming, defined_body, is_constant
from kb.program import Program
from kb.signatures import operators
from kb.sizes import ranges_in
from kb.spec import TensorSpec, dtype_name

#: Larger constants are left to kb, which fuses them or computes them once on the device.
_MAX_FOLDED_ELEMENTS = 1 << 16
#: ONNX's reference gives these kb's meaning, bit for bit, and needs no compilation. They are most
#: of a model's arithmetic on shapes.
_SAME_IN_NUMPY = {
    *("Concat", "ConstantOfShape", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Squeeze"),
    *("Transpose", "Unsqueeze", "Where", "Equal", "Not", "Add", "Sub", "Mul"),
}


@dataclass(frozen=True)
class Work:
    """What is still to be computed."""

    nodes: Sequence[Node]
    outputs: Sequence[str]
    constants: Mapping[str, Any]
    #: The arrays of earlier stages that it takes as they are, and those whose values it needs.
    takes: Sequence[str] = ()
    reads: Sequence[str] = ()

    @staticmethod
    def of(model: Loaded) -> "Work":
        absent = {item.name: None for item in model.inputs if item.is_optional}
        return Work(model.nodes, model.outputs, absent | model.initializers)


def _numbers(array: Array | SizeArray) -> Any:
    kind = np.int64 if array.dtype.kind in "biu" else np.float64
    numbers = array.items if isinstance(array, SizeArray) else array.astype(kind)
    return numbers.item() if numbers.ndim == 0 else numbers.ravel().tolist()


@lru_cache(maxsize=256)
def _on_simulator(graph_text: str) -> Program:
    return Graph.parse(graph_text).compile("sim", db="none")


def _named(node: Node, results: Sequence[Any]) -> list[Any]:
    """Without those that the node leaves out."""
    return [value for value, name in zip(results, node.proto.output, strict=False) if name]


class Stage(Walk):
    def __init__(
        self,
        model: Loaded,
        work: Work,
        specs: Mapping[str, TensorSpec],
        *,
        tf32: bool,
        ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        """The graph's arguments are `specs`, each of which overrides a constant of its name."""
        self.graph = Graph(tf32=tf32)
        self._inputs = {
            name: self.graph.input(spec, name or None, value_range=(ranges or {}).get(name))
            for name, spec in specs.items()
        }
        super().__init__({**work.constants, **self._inputs}, model.functions)
        self._signatures = operators()
        #: The graph's constant inputs.
        self.weights: dict[str, Array] = {}
        self._placed: dict[int, Value] = {}
        #: What the device computes from constants and sizes alone, and the name of such a size.
        #: A shape or a branch that needs it is not worth a wait, since fixed sizes would fold it.
        self._from_sizes: dict[Value, str] = {}
        self._postponed: list[Node] = []
        self._awaited: set[str] = set()
        self._to_read: dict[str, None] = {}
        with blaming(model.name):
            self.run(work.nodes)
            self.rest = self._rest(work)
            #: Which of the graph's outputs holds each value that is ready.
            self.results = self._add_outputs(work)

    def has_operator(self, node: Node) -> bool:
        return f"onnx.{node.op}" in self._signatures

    def postpone(self, node: Node) -> bool:
        def is_unsized(name: str) -> bool:
            return getattr(self.values[name], "dynamic_axis", None) is not None

        waits = any(name in self._awaited for name in node.reads)
        if not waits and node.op != "Identity":
            waits = any(map(is_unsized, node.reads))
        deciding = [
            name
            for name in self._deciding(node)
            if name not in self._awaited and not is_constant(self.values[name])
        ]
        for name in deciding:
            if needed := self._from_sizes.get(self.values[name]):
                raise SizeNeededError.of(needed)
        if waits or deciding:
            self._to_read |= dict.fromkeys(deciding)
            self._awaited.update(node.writes)
            self._postponed.append(node)
        return bool(waits or deciding)

    def _deciding(self, node: Node) -> list[str]:
        if node.op == "If":
            return list(node.proto.input[:1])
        if not self.has_operator(node):
            return []
        parameters = self._signatures[f"onnx.{node.op}"].parameters
        pairs = zip(node.proto.input, parameters, strict=False)
        return [name for name, parameter in pairs if parameter.kind == "constant"]

    def _arguments(
        self, node: Node, inputs: Sequence[Any], tensor: Callable[[str], object]
    ) -> dict[str, Any]:
        """For `Graph.call`. A signature has ONNX's inputs first, and in their order."""
        names, arguments = node.proto.input, attributes_of(node)
        parameters = self._signatures[f"onnx.{node.op}"].parameters
        for place, (name, value) in enumerate(zip(names, inputs, strict=True)):
            if value is None:
                continue
            if place >= len(parameters) or parameters[place].kind == "attribute":
                raise InvalidError(f"has {len(names)} inputs, must have at most {place}")
            parameter = parameters[place]
            if parameter.kind == "tensors":
                arguments[parameter.name] = [tensor(name) for name in names[place:]]
                break
            if parameter.kind == "tensor":
                arguments[parameter.name] = tensor(name)
            elif 0 not in value.shape or node.op != "Resize":
                arguments[parameter.name] = _numbers(value)
        count = 1 + max(place for place, name in enumerate(node.proto.output) if name)
        # Split divides by the number of its outputs, whether or not they have names.
        arguments["results"] = len(node.proto.output) if node.op == "Split" else count
        if node.op == "Range":
            arguments["results"] = [inputs[0].dtype]
        return arguments

    def fold(self, node: Node, feeds: Mapping[str, Any]) -> Sequence[Any] | None:
        """A node on constants means what it would on inputs, so kb's own operator computes it."""
        inputs = [feeds.get(name) for name in node.proto.input]
        if any(isinstance(value, SizeArray) for value in inputs):
            return fold_sizes(node, feeds, self.fold) if self.has_operator(node) else None
        is_plain = not any(isinstance(value, list) for value in inputs)
        if not is_plain or node.op in ("Constant", "Shape", "Size"):
            return super().fold(node, feeds)
        if (
            node.op == "DequantizeLinear"
            and np.size(feeds[node.proto.input[0]]) > _MAX_FOLDED_ELEMENTS
        ):
            return None
        if not self.has_operator(node):
            return None if defined_body(node, inputs) else super().fold(node, feeds)
        graph, arrays = Graph(), []

        def declare(name: str) -> Value:
            arrays.append(feeds[name])
            return graph.input(TensorSpec(feeds[name].dtype, feeds[name].shape))

        try:
            called = graph.call(f"onnx.{node.op}", **self._arguments(node, inputs, declare))
        except UnsupportedError:
            return super().fold(node, feeds)
        values = _named(node, called)
        if max(math.prod(tensor.shape) for tensor in (*values, *arrays)) > _MAX_FOLDED_ELEMENTS:
            return None
        if node.op in _SAME_IN_NUMPY and (results := super().fold(node, feeds)):
            (result,), (value,) = results, values
            if (result.shape, dtype_name(result.dtype)) == (value.shape, value.dtype):
                return results
        for value in values:
            graph.output(value)
        return _on_simulator(graph.mlir())(*(array.copy() for array in arrays))

    def emit(self, node: Node, inputs: Sequence[Any]) -> Sequence[Any]:
        if not self.has_operator(node):
            raise UnsupportedError(f"kb has no operator {node.op!r}")
        with self.graph.located(node.proto.name or next(filter(None, node.proto.output), "")):
            if node.op == "DequantizeLinear":
                self._place_nibbles(node)
            arguments = self._arguments(node, inputs, self._tensor)
            results = self.graph.call(f"onnx.{node.op}", **arguments)
        names = [self._size_behind(value) for value in inputs]
        if any(names) and all(n or is_constant(x) for n, x in zip(names, inputs, strict=True)):
            self._from_sizes |= dict.fromkeys(results, next(filter(None, names)))
        return _named(node, results)

    def _place_nibbles(self, node: Node) -> None:
        """A product reads its codes best if those that share a byte share a scale."""
        for place, name in enumerate(node.proto.input):
            array = self.values[name]
            if not nibbles.has_nibbles(array) or id(array) in self._placed:
                continue
            axis = node.attribute("axis", 1) - (0 if node.attribute("block_size") else 1)
            axis %= max(array.ndim, 1)
            is_packed = place == 0 and array.size > 1 and array.shape[axis] % 2 == 0
            self.weights[name] = (
                nibbles.packed(array, axis) if is_packed else nibbles.widened(array)
            )
            held = self.graph.constant(self.weights[name], name)
            self._placed[id(array)] = (
                nibbles.unpacked(self.graph, held, array, axis) if is_packed else held
            )

    def _size_behind(self, value: Any) -> str | None:
        if isinstance(value, SizeArray):
            return ranges_in(value.items.flat)[0].name
        return self._from_sizes.get(value) if isinstance(value, Value) else None

    def _place_sizes(self, sizes: SizeArray) -> Value:
        parts = [self.graph.call("aten.full", [1], x, sizes.dtype)[0] for x in sizes.items.flat]
        (joined,) = self.graph.call("aten.cat", parts)
        return self.graph.call("aten.view", joined, sizes.shape)[0]

    def _tensor(self, name: str) -> Value:
        value = self.values[name]
        if isinstance(value, Value):
            return value
        if isinstance(value, SizeArray):
            return self._place_sizes(value)
        if not isinstance(value, np.ndarray):
            raise UnsupportedError(f"{name!r} is a sequence or is absent, must be a tensor")
        if id(value) not in self._placed:
            dtype = dtype_name(value.dtype)
            if value.size == 1 and dtype != "uint64":
                # One number is better written into the kernel than loaded by it.
                (placed,) = self.graph.call(
                    "onnx.ConstantOfShape", value.shape, _numbers(value.reshape(())), dtype
                )
            else:
                placed = self.graph.constant(value, name)
                self.weights[name] = value
            self._placed[id(value)] = placed
        return self._placed[id(value)]

    def _rest(self, work: Work) -> Work | None:
        if not self._postponed:
            return None
        read = dict.fromkeys(name for node in self._postponed for name in node.reads)
        ready = {name: self.values[name] for name in read if name not in self._awaited}
        # The next stage is built for the values that sizes have in one call.
        self._to_read |= {name: None for name, x in ready.items() if self._size_behind(x)}
        ready = {name: value for name, value in ready.items() if name not in self._to_read}
        return Work(
            self._postponed,
            [name for name in work.outputs if name in self._awaited],
            {name: value for name, value in ready.items() if is_constant(value)},
            [name for name, value in ready.items() if not is_constant(value)],
            list(self._to_read),
        )

    def _add_outputs(self, work: Work) -> dict[str, int]:
        names = [name for name in work.outputs if name not in self._awaited]
        if self.rest:
            names += [n for n in (*self.rest.takes, *self.rest.reads) if n not in self._inputs]
        places: dict[Value, int] = {}
        results = {}
        for name in dict.fromkeys(names):
            if self.values[name] is None:
                continue
            with blaming(f"output {name!r}"):
                value = self._tensor(name)
                # Each output is an array of its own, as far as its size is known.
                is_taken = value in places or value in self._inputs.values()
                if value.dynamic_axis is None and (is_taken or is_constant(self.values[name])):
                    (value,) = self.graph.call("onnx.Identity", value)
                if value not in places:
                    self.graph.output(value)
            results[name] = places.setdefault(value, len(places))
        return results
