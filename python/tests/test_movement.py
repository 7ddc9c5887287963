"""Concatenations, scatters and other moves against NumPy, at sizes that reach each form."""

import numpy as np
import pytest
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import kb
from helpers import DTYPES, case, check_cases, draw, random_layout, tensor

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def exact(array):
    return tensor(array, tolerance=0)


def test_concat_of_many_strided_parts(tmp_path):
    rng = np.random.default_rng(1)
    cases = []
    for dtype, count in zip(DTYPES, [50, 2, 1, 3, 7] * 3, strict=False):
        axis = int(rng.integers(0, 3))
        shapes = [np.insert([3, 8], axis, rng.integers(0, 6)) for _ in range(count)]
        parts = [rng.integers(0, 100, shape).astype(dtype) for shape in shapes]
        inputs = {f"x{k}": tensor(x, **random_layout(rng, x.shape)) for k, x in enumerate(parts)}
        outputs = {"y": exact(np.concatenate(parts, axis))}
        cases.append(case(dtype.name, inputs, outputs, {"axis": axis}))
    check_cases(tmp_path, "onnx.Concat", cases)


def test_many_large_parts_go_in_groups(tmp_path):
    parts = [np.arange(11000 + k).reshape(1, -1).repeat(2, 0) * 50 + k for k in range(50)]
    inputs = {f"x{k}": x for k, x in enumerate(parts)}
    cases = [case("large", inputs, {"y": np.concatenate(parts, 1)}, {"axis": 1})]
    (row,) = check_cases(tmp_path, "onnx.Concat", cases)
    assert row["launches"] == 7


@pytest.mark.parametrize("reduction", ["none", *UFUNCS])
def test_scattered_rows_that_meet(tmp_path, reduction):
    rng = np.random.default_rng(2)
    cases = []
    for rows, count, dtype in [
        (3, 9, "float32"),
        (66000 if reduction == "add" else 600, 150, "float16"),
        (300, 300, "float16"),
        (300, 300, "int8"),
        (300, 300, "uint64"),
        (5, 0, "float32"),
    ]:
        data, updates = draw(rng, (rows, 16), dtype), draw(rng, (count, 16), dtype)
        indices = rng.integers(-rows, rows, (count, 1))
        want = data.copy()
        for (row,), update in zip(indices, updates, strict=True):
            want[row] = UFUNCS[reduction](want[row], update) if reduction in UFUNCS else update
        inputs = {"data": data, "indices": indices, "updates": updates}
        name = f"{rows}-{dtype}"
        cases.append(case(name, inputs, {"output": exact(want)}, {"reduction": reduction}))
    check_cases(tmp_path, "onnx.ScatterND", cases)


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "ScatterElements"])
def test_an_index_out_of_range_is_refused(tmp_path, op):
    cases = []
    for index in (4, -5, 2**32, -(2**63)):
        inputs = {"data": np.float32([1, 2, 3, 4]), "indices": np.int64([0, index])}
        if op == "ScatterElements":
            inputs["updates"] = np.float32([5, 6])
        cases.append(case(str(index), inputs, {}, expectError="'indices' has an entry outside"))
    check_cases(tmp_path, f"onnx.{op}", cases)


def test_pads_wider_than_the_tensor(tmp_path):
    x = np.arange(12, dtype=np.float32).reshape(1, 3, 4)
    cases = [
        case(
            mode,
            {"data": x, "pads": np.int64([2, 7, -1, 1, 5, 9])},
            {"output": np.pad(x[:, :, 1:], [(2, 1), (7, 5), (0, 9)], mode)},
            {"mode": mode},
        )
        for mode in ("constant", "edge", "reflect", "wrap")
    ]
    check_cases(tmp_path, "onnx.Pad", cases)


def test_slices_with_extreme_ends(tmp_path):
    x, big = np.arange(7, dtype=np.float32), 2**63 - 1
    cases = [
        case(
            f"{start}:{end}:{step}",
            {"data": x},
            {"output": x[start:end:step]},
            {"starts": [start], "ends": [end], "steps": [step]},
        )
        for start, end, step in [(big, -big, -2), (-big, big, big), (5, 2, 1), (-1, 0, -big - 1)]
    ]
    check_cases(tmp_path, "onnx.Slice", cases)


def test_nonzero(tmp_path):
    rng = np.random.default_rng(3)
    arrays = [draw(rng, shape, "int8") for shape in [(9000,), (37, 0), (5, 70, 3), (1, 2, 1, 4)]]
    cases = [
        case(str(x.shape), {"X": tensor(x, **random_layout(rng, x.shape))}, {"Y": np.argwhere(x).T})
        for x in arrays
    ]
    check_cases(tmp_path, "onnx.NonZero", cases)


def test_resize_at_random_sizes(tmp_path):
    rng = np.random.default_rng(4)
    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
    cases = []
    for number in range(30):
        x = rng.standard_normal(rng.integers(1, 9, 2)).astype(np.float32)
        attrs = {
            "mode": ["nearest", "linear", "cubic"][number % 3],
            "coordinate_transformation_mode": [*transforms, "asymmetric"][number % 5],
            "nearest_mode": str(rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor"])),
        }
        if attrs["mode"] != "nearest":
            attrs |= {"antialias": int(rng.integers(2)), "exclude_outside": int(rng.integers(2))}
        # The oracle's f64 coordinates may fall on either side of a tie, unless they are exact.
        choices = [0.25, 0.5, 1, 2, 4] + ([0.3, 0.7, 1.3, 3] if attrs["mode"] != "nearest" else [])
        scales = np.float32([rng.choice([s for s in choices if s * n >= 1]) for n in x.shape])
        node = make_node("Resize", ["X", "", "scales"], ["Y"], **attrs)
        (want,) = ReferenceEvaluator(node).run(None, {"X": x, "scales": scales})
        outputs = {"Y": tensor(want, tolerance=1e-5)}
        cases.append(case(str(number), {"X": x, "scales": scales}, outputs, attrs))
    check_cases(tmp_path, "onnx.Resize", cases)


@pytest.mark.parametrize(("num_rows", "launches"), [(512, 3), (9000, 5)])
def test_only_a_large_table_sums_its_gradient_in_compact_rows(num_rows, launches):
    rng = np.random.default_rng(0)
    gradient = rng.integers(-8, 8, (200, 128)).astype(np.float16)
    indices = rng.choice(rng.integers(0, num_rows, 80), 200)
    padding = int(indices[0])
    graph = kb.Graph()
    inputs = [graph.input(kb.TensorSpec(x.dtype, x.shape)) for x in (gradient, indices)]
    params = {"num_weights": num_rows, "padding_idx": padding, "scale_grad_by_freq": 0}
    graph.output(graph.call("aten.embedding_dense_backward", *inputs, **params)[0])
    program = graph.compile()
    assert len(program.launches) == launches

    want = np.zeros((num_rows, 128), np.float16)
    np.add.at(want, indices, gradient)
    want[padding] = 0
    np.testing.assert_array_equal(program(gradient, indices)[0], want)
