"""Turns a node test of the `onnx` package into a case.

A test of several nodes becomes a `graph`. What depends only on constants and shapes is
folded as for any model; what depends on an input is left to kb.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from kb import UnsupportedError
from kb.onnx.nodes import Node, opsets_of
from kb.onnx.walk import Array, Walk, attributes_of, evaluate, is_random
from kb_bench.cases import Json

_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"}
_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_DISPUTED = {
    # At [0, 0, 1, 4] the test expects 0.46948, float64 gives 0.46919, and kb 0.46899.
    "test_attention_4d_causal_fp16_expanded": (
        "NumPy's rounding of a float16 softmax takes up nearly all of the tolerance"
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts the taps that ceil_mode adds past the padding, which PyTorch and kb do not"
    ),
}


class Disputed(Exception):
    """The test's expected values disagree with another oracle's."""


def _array(value: object) -> Array:
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic):
        raise UnsupportedError("kb has no sequences or optional values")
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        raise UnsupportedError("kb has no strings")
    if array.dtype.name not in _DTYPES:
        raise UnsupportedError(f"kb has no {array.dtype.name}")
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


def _attrs(node: Node) -> Json:
    def spelt(value: Any) -> Any:
        if isinstance(value, list):
            return [_number(item) for item in value]
        return value if isinstance(value, str) else _number(value)

    if node.op == "ConstantOfShape":
        _array(node.attribute("value", np.float32(0)))
    return {name: spelt(value) for name, value in attributes_of(node).items()}


def _refuse_random(node: Node) -> None:
    if is_random(node):
        raise UnsupportedError("the expected values depend on ONNX's random numbers")


def _by_formal_name(names: Iterable[str], formals: list[Any], tensors: Json) -> Json:
    named = {}
    for place, name in enumerate(names):
        formal = formals[min(place, len(formals) - 1)]
        is_variadic = formal.option == onnx.defs.OpSchema.FormalParameterOption.Variadic
        if name:
            named[f"{formal.name}_{place}" if is_variadic else formal.name] = tensors[name]
    return named


@dataclass(frozen=True)
class _Varying:
    """A value of the case, which kb is to compute although it is known here."""

    name: str
    array: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype


class _Recorder(Walk):
    """Lists the calls that the importer leaves to kb."""

    def __init__(self, values: Json) -> None:
        super().__init__(values, {})
        self.calls: list[Json] = []
        self.arrays: dict[str, Array] = {}

    def emit(self, node: Node, inputs: Sequence[Any]) -> Sequence[Any]:
        _refuse_random(node)
        attrs = _attrs(node)
        pairs = list(zip(node.proto.input, inputs, strict=True))
        feeds = {name: getattr(value, "array", value) for name, value in pairs}
        names = [getattr(value, "name", name) for name, value in pairs]
        self.arrays.update(zip(names, (feeds[name] for name, _ in pairs), strict=True))
        outputs = list(node.proto.output)
        self.calls.append(
            {"op": f"onnx.{node.op}", "inputs": names, "outputs": outputs, "attrs": attrs}
        )
        return list(map(_Varying, node.writes, map(_array, evaluate(node, feeds))))

    def result(self, name: str) -> Array:
        """A case's output must be that of a call, under its own name."""
        value = self.values[name]
        if getattr(value, "name", None) != name:
            copy = onnx.helper.make_node("Identity", [name + " as known"], [name])
            (value,) = self.emit(Node.of(copy, {"": 21}), [value])
        return _array(value.array)

    def live_calls(self, outputs: Iterable[str]) -> list[Json]:
        needed, calls = set(outputs), []
        for call in reversed(self.calls):
            if needed.intersection(call["outputs"]):
                needed.update(filter(None, call["inputs"]))
                calls.append(call)
        return calls[::-1]


def _graph_case(test: Any, inputs: Json, outputs: Json, nodes: Sequence[Node]) -> Json:
    values: Json = {t.name: onnx.numpy_helper.to_array(t) for t in test.model.graph.initializer}
    recorder = _Recorder(values | {name: _Varying(name, array) for name, array in inputs.items()})
    recorder.run(nodes)
    for (name, output), want in zip(outputs.items(), test.data_sets[0][1], strict=True):
        pair = [_array(value).astype(np.float64) for value in (recorder.result(name), want)]
        tolerance = output.get("relTolerance", test.rtol)
        if not np.allclose(pair[0], pair[1], tolerance, test.atol, equal_nan=True):
            raise Disputed("ONNX's own reference fails this test")
    calls = recorder.live_calls(outputs)
    made = {"", *(name for call in calls for name in call["outputs"])}
    leaves = [name for call in calls for name in call["inputs"] if name not in made]
    return {"inputs": {name: _tensor(recorder.arrays[name]) for name in leaves}, "graph": calls}


def convert(test: Any) -> Json:
    """The expected values and the tolerances are the test's own."""
    if test.name in _DISPUTED:
        raise Disputed(_DISPUTED[test.name])
    graph = test.model.graph
    nodes = [Node.of(proto, opsets_of(test.model.opset_import)) for proto in graph.node]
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
            return {**case, **_graph_case(test, inputs, outputs, nodes), "outputs": outputs}

    node = nodes[0]
    _refuse_random(node)
    if node.op == "Dropout" and len(given) == 3 and given[1] > 0 and given[2]:
        raise UnsupportedError("the expected values depend on ONNX's random numbers")
    schema = node.schema()
    assert schema is not None
    tensors = {name: _tensor(value) for name, value in inputs.items()}
    return {
        **case,
        "attrs": _attrs(node),
        "inputs": _by_formal_name(node.proto.input, list(schema.inputs), tensors),
        "outputs": _by_formal_name(node.proto.output, list(schema.outputs), outputs),
    }
