"""Rewrites the nodes of old opsets, where their meaning differs, and refuses those of new ones.

An attribute that later became an input, such as Squeeze's `axes`, needs nothing here: kb takes
both under one name.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node

from kb.errors import UnsupportedError
from kb.onnx.nodes import Node

#: The latest opset whose operators kb was checked against.
KNOWN_OPSET = 29

Protos = list[onnx.NodeProto]
#: Takes a node and its inputs, each of which has a shape and a dtype, or is None.
Rule = Callable[[Node, Sequence[Any]], Protos]


def _changed(node: Node, inputs: Sequence[str] | None = None, **attrs: Any) -> onnx.NodeProto:
    """An attribute of None is removed."""
    old = node.proto
    new = make_node(old.op_type, old.input if inputs is None else inputs, old.output, **attrs)
    new.attribute.extend(item for item in old.attribute if item.name not in attrs)
    return new


def _constant(name: str, value: Any, dtype: Any = np.int64) -> onnx.NodeProto:
    with np.errstate(over="ignore"):
        tensor = onnx.numpy_helper.from_array(np.array(value).astype(dtype))
    return make_node("Constant", [], [name], value=tensor)


def _over_rows(node: Node, inputs: Sequence[Any]) -> Protos:
    """All axes from `axis` on made one row."""
    shape, axis = inputs[0].shape, node.attribute("axis", 1)
    if axis in (-1, len(shape) - 1):
        return [_changed(node, axis=-1)]
    rows, result, sizes = map(node.local, ("rows", "result", "shape"))
    return [
        make_node("Flatten", node.proto.input, [rows], axis=axis),
        make_node(node.op, [rows], [result], axis=1),
        make_node("Shape", node.proto.input, [sizes]),
        make_node("Reshape", [result, sizes], node.proto.output, allowzero=1),
    ]


def _aligned(node: Node, inputs: Sequence[Any], axis: int | None) -> Protos:
    """The second input began at `axis` of the first, where NumPy aligns their ends."""
    first, second = node.proto.input
    ranks = [len(value.shape) for value in inputs]
    missing = 0 if axis is None else ranks[0] - axis % ranks[0] - ranks[1]
    if missing <= 0:
        return [_changed(node, axis=None, broadcast=None)]
    axes = list(range(ranks[1], ranks[1] + missing))
    return [
        make_node("Unsqueeze", [second], [node.local("aligned")], axes=axes),
        _changed(node, [first, node.local("aligned")], axis=None, broadcast=None),
    ]


def _clip(node: Node, inputs: Sequence[Any]) -> Protos:
    bounds = {end: node.attribute(end) for end in ("min", "max")}
    names = ["" if value is None else node.local(end) for end, value in bounds.items()]
    return [
        *(
            _constant(n, v, inputs[0].dtype)
            for n, v in zip(names, bounds.values(), strict=True)
            if n
        ),
        _changed(node, [node.proto.input[0], *names], min=None, max=None),
    ]


def _resize(node: Node, _: Sequence[Any]) -> Protos:
    x, scales = node.proto.input
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return [_changed(node, [x, "", scales], **modes)]


def _batch_norm(node: Node, _: Sequence[Any]) -> Protos:
    if len(node.writes) > 1:
        raise UnsupportedError("kb has batch norm in training mode only from opset 14 on")
    new = _changed(node, is_test=None, spatial=None if node.attribute("spatial", 1) else 0)
    del new.output[1:]
    return [new]


def _group_norm(node: Node, inputs: Sequence[Any]) -> Protos:
    """The scale and the bias had an entry for each group."""
    channels, groups = inputs[0].shape[1], node.attribute("num_groups")
    if inputs[1].shape[0] == channels:
        return [_changed(node)]
    x, scale, bias = node.proto.input
    index, scales, biases = map(node.local, ("groups", "scales", "biases"))
    return [
        _constant(index, np.arange(channels) * groups // channels),
        make_node("Gather", [scale, index], [scales]),
        make_node("Gather", [bias, index], [biases]),
        _changed(node, [x, scales, biases]),
    ]


def _dropout(node: Node, inputs: Sequence[Any]) -> Protos:
    y, mask = [*node.proto.output, ""][:2]
    dtype = bool if node.version >= 10 else inputs[0].dtype
    return [make_node("Identity", node.proto.input, [y])] * bool(y) + (
        [_constant(mask, np.ones(inputs[0].shape), dtype)] if mask else []
    )


def _top_k(node: Node, _: Sequence[Any]) -> Protos:
    k = node.local("k")
    return [_constant(k, [node.attribute("k")]), _changed(node, [*node.proto.input, k], k=None)]


def _cast(node: Node, _: Sequence[Any]) -> Protos:
    to = node.attribute("to")
    return [_changed(node, to=onnx.TensorProto.DataType.Value(to.decode()))]


def _grid_sample(node: Node, _: Sequence[Any]) -> Protos:
    return [_changed(node, mode=node.attribute("mode", b"bilinear").removeprefix(b"bi"))]


def _defaults(**attrs: Any) -> Rule:
    return lambda node, _: [_changed(node, **{k: node.attribute(k, v) for k, v in attrs.items()})]


_BROADCASTING = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
#: Each rule holds for the versions below its number, and gives nodes of that version.
_RULES: dict[str, tuple[int, Rule]] = {
    **dict.fromkeys(_BROADCASTING, (7, lambda n, xs: _aligned(n, xs, n.attribute("axis")))),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), (14, _over_rows)),
    "BatchNormalization": (14, _batch_norm),
    "Cast": (6, _cast),
    "Clip": (11, _clip),
    "Concat": (4, _defaults(axis=1)),
    "Dropout": (12, _dropout),
    "Gemm": (7, lambda node, _: [_changed(node, broadcast=None)]),
    "GridSample": (20, _grid_sample),
    "GroupNormalization": (21, _group_norm),
    "Pad": (2, lambda node, _: [_changed(node, pads=node.attribute("paddings"), paddings=None)]),
    "PRelu": (7, lambda n, xs: _aligned(n, xs, 1 if len(xs[1].shape) == 1 else None)),
    "Resize": (11, _resize),
    "Selu": (6, _defaults(alpha=1.6732, gamma=1.0507)),
    "TopK": (10, _top_k),
}


def refuse_newer(node: Node) -> None:
    """A newer opset will do where the installed ONNX shows that the operator has not changed."""
    if node.domain or node.version <= KNOWN_OPSET:
        return
    schema = node.schema() if node.version <= onnx.defs.onnx_opset_version() else None
    if schema is None or schema.since_version > KNOWN_OPSET:
        raise UnsupportedError(
            f"kb knows {node.op!r} up to opset {KNOWN_OPSET}, and the model has opset "
            f"{node.version}: export it for an older one"
        )


def upgraded(node: Node, inputs: Sequence[Any]) -> list[Node] | None:
    """None for a node that means what it would today."""
    if node.op not in _RULES:
        return None
    version, rule = _RULES[node.op]
    # The rows' Reshape needs opset 14, though their meaning changed in 13.
    if node.version >= (13 if rule is _over_rows else version):
        return None
    opsets = {**node.opsets, "": version}
    return [replace(node, proto=proto, opsets=opsets) for proto in rule(node, inputs)]
