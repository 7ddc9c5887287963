"""Products of FP8, of int8 and of quantised weights, and grouped products, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import kb
from helpers import DEVICE, case, check_cases, random_layout, tensor
from onnx_models import Builder, check

E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16
SAMPLE = ("--max-configs", 3)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def wide(x):
    return np.asarray(x).astype(np.float64)


def exact(array):
    return tensor(array, tolerance=0, relTolerance=0)


def by_columns(matrix):
    return tensor(matrix, strides=[1, matrix.shape[0]])


def scaled_case(rng, m, n, k, blocks_a, blocks_b, types=(E4M3, E4M3)):
    """A block is so many rows and terms. Small integers and powers of two keep all exact."""
    operands = []
    for extent, (rows, terms), dtype in zip((m, n), (blocks_a, blocks_b), types, strict=True):
        x = rng.integers(-3, 4, (extent, k)).astype(dtype)
        scales = np.float32(2.0 ** rng.integers(-1, 2, (-(-extent // rows), -(-k // terms))))
        each = scales[np.arange(extent) // rows][:, np.arange(k) // terms]
        operands.append((x, scales, wide(x) * each))
    (a, scale_a, left), (b, scale_b, right) = operands
    inputs = {"self": a, "mat2": by_columns(b.T), "scale_a": scale_a, "scale_b": scale_b.T}
    name = f"{m}x{n}x{k} {blocks_a} {blocks_b}"
    return case(name, inputs, {"output": exact(np.float32(left @ right.T))}, {"out_dtype": "f32"})


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_fp8_with_scales_by_tensor_row_and_block(tmp_path, rng, arch):
    whole = 1 << 20
    cases = [
        scaled_case(rng, 1, 80, 272, (1, whole), (1, whole)),
        scaled_case(rng, 37, 21, 75, (whole, whole), (whole, whole), (E5M2, E4M3)),
        scaled_case(rng, 70, 136, 336, (1, 128), (128, 128), (E4M3, E5M2)),
        scaled_case(rng, 16, 24, 256, (1, 128), (1, 128)),
    ]
    check_cases(tmp_path, "aten._scaled_mm", cases, "--arch", arch, *SAMPLE)


@pytest.mark.parametrize("copy", ["tensor", "padded"])
def test_long_sums_of_fp8_are_promoted(rng, copy):
    """With 13 bits and no promotion, a sum of 8192 positive terms is some percent low."""
    a, b = (rng.random((rows, 8192)).astype(E4M3) for rows in (64, 16))
    one = np.ones((), np.float32)
    config = f"copy_a={copy},split_k=1,warps_k=1"
    got = kb.ops["aten._scaled_mm"].with_options(config=config)(
        a, b.T, one, one, out_dtype="float32"
    )
    np.testing.assert_allclose(got, wide(a) @ wide(b).T, rtol=2e-3)


def test_int8_in_any_layout(tmp_path, rng):
    cases = []
    for m, n, k in [(1, 64, 96), (70, 40, 160), (33, 45, 77), (20, 48, 64)]:
        a, b = (rng.integers(-128, 128, shape).astype(np.int8) for shape in [(m, k), (k, n)])
        inputs = {"self": a, "mat2": by_columns(b) if k > 80 else b}
        if k % 2:
            inputs["self"] = tensor(a, **random_layout(rng, a.shape))
        cases.append(case(f"{m}x{n}x{k}", inputs, {"output": a.astype(np.int32) @ b}))
    check_cases(tmp_path, "aten._int_mm", cases, *SAMPLE)


def test_int8_weights(tmp_path, rng):
    cases = []
    for m, n, k, dtype in [(1, 70, 640, BF16), (16, 64, 203, np.float16), (72, 80, 176, BF16)]:
        x = rng.integers(-2, 3, (m, k)).astype(dtype)
        codes = rng.integers(-128, 128, (n, k)).astype(np.int8)
        scales = (2.0 ** rng.integers(-6, 0, n)).astype(dtype)
        want = (wide(x) @ wide(codes).T * wide(scales)).astype(dtype)
        inputs = {"self": x, "mat2": codes, "scales": scales}
        cases.append(case(f"{m}x{n}x{k}", inputs, {"output": exact(want)}))
    check_cases(tmp_path, "aten._weight_int8pack_mm", cases, *SAMPLE)


@pytest.mark.parametrize("config", ["copy_b=tensor,tile_m=128,stages=2", "copy_b=padded,warps_k=2"])
def test_both_instructions_take_a_ragged_tile_of_codes(rng, config):
    x = rng.integers(-2, 3, (24, 336)).astype(BF16)
    codes = rng.integers(-128, 128, (72, 336)).astype(np.int8)
    product = kb.ops["aten._weight_int8pack_mm"].with_options(config=config + ",split_k=1")
    got = product(x, codes, np.ones(72, BF16))
    np.testing.assert_array_equal(got, (wide(x) @ wide(codes).T).astype(BF16))


@pytest.mark.parametrize("dtype", [BF16, np.float16])
def test_int16_weights_whose_bits_would_be_nans(rng, dtype):
    x, codes = rng.integers(-2, 3, (16, 8)).astype(dtype), rng.integers(-100, 0, (8, 128), np.int16)
    op = kb.define("""
        op f(x: [M, K], q: i16[K, N]) -> y: f32[M, N]
          y[m, n] = sum(k: x[m, k] * q[k, n])""")
    np.testing.assert_array_equal(op(x, codes), wide(x) @ wide(codes))


def packed(codes, bits):
    per_byte = 8 // bits
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % per_byte)])
    shifted = codes.reshape(len(codes), -1, per_byte) << bits * np.arange(per_byte)
    return shifted.sum(-1).astype(np.uint8)


def test_matmul_n_bits_rounds_each_weight_as_it_is_defined(tmp_path, rng):
    """The rows of A pick single weights, so the result has their very bits."""
    cases = []
    for m, bits, block, zeros, dtype in [
        (1, 4, 32, None, BF16),
        (9, 4, 16, "packed", np.float16),
        (72, 4, 64, "float", BF16),
        (16, 8, 32, "packed", BF16),
        (5, 2, 64, None, np.float16),
        (6, 4, 32, None, np.float32),
    ]:
        n, k = 72, 3 * 64 + 40
        blocks = -(-k // block)
        codes = rng.integers(0, 1 << bits, (n, blocks * block))
        scales = rng.standard_normal((n, blocks)).astype(dtype)
        zero = (
            rng.integers(0, 1 << bits, (n, blocks))
            if zeros
            else np.full((n, blocks), 1 << bits - 1)
        )
        weights = ((codes - zero.repeat(block, 1)) * wide(scales).repeat(block, 1)).astype(dtype)
        picked = np.append(rng.integers(0, k, m - 1), k - 1)
        inputs = {"A": np.eye(k)[picked].astype(dtype), "B": packed(codes, bits), "scales": scales}
        if zeros:
            inputs["zero_points"] = packed(zero, bits) if zeros == "packed" else zero.astype(dtype)
        attrs = {"K": k, "N": n, "bits": bits, "block_size": block}
        cases.append(case(f"{m} rows", inputs, {"Y": exact(weights[:, picked].T)}, attrs))
    check_cases(tmp_path, "onnx.com.microsoft.MatMulNBits", cases, *SAMPLE)


def packed_as_on_cuda(codes, words):
    """`torch._convert_weight_to_int4pack`, whose lanes hold the B fragments of `mma.sync`."""
    n, k = codes.shape
    result = np.zeros((n // 8, k // (32 * words), 32, words), np.uint32)
    for tile, span, lane, word in np.ndindex(result.shape):
        first = 32 * (span * words + word) + lane % 4 * 2
        terms = first + np.array([0, 8, 16, 24, 1, 9, 17, 25])
        result[tile, span, lane, word] = (
            codes[8 * tile + lane // 4, terms] << 4 * np.arange(8)
        ).sum()
    return result.view(np.int32)


def test_weights_in_the_packing_of_pytorch(tmp_path, rng):
    cases = []
    for m, words, group in [(1, 4, 32), (40, 2, 128), (7, 1, 64)]:
        n, k = 72, 256
        codes = rng.integers(0, 16, (n, k))
        pairs = rng.standard_normal((k // group, n, 2)).astype(BF16)
        scales, zeros = wide(pairs).repeat(group, 0).T
        weights = ((codes - 8) * scales + zeros).astype(BF16)
        picked = rng.integers(0, k, m)
        inputs = {
            "self": np.eye(k)[picked].astype(BF16),
            "mat2": packed_as_on_cuda(codes, words),
            "qScaleAndZeros": pairs,
        }
        want = {"output": exact(weights[:, picked].T)}
        cases.append(case(f"{m} rows", inputs, want, {"qGroupSize": group}))
    rows = check_cases(tmp_path, "aten._weight_int4pack_mm", cases, *SAMPLE)
    assert not any("gather" in row["config"] for row in rows)


@pytest.mark.parametrize("m", [1, 24])
def test_the_notation_decodes_with_scales_of_f32_and_through_a_table(rng, m):
    n, k = 64, 256
    x = rng.integers(-2, 3, (m, k)).astype(BF16)
    codes = rng.integers(0, 16, (n, k))
    scales = np.float32(rng.integers(1, 1000, (n, k // 32)))
    table = rng.integers(-20, 20, 16).astype(BF16)
    for weight, want in [("code[n, k] - 8", codes - 8), ("table[code[n, k]]", wide(table)[codes])]:
        op = kb.define(f"""
            op f(x: [M, 2 * H], q: u8[N, H], s: [N, H / 16], table: [16]) -> y: f32[M, N]
              code[n < N, k < 2 * H] = k % 2 == 0 ? q[n, k / 2] % 16 : q[n, k / 2] // 16
              y[m, n] = sum(k: x[m, k] * ({weight}) * s[n, k / 32])""")
        got = op(x, packed(codes, 4), scales, table)
        np.testing.assert_array_equal(got, wide(x) @ (want * scales.repeat(32, 1)).T)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, E4M3, ml_dtypes.int4, ml_dtypes.uint4])
def test_dequantized_constants_get_no_wide_copy(dtype):
    b, k, n = Builder(opset=21, dtype=np.float16), 512, 160
    low = 0 if "u" in np.dtype(dtype).name else -8
    codes, zeros = (b.rng.integers(low, low + 16, (rows, n)) for rows in (k, k // 64))
    points = [] if dtype == E4M3 else [zeros.astype(dtype)]
    scales = b.random(k // 64, n) / 64
    weights = b.DequantizeLinear(codes.astype(dtype), scales, *points, axis=0, block_size=64)
    model = b.model(b.MatMul(b.input("x", b.random(3, k)), weights))
    compiled = kb.compile(model, device=DEVICE)
    check(compiled, model, b.feeds, 2e-3)
    (program,) = compiled.programs
    assert [launch.schedule for launch in program.launches] == ["contraction"]
    assert program.workspace_bytes < 1.5 * k * n


def test_integer_products_with_zero_points():
    b = Builder(opset=21)
    a = b.input("a", b.rng.integers(0, 256, (2, 19, 70)).astype(np.uint8))
    weights = b.rng.integers(-128, 128, (70, 24)).astype(np.int8)
    zeros = b.rng.integers(-9, 9, 24).astype(np.int8)
    sums = b.MatMulInteger(a, weights, np.uint8(131), zeros)
    scales = np.float32([0.02, 0.01, 0.3])
    levels = b.QLinearMatMul(
        a, scales[0], np.uint8(120), weights, scales[1], np.int8(3), scales[2], np.uint8(118)
    )
    model = b.model(sums, levels)
    check(kb.compile(model, device=DEVICE), model, b.feeds, 0)


def grouped_case(rng, offsets, rows, n=24, k=80):
    x = rng.integers(-3, 4, (rows, k)).astype(BF16)
    weights = rng.integers(-3, 4, (len(offsets), k, n)).astype(BF16)
    want = np.zeros((rows, n))
    for start, end, matrix in zip([0, *offsets], offsets, weights, strict=False):
        want[start:end] = wide(x[start:end]) @ wide(matrix)
    inputs = {"self": x, "mat2": weights, "offs": np.int32(offsets)}
    return case(str(offsets), inputs, {"output": exact(want.astype(BF16))})


def test_grouped_products_with_empty_groups_and_rows_left_over(tmp_path, rng):
    groups = [
        ([5, 5, 9], 9),
        ([0, 70, 70, 199], 203),
        ([0, 0, 1, 1, 2], 2),
        ([0, 0], 40),
        ([33], 33),
    ]
    cases = [grouped_case(rng, offsets, rows) for offsets, rows in groups]
    check_cases(tmp_path, "aten._grouped_mm", cases, "--max-configs", 2)


@pytest.mark.parametrize("loader", ["all", "multicast"])
def test_a_grid_that_loops_skips_the_slots_that_no_group_fills(tmp_path, rng, loader):
    cases = [grouped_case(rng, [0, 0, 0, 100, 100, 100, 130, 130], 400, n=128, k=72)]
    config = f"copy_a=tensor,tile_m=64,tile_n=16,tile_k=64,resident=1,loader={loader}"
    cases[0]["inputs"]["mat2"]["strides"] = [72 * 128, 1, 72]
    check_cases(tmp_path, "aten._grouped_mm", cases, "--config", config)


@pytest.mark.parametrize("offsets", [[9, 5, 20], [-1, 5, 20], [3, 5, 21]])
def test_bad_offsets_are_an_error(offsets):
    x, weights = np.ones((20, 16), BF16), np.ones((3, 16, 8), BF16)
    product = kb.ops["aten._grouped_mm"]
    with pytest.raises(kb.InvalidError, match="'offs' must not fall"):
        product(x, weights, np.int32(offsets))
        product.synchronize()


def test_rows_that_look_up_their_weights_are_regrouped(rng):
    op = kb.define("""
        op f(x: [T, K], w: [E, N, K], expert: i32[T, J]) -> y: f32[T, J, N]
          y[t, j, n] = sum(k: x[t, k] * w[expert[t, j], n, k])""")
    x, w = (rng.integers(-3, 4, shape).astype(BF16) for shape in [(21, 72), (5, 40, 72)])
    program = op.compile(x, w, np.zeros((21, 2), np.int32))
    assert "contraction" in [launch.schedule for launch in program.launches]
    for chosen in ([0, 1, 2, 3, 4], [4], [1, 3, 3, 3]):
        expert = np.int32(rng.choice(chosen, (21, 2)))
        want = np.einsum("tk,tjnk->tjn", wide(x), wide(w)[expert])
        np.testing.assert_array_equal(op(x, w, expert), want)
    expert[20, 1] = 5
    with pytest.raises(kb.InvalidError):
        op(x, w, expert)
        op.synchronize()


@pytest.mark.parametrize("tokens", [1, 3])
def test_quantised_products_of_one_input_share_a_launch(rng, tokens):
    graph, k, widths = kb.Graph(), 256, (128, 64, 72)
    x = rng.integers(-2, 3, (tokens, k))
    arrays, want = [x.astype(BF16), x.astype(E4M3), np.ones((), np.float32)], []
    wide_x, narrow_x, one = (graph.input(kb.TensorSpec(a.dtype, a.shape)) for a in arrays)
    for n in widths:
        codes = rng.integers(0, 16, (n, k))
        own = [packed(codes, 4), np.ones((n, 2), BF16), (codes - 8).astype(E4M3)]
        nibbles, scales, floats = (graph.input(kb.TensorSpec(a.dtype, a.shape)) for a in own)
        attrs = {"K": k, "N": n, "block_size": 128}
        (rows,) = graph.call("aten.t", floats)
        graph.output(
            *graph.call("onnx.com.microsoft.MatMulNBits", wide_x, nibbles, scales, **attrs)
        )
        graph.output(*graph.call("aten._scaled_mm", narrow_x, rows, one, one, out_dtype="bfloat16"))
        arrays += own
        want += [(x @ (codes - 8).T).astype(BF16)] * 2
    program = graph.compile(DEVICE, db="none")
    assert len(program.launches) == 2
    for got, expected in zip(program(*arrays), want, strict=True):
        np.testing.assert_array_equal(got, expected)
