"""Operators and ONNX models whose sizes keep changing share a few Programs."""

import gc
import weakref

import numpy as np
import onnx
import pytest

import kb
from helpers import DEVICE
from onnx_models import Builder, check, cnn, transformer

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


@pytest.fixture
def compiled(monkeypatch):
    """The ranges of each Program that has been compiled."""
    ranges, compile_graph = [], kb.Graph.compile

    def compile_and_note(*args, **options):
        program = compile_graph(*args, **options)
        ranges.append([(x.low, x.high) for x in program.sizes])
        return program

    monkeypatch.setattr(kb.Graph, "compile", compile_and_note)
    return ranges


def test_an_operator_takes_ranges_once_a_size_has_wandered(compiled):
    product = kb.ops.mm.with_options(device=DEVICE)
    for n in (9, 11, 10, 2, 64, 33, 70, 1, 0):
        a, b = normal(n, 3).T, normal(n, 5)
        np.testing.assert_allclose(product(a, b), a @ b, atol=1e-5)
        with pytest.raises(kb.InvalidError, match=rf"\b{n}\b.*\b99\b|\b99\b.*\b{n}\b"):
            product(a, normal(99, 5))
    assert compiled == [[], [], [(2, 64)], [(65, 128)], [], []]
    assert product.compile(normal(20, 3).T, normal(20, 5)).sizes == ()


def test_ranges_are_finer_where_they_would_leave_much_memory_idle(compiled, monkeypatch):
    monkeypatch.setattr("kb._ranges._MOST_IDLE_BYTES", 100)
    negate = kb.ops.neg.with_options(device=DEVICE)
    for n in (66, 67, 69, 72, 73, 121):
        negate(normal(n))
    assert compiled == [[], [], [(65, 72)], [(73, 80)], [(65, 128)]]


def test_doubled_sizes_keep_programs_of_their_own(compiled):
    negate = kb.ops.neg.with_options(device=DEVICE)
    for n in (4, 8, 16, 32):
        negate(normal(n))
    assert compiled == [[]] * 4


def test_a_defined_operator_takes_ranges_of_rows_with_gaps(compiled):
    mean = kb.define("op row_mean(x: [R, C]) -> y: [R]  y[r] = mean(k: x[r, k])")
    whole = normal(3, 40)
    for n in (17, 18, 19, 40, 5):
        np.testing.assert_allclose(mean(whole[:, :n]), whole[:, :n].mean(1), atol=1e-6)
    assert compiled == [[], [], [(2, 64)], []]


def test_an_operator_keeps_a_bounded_number_of_bytes(monkeypatch):
    monkeypatch.setattr("kb._operator.MAX_KEPT_BYTES", 0)
    centred = kb.define("""
    op centred(x: [R, C]) -> y: [R, C]
      m[c] = sum(r: x[r, c])
      n[r] = sum(c: x[r, c] * m[c])
      y[r, c] = n[r] * m[c]
    """)
    programs = [weakref.ref(centred.compile(normal(2, 2 << n))) for n in range(5)]
    gc.collect()
    assert [program() is None for program in programs] == [True] + [False] * 4


def tokens(batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[:1, length // 2 + 1 :] = 0
    return {"ids": RNG.integers(0, 20, (batch, length)), "mask": mask}


def test_a_models_axes_take_ranges_once_they_have_changed():
    model, _ = cnn()
    net, programs = kb.compile(model, device=DEVICE), []
    for batch in (2, 3, 5, 2):
        check(net, model, {"image": normal(batch, 3, 9, 9)})
        programs += net.programs
    assert [len(x.sizes) for x in programs] == [0, 1, 1, 0]
    assert programs[1] is programs[2]


def test_given_ranges_are_one_program_and_other_sizes_get_another():
    model, _ = transformer()
    net = kb.compile(model, sizes={"batch": range(1, 5), "tokens": range(1, 17)}, device=DEVICE)
    (ahead,) = net.programs
    for shape in [(1, 1), (4, 16), (3, 7), (2, 17)]:
        check(net, model, tokens(*shape))
        assert (net.programs == (ahead,)) == (shape[1] <= 16)
    feeds = tokens(2, 9)
    assert np.array_equal(ahead(*feeds.values())[0], net(feeds)[0])


@pytest.mark.parametrize("values", [range(0), range(1, 9, 2), range(8, 0, -1), range(-1, 4)])
def test_a_bad_range_is_refused(values):
    with pytest.raises(kb.InvalidError, match="the size 'batch' is"):
        kb.compile(cnn()[0], sizes={"batch": values})


def test_arithmetic_on_shapes_follows_the_sizes():
    b = Builder()
    past, x = b.input("past", normal(3, 4), ["n", 4]), b.input("x", normal(1, 4))
    mask = b.input("mask", normal(4, 1), ["n + 1", 1])
    rows = b.Mul(b.Concat(past, x, axis=0), mask)
    count = b.Gather(b.Shape(rows), 0)
    halves = b.Concat(b.Unsqueeze(b.Div(b.Size(rows), 2), [0]), [-1], axis=0)
    halves = b.Where(b.Equal(halves, -1), [2, 2], halves)
    scaled = b.Div(b.Reshape(rows, halves), b.Sqrt(b.Cast(count, to=onnx.TensorProto.FLOAT)))
    model = b.model(scaled, halves, b.Slice(rows, b.Unsqueeze(b.Sub(count, 2), [0]), [2**63 - 1]))
    net, programs = kb.compile(model, device=DEVICE), []
    for n in (3, 4, 9, 30):
        check(net, model, {"past": normal(n, 4), "x": normal(1, 4), "mask": normal(n + 1, 1)})
        programs += net.programs
    assert [len(x.sizes) for x in programs] == [0, 1, 1, 1]
    assert len(set(programs)) == 2


def test_a_size_that_a_node_needs_as_a_number_is_fixed_with_one_warning():
    b = Builder()
    x = b.input("x", normal(5), ["n"])
    root = b.Sqrt(b.Cast(b.Shape(x), to=onnx.TensorProto.FLOAT))
    model = b.model(b.Slice(x, [0], b.Cast(root, to=onnx.TensorProto.INT64)))
    net = kb.compile(model, device=DEVICE)
    with pytest.warns(kb.RecompileWarning, match=r"\(Slice\).*axis 0 of 'x'") as caught:
        for n in (3, 4, 5, 9, 10, 16):
            check(net, model, {"x": normal(n)})
            assert len(net.programs) == 1
    assert len(caught) == 1
