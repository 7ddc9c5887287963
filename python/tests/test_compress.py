"""onnx.Compress against numpy.compress, on seeded shapes, types, layouts and conditions."""

import numpy as np

from helpers import DTYPES, case, check_cases, random_layout, tensor


def draw_data(rng, shape, dtype):
    """Values over the type's range, so that one in the wrong place shows."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    values = rng.standard_normal(shape)
    special = rng.choice([np.nan, np.inf, -np.inf, -0.0], shape)
    return np.where(rng.random(shape) < 0.05, special, values).astype(dtype)


def make_case(rng, name, shape, axis, dtype, density):
    data = draw_data(rng, shape, dtype)
    length = data.size if axis is None else shape[axis]
    if rng.random() < 0.3:
        length = rng.integers(0, length + 1)
    condition = rng.random(length) < density
    inputs = {
        key: tensor(array, **(random_layout(rng, array.shape) if rng.random() < 0.5 else {}))
        for key, array in (("input", data), ("condition", condition))
    }
    expected = tensor(np.compress(condition, data, axis), tolerance=0)
    return case(name, inputs, {"output": expected}, {} if axis is None else {"axis": axis})


def draw_case(rng, name, dtype, flat):
    rank = int(rng.integers(1, 5))
    axis = int(rng.integers(-rank, rank))
    shape = rng.choice([1, 2, 3, 4, 8], rank).tolist()
    shape[axis] = int(rng.integers(1, 20000 // np.prod(shape)) // rng.choice([1, 30]) + 1)
    density = rng.choice([0, 0.02, 0.5, 0.5, 0.5, 0.98, 1])
    return make_case(rng, name, shape, None if flat else axis, dtype, density)


def test_every_type_flat_and_along_an_axis(tmp_path):
    rng = np.random.default_rng(1)
    cases = [
        draw_case(rng, f"{dtype.name}-{i}", dtype, flat=i == 0)
        for dtype in DTYPES
        for i in range(3)
    ]
    check_cases(tmp_path, "onnx.Compress", cases)


def test_drawn_configs(tmp_path):
    rng = np.random.default_rng(2)
    cases = [draw_case(rng, f"draw-{i}", DTYPES[i], flat=i % 2 == 0) for i in range(6)]
    cases.append(make_case(rng, "many-blocks", [70001], None, np.dtype(np.int16), 0.5))
    check_cases(tmp_path, "onnx.Compress", cases, "--all-configs", "--max-configs", 5, "--seed", 2)
