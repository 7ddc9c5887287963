"""Turn an ONNX model into a graph file and weights, which kb-run takes without Python.

kb import model.onnx --out DIR --size batch=8 --size tokens=8x128 --range mask=0:2
kb-run DIR/model.mlir --tune
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from kb.results.tables import printable


def _size(text: str) -> tuple[str, int | Sequence[int]]:
    name, _, value = text.rpartition("=")
    is_range = ":" in value
    parts = value.split(":") if is_range else value.replace(",", "x").split("x")
    if not name or not all(x.strip().isdecimal() for x in parts) or (is_range and len(parts) > 3):
        raise argparse.ArgumentTypeError(
            f"{text!r} must be like batch=8, batch=1:64 or image=1x3x224x224"
        )
    numbers = [int(part) for part in parts]
    if not is_range:
        return name, numbers[0] if len(numbers) == 1 else numbers
    low, high, multiple = [*numbers, 1][:3]
    if low > high or multiple == 0 or low % multiple or high % multiple:
        raise argparse.ArgumentTypeError(
            f"{text!r} must have its low end first, and both ends must be multiples"
        )
    return name, range(low, high + 1, multiple)


def _range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, value = text.rpartition("=")
    try:
        low, high = map(float, value.split(":"))
    except ValueError:
        low = high = 0
    if not name or not -(2**53) <= low < high <= 2**53:
        raise argparse.ArgumentTypeError(f"{text!r} must be like mask=0:2, with the low end first")
    return name, (low, high)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument("--out", "-o", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--size",
        type=_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="a symbolic size as N or LOW:HIGH[:MULTIPLE], or an input's whole shape; it may be "
        "repeated",
    )
    parser.add_argument(
        "--range",
        type=_range,
        action="append",
        default=[],
        metavar="INPUT=LOW:HIGH",
        help="what kb-run fills an input from, HIGH left out; it may be repeated",
    )
    parser.add_argument(
        "--tf32", action="store_true", help="let f32 contractions round their operands to TF32"
    )


def run(args: argparse.Namespace) -> int:
    from kb.onnx.graph_file import write_graph_file

    sizes, ranges = dict(args.size), dict(args.range)
    for path in write_graph_file(args.model, args.out, sizes=sizes, ranges=ranges, tf32=args.tf32):
        print(printable(str(path)))
    return 0
