"""The ways in which convolutions are loaded, stored and fused, on seeded shapes and configs.

Single operators meet kb's reference here, and their definitions meet PyTorch in test_oracles.py.
KB_TEST_SEED draws other cases and configs.
"""

import os

import numpy as np
import pytest

import kb
from helpers import assert_all_passed, run_jsonl
from kb_bench.convolutions import Convolution

SEED = int(os.environ.get("KB_TEST_SEED", "0"))


def spec(shape, dtype, channels_last=False):
    if not channels_last:
        return f"T({shape}, {dtype})"
    strides, step = [0] * len(shape), 1
    for axis in [1, *range(len(shape) - 1, 1, -1), 0]:
        strides[axis], step = step, step * shape[axis]
    return f"T({shape}, {dtype}, stride={tuple(strides)})"


def row(image, filters, taps, *, dtype="f16", stride=1, groups=1, last=False, backward=False):
    """A trace row whose padding keeps the image's size at stride 1."""
    rank = len(image) - 2
    weight = [filters, image[1] // groups, *[taps] * rank]
    x, w = spec(image, dtype, last), spec(weight, dtype, last)
    steps = f"{[stride] * rank}, {[taps // 2] * rank}, {[1] * rank}, False, {[0] * rank}, {groups}"
    if not backward:
        arguments = f"{x}, {w}, T([{filters}], {dtype}), {steps}"
        return f"Operator: aten.convolution.default\ncnt: 1, (({arguments}), {{}})\n"
    sizes = [(size + taps // 2 * 2 - taps) // stride + 1 for size in image[2:]]
    y = spec([image[0], filters, *sizes], dtype, last)
    arguments = f"{y}, {x}, {w}, [0], {steps}, [True, True, True]"
    return f"Operator: aten.convolution_backward.default\ncnt: 1, (({arguments}), {{}})\n"


def check_rows(folder, rows, *flags, configs=3):
    path = folder / "rows.txt"
    path.write_text("".join(rows))
    results = run_jsonl(path, "--max-work", 0, "--max-configs", configs, "--seed", SEED, *flags)
    assert_all_passed(results)
    return results


@pytest.mark.parametrize(("arch", "stream"), [("sm_90a", 0), ("sm_80", 1)])
def test_any_window_layout_and_config(tmp_path, arch, stream):
    rng = np.random.default_rng([SEED, stream])

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rows = []
    for _ in range(10):
        groups, inputs, outputs = pick(
            *[(pick(1, 1, 2, 3), pick(3, 4, 8, 16, 24), pick(5, 8, 20, 40))] * 3,
            (pick(4, 8, 24), 1, pick(1, 1, 2)),
        )
        image = [pick(4, 6, 7, 8, 12) for _ in range(pick(1, 2, 2, 2))]
        rows.append(
            row(
                [pick(1, 2, 4), groups * inputs, *image],
                groups * outputs,
                pick(1, 1, 2, 3, 3),
                dtype=pick("f16", "f16", "bf16", "f32"),
                stride=pick(1, 1, 2),
                groups=groups,
                last=pick(False, True),
                backward=pick(False, False, True),
            )
        )
    check_rows(tmp_path, rows, "--arch", arch, *(["--tf32"] if stream else []))


@pytest.mark.parametrize(
    "pins",
    [
        "copy_a=swizzled,copy_b=tensor",
        "copy_a=swizzled,copy_b=tensor,store=turned",
        "copy_a=mapped,copy_b=padded",
    ],
)
def test_windows_reach_both_kinds_of_tensor_core(tmp_path, pins):
    path = tmp_path / "graph.mlir"
    x = "tensor<2x24x9x10xf16, #kb.layout<[2160, 1, 240, 24], offset 0>>"
    w = "tensor<40x24x3x3xf16, #kb.layout<[216, 1, 72, 24], offset 0>>"
    y = "tensor<2x40x9x10xf16>"
    r = "tensor<2x40x9x10xf16, #kb.layout<[3600, 1, 400, 40], offset 0>>"
    path.write_text(f"""
        func.func @f(%x: {x}, %w: {w}, %r: {r}) -> ({y} {{kb.strides = [3600, 1, 400, 40]}}) {{
          %y = kb.op "aten.convolution"(%x, %w) {{padding = [1]}} : ({x}, {w}) -> {y}
          %z = kb.op "aten.add"(%y, %r) : ({y}, {r}) -> {y}
          return %z : {y}
        }}""")
    (result,) = run_jsonl(path, "--config", pins, "--max-configs", 4, "--seed", SEED)
    assert_all_passed([result])
    assert result["launches"] == 1


@pytest.mark.parametrize(
    "text",
    [
        row([2, 26, 14, 14], 96, 3),
        row([2, 3, 46, 46], 32, 7, stride=2),
        row([16, 32, 12, 12], 48, 3, stride=2, backward=True),
    ],
    ids=["padded-channels", "stem", "backward"],
)
def test_packed_factors(tmp_path, text):
    (result,) = check_rows(tmp_path, [text], configs=2)
    assert "gather" not in result["config"]
    assert result["launches"] > 1


def normalised_unit():
    """Convolution, batch norm and ReLU; depthwise convolution and batch norm; a shuffle of
    channels; and a last convolution with its batch norm."""
    x = "tensor<3x8x56x52xf32>"
    y, z = "tensor<3x12x56x52xf32>", "tensor<3x20x56x52xf32>"
    split, turned = "tensor<3x2x6x56x52xf32>", "tensor<3x6x2x56x52xf32>"
    weights = ["tensor<12x4x1x1xf32>", "tensor<12x1x3x3xf32>", "tensor<20x6x1x1xf32>"]

    def norm(name, source, kind, channels):
        each = f"tensor<{channels}xf32>"
        return f"""%{name}:3 = kb.op "aten.native_batch_norm"(%{source})
            {{weight, bias, running_mean, running_var, training = 1, momentum = 0.1, eps = 1.0e-5}}
            : ({kind}) -> ({kind}, {each}, {each})"""

    return f"""
    func.func @unit(%x: {x}, %u: {weights[0]}, %v: {weights[1]}, %w: {weights[2]}) -> {z} {{
      %a = kb.op "aten.convolution"(%x, %u) {{groups = 2}} : ({x}, {weights[0]}) -> {y}
      {norm("b", "a", y, 12)}
      %c = kb.op "aten.relu"(%b#0) : ({y}) -> {y}
      %d = kb.op "aten.convolution"(%c, %v) {{groups = 12, padding = [1]}}
          : ({y}, {weights[1]}) -> {y}
      {norm("e", "d", y, 12)}
      %f = kb.op "aten.view"(%e#0) {{size = [3, 2, 6, 56, 52]}} : ({y}) -> {split}
      %g = kb.op "aten.transpose"(%f) {{dim0 = 1, dim1 = 2}} : ({split}) -> {turned}
      %h = kb.op "aten.view"(%g) {{size = [3, 12, 56, 52]}} : ({turned}) -> {y}
      %i = kb.op "aten.convolution"(%h, %w) {{groups = 2}} : ({y}, {weights[2]}) -> {z}
      {norm("j", "i", z, 20)}
      return %j#0 : {z}
    }}"""


def test_batch_norms_take_no_launch_of_their_own(tmp_path):
    path = tmp_path / "unit.mlir"
    path.write_text(normalised_unit())
    (result,) = run_jsonl(path, "--dump", tmp_path, "--max-configs", 3, "--seed", SEED)
    assert_all_passed([result])
    assert result["launches"] == 4

    def load(name):
        (file,) = (tmp_path / "unit").glob(f"{name}*.npy")
        return np.load(file).astype(np.float64)

    def pointwise(x, w):
        grouped = np.einsum("goi,ngihw->ngohw", w.reshape(2, len(w) // 2, -1), in_groups(x))
        return grouped.reshape(3, -1, 56, 52)

    def in_groups(x):
        return x.reshape(3, 2, -1, 56, 52)

    def norm(x):
        axes = {"axis": (0, 2, 3), "keepdims": True}
        return (x - x.mean(**axes)) / np.sqrt(x.var(**axes) + 1e-5)

    y = np.maximum(norm(pointwise(load("input.x"), load("input.u"))), 0)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(y, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3)
    )
    y = norm(np.einsum("nchwij,cij->nchw", windows, load("input.v")[:, 0]))
    y = in_groups(y).swapaxes(1, 2).reshape(y.shape)
    # Three layers of f32, on values up to about 5.
    np.testing.assert_allclose(load("output"), norm(pointwise(y, load("input.w"))), atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "strides", "pins"),
    [
        ("f32", "[70040, 2060, 103, 1]", "resident=0"),
        ("f32", "[70040, 1, 3502, 34]", "resident=1"),
        ("f16", "[70040, 2060, 103, 1]", "resident=1"),
        ("f16", "[70040, 1, 3502, 34]", "copy_a=swizzled"),
        ("f16", "[70040, 1, 3502, 34]", "copy_a=tensor,loader=warp,resident=0"),
        ("f16", "[70040, 1, 3502, 34]", "copy_a=tensor,loader=pingpong,tile_n=16"),
        ("f16", "[70040, 2060, 103, 1]", "copy_a=tensor,loader=pingpong,tile_n=32"),
    ],
)
def test_statistics_of_rows_and_of_columns(tmp_path, dtype, strides, pins):
    """Ragged on both sides, with a tree of two levels, and with blocks that loop."""
    x = f"tensor<4x16x20x103x{dtype}, #kb.layout<[32960, 1, 1648, 16], offset 0>>"
    w = f"tensor<34x16x1x3x{dtype}, #kb.layout<[48, 1, 48, 16], offset 0>>"
    y, greatest = f"tensor<4x34x20x103x{dtype}>", f"tensor<34x{dtype}>"
    path = tmp_path / "graph.mlir"
    path.write_text(f"""
        func.func @f(%x: {x}, %w: {w}) -> ({y} {{kb.strides = {strides}}}, {greatest}) {{
          %y = kb.op "aten.convolution"(%x, %w) {{padding = [0, 1]}} : ({x}, {w}) -> {y}
          %g = kb.op "aten.amax"(%y) {{dim = [0, 2, 3]}} : ({y}) -> {greatest}
          return %y, %g : {y}, {greatest}
        }}""")
    (result,) = run_jsonl(path, "--config", pins, "--max-configs", 2, "--seed", SEED)
    assert_all_passed([result])
    assert result["launches"] == 1


def check_graph(folder, text, pins, configs=2):
    path = folder / "graph.mlir"
    path.write_text(text)
    flags = ["--config", pins, "--max-configs", configs, "--seed", SEED, "--max-work", 0]
    results = run_jsonl(path, *flags)
    assert_all_passed(results)
    return results


@pytest.mark.parametrize(
    "pins", ["loader=multicast", "loader=pingpong_multicast,tile_n=32", "loader=warp,split_k=3"]
)
def test_windows_with_a_loading_warp(tmp_path, pins):
    """The pixels are B, of which each block of a cluster fetches half."""
    each = Convolution("bf16", 3, 32, 128, (25, 31), (2, 3), (1, 1), (1, 0), (2, 1))
    text = each.forward("f", channels_last=False)
    check_graph(tmp_path, text, f"copy_a=tensor,copy_b=tensor,tile_m=64,{pins}")


@pytest.mark.parametrize("split", [2, 16])
def test_a_filter_gradient_splits_its_pixels_with_a_loading_warp(tmp_path, split):
    each = Convolution("f16", 4, 64, 64, (16, 15), (1, 2), (1, 1), (0, 1), (1, 1))
    check_graph(tmp_path, each.gradient("f", of_filter=True), f"loader=warp,split_k={split}")


@pytest.mark.parametrize(
    ("dtype", "pixels", "taps", "stride", "padding"),
    [
        *[(dtype, *rest) for dtype in ("f32", "f16") for rest in [(8, 4, 2, 1), (9, 3, 2, 1)]],
        *[("f32", 8, 2, 2, 0), ("f32", 8, 4, 4, 0), ("f16", 8, 8, 4, 2)],
    ],
)
def test_phases_are_stored_in_the_order_of_memory(tmp_path, dtype, pixels, taps, stride, padding):
    axes = ((value,) * 2 for value in (pixels, taps, stride, padding, 1))
    text = Convolution(dtype, 8, 64, 12, *axes, transposed=True).forward("f", channels_last=False)
    # Only a long product packs its filter by itself.
    text = f"module attributes {{kb.knobs = {{pack.0 = true}}}} {{ {text} }}"
    check_graph(tmp_path, text, "store=turned,copy_a=tensor,copy_b=tensor")


@pytest.mark.parametrize(
    ("channels", "taps", "padding", "store"),
    # A turned store needs neighbouring pixels side by side in the tile.
    [(3, 3, 1, "turned"), (4, 4, 1, "direct"), (1, 5, 2, "direct"), (2, 3, 0, "direct")],
)
def test_few_channels_load_one_window_for_all_phases(tmp_path, channels, taps, padding, store):
    axes = ((value,) * 2 for value in (9, taps, 2, padding, 1))
    text = Convolution("f32", 4, channels, 8, *axes, transposed=True).forward("f", False)
    text = f"module attributes {{kb.knobs = {{pack.0 = true}}}} {{ {text} }}"
    check_graph(tmp_path, text, f"store={store}")


def test_the_check_expects_tf32_of_a_transposed_convolution(tmp_path):
    each = Convolution("f32", 1, 32, 16, (12, 12), (3, 3), (2, 2), (1, 1), (1, 1), transposed=True)
    check_graph(tmp_path, each.forward("f", False, activation="gelu"), "split_k=1")


def test_tf32_windows_and_tails_of_k(tmp_path):
    rows = [
        row([2, 12, 7, 6], 20, 3, dtype="f32", last=True),
        row([2, 70, 6, 6], 40, 1, dtype="f32", groups=2),
    ]
    check_rows(tmp_path, rows, "--tf32", configs=6)


def test_a_large_tf32_convolution_takes_its_statistics_from_wgmma():
    rng = np.random.default_rng(SEED)
    shapes = [(3, 32, 56, 56), (192, 32, 1, 1), (200, 192, 1, 1)]
    x, v, w = (rng.standard_normal(shape, np.float32) for shape in shapes)
    graph = kb.Graph(tf32=True)
    y, *filters = (graph.input(kb.TensorSpec("float32", shape)) for shape in shapes)
    for each in filters:
        (y,) = graph.call("aten.convolution", y, each)
    graph.output(graph.call("aten.native_batch_norm", y, training=1, momentum=0.1, eps=1e-5)[0])
    program = graph.compile()
    assert len(program.launches) == 3
    assert "copy_a=tensor" in program.launches[1].config

    want = w.astype(np.float64).reshape(200, 192) @ v.reshape(192, 32) @ x.reshape(3, 32, -1)
    want -= want.mean((0, 2), keepdims=True)
    want /= np.sqrt(want.var((0, 2), keepdims=True) + 1e-5)
    np.testing.assert_allclose(program(x, v, w)[0].reshape(want.shape), want, atol=2**-7)


def test_a_shallow_convolution_runs_twice_in_place_of_being_stored():
    rng = np.random.default_rng(SEED)
    shapes = [(2, 8, 126, 126), (256, 4, 1, 1), (2, 256, 126, 126)]
    x, w, skip = (rng.standard_normal(shape, np.float32) for shape in shapes)
    graph = kb.Graph()
    a, b, c = (graph.input(kb.TensorSpec("float32", shape)) for shape in shapes)
    (y,) = graph.call("aten.convolution", a, b, groups=2)
    y = graph.call("aten.native_batch_norm", y, training=1, momentum=0.1, eps=1e-5)[0]
    graph.output(graph.call("aten.add", y, c)[0])
    program = graph.compile()
    assert program.workspace_bytes < skip.nbytes / 8
    assert program.flops == 2 * 4 * skip.size

    groups = w.astype(np.float64).reshape(2, 128, 4) @ x.reshape(2, 2, 4, -1)
    want = groups.reshape(skip.shape)
    want -= want.mean((0, 2, 3), keepdims=True)
    want /= np.sqrt(want.var((0, 2, 3), keepdims=True) + 1e-5)
    np.testing.assert_allclose(program(x, w, skip)[0], want + skip, atol=1e-5, rtol=1e-5)


def test_a_phase_with_no_taps_passes_the_check_of_its_own_launch(tmp_path):
    image, filters, result = "2x24x12x49xf16", "24x100x2x3xf16", "2x100x35x51xf16"
    path = tmp_path / "gaps.mlir"
    path.write_text(f"""
func.func @gaps(%x: tensor<{image}>, %w: tensor<{filters}>) -> tensor<{result}> {{
  %t = kb.op "onnx.Tanh"(%x) : (tensor<{image}>) -> tensor<{image}>
  %y = kb.op "onnx.ConvTranspose"(%t, %w) {{strides = [3, 1]}}
      : (tensor<{image}>, tensor<{filters}>) -> tensor<{result}>
  return %y : tensor<{result}>
}}""")
    assert_all_passed(run_jsonl(path))


@pytest.mark.parametrize("data", ["normal", "large mean", "first image apart", "infinite"])
@pytest.mark.parametrize(
    ("channels_last", "config"),
    [
        (True, "tile_m=128,tile_n=160,loader=pingpong"),
        (True, "tile_m=96,tile_n=48,warps_m=3,warps_n=2,resident=0"),
        (False, "tile_m=64,tile_n=96,loader=warp,resident=1"),
    ],
)
def test_moments_of_a_product_are_as_good_as_those_of_f64(channels_last, config, data):
    """The last tile is ragged. Small integers make the product exact."""
    rng = np.random.default_rng(SEED)
    pixels = rng.integers(-4, 5, (3, 61, 51, 32)).astype(np.float32)
    w = rng.integers(-4, 5, (296, 32, 1, 1)).astype(np.float32)
    bias = rng.standard_normal(296, np.float32) * (1e6 if data == "large mean" else 1)
    if data == "first image apart":
        pixels[0] += 1000
    if data == "infinite":
        bias[::7] = np.inf
    x = pixels.transpose(0, 3, 1, 2)
    graph = kb.Graph(tf32=True)
    (y,) = graph.call("aten.convolution", *(graph.input(kb.TensorSpec.of(a)) for a in (x, w, bias)))
    _, mean, inverse = graph.call("aten.native_batch_norm", y, training=1, momentum=0.1, eps=0.0)
    graph.output(y, strides=(61 * 51 * 296, 1, 51 * 296, 296) if channels_last else None)
    graph.output(mean)
    graph.output(inverse)
    program = graph.compile(config=config)
    assert len(program.launches) == 1

    terms, mean, inverse = program(x, w, bias)
    terms = terms.astype(np.float64)
    with np.errstate(invalid="ignore"):
        want, deviation = terms.mean((0, 2, 3)), terms.std((0, 2, 3))
    np.testing.assert_allclose(mean, want, rtol=2e-7, atol=2e-7 * np.nanmax(deviation))
    np.testing.assert_allclose(inverse, 1 / deviation, rtol=1e-6)
