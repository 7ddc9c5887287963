"""Weights of 4 bits. kb has no such type, so they stay two to a byte for the graph to unpack."""

from typing import Any

import numpy as np

from kb.graph import Graph, Value
from kb.onnx.walk import Array


def has_nibbles(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in ("int4", "uint4")


def widened(array: Array) -> Array:
    return array.astype(array.dtype.name.replace("4", "8"))


def packed(array: Array, axis: int) -> Array:
    """Neighbours along `axis`, which goes last, share a byte. Signed codes are raised by 8."""
    codes = np.moveaxis(widened(array), axis, -1) + (8 if array.dtype.name == "int4" else 0)
    pairs = codes.astype(np.uint8).reshape(*codes.shape[:-1], -1, 2)
    result: Array = pairs[..., :1] | pairs[..., 1:] << 4
    return result


def unpacked(graph: Graph, held: Value, array: Array, axis: int) -> Value:
    """Return `widened(array)`, from the value that holds `packed(array, axis)`."""

    def call(op: str, *arguments: object, **attributes: Any) -> Value:
        return graph.call(f"onnx.{op}", *arguments, **attributes)[0]

    def number(value: int, dtype: str) -> Value:
        return call("ConstantOfShape", (), value, dtype)

    low = call("BitwiseAnd", held, number(15, "uint8"))
    high = call("BitShift", held, number(4, "uint8"), direction="RIGHT")
    codes = call(
        "Reshape", call("Concat", [low, high], axis=-1), np.moveaxis(array, axis, -1).shape
    )
    if array.dtype.name == "int4":
        codes = call("Sub", call("Cast", codes, to="int8"), number(8, "int8"))
    order = list(range(array.ndim - 1))
    order.insert(axis, array.ndim - 1)
    return call("Transpose", codes, perm=order)
