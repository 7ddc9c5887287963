"""A model's arithmetic on shapes, where sizes vary."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from kb.onnx.nodes import Node
from kb.sizes import Dim, maximum, minimum, varies

#: Gives the results of a node on plain constants, or None.
_Fold = Callable[[Node, Mapping[str, Any]], Sequence[Any] | None]


@dataclass(frozen=True, eq=False)
class SizeArray:
    """A constant of integers, some of which are sizes that vary."""

    #: An array of objects.
    items: Any
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.items.shape)


def _constant(items: Any, dtype: Any) -> Any:
    """Return a plain array, unless a size is left."""
    items = np.asarray(items, object)
    return SizeArray(items, np.dtype(dtype)) if varies(items.flat) else items.astype(dtype)


def _items(value: Any) -> Any:
    return value.items if isinstance(value, SizeArray) else value.astype(object)


def measure(node: Node, shape: Sequence[Dim]) -> Any:
    """Return the result of Shape or Size."""
    part = shape[node.attribute("start") : node.attribute("end")]
    return _constant(part if node.op == "Shape" else math.prod(shape), np.int64)


def _truncating_divide(a: Dim, b: Dim) -> Dim:
    return -(-a // b) if a < 0 < b else a // b


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _truncating_divide,
    "Mod": operator.mod,
    "Min": minimum,
    "Max": maximum,
}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
#: The operators that only move elements, and which of their inputs hold those.
_MOVED = {
    **dict.fromkeys(("Gather", "Slice", "Split", "Expand", "Tile", "Transpose"), slice(1)),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), slice(1)),
    "Concat": slice(None),
    "Where": slice(1, None),
}
_WIDE_INTEGERS = {onnx.TensorProto.INT32: np.int32, onnx.TensorProto.INT64: np.int64}


def _move(node: Node, inputs: list[Any], fold: _Fold) -> Sequence[Any] | None:
    """Run the operator on the places of the elements."""
    moved, pool = range(len(inputs))[_MOVED[node.op]], list[Dim]()
    dtype = inputs[moved[0]].dtype
    for place in moved:
        items = _items(inputs[place])
        inputs[place] = np.arange(items.size).reshape(items.shape) + np.array(len(pool))
        pool.extend(items.flat)
    if any(isinstance(value, SizeArray) for value in inputs):
        return None
    # One name may stand for elements and for indices.
    feeds = {f"x{place}": np.asarray(x) for place, x in enumerate(inputs) if x is not None}
    proto = onnx.NodeProto()
    proto.CopyFrom(node.proto)
    proto.input[:] = ["" if x is None else f"x{place}" for place, x in enumerate(inputs)]
    results = fold(Node(proto, node.opsets, node.origin), feeds)
    return results and [_constant(np.array(pool, object)[places], dtype) for places in results]


def fold_sizes(node: Node, feeds: Mapping[str, Any], fold: _Fold) -> Sequence[Any] | None:
    """Return the results of a node on constants, or None to leave it to the device.

    Raises `SizeNeededError` where a result is no polynomial, as a comparison may not be.
    """
    inputs = [feeds.get(name) for name in node.proto.input]
    first: Any = inputs[0]
    if node.op in _MOVED:
        return _move(node, inputs, fold)
    if node.op == "Cast" and node.attribute("to") in _WIDE_INTEGERS:
        return [_constant(first.items, _WIDE_INTEGERS[node.attribute("to")])]
    if node.op == "Neg":
        return [_constant(-first.items, first.dtype)]
    if (
        node.op == "ReduceProd"
        and len(first.shape) == 1
        and not node.attribute("noop_with_empty_axes")
    ):
        kept = [1] * node.attribute("keepdims", 1)
        return [_constant(np.reshape(math.prod(_items(first)), kept), first.dtype)]
    function = _ARITHMETIC.get(node.op) or _COMPARISONS.get(node.op)
    if function is None or node.attribute("fmod"):
        return None
    items = functools.reduce(np.frompyfunc(function, 2, 1), map(_items, inputs))
    return [_constant(items, bool if node.op in _COMPARISONS else first.dtype)]
