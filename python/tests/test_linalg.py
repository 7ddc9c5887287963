"""Upstream linalg, tensor and arith as input. NumPy gives the expected values."""

import re

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import kb
from helpers import DEVICE, assert_all_passed, run_jsonl

ELEMENTS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "bool": "i1"}
ELEMENTS |= {f"int{bits}": f"i{bits}" for bits in (8, 32, 64)}
MAPS = """
#each = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#kept = affine_map<(i, j) -> (i, 0)>
"""
ROWS = 'iterator_types = ["parallel", "reduction"]'
BOTH = 'iterator_types = ["parallel", "parallel"]'


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def type_of(array):
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{ELEMENTS[array.dtype.name]}>"


def graph_text(body, inputs, outputs):
    """`!x` is the type of the input or output `%x`."""
    tensors = inputs | outputs
    aliases = "".join(f"!{name} = {type_of(array)}\n" for name, array in tensors.items())
    types = ", ".join(f"!{name}" for name in outputs)
    return f"""{MAPS}{aliases}
func.func @main({", ".join(f"%{name}: !{name}" for name in inputs)}) -> ({types}) {{
{body}
  return {", ".join(f"%{name}" for name in outputs)} : {types}
}}"""


def check(body, inputs, outputs, tolerance=1e-5):
    program = kb.Graph.parse(graph_text(body, inputs, outputs)).compile(DEVICE)
    for (name, expected), got in zip(outputs.items(), program(*inputs.values()), strict=True):
        assert got.dtype == expected.dtype
        np.testing.assert_allclose(
            np.float64(got), np.float64(expected), tolerance, tolerance, err_msg=name
        )
    return program


def filled(name, like, value, element="f32"):
    return f"""
  %{name}.value = arith.constant {value} : {element}
  %{name}.empty = tensor.empty() : {like}
  %{name} = linalg.fill ins(%{name}.value : {element}) outs(%{name}.empty : {like}) -> {like}"""


@pytest.mark.parametrize(("dtype", "step"), [(np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)])
def test_a_layer_with_its_weights_is_one_tensor_core_kernel(dtype, step):
    x, w, b = normal(24, 64, dtype=dtype), normal(16, 64, dtype=dtype), normal(16, dtype=dtype)
    element = ELEMENTS[np.dtype(dtype).name]
    body = f"""{filled("zero", "!y", 0.0, element)}
  %w = arith.constant dense<"0x{w.tobytes().hex()}"> : {type_of(w)}
  %b = arith.constant dense_resource<bias> : {type_of(b)}
  %e = tensor.empty() : {type_of(w.T)}
  %t = linalg.transpose ins(%w : {type_of(w)}) outs(%e : {type_of(w.T)}) permutation = [1, 0]
  %p = linalg.matmul ins(%x, %t : !x, {type_of(w.T)}) outs(%zero : !y) -> !y
  %wide = linalg.broadcast ins(%b : {type_of(b)}) outs(%zero : !y) dimensions = [0]
  %s = linalg.add ins(%p, %wide : !y, !y) outs(%zero : !y) -> !y
  %y = arith.maximumf %s, %zero : !y"""
    y = np.maximum((np.float32(x) @ np.float32(w).T).astype(dtype) + b, 0).astype(dtype)
    blob = f'{{-# dialect_resources: {{builtin: {{bias: "0x02000000{b.tobytes().hex()}"}}}} #-}}'
    program = kb.Graph.parse(graph_text(body, {"x": x}, {"y": y}) + blob).compile(DEVICE)
    np.testing.assert_allclose(np.float32(program(x)[0]), np.float32(y), step, 4 * step)
    (launch,) = program.launches
    assert (launch.schedule, launch.name[:10]) == ("contraction", "kb_matmul_")


def test_a_padded_strided_convolution_and_pooling():
    x, w = normal(2, 3, 9, 8), normal(4, 3, 3, 2)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 0)])
    windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, :, :, ::2]
    y = np.einsum("nchwij,fcij->nfhw", windows, w)
    z = sliding_window_view(y, (2, 2), (2, 3))[:, :, ::2, ::2].max((4, 5))
    body = f"""{filled("zero", "!y", 0.0)}{filled("least", "!z", "0xFF800000")}
  %p = tensor.pad %x low[0, 0, 1, 2] high[0, 0, 1, 0] {{
  ^bb0(%n: index, %c: index, %i: index, %j: index):
    tensor.yield %zero.value : f32
  }} : !x to {type_of(padded)}
  %y = linalg.conv_2d_nchw_fchw
    {{strides = dense<[2, 1]> : vector<2xi64>, dilations = dense<[1, 2]> : vector<2xi64>}}
    ins(%p, %w : {type_of(padded)}, !w) outs(%zero : !y) -> !y
  %window = tensor.empty() : tensor<2x2xf32>
  %z = linalg.pooling_nchw_max {{strides = dense<2> : vector<2xi64>}}
    ins(%y, %window : !y, tensor<2x2xf32>) outs(%least : !z) -> !z"""
    check(body, {"x": x, "w": w}, {"y": y, "z": z})


def test_named_operations_add_to_their_initial_values():
    a, b, c = normal(2, 5, 7), normal(2, 7, 3), normal(2, 5, 3)
    i, j = np.int8(normal(6, 9) * 40), np.int8(normal(9, 4) * 40)
    k = np.arange(24, dtype=np.int32).reshape(6, 4)
    body = f"""{filled("one", "!sum", 1.0)}
  %p = linalg.batch_matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !c
  %q = linalg.matmul ins(%i, %j : !i, !j) outs(%k : !k) -> !k
  %soft = linalg.softmax dimension(1) ins(%c : !c) outs(%c : !c) -> !c
  %sum = linalg.reduce {{arith.addf}} ins(%a : !a) outs(%one : !sum) dimensions = [0, 2]
  %m = linalg.map {{math.exp}} ins(%c : !c) outs(%c : !c)"""
    outputs = {"p": a @ b + c, "q": np.int32(i) @ j + k, "sum": a.sum((0, 2)) + 1, "m": np.exp(c)}
    outputs["soft"] = np.exp(c) / np.exp(c).sum(1, keepdims=True)
    check(body, {"a": a, "b": b, "c": c, "i": i, "j": j, "k": k}, outputs)


STEPS = {
    "addf": ("%r = arith.addf %v, %acc : T", np.add),
    "subf": ("%r = arith.subf %acc, %v : T", np.subtract),
    "mulf": ("%r = arith.mulf %acc, %v : T", np.multiply),
    "maximumf": ("%r = arith.maximumf %v, %acc : T", np.maximum),
    "minnumf": ("%r = arith.minnumf %v, %acc : T", np.fmin),
    "selectf": (
        "%p = arith.cmpf ogt, %v, %acc : T\n%r = arith.select %p, %v, %acc : T",
        lambda acc, v: np.where(v > acc, v, acc),
    ),
    "addi": ("%r = arith.addi %v, %acc : T", np.add),
    "minsi": ("%r = arith.minsi %v, %acc : T", np.minimum),
    "maxui": ("%r = arith.maxui %v, %acc : T", lambda a, v: np.int8(np.maximum(*np.uint8([a, v])))),
    "ori": ("%r = arith.ori %v, %acc : T", np.logical_or),
}


def rows_with_nan():
    x = np.round(normal(8, 11))
    x[1, 4] = x[2] = x[3] = x[4, 0] = np.nan
    x[5] = -np.inf
    return x, np.float32([0, 1, 2, np.nan, -9, -np.inf, np.nan, 9])


@pytest.mark.parametrize("name", STEPS)
def test_a_reduction_gives_what_its_loop_gives(name):
    step, function = STEPS[name]
    x, start = rows_with_nan()
    if name.endswith("i"):
        x, start = np.int8(normal(8, 11) * 40), np.int8(normal(8) * 40)
    if name == "ori":
        x, start = x > 70, start > 20
    y = start
    for column in x.T:
        with np.errstate(invalid="ignore"):
            y = function(y, column)
    body = f"""
  %y = linalg.generic {{indexing_maps = [#each, #kept], {ROWS}}} ins(%x : !x) outs(%s : !s) {{
  ^bb0(%v: T, %acc: T):
    {step}
    linalg.yield %r : T
  }} -> !y"""
    body = re.sub(r"\bT\b", ELEMENTS[x.dtype.name], body)
    check(body, {"x": x, "s": start[:, None].copy()}, {"y": y[:, None]})


@pytest.mark.parametrize("name", ["maximumf", "maxnumf"])
def test_the_position_of_a_maximum_is_the_loops(name):
    x, _ = rows_with_nan()
    best, place = np.full(8, -1, np.float32), np.full(8, 77)
    for position, column in enumerate(x.T):
        place = np.where(column > best, position, place)
        best = (np.maximum if name == "maximumf" else np.fmax)(best, column)
    body = f"""{filled("least", "!best", -1.0)}{filled("none", "!place", 77, "i64")}
  %best, %place = linalg.generic {{indexing_maps = [#each, #row, #row], {ROWS}}}
      ins(%x : !x) outs(%least, %none : !best, !place) {{
  ^bb0(%v: f32, %acc: f32, %at: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %larger = arith.{name} %v, %acc : f32
    %wins = arith.cmpf ogt, %v, %acc : f32
    %next = arith.select %wins, %here, %at : i64
    linalg.yield %larger, %next : f32, i64
  }} -> (!best, !place)"""
    check(body, {"x": x}, {"best": best, "place": place})


def test_slices_and_reshapes():
    x, row, n = normal(6, 8), normal(3), np.array(2)
    put, one = x.copy(), x.copy()
    put[2, 1:8:3], one[2, 5] = row, x[2, 2]
    body = """
  %n64 = tensor.extract %n[] : !n
  %at = arith.index_cast %n64 : i64 to index
  %five = arith.constant 5 : index
  %part = tensor.extract_slice %x[1, %at] [2, 3] [3, 2] : !x to !part
  %line = tensor.extract_slice %x[0, 7] [6, 1] [1, 1] : !x to !line
  %put = tensor.insert_slice %row into %x[%at, 1] [1, 3] [1, 3] : !row into !x
  %v = tensor.extract %x[%at, %at] : !x
  %one = tensor.insert %v into %x[%at, %five] : !x
  %flat = tensor.collapse_shape %part [[0, 1]] : !part into !flat
  %cube = tensor.expand_shape %x [[0], [1, 2]] output_shape [6, 2, 4] : !x into !cube
  %shape = tensor.from_elements %five, %at : tensor<2xindex>
  %half = arith.constant 0.5 : f32
  %pair = tensor.from_elements %half, %v : tensor<2xf32>
  %more = tensor.splat %v : tensor<5xf32>
  %all = tensor.concat dim(0) %row, %pair, %more : (!row, tensor<2xf32>, tensor<5xf32>) -> !all
  %turned = tensor.reshape %all(%shape) : (!all, tensor<2xindex>) -> !turned
  %framed = tensor.pad %row low[2] high[1] {
  ^bb0(%i: index):
    tensor.yield %half : f32
  } : !row to !framed"""
    joined = np.float32([*row, 0.5, *[x[2, 2]] * 6])
    outputs = {"part": x[1:5:3, 2:7:2], "line": x[:, 7], "put": put, "one": one, "all": joined}
    outputs |= {"flat": outputs["part"].ravel(), "cube": x.reshape(6, 2, 4)}
    outputs |= {"turned": joined.reshape(5, 2), "framed": np.float32([0.5, 0.5, *row, 0.5])}
    check(body, {"x": x, "row": row, "n": n}, outputs, tolerance=0)


def test_a_generic_names_its_kernel_by_what_it_computes():
    x = normal(4, 8)
    body = f"""
  %y = linalg.generic {{indexing_maps = [#each, #each], {BOTH}}} ins(%x : !x) outs(%x : !y) {{
  ^bb0(%v: f32, %old: f32):
    %power = math.exp %v : f32
    %sum = arith.addf %power, %v : f32
    linalg.yield %sum : f32
  }} -> !y"""
    (launch,) = check(body, {"x": x}, {"y": np.exp(x) + x}).launches
    assert launch.name == "kb_exp_32"


def test_sizes_that_a_cast_has_removed_are_known():
    """As torch-mlir writes `roll`."""
    x = normal(2, 4)
    body = """
  %last = tensor.extract_slice %x[0, 3] [2, 1] [1, 1] : !x to tensor<2x1xf32>
  %rest = tensor.extract_slice %x[0, 0] [2, 3] [1, 1] : !x to tensor<2x3xf32>
  %a = tensor.cast %last : tensor<2x1xf32> to tensor<2x?xf32>
  %b = tensor.cast %rest : tensor<2x3xf32> to tensor<2x?xf32>
  %y = tensor.concat dim(1) %a, %b : (tensor<2x?xf32>, tensor<2x?xf32>) -> !y"""
    check(body, {"x": x}, {"y": np.roll(x, 1, 1)}, tolerance=0)
    with pytest.raises(kb.InvalidError, match="its sizes must agree"):
        check(body, {"x": x}, {"y": normal(2, 5)})


def test_arithmetic_on_indices():
    body = """
  %mask = arith.constant dense<[true, false, true, true, false, false, true, false, true]> : !mask
  %big = arith.constant 5000000000 : index
  %c3 = arith.constant 3 : index
  %y = tensor.generate {
  ^bb0(%i: index):
    %square = arith.muli %i, %i : index
    %a = affine.apply affine_map<(i)[s] -> ((s - 20) floordiv 7 + (s - 9) mod 4 + i)>(%i)[%square]
    %b = affine.apply affine_map<(i) -> ((i - 5) ceildiv 2)>(%i)
    %c = arith.remui %square, %c3 : index
    %ab = arith.subi %a, %b : index
    %abc = arith.addi %ab, %c : index
    %scaled = arith.muli %abc, %big : index
    %v = arith.index_cast %scaled : index to i64
    tensor.yield %v : i64
  } : !y"""
    i = np.arange(9)
    y = ((i * i - 20) // 7 + (i * i - 9) % 4 + i + (5 - i) // 2 + i * i % 3) * 5_000_000_000
    check(body, {}, {"y": y, "mask": np.isin(i, [0, 2, 3, 6, 8])}, tolerance=0)


def test_a_lookup_checks_its_indices():
    table, ids = normal(10, 4), np.int32([7, 0, 9])
    body = f"""
  %e = tensor.empty() : !y
  %y = linalg.generic {{indexing_maps = [#row, #each], {BOTH}}} ins(%ids : !ids) outs(%e : !y) {{
  ^bb0(%id: i32, %unused: f32):
    %zero = arith.constant 0 : i32
    %ok = arith.cmpi sge, %id, %zero : i32
    cf.assert %ok, "negative id"
    %i = arith.index_cast %id : i32 to index
    %j = linalg.index 1 : index
    %v = tensor.extract %table[%i, %j] : !table
    %two = arith.constant 2 : i64
    %square = math.fpowi %v, %two : f32, i64
    linalg.yield %square : f32
  }} -> !y"""
    program = check(body, {"table": table, "ids": ids}, {"y": table[ids] ** 2})
    for bad, message in (10, "out of range"), (-1, "negative id|out of range"):
        with pytest.raises(kb.InvalidError, match=message):
            program(table, np.int32([1, bad, 2]))


def test_kb_run_takes_the_files_constants(tmp_path):
    x = normal(3)
    body = "%c = arith.constant dense<[1.0, -2.0, 4.0]> : !x\n%y = arith.mulf %x, %c : !x"
    (tmp_path / "g.mlir").write_text(graph_text(body, {"x": x}, {"y": x}))
    assert_all_passed(run_jsonl(tmp_path / "g.mlir", "--dump", tmp_path))
    (y,) = map(np.load, tmp_path.glob("main/output.*.npy"))
    np.testing.assert_array_equal(y, np.load(tmp_path / "main/input.x.npy") * [1, -2, 4])
