"""Small ONNX models, and their comparison with ONNX's reference evaluator."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator


class Builder:
    """`b.Add(x, array, name=value)` adds a node, and an initializer for each array."""

    def __init__(self, opset=18, dtype=np.float32):
        self.opset, self.dtype = opset, dtype
        self.nodes, self.inputs, self.initializers, self.feeds = [], [], [], {}
        self.rng = np.random.default_rng(0)

    def random(self, *shape, low=-1, high=1):
        return np.asarray(self.rng.uniform(low, high, shape)).astype(self.dtype)

    def input(self, name, array, shape=None):
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, code, shape or array.shape))
        self.feeds[name] = array
        return name

    def weight(self, array):
        name = f"w{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attrs):
            names = [item if isinstance(item, str) else self.weight(item) for item in inputs]
            results = [f"v{len(self.nodes)}_{place}" for place in range(outputs)]
            self.nodes.append(helper.make_node(op, names, results, **attrs))
            return results[0] if outputs == 1 else results

        return add

    def norm(self, x, channels, **attrs):
        parts = [self.random(channels) for _ in range(3)]
        return self.BatchNormalization(x, *parts, self.random(channels, low=0.2), **attrs)

    def model(self, *outputs, functions=()):
        infos = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", self.inputs, infos, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("mine", 1)]
        return helper.make_model(graph, opset_imports=opsets, functions=functions)


def assert_equal(got, want, tolerance=1e-5):
    assert [(a.shape, a.dtype) for a in got] == [(a.shape, a.dtype) for a in want]
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a.astype(float), b.astype(float), tolerance, tolerance)


def check(compiled, model, feeds, tolerance=1e-5):
    want = [np.asarray(array) for array in ReferenceEvaluator(model).run(None, feeds)]
    assert_equal(compiled(feeds), want, tolerance)


def cnn():
    """A residual block, a depthwise convolution and a classifier, with a symbolic batch."""
    b = Builder()
    x = b.input("image", b.random(2, 3, 9, 9), ["batch", 3, 9, 9])
    x = b.Relu(b.norm(b.Conv(x, b.random(8, 3, 3, 3), pads=[1] * 4, strides=[2, 2]), 8))
    y = b.norm(b.Conv(x, b.random(8, 1, 3, 3), b.random(8), pads=[1] * 4, group=8), 8)
    x = b.Clip(b.Add(x, y), "", np.float32(6))
    x = b.GlobalAveragePool(b.MaxPool(x, kernel_shape=[2, 2]))
    x = b.Reshape(x, b.Concat(b.Shape(x, end=1), [-1], axis=0))
    return b.model(b.Softmax(b.Gemm(x, b.random(5, 8), b.random(5), transB=1))), b.feeds


def transformer():
    """One block as exporters write it: its shapes are computed, and its GELU is in pieces."""
    b = Builder(opset=17)
    ids = b.input("ids", b.rng.integers(0, 20, (2, 5)), ["batch", "tokens"])
    mask = b.input("mask", np.int64([[1, 1, 1, 0, 0], [1] * 5]), ["batch", "tokens"])
    shape = b.Shape(ids)
    positions = b.Range(0, b.Gather(shape, 1), 1)
    x = b.Add(b.Gather(b.random(20, 16), ids), b.Gather(b.random(32, 16), positions))

    def linear(x, rows, columns):
        return b.Add(b.MatMul(x, b.random(rows, columns) / 4), b.random(columns))

    def add_and_norm(x, y):
        return b.LayerNormalization(b.Add(x, y), b.random(16), b.random(16))

    heads = b.Concat(shape, [2, 8], axis=0)
    q, k, v = (b.Reshape(p, heads) for p in b.Split(linear(x, 16, 48), axis=-1, outputs=3))
    q, v = (b.Transpose(part, perm=[0, 2, 1, 3]) for part in (q, v))
    scores = b.Div(b.MatMul(q, b.Transpose(k, perm=[0, 2, 3, 1])), b.Sqrt(np.float32(8)))
    kept = b.Cast(b.Unsqueeze(mask, [1, 2]), to=onnx.TensorProto.BOOL)
    y = b.MatMul(b.Softmax(b.Where(kept, scores, np.float32(-np.inf))), v)
    x = add_and_norm(x, b.Reshape(b.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1]))
    y = linear(x, 16, 32)
    y = b.Mul(b.Mul(y, np.float32(0.5)), b.Add(b.Erf(b.Div(y, np.float32(2**0.5))), np.float32(1)))
    return b.model(add_and_norm(x, linear(y, 32, 16))), b.feeds
