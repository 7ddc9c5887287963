"""onnx.Col2Im against NumPy, on seeded geometries, types and layouts."""

import math

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from helpers import DTYPES, case, check_cases, draw, random_layout, tensor


def draw_geometry(rng, rank):
    """Return the image, the block, how many blocks fit on each axis, and the attributes."""
    block = rng.integers(1, 4 if rank < 4 else 3, rank)
    strides, dilations = rng.integers(1, 4, rank), rng.integers(1, 3, rank)
    pads = rng.integers(0, 3, 2 * rank) * rng.integers(0, 2)
    reach, padding = dilations * (block - 1) + 1, pads[:rank] + pads[rank:]
    image = np.maximum(reach - padding, 1) + rng.integers(0, (200, 24, 7, 4)[rank - 1], rank)
    counts = (image + padding - reach) // strides + 1
    attrs = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    return image.tolist(), block.tolist(), counts.tolist(), attrs


def draw_columns(rng, block, counts, dtype):
    batch, channels = rng.integers(1, 3), rng.integers(1, 4)
    return draw(rng, (batch, channels * math.prod(block), math.prod(counts)), dtype)


def col2im(columns, image, block, counts, attrs):
    """Add each place of the block to a padded image as one slice, then crop."""
    rank, pads = len(image), attrs["pads"]
    blocks = columns.reshape(len(columns), -1, *block, *counts)
    padded = [size + pads[axis] + pads[rank + axis] for axis, size in enumerate(image)]
    total = np.zeros((*blocks.shape[:2], *padded), np.int64)
    for place in np.ndindex(*block):
        axes = zip(place, attrs["dilations"], attrs["strides"], counts, strict=True)
        window = [slice(p * d, p * d + (n - 1) * s + 1, s) for p, d, s, n in axes]
        total[:, :, *window] += blocks[:, :, *place].astype(np.int64)
    crop = [slice(pads[axis], pads[axis] + size) for axis, size in enumerate(image)]
    return total[:, :, *crop].astype(columns.dtype)


def draw_case(rng, name, rank, dtype):
    image, block, counts, attrs = draw_geometry(rng, rank)
    columns = draw_columns(rng, block, counts, dtype)
    layout = random_layout(rng, columns.shape) if rng.random() < 0.6 else {}
    inputs = {
        "input": tensor(columns, **layout),
        "image_shape": np.int64(image),
        "block_shape": np.int64(block),
    }
    expected = tensor(col2im(columns, image, block, counts, attrs), tolerance=0)
    return case(name, inputs, {"output": expected}, attrs)


def test_the_oracle_agrees_with_onnx():
    rng = np.random.default_rng(0)
    for rank in (2, 2, 2, 3, 3, 4):
        image, block, counts, attrs = draw_geometry(rng, rank)
        columns = draw_columns(rng, block, counts, np.float32)
        node = helper.make_node("Col2Im", ["x", "image", "block"], ["y"], **attrs)
        feeds = {"x": columns, "image": np.int64(image), "block": np.int64(block)}
        (expected,) = ReferenceEvaluator(node).run(None, feeds)
        np.testing.assert_array_equal(col2im(columns, image, block, counts, attrs), expected)


def test_every_type_and_rank(tmp_path):
    rng = np.random.default_rng(1)
    cases = [
        draw_case(rng, f"{dtype.name}-{rank}d", rank, dtype)
        for dtype in DTYPES
        for rank in (1, 2, 3, 4)
    ]
    check_cases(tmp_path, "onnx.Col2Im", cases)


def test_drawn_configs(tmp_path):
    rng = np.random.default_rng(2)
    cases = [draw_case(rng, f"draw-{i}", 1 + i % 3, DTYPES[i % 5]) for i in range(8)]
    check_cases(tmp_path, "onnx.Col2Im", cases, "--all-configs", "--max-configs", 4, "--seed", 2)
