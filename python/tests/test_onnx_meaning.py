"""An ONNX node has one meaning: on constants and on inputs, at every pixel, in a known opset."""

import numpy as np
import onnx
import pytest

import kb
from helpers import DEVICE
from kb.onnx.opsets import KNOWN_OPSET
from onnx_models import Builder

INT = onnx.TensorProto.INT32
# The operator, its inputs and attributes, and the result by ONNX's specification or kb's manual.
NODES = [
    ("ReduceMean", [np.int32([2**30, 2**30 + 2])], {}, [2**30 + 1]),
    ("ReduceL2", [np.int32([3 * 2**20, 4 * 2**20])], {}, [5 * 2**20]),
    ("ReduceMean", [np.float16([60000, 60000])], {}, [60000]),
    ("CumSum", [np.float16([2048, 1, 1]), np.int64(0)], {}, [2048, 2048, 2050]),
    ("Div", [np.int64([2**60 + 3, -7]), np.int64([1, 2])], {}, [2**60 + 3, -3]),
    ("Pow", [np.int64([2, -1]), np.int64([-1, -3])], {}, [0, -1]),
    ("Cast", [np.float32([np.nan, 1e20, -1e20])], {"to": INT}, [0, 2**31 - 1, -(2**31)]),
    ("Softplus", [np.float32([200])], {}, [200]),
    ("Slice", [np.int64([1, 2]), *np.int64([[-5], [-9], [0], [-1]])], {}, [1]),
    ("Mul", [np.int8([100]), np.int8([3])], {}, [44]),
]


@pytest.mark.parametrize(("op", "arrays", "attrs", "want"), NODES, ids=[row[0] for row in NODES])
def test_a_constant_folds_to_what_an_input_gives(op, arrays, attrs, want):
    b = Builder()
    node = getattr(b, op)
    varying = node(b.input("x", arrays[0]), *arrays[1:], **attrs)
    results = kb.compile(b.model(varying, node(*arrays, **attrs)), device=DEVICE)(b.feeds)
    assert [result.tolist() for result in results] == [want, want]


def test_a_folded_value_can_decide_a_shape():
    b = Builder()
    x = b.input("x", b.random(2, 6))
    rows = b.Div(b.ReduceProd(b.Shape(x)), np.int64([4]))
    compiled = kb.compile(b.model(b.Reshape(x, b.Concat(rows, [-1], axis=0))), device=DEVICE)
    assert (compiled(b.feeds)[0].shape, len(compiled.programs)) == ((3, 4), 1)


def resized(x, *, scale=None, size=None, **attrs):
    b = Builder(opset=19)
    wish = [np.float32([scale])] if scale else ["", np.int64([size])]
    model = b.model(b.Resize(b.input("x", x), "", *wish, **attrs))
    return kb.compile(model, device=DEVICE)(x)[0]


# onnxruntime and PyTorch agree on each of these pixels.
@pytest.mark.parametrize(
    ("count", "wish", "transform", "rounding", "length", "place", "pixel"),
    [
        (10, {"scale": 1.2}, "asymmetric", "floor", 12, 6, 5),
        (10, {"scale": 0.7}, "asymmetric", "floor", 7, 6, 8),
        (20, {"scale": 1.1}, "asymmetric", "floor", 22, 11, 10),
        (40, {"scale": 0.3}, "half_pixel", "round_prefer_ceil", 12, 4, 15),
        (150, {"size": 108}, "asymmetric", "floor", 108, 90, 124),
    ],
)
def test_nearest_resize(count, wish, transform, rounding, length, place, pixel):
    modes = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    y = resized(np.arange(count, dtype=np.float32), **wish, **modes)
    assert (len(y), y[place]) == (length, pixel)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_an_infinite_pixel_does_not_reach_a_result_on_another(mode):
    x = np.float32([1, 2, np.inf, 4, 5])
    y = resized(x, size=9, mode=mode, coordinate_transformation_mode="align_corners")
    assert y[::2].tolist() == x.tolist()


def test_a_product_that_is_scaled_by_zero_is_ignored():
    b = Builder()
    a = b.input("a", np.float32([[np.inf]]))
    model = b.model(b.Gemm(a, a, np.float32([3]), alpha=0.0))
    assert kb.compile(model, device=DEVICE)(b.feeds)[0].tolist() == [[3]]


def test_an_operator_that_is_newer_than_kb_is_refused_by_name(monkeypatch):
    assert onnx.defs.onnx_opset_version() == KNOWN_OPSET

    def compile_at(opset, op):
        b = Builder(opset=opset)
        return kb.compile(b.model(getattr(b, op)(b.input("x", b.random(2), ["n"]))))

    with pytest.raises(kb.UnsupportedError, match=f"'Relu' up to opset {KNOWN_OPSET}"):
        compile_at(KNOWN_OPSET + 1, "Relu")
    # Softmax changed in opset 13 and Relu in 14.
    monkeypatch.setattr("kb.onnx.opsets.KNOWN_OPSET", 13)
    assert compile_at(15, "Softmax").input_names == ("x",)
    with pytest.raises(kb.UnsupportedError, match="'Relu' up to opset 13"):
        compile_at(15, "Relu")
