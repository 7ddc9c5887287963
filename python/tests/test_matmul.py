"""The matrix products against NumPy, on seeded sizes, types, layouts and configs.

Operands are small whole numbers, so every sum is exact and only the result is rounded.
KB_TEST_SEED draws other cases and configs for the property test.
"""

import os

import numpy as np
import pytest

from helpers import (
    FLOATS,
    assert_all_passed,
    case,
    check_cases,
    draw,
    random_layout,
    run_jsonl,
    tensor,
)

F16, BF16, F32, F64 = FLOATS
TYPES = [*FLOATS, np.dtype(np.int32), np.dtype(np.int64)]
# On and around the edges of instructions and tiles.
SIZES = [1, 2, 7, 8, 15, 16, 17, 24, 31, 32, 33, 54, 64, 65, 72, 128, 130]
SEED = int(os.environ.get("KB_TEST_SEED", "0"))


def draw_sizes(rng, count):
    return rng.choice(SIZES, count).tolist()


def matrix_layout(rng, shape):
    """Rows or columns are contiguous, with a pitch that may or may not be aligned."""
    axes = list(range(len(shape)))
    if rng.random() < 0.5:
        axes[-2:] = reversed(axes[-2:])
    alignment = int(rng.choice([1, 8]))
    strides, step = [0] * len(shape), 1
    for axis in reversed(axes):
        strides[axis] = step
        step = -(-step * max(shape[axis], 1) // alignment) * alignment
    return {"strides": strides, "offset": int(rng.choice([0, 0, 0, 1, 4, 8]))}


def operand(rng, shape, dtype):
    """Return the values in f64, and the tensor for the case file."""
    values = draw(rng, shape, dtype)
    layout = (matrix_layout if rng.random() < 0.75 else random_layout)(rng, shape)
    if values.size and shape and rng.random() < 0.15:
        axis = int(rng.integers(len(shape)))
        values = np.broadcast_to(values.take([0], axis), shape)
        layout["strides"][axis] = 0
    return values.astype(np.float64), tensor(values, **layout)


def exactly(values, dtype):
    # Far below the step between two results; unlike 0, it leaves the sign of a zero free.
    return tensor(np.asarray(values).astype(dtype), tolerance=1e-9)


def product_case(rng, name, names, a_shape, b_shape, dtype):
    (a, a_tensor), (b, b_tensor) = operand(rng, a_shape, dtype), operand(rng, b_shape, dtype)
    inputs = dict(zip(names, (a_tensor, b_tensor), strict=True))
    return case(name, inputs, {"output": exactly(a @ b, dtype)})


def draw_scales(rng, dtype):
    choices = [1, 2, -1, 0] if dtype.kind == "i" else [1.0, 0.5, -2.0, 0.0]
    return {"alpha": choices[rng.integers(3)], "beta": choices[rng.integers(4)]}


def draw_bias_shape(rng, shape):
    """One that broadcasts to `shape`."""
    return [size if rng.random() < 0.7 else 1 for size in shape][rng.integers(len(shape) + 1) :]


@pytest.mark.parametrize(("op", "batch"), [("aten.mm", []), ("aten.bmm", [3])])
def test_plain_products(tmp_path, op, batch):
    rng = np.random.default_rng(len(batch))
    problems = [(dtype, draw_sizes(rng, 3)) for dtype in TYPES]
    problems += [(F16, sizes) for sizes in ([0, 8, 8], [8, 0, 8], [8, 8, 0])]
    cases = [
        product_case(rng, f"{t}-{m}x{n}x{k}", ("self", "mat2"), [*batch, m, k], [*batch, k, n], t)
        for t, (m, n, k) in problems
    ]
    check_cases(tmp_path, op, cases)


@pytest.mark.parametrize(
    ("op", "names", "batch"),
    [("aten.addmm", ("mat1", "mat2"), []), ("aten.baddbmm", ("batch1", "batch2"), [2])],
)
def test_products_with_a_scaled_bias(tmp_path, op, names, batch):
    rng = np.random.default_rng(2 + len(batch))
    cases = []
    for i, dtype in enumerate([*TYPES, F16, F16]):
        m, n, k = draw_sizes(rng, 3)
        shapes = draw_bias_shape(rng, [*batch, m, n]), [*batch, m, k], [*batch, k, n]
        (bias, a, b), tensors = zip(*(operand(rng, shape, dtype) for shape in shapes), strict=True)
        scales = draw_scales(rng, dtype)
        expected = exactly(scales["alpha"] * (a @ b) + scales["beta"] * bias, dtype)
        inputs = dict(zip(("self", *names), tensors, strict=True))
        cases.append(case(f"{i}-{dtype}", inputs, {"output": expected}, scales))
    check_cases(tmp_path, op, cases)


def test_aten_truncates_the_scales_of_integers(tmp_path):
    threes = np.full((1, 1, 1), 3, np.int64)
    inputs = dict.fromkeys(("self", "batch1", "batch2"), threes)
    # What torch.baddbmm gives.
    cases = [case("fraction", inputs, {"output": threes * 4}, {"alpha": 1.5})]
    check_cases(tmp_path, "aten.baddbmm", cases)


def test_matmul_broadcasts_and_takes_vectors(tmp_path):
    rng = np.random.default_rng(4)
    shapes = [
        ([33], [33]),
        ([24], [2, 24, 17]),
        ([3, 9, 40], [40]),
        ([2, 3, 17, 16], [16, 24]),
        ([2, 1, 8, 31], [3, 31, 33]),
        ([20, 32], [2, 2, 32, 8]),
    ]
    cases = [
        product_case(rng, f"{i}-{dtype}", ("A", "B"), a, b, dtype)
        for i, (a, b) in enumerate(shapes)
        for dtype in (F16, TYPES[1 + i % 5])
    ]
    check_cases(tmp_path, "onnx.MatMul", cases)


def test_gemm_transposes_scales_and_adds(tmp_path):
    rng = np.random.default_rng(5)
    cases = []
    for i, dtype in enumerate([F16] * 4 + [BF16, F32, F32, F64]):
        m, n, k = draw_sizes(rng, 3)
        attrs = {"transA": i % 2, "transB": i // 2 % 2, **draw_scales(rng, dtype)}
        a, a_tensor = operand(rng, [k, m] if attrs["transA"] else [m, k], dtype)
        b, b_tensor = operand(rng, [n, k] if attrs["transB"] else [k, n], dtype)
        inputs = {"A": a_tensor, "B": b_tensor}
        y = attrs["alpha"] * (a.T if attrs["transA"] else a) @ (b.T if attrs["transB"] else b)
        if i % 3:
            c, inputs["C"] = operand(rng, draw_bias_shape(rng, [m, n]), dtype)
            y += attrs["beta"] * c
        cases.append(case(f"{i}-{dtype}", inputs, {"Y": exactly(y, dtype)}, attrs))
    check_cases(tmp_path, "onnx.Gemm", cases)


@pytest.mark.parametrize(("arch", "stream"), [("sm_90a", 0), ("sm_80", 1)])
def test_any_size_layout_and_config(tmp_path, arch, stream):
    rng = np.random.default_rng([SEED, stream])
    cases = []
    for i, dtype in enumerate([F16] * 8 + [BF16] * 2 + [F32, np.dtype(np.int32)]):
        batch, (m, n, k) = int(rng.integers(1, 4)), draw_sizes(rng, 3)
        if i % 3 == 0:
            # Long enough to go round the pipeline's stages, and to be split.
            batch, k = 1, int(rng.choice([256, 333, 520, 777]))
        name = f"{i}-{dtype}-{batch}x{m}x{n}x{k}"
        cases.append(product_case(rng, name, ("self", "mat2"), [batch, m, k], [batch, k, n], dtype))
    flags = ("--arch", arch, "--all-configs", "--max-configs", 4, "--seed", SEED)
    check_cases(tmp_path, "aten.bmm", cases, *flags)


def tf32_product(tmp_path, m, n, k, pitch):
    """A trace whose factors both have their rows along k, `pitch` apart."""
    path = tmp_path / "mm.txt"
    factors = f"T([{m}, {k}], f32, stride=({pitch}, 1)), T([{k}, {n}], f32, stride=(1, {pitch}))"
    path.write_text(f"Operator: aten.mm.default\ncnt: 1, (({factors}), {{}})")
    return path


@pytest.mark.parametrize(("copy", "pitch"), [("tensor", 268), ("swizzled", 266)])
def test_tf32_reaches_wgmma_with_any_config(tmp_path, copy, pitch):
    path = tf32_product(tmp_path, 260, 258, 266, pitch)
    flags = ("--config", f"copy_a={copy}", "--max-configs", 4, "--seed", SEED)
    assert_all_passed(run_jsonl(path, "--tf32", *flags))


@pytest.mark.parametrize(("copy", "pitch"), [("padded", 256), ("tensor", 256), ("swizzled", 258)])
def test_tf32_errors_do_not_all_have_one_sign(tmp_path, copy, pitch):
    path = tf32_product(tmp_path, 256, 256, 256, pitch)
    assert_all_passed(run_jsonl(path, "--tf32", "--config", f"copy_a={copy}", "--dump", tmp_path))
    a, b, got = (
        np.load(next(tmp_path.glob(f"*/{name}*.npy"))).astype(np.float64)
        for name in ("input.self", "input.mat2", "output")
    )
    want = a @ b
    # Truncating both factors would shrink the product by about 1.4 * 2^-11.
    shrinkage = 1 - np.vdot(got, want) / np.vdot(want, want)
    assert np.abs(got - want).max() > 2.0**-16
    assert abs(shrinkage) < 2.0**-13
