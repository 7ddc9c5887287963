"""`kb.compile` against ONNX's reference evaluator, or NumPy where that lacks an old opset."""

import copy

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import kb
from helpers import DEVICE
from onnx_models import Builder, assert_equal, check, cnn, transformer


def compile_and_check(b, *outputs, **options):
    model = b.model(*outputs, **options)
    compiled = kb.compile(model, device=DEVICE)
    check(compiled, model, b.feeds)
    return compiled, model


def test_a_cnn_from_a_file(tmp_path):
    model, feeds = cnn()
    onnx.save(model, tmp_path / "cnn.onnx")
    compiled = kb.compile(str(tmp_path / "cnn.onnx"), sizes={"batch": 2}, device=DEVICE)
    ahead = compiled.programs
    check(compiled, model, feeds)
    assert compiled.programs == ahead
    assert [buffer.name for buffer in ahead[0].inputs] == ["image"]
    assert copy.deepcopy([compiled]) == [compiled]
    assert repr(compiled).startswith("<kb.onnx.Model (image) -> ")


def test_a_transformer_block_compiles_once_for_each_shape():
    model, feeds = transformer()
    compiled = kb.compile(model.SerializeToString(), device=DEVICE)
    assert (compiled.input_names, compiled.programs) == (("ids", "mask"), ())
    programs = []
    for rows, tokens in [(2, 5), (1, 3), (2, 5)]:
        check(compiled, model, {name: array[:rows, :tokens] for name, array in feeds.items()})
        programs += compiled.programs
    assert programs[0] is programs[2] is not programs[1]


def test_the_programs_used_last_are_kept(monkeypatch):
    monkeypatch.setattr("kb.onnx.model.MAX_KEPT_BYTES", -1)
    b = Builder()
    compiled = kb.compile(b.model(b.Add(b.input("x", THREE, ["n", 3]), THREE)), device=DEVICE)

    def program(rows):
        compiled(np.ones((rows, 3), np.float32))
        return compiled.programs[0]

    first = {rows: program(rows) for rows in (1, 2, 3, 70, 1, 130)}
    assert program(1) is first[1]
    assert program(2) is not first[2]


def test_a_size_from_data_starts_a_new_program():
    b = Builder()
    x = b.input("x", b.random(12))
    kept = b.Compress(x, b.Greater(x, np.float32(0)))
    places = b.NonZero(b.Less(kept, np.float32(0.5)))
    outputs = [b.Add(b.Exp(kept), b.ReduceMax(x)), b.Shape(places), kept, b.Neg(x)]
    compiled, model = compile_and_check(b, *outputs)
    first = compiled.programs
    assert len(first) == 3
    for x in (b.feeds["x"][::-1], -np.ones(12, np.float32)):
        check(compiled, model, {"x": x})
        assert compiled.programs[0] is first[0]
        assert (compiled.programs == first) == (x.max() > 0)


def _branch(op, *inputs):
    node = helper.make_node(op, inputs, ["inner"])
    return helper.make_graph([node], op, [], [onnx.ValueInfoProto(name="inner")])


def test_values_that_decide_shapes_and_branches_are_read():
    b = Builder()
    x, shape = b.input("x", b.random(6)), b.input("shape", np.int64([2, 3]))
    y = b.Reshape(x, shape)
    is_positive = b.Greater(b.ReduceSum(x, keepdims=0), np.float32(0))
    z = b.If(is_positive, then_branch=_branch("Exp", y), else_branch=_branch("Transpose", y))
    compiled, model = compile_and_check(b, z)
    for sign, sizes in [(1, [3, 2]), (-1, [3, 2]), (-1, [6, 1])]:
        check(compiled, model, {"x": sign * abs(b.feeds["x"]), "shape": np.int64(sizes)})


def test_functions_are_inlined_with_their_attributes():
    leaky = helper.make_node("LeakyRelu", ["a"], ["t"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("mine", 1)]
    body = [leaky, helper.make_node("Clip", ["t", "", "top"], ["b"])]
    inner = helper.make_function("mine", "Inner", ["a", "top"], ["b"], body, opsets)
    inner.attribute_proto.append(helper.make_attribute("alpha", 0.25))
    body = [
        helper.make_node("Inner", ["a"], ["t"], domain="mine"),
        helper.make_node("Inner", ["t", "top"], ["b"], domain="mine", alpha=2.0),
    ]
    outer = helper.make_function("mine", "Outer", ["a", "top"], ["b"], body, opsets)
    b = Builder()
    y = b.Outer(b.input("t", np.float32([-4, 1, 9])), np.float32(5), domain="mine")
    compiled = kb.compile(b.model(y, functions=[inner, outer]), device=DEVICE)
    assert_equal(compiled(b.feeds["t"]), [np.float32([-2, 1, 5])])


@pytest.mark.parametrize("op", ["Selu", "LayerNormalization"])
def test_an_operator_that_kb_lacks_runs_by_onnx_s_definition(monkeypatch, op):
    known = {name: value for name, value in kb.operators().items() if name != f"onnx.{op}"}
    monkeypatch.setattr("kb.onnx.stage.operators", lambda: known)
    b = Builder()
    compile_and_check(
        b, getattr(b, op)(b.input("x", b.random(3, 4)), *[b.random(4)] * (op != "Selu"))
    )


def _softmax_of_rows(x):
    powers = np.exp(x.reshape(len(x), -1))
    return (powers / powers.sum(1, keepdims=True)).reshape(x.shape)


def _group_norm(x):
    rows = x.reshape(2, 1, -1)
    return ((rows - rows.mean(2, keepdims=True)) / rows.std(2, keepdims=True)).reshape(x.shape)


THREE = np.float32([1, 2, 3])
OLD = [
    (11, lambda b, x: b.Softmax(x), _softmax_of_rows),
    (6, lambda b, x: b.Clip(x, min=-0.5), lambda x: x.clip(-0.5)),
    (6, lambda b, x: b.Sub(x, THREE, broadcast=1, axis=1), lambda x: x - THREE[:, None]),
    (6, lambda b, x: b.PRelu(x, THREE), lambda x: np.where(x < 0, x * THREE[:, None], x)),
    (9, lambda b, x: b.TopK(x, k=1, outputs=2)[0], lambda x: x.max(-1, keepdims=True)),
    (10, lambda b, x: b.Resize(x, np.float32([1, 1, 2])), lambda x: x.repeat(2, 2)),
    (11, lambda b, x: b.Resize(x, THREE[:0], THREE[:0], [2, 3, 6]), lambda x: x.repeat(2, 2)),
    (9, lambda b, x: b.Slice(x, starts=[1], ends=[9], axes=[2]), lambda x: x[..., 1:]),
    (9, lambda b, x: b.Pad(x, pads=[0, 0, 1, 0, 0, 0], value=0.0), lambda x: np.insert(x, 0, 0, 2)),
    (
        11,
        lambda b, x: b.Unsqueeze(b.ReduceSum(x, axes=[1]), axes=[0]),
        lambda x: x.sum(1)[None, :, None],
    ),
    (11, lambda b, x: b.Split(x, split=[1, 2], axis=1, outputs=2)[1], lambda x: x[:, 1:]),
    (7, lambda b, x: b.Mul(*b.Dropout(x, ratio=0.5, outputs=2)), lambda x: x),
    (
        1,
        lambda b, x: b.Concat(b.Relu(x, consumed_inputs=[0]), x),
        lambda x: np.hstack([x.clip(0), x]),
    ),
    (1, lambda b, x: b.Cast(x, to="DOUBLE"), lambda x: x.astype(np.float64)),
    (
        6,
        lambda b, x: b.BatchNormalization(x, THREE, THREE, THREE, THREE**2, is_test=1, epsilon=0.0),
        lambda x: x,
    ),
    (
        18,
        lambda b, x: b.GroupNormalization(x, THREE[1:2], THREE[:1], num_groups=1, epsilon=0.0),
        lambda x: 2 * _group_norm(x) + 1,
    ),
]


@pytest.mark.parametrize(("opset", "build", "expected"), OLD, ids=map(str, range(len(OLD))))
def test_old_opsets_keep_their_meaning(opset, build, expected):
    b = Builder(opset)
    x = b.random(2, 3, 3)
    # Once in a kernel, and once folded.
    compiled = kb.compile(b.model(build(b, b.input("x", x)), build(b, b.weight(x))), device=DEVICE)
    assert_equal(compiled(x), [expected(x)] * 2)


def test_shapes_fold_in_an_opset_whose_axes_are_attributes():
    b = Builder(opset=11)
    x = b.input("x", b.random(2, 3, 4))
    rows = b.Unsqueeze(b.Gather(b.Shape(x), 0), axes=[0])
    columns = b.ReduceProd(b.Split(b.Shape(x), split=[1, 2], outputs=2)[1], axes=[0])
    compiled, _ = compile_and_check(b, b.Reshape(x, b.Concat(rows, columns, axis=0)))
    assert len(compiled.programs) == 1


def test_optional_inputs_and_outputs():
    b = Builder()
    x = b.input("x", b.random(2, 4))
    scale = b.input(b.weight(np.full(4, 2, np.float32)), b.random(4))
    b.LayerNormalization(x, scale, "", outputs=3)
    b.nodes[0].output[:] = ["y", "", "deviation"]
    b.inputs.append(onnx.ValueInfoProto(name="bias"))
    b.inputs[-1].type.optional_type.elem_type.CopyFrom(b.inputs[1].type)
    added = _branch("Add", "y", b.OptionalGetElement("bias"))
    added.node.insert(0, b.nodes.pop())
    z = b.If(b.OptionalHasElement("bias"), then_branch=added, else_branch=_branch("Identity", "y"))
    compiled = kb.compile(b.model(z, "deviation"), device=DEVICE)

    x = b.feeds["x"]
    inverse = 1 / np.sqrt(x.var(1, keepdims=True) + np.float32(1e-5))
    y = (x - x.mean(1, keepdims=True)) * inverse
    assert_equal(compiled(x), [2 * y, inverse])
    assert_equal(compiled(x, x[0], w0=x[1]), [y * x[1] + x[0], inverse])


def test_outputs_that_are_inputs_constants_or_repeats_and_nodes_out_of_order():
    b = Builder()
    x = b.input("x", b.random(3))
    y = b.Neg(b.Abs(x))
    model = b.model(x, b.weight(THREE), y, b.Identity(y), b.Shape(x))
    b.LSTM(x)
    shuffled = onnx.ModelProto.FromString(model.SerializeToString())
    del shuffled.graph.node[:]
    shuffled.graph.node.extend(b.nodes[::-1])
    compiled = kb.compile(shuffled, device=DEVICE)
    check(compiled, model, b.feeds)
    results = compiled(b.feeds)
    assert not np.shares_memory(results[0], b.feeds["x"])
    assert not np.shares_memory(results[2], results[3])


def test_a_large_constant_is_left_to_the_kernel():
    b = Builder()
    ones = b.ConstantOfShape([1 << 20, 1 << 20], value=onnx.numpy_helper.from_array(THREE[1:2]))
    y = b.Add(b.input("x", THREE), b.Slice(ones, [0, 0], [1, 3]))
    assert_equal(kb.compile(b.model(y), device=DEVICE)(THREE), [THREE[None] + 2])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int64, np.uint64])
def test_constants_keep_their_type_and_value(dtype):
    b = Builder()
    one = np.array(np.iinfo(dtype).max - 2 if np.dtype(dtype).kind in "iu" else -0.3, dtype)
    x = b.input("x", np.array([0, 1], dtype))
    compiled = kb.compile(b.model(b.Add(b.Mul(x, np.array([1, 2], dtype)), one)), device=DEVICE)
    assert compiled(b.feeds)[0].tobytes() == (np.array([0, 2], dtype) + one).tobytes()
