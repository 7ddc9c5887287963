"""Reduces a model's nodes to calls of plain operators on the values that vary.

Functions and the taken branches are inlined, old opsets are rewritten, and what depends only on
constants and shapes is computed here.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from kb.errors import Error, InvalidError, UnsupportedError
from kb.onnx.nodes import Node, inline_branch, inline_function, subgraphs
from kb.onnx.opsets import refuse_newer, upgraded
from kb.onnx.shapes import SizeArray, measure
from kb.sizes import Size, varies

Array = np.ndarray[tuple[int, ...], np.dtype[Any]]
#: By domain, name and overload.
Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]

_MAX_DEPTH = 64
_MAX_NODES = 200_000
# Before opset 22, the window had these built in.
_OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Puts `place` before a message. A damaged file shows as any of Python's own errors."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{place}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise InvalidError(f"{place}: is damaged: {error}") from error


def is_constant(value: object) -> bool:
    """None is an input that was left out, and a list a sequence of constants."""
    return value is None or isinstance(value, np.ndarray | SizeArray | list)


def is_random(node: Node) -> bool:
    return node.op.startswith(("Random", "Bernoulli", "Multinomial"))


def evaluate(node: Node, values: Mapping[str, Any]) -> list[Any]:
    """A value for each of `node.writes`."""
    # Given a bare node, the evaluator would take it to be of the newest opset.
    graph = onnx.GraphProto(node=[node.proto])
    graph.node[0].domain = node.domain
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        evaluator = ReferenceEvaluator(graph, opsets=dict(node.opsets))
        results: Any = evaluator.run(node.writes, {name: values[name] for name in node.reads})
    return [value if is_constant(value) else np.asarray(value) for value in results]


def attributes_of(node: Node) -> dict[str, Any]:
    """As kb's operators take them."""
    schema = node.schema()
    is_old_window = node.op == "HammingWindow" and schema and schema.since_version == 17
    attrs: dict[str, Any] = dict(_OLD_HAMMING) if is_old_window else {}
    for attribute in node.proto.attribute:
        name, value = attribute.name, onnx.helper.get_attribute_value(attribute)
        if attribute.type in (attribute.INT, attribute.FLOAT, attribute.INTS, attribute.FLOATS):
            attrs[name] = value
        elif attribute.type == attribute.STRING:
            attrs[name] = value.decode()
        elif attribute.type == attribute.TENSOR and node.op == "ConstantOfShape":
            item = onnx.numpy_helper.to_array(value).item()
            attrs[name] = int(item) if isinstance(item, bool) else item
            attrs["dtype"] = value.data_type
        elif attribute.type == attribute.GRAPH:
            raise UnsupportedError("kb has no loops or subgraphs")
        else:
            raise UnsupportedError(f"kb has no attribute like {name!r}: only numbers and strings")
    attrs.pop("consumed_inputs", None)
    return attrs


def _type_of(value: Any) -> bytes:
    if value is None:
        return b""
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
    shape = [repr(size) if isinstance(size, Size) else size for size in value.shape]
    return bytes(onnx.helper.make_tensor_type_proto(code, shape).SerializeToString())


def defined_body(node: Node, inputs: Sequence[Any]) -> list[Node] | None:
    """ONNX defines some of its operators by simpler ones."""
    schema: Any = node.schema()
    if schema is None:
        return None
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    if not versions:
        return None
    version = max((v for v in versions if v <= node.version), default=min(versions))
    if schema.has_function:
        body = schema.get_function_with_opset_version(version)
    else:
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.proto.SerializeToString(), [_type_of(value) for value in inputs]
        )
    function = onnx.FunctionProto.FromString(body)
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.name]
    return inline_function(node, function, defaults) if function.node else None


class Walk(ABC):
    """A value is a constant, or whatever `emit` gave, which has a `shape` and a `dtype`."""

    def __init__(self, values: Mapping[str, Any], functions: Functions) -> None:
        self.values: dict[str, Any] = {**values, "": None}
        self._functions = functions

    @abstractmethod
    def emit(self, node: Node, inputs: Sequence[Any]) -> Sequence[Any]:
        """Takes a node that was not folded, and gives a value for each of `node.writes`."""

    def has_operator(self, node: Node) -> bool:
        return True

    def fold(self, node: Node, feeds: Mapping[str, Any]) -> Sequence[Any] | None:
        """The results of a node on constants, or None if it is left to `emit`."""
        try:
            return evaluate(node, feeds)
        except Exception as error:
            if node.op == "Constant":
                raise InvalidError(f"its value is damaged: {error}") from error
            # kb computes it then, or says better what is wrong with it.
            return None

    def postpone(self, node: Node) -> bool:
        """Whether the node was put off, since a size or a value that it needs is not known."""
        return False

    def run(self, nodes: Sequence[Node]) -> None:
        stack = list(reversed(nodes))
        for _ in range(len(nodes) + _MAX_NODES):
            if not stack:
                return
            node = stack.pop()
            with blaming(node.origin):
                if node.depth > _MAX_DEPTH:
                    raise InvalidError("functions call themselves, or are nested too deeply")
                if not self.postpone(node):
                    stack += reversed(self._visit(node))
        raise UnsupportedError(f"its functions hold more than {_MAX_NODES} nodes")

    def _visit(self, node: Node) -> list[Node]:
        """Gives the nodes that take its place."""
        proto = node.proto
        inputs = [self.values[name] for name in proto.input]
        if function := self._functions.get((node.domain, proto.op_type, proto.overload)):
            return inline_function(node, function)
        refuse_newer(node)
        if node.op == "If":
            if not is_constant(inputs[0]):
                raise UnsupportedError("the branch depends on data")
            taken = "then_branch" if inputs[0].item() else "else_branch"
            return inline_branch(node, node.attribute(taken))
        if (newer := upgraded(node, inputs)) is not None:
            return newer
        results = self._known(node, inputs)
        if results is None:
            if not self.has_operator(node) and (body := defined_body(node, inputs)):
                return body
            results = self.emit(node, inputs)
        self.values.update(zip(node.writes, results, strict=True))
        return []

    def _known(self, node: Node, inputs: Sequence[Any]) -> Sequence[Any] | None:
        """The results, if they need no kernel."""
        if node.op in ("Identity", "OptionalGetElement") and inputs[0] is None:
            raise InvalidError(f"the input {node.proto.input[0]!r} was left out")
        if node.op in ("Identity", "OptionalGetElement", "Optional"):
            return inputs or [None]
        if node.op == "OptionalHasElement":
            return [np.array(bool(inputs) and inputs[0] is not None)]
        feeds = {name: self.values[name] for name in node.reads}
        # Of these inputs only the shape or the type counts.
        place = {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.op)
        if place == 0 and varies(inputs[0].shape):
            return [measure(node, inputs[0].shape)]
        if place is not None and node.proto.input[place] not in node.proto.input[:place]:
            value = inputs[place]
            shape = () if varies(value.shape) else value.shape
            feeds[node.proto.input[place]] = np.broadcast_to(np.zeros((), value.dtype), shape)
        # A loop might never end.
        if is_random(node) or any(subgraphs(node.proto)):
            return None
        return self.fold(node, feeds) if all(map(is_constant, feeds.values())) else None
