"""Reads a model's file, with its external data, into nodes and arrays."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from kb.errors import InvalidError, UnsupportedError
from kb.onnx.inputs import Input
from kb.onnx.nodes import Node, domain_of, live_in_order, opsets_of, subgraphs
from kb.onnx.opsets import refuse_newer
from kb.onnx.walk import Array, Functions, blaming
from kb.signatures import operators

Source = str | os.PathLike[str] | bytes | onnx.ModelProto


@dataclass(frozen=True)
class Loaded:
    #: For messages.
    name: str
    inputs: list[Input]
    outputs: list[str]
    nodes: list[Node]
    initializers: dict[str, Array]
    functions: Functions


def _parse(data: bytes) -> onnx.ModelProto:
    if data.startswith(b"version https://git-lfs"):
        raise InvalidError("is a pointer of Git LFS, not the model: run `git lfs pull`")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise InvalidError("is cut short or damaged, or is no ONNX model") from None
    return model


def _read_external(tensor: onnx.TensorProto, model: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if model is None:
        raise InvalidError(f"its data is in the file {location!r}, so give the model's path")
    path = Path(os.path.realpath(model.parent / location))
    # In a download cache, the model and its data are both links into one other folder.
    folders = (model.parent.resolve(), model.resolve().parent)
    if os.path.isabs(location) or not any(map(path.is_relative_to, folders)):
        raise InvalidError(f"its data is in {location!r}, which is outside the model's folder")
    if not path.is_file():
        raise InvalidError(f"its data is in {location!r}, which is not beside the model")
    size, offset = path.stat().st_size, int(entries.get("offset") or 0)
    length = int(entries.get("length") or size - offset)
    if not 0 <= offset <= offset + length <= size:
        raise InvalidError(f"it needs {length} bytes from {offset} on, but {location!r} has {size}")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def _with_data(tensor: onnx.TensorProto, model: Path | None) -> onnx.TensorProto:
    """A caller's own ModelProto is never changed."""
    if tensor.data_location != tensor.EXTERNAL:
        return tensor
    data = _read_external(tensor, model)
    return onnx.TensorProto(
        name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data
    )


def _array(tensor: onnx.TensorProto, model: Path | None) -> Array:
    with blaming(f"initializer {tensor.name!r}"):
        if min(tensor.dims, default=0) < 0:
            raise InvalidError(f"has the shape {list(tensor.dims)}")
        return onnx.numpy_helper.to_array(_with_data(tensor, model))


def _dense(sparse: onnx.SparseTensorProto, model: Path | None) -> Array:
    values, indices = _array(sparse.values, model), _array(sparse.indices, model)
    array = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        array.reshape(-1)[indices] = values
    else:
        array[tuple(indices.T)] = values
    return array


def _inner_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            if attribute.HasField("sparse_tensor"):
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        for graph in subgraphs(node):
            yield from graph.initializer
            yield from _inner_tensors(graph.node)


def _refuse_unknown(nodes: Iterable[Node], functions: Functions) -> None:
    """All at once, and before any size is known."""
    known = operators()
    unknown = {
        node.op: node
        for node in nodes
        if (node.domain, node.proto.op_type, node.proto.overload) not in functions
        and f"onnx.{node.op}" not in known
        and node.schema() is None
    }
    if unknown:
        listed = "; ".join(f"{op!r}, in {node.origin}" for op, node in unknown.items())
        raise UnsupportedError(f"unknown operator {listed}")


def _load(name: str, model: onnx.ModelProto, path: Path | None) -> Loaded:
    graph = model.graph
    if not graph.output:
        raise InvalidError("has no graph with an output: it is cut short, or is no ONNX model")
    opsets = opsets_of(model.opset_import) or ({"": 1} if model.ir_version < 3 else {})
    if not opsets:
        raise InvalidError("has no field 'opset_import': it may be cut short")
    for nodes in (graph.node, *(function.node for function in model.functions)):
        for tensor in _inner_tensors(nodes):
            with blaming(f"tensor {tensor.name!r}"):
                if (filled := _with_data(tensor, path)) is not tensor:
                    tensor.CopyFrom(filled)
    arrays = {tensor.name: _array(tensor, path) for tensor in graph.initializer}
    arrays |= {sparse.values.name: _dense(sparse, path) for sparse in graph.sparse_initializer}
    inputs = []
    for info in graph.input:
        with blaming(f"input {info.name!r}"):
            inputs.append(Input.of(info, has_default=info.name in arrays))
    outputs = [info.name for info in graph.output]
    given = {*arrays, *(item.name for item in inputs)}
    ordered = live_in_order([Node.of(proto, opsets) for proto in graph.node], given, outputs)
    functions = {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}
    _refuse_unknown(ordered, functions)
    for node in ordered:
        with blaming(node.origin):
            refuse_newer(node)
    return Loaded(name, inputs, outputs, ordered, arrays, functions)


def load(source: Source) -> Loaded:
    if isinstance(source, onnx.ModelProto | bytes):
        with blaming("the model"):
            return _load("the model", _parse(source) if isinstance(source, bytes) else source, None)
    if not isinstance(source, str | os.PathLike):
        raise InvalidError(
            f"the model is a {type(source).__name__}, must be an ONNX file's path, its bytes or a "
            'ModelProto; for a PyTorch module, use torch.compile(model, backend="kb")'
        )
    path = Path(source)
    data = path.read_bytes()
    with blaming(str(path)):
        return _load(str(path), _parse(data), path)
