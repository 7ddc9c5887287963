"""Writes a model as a graph file and its weights, which kb-run takes without Python."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kb._files import write_together
from kb.errors import InvalidError, UnsupportedError
from kb.onnx.inputs import Sizes, specs_for
from kb.onnx.loading import load
from kb.onnx.stage import Stage, Work
from kb.onnx.walk import Array, blaming

_FORMAT_VERSION = "1"


def _type_code(array: Array) -> str:
    """Gives "F16", "BF16", "F8_E4M3", "U8" or "BOOL"."""
    name = array.dtype.name.removesuffix("fn").upper()
    return name.replace("FLOAT", "F").replace("UINT", "U").replace("INT", "I")


def _safetensors(arrays: Mapping[str, Array]) -> Iterator[bytes]:
    header: dict[str, object] = {"__metadata__": {"kb_format_version": _FORMAT_VERSION}}
    # The format allows no gaps, so each tensor is aligned only if the widest come first.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    end = 0
    for name, array in ordered:
        offsets = [end, end := end + array.nbytes]
        header[name] = {"dtype": _type_code(array), "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    yield from (array.tobytes() for _, array in ordered)


def _named(text: str, name: str, weights: str | None) -> str:
    """`name` and `weights` need no escaping."""
    text = re.sub(r"(?m)^(\s*func\.func) @main\b", rf'\1 @"{name}"', text, count=1)
    if weights is None:
        return text

    def with_weights(match: re.Match[str]) -> str:
        others = f"{match[1]}, " if match[1] else ""
        return f'module attributes {{{others}kb.weights = "{weights}"}} {{'

    return re.sub(r"(?m)^module(?: attributes \{(.*)\})? \{$", with_weights, text, count=1)


def write_graph_file(
    source: Path,
    folder: Path,
    *,
    sizes: Sizes,
    ranges: Mapping[str, tuple[float, float]],
    tf32: bool,
) -> list[Path]:
    """Return the files that were written, the graph first."""
    model = load(source)
    with blaming(model.name):
        specs = specs_for(model.inputs, sizes)
        if unknown := ranges.keys() - specs.keys():
            raise InvalidError(f"has no input {min(unknown)!r}, only {list(specs)}")
    stage = Stage(model, Work.of(model), specs, tf32=tf32, ranges=ranges)
    if stage.rest:
        raise UnsupportedError(
            f"{model.name}: {stage.rest.nodes[0].origin}: its shapes depend on data, and a graph "
            "file is one Program; kb.compile runs such a model from Python"
        )
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", source.stem).lstrip(".-") or "model"
    graph, weights = folder / f"{name}.mlir", folder / f"{name}.kb.safetensors"
    text = _named(stage.graph.mlir(), name, weights.name if stage.weights else None)
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[Path, Iterable[bytes]] = {graph: [text.encode()]}
    if stage.weights:
        files[weights] = _safetensors(stage.weights)
    write_together(files)
    return list(files)
