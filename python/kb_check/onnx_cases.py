"""Turns a node test of the `onnx` package into a case.

A test of several nodes becomes a `graph`. What depends only on constants and shapes is
computed here by ONNX's reference, as an exporter would; what depends on an input is left to kb.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from kb_bench.cases import Json

Array = np.ndarray[Any, Any]

_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64"}
_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
# A case has no opset, so it spells out what an older version had built in.
_OLD_CONSTANTS = {("HammingWindow", 17): {"alpha": 25 / 46, "beta": 21 / 46}}
_DISPUTED = {
    # At [0, 0, 1, 4] the test expects 0.46948, float64 gives 0.46919, and kb 0.46899.
    "test_attention_4d_causal_fp16_expanded": (
        "NumPy's rounding of a float16 softmax takes up nearly all of the tolerance"
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts the taps that ceil_mode adds past the padding, which PyTorch and kb do not"
    ),
}


class Unsupported(Exception):
    """The test needs something that a case file cannot say."""


class Disputed(Exception):
    """The test's expected values disagree with another oracle's."""


def _array(value: object) -> Array:
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic):
        raise Unsupported("kb has no sequences or optional values")
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        raise Unsupported("kb has no strings")
    if array.dtype.name not in _DTYPES:
        raise Unsupported(f"kb has no {array.dtype.name}")
    return array


def _number(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _elements(array: Array) -> list[float | str]:
    if array.dtype.kind in "biu":
        return [int(value) for value in array.ravel().tolist()]
    return [_number(value) for value in array.ravel().astype(np.float64).tolist()]


def _tensor(value: object) -> Json:
    array = _array(value)
    data = {"kind": "values", "values": _elements(array)}
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": data}


def _attrs(node: onnx.NodeProto) -> Json:
    attrs: Json = {}
    for attribute in node.attribute:
        name, value = attribute.name, onnx.helper.get_attribute_value(attribute)
        if attribute.type == attribute.GRAPH:
            raise Unsupported("kb has no control flow or subgraphs")
        if attribute.type in (attribute.INT, attribute.FLOAT):
            attrs[name] = _number(value)
        elif attribute.type in (attribute.INTS, attribute.FLOATS):
            attrs[name] = [_number(item) for item in value]
        elif attribute.type == attribute.STRING:
            attrs[name] = value.decode()
        elif attribute.type == attribute.TENSOR and node.op_type == "ConstantOfShape":
            attrs[name], attrs["dtype"] = _elements(_array(value))[0], value.data_type
        else:
            raise Unsupported("kb has no attributes that are tensors, types or lists of strings")
    return attrs


def _by_formal_name(names: Iterable[str], formals: list[Any], tensors: Json) -> Json:
    named = {}
    for place, name in enumerate(names):
        formal = formals[min(place, len(formals) - 1)]
        is_variadic = formal.option == onnx.defs.OpSchema.FormalParameterOption.Variadic
        if name:
            named[f"{formal.name}_{place}" if is_variadic else formal.name] = tensors[name]
    return named


class _Folder:
    """Sorts nodes into those that are computed now and those that kb runs."""

    def __init__(self, inputs: Json, outputs: Iterable[str], opsets: dict[str, int]) -> None:
        self.values: Json = {"": None, **inputs}
        self.varying = set(inputs)
        self.outputs = set(outputs)
        self.opsets = opsets
        self.kept: list[onnx.NodeProto] = []

    def add_graph(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self.values[tensor.name] = onnx.numpy_helper.to_array(tensor)
        for node in graph.node:
            if node.op_type == "If" and node.input[0] not in self.varying:
                self._add_branch(node)
            else:
                self._add_node(node)

    def _add_branch(self, node: onnx.NodeProto) -> None:
        taken = "then_branch" if self.values[node.input[0]].item() else "else_branch"
        branch = onnx.helper.get_node_attr_value(node, taken)
        self.add_graph(branch)
        for inner, outer in zip(branch.output, node.output, strict=True):
            self._add_node(onnx.helper.make_node("Identity", [inner.name], [outer]))

    def _add_node(self, node: onnx.NodeProto) -> None:
        if node.op_type.startswith(("Random", "Bernoulli")):
            raise Unsupported("the expected values depend on ONNX's random numbers")
        if node.op_type != "Constant":
            _attrs(node)
        feeds = {name: self.values[name] for name in node.input if name}
        results: Any = ReferenceEvaluator(node, opsets=self.opsets).run(None, feeds)
        self.values.update(zip(filter(None, node.output), map(_array, results), strict=False))
        read = {"Shape": [], "Size": [], "CastLike": node.input[:1]}.get(node.op_type, node.input)
        if self.varying.intersection(read) or self.outputs.intersection(node.output):
            self.varying.update(filter(None, node.output))
            self.kept.append(node)

    def live_nodes(self) -> list[onnx.NodeProto]:
        needed, nodes = set(self.outputs), []
        for node in reversed(self.kept):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
                nodes.append(node)
        return nodes[::-1]


def _graph_case(test: Any, inputs: Json, outputs: Json, opsets: dict[str, int]) -> Json:
    folder = _Folder(inputs, outputs, opsets)
    folder.add_graph(test.model.graph)
    for (name, output), want in zip(outputs.items(), test.data_sets[0][1], strict=True):
        pair = [_array(value).astype(np.float64) for value in (folder.values[name], want)]
        tolerance = output.get("relTolerance", test.rtol)
        if not np.allclose(pair[0], pair[1], tolerance, test.atol, equal_nan=True):
            raise Disputed("ONNX's own reference fails this test")
    nodes = folder.live_nodes()
    made = {"", *(name for node in nodes for name in node.output)}
    leaves = [name for node in nodes for name in node.input if name not in made]
    return {
        "inputs": {name: _tensor(folder.values[name]) for name in leaves},
        "graph": [
            {
                "op": f"onnx.{node.op_type}",
                "inputs": list(node.input),
                "outputs": list(node.output),
                "attrs": _attrs(node),
            }
            for node in nodes
        ],
    }


def convert(test: Any) -> Json:
    """The expected values and the tolerances are the test's own."""
    if test.name in _DISPUTED:
        raise Disputed(_DISPUTED[test.name])
    graph = test.model.graph
    opsets = {entry.domain: entry.version for entry in test.model.opset_import}
    given, expected = test.data_sets[0]
    inputs = {info.name: _array(value) for info, value in zip(graph.input, given, strict=True)}
    outputs = {i.name: _tensor(value) for i, value in zip(graph.output, expected, strict=True)}
    case = {"name": test.name, "tolerance": test.atol, "relTolerance": test.rtol}
    for output in outputs.values():
        # ONNX's runner allows bfloat16 two units in the last place.
        if output["dtype"] == "bfloat16":
            output.update(tolerance=test.atol, relTolerance=max(test.rtol, 2**-6))
    if len(graph.node) > 1 or graph.initializer or "_expanded" in test.name:
        with np.errstate(all="ignore"):
            return {**case, **_graph_case(test, inputs, outputs, opsets), "outputs": outputs}

    node = graph.node[0]
    is_training = node.op_type == "Dropout" and len(given) == 3 and given[1] > 0 and given[2]
    if is_training or node.op_type.startswith(("Random", "Bernoulli")):
        raise Unsupported("the expected values depend on ONNX's random numbers")
    schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
    tensors = {name: _tensor(value) for name, value in inputs.items()}
    return {
        **case,
        "attrs": {**_OLD_CONSTANTS.get((schema.name, schema.since_version), {}), **_attrs(node)},
        "inputs": _by_formal_name(node.input, list(schema.inputs), tensors),
        "outputs": _by_formal_name(node.output, list(schema.outputs), outputs),
    }
