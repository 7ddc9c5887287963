"""kb.ops and kb.define on NumPy arrays, which run on the simulator."""

import ml_dtypes
import numpy as np
import pytest

import kb
from helpers import DTYPES, draw, random_layout


def scattered(rng, values):
    """The same values in a random layout, with some axes reversed."""
    layout = random_layout(rng, values.shape)
    spec = kb.TensorSpec(values.dtype, values.shape, **layout)
    storage = np.zeros(spec.storage_bytes // values.itemsize, values.dtype)
    strides = [stride * values.itemsize for stride in spec.strides]
    array = np.ndarray(values.shape, values.dtype, storage, spec.offset * values.itemsize, strides)
    array = array[tuple(slice(None, None, int(rng.choice([1, 1, 1, -1]))) for _ in values.shape)]
    array[...] = values
    return array


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_type_and_layout_cold_and_warm(dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    shape = tuple(rng.integers(1, 7, 3))
    keep, a, b = (scattered(rng, draw(rng, shape, t)) for t in (bool, dtype, dtype))
    for _ in range(3):
        a[...] = draw(rng, shape, dtype)
        result = kb.ops.onnx.Where(keep, a, b)
        assert result.dtype == dtype
        np.testing.assert_array_equal(result, np.where(keep, a, b))


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((0, 3), np.float32),
        np.array(2.5, np.float32),
        np.arange(6, dtype=">f4"),
        np.broadcast_to(np.float32([1, 2, 3]), (2, 3)),
        np.frombuffer(bytes(range(17)), np.int32, offset=1),
        np.array([(1, 2.5), (3, 4.5)], "i1,f4")["f1"],
    ],
    ids=["empty", "scalar", "big-endian", "broadcast", "misaligned", "field"],
)
def test_odd_arrays(array):
    for _ in range(3):
        np.testing.assert_array_equal(kb.ops.neg(array), -array)


def test_a_warm_call_tells_all_arguments_apart():
    x, y = np.float32([1, 2]), np.float32([10, 30])
    for _ in range(3):
        np.testing.assert_array_equal(kb.ops.sub(x, y), x - y)
        np.testing.assert_array_equal(kb.ops.sub(other=x, self=y), y - x)
        np.testing.assert_array_equal(kb.ops.sub(x, y, alpha=np.float32(2)), x - 2 * y)
        np.testing.assert_array_equal(kb.ops.sub(x, y, alpha=np.float32(3)), x - 3 * y)
        assert not np.signbit(kb.ops.mul(x, 0.0)).any()
        assert np.signbit(kb.ops.mul(x, -0.0)).all()
        assert kb.ops.mul(np.int32([1]), 2).dtype == np.int32
        assert kb.ops.mul(np.int32([1]), 2.0).dtype == np.float32
        assert kb.ops.Reshape(x, np.int64([2, 1])).shape == (2, 1)
        assert kb.ops.Reshape(x, np.int64([1, 2])).shape == (1, 2)
        np.testing.assert_array_equal(kb.ops.cat([x, y, x]), np.concatenate([x, y, x]))
    assert kb.ops.sub.compile(x, y) is kb.ops["aten.sub"].compile(y, x)


def test_results_out_and_in_place():
    x = np.float32([[3, -1, 2], [0, 5, -4]])
    values, indices = kb.ops["aten.max.dim"](x, 1)
    assert (values.tolist(), indices.tolist()) == ([3, 5], [0, 1])
    assert kb.ops["aten.max.dim"](x, 1, results=1).tolist() == [3, 5]
    assert kb.ops.Compress(x, np.array([False, True]), axis=0).tolist() == [[0, 5, -4]]
    assert kb.ops.arange(3).tolist() == [0, 1, 2]
    out = np.zeros((3, 2), np.float32).T
    for _ in range(3):
        assert kb.ops.neg(x, out=out) is out
        np.testing.assert_array_equal(out, -x)
        y = x.copy()
        assert kb.ops.relu_(y) is y
        np.testing.assert_array_equal(y, np.maximum(x, 0))
    assert kb.ops._to_copy(x, dtype=ml_dtypes.bfloat16).dtype == ml_dtypes.bfloat16


def test_a_redefinition_changes_the_name_and_no_earlier_operator():
    x = np.float32([1, 2])
    texts = [f"op shifted(x: [N]) -> y: [N]\n y[i] = x[i] + {step}" for step in (1, 2)]
    first = kb.define(texts[0])
    graph = kb.Graph()
    graph.output(*graph.call("shifted", graph.input(kb.TensorSpec.of(x))))
    assert [kb.ops.shifted(x).tolist() for _ in range(3)] == [[2, 3]] * 3
    second = kb.define(texts[1])
    assert second(x).tolist() == kb.ops.shifted(x).tolist() == [3, 4]
    assert first(x[:1]).tolist() == [2]
    assert graph.compile("sim")(x)[0].tolist() == [2, 3]
    assert kb.define(texts[0]) is first is kb.ops.shifted
    assert kb.operators()["shifted"] == first.signature


def test_mistakes_are_named():
    x = np.float32([1, 2])
    with pytest.raises(kb.InvalidError, match=r"mine\.kb:2:"):
        kb.define("op broken(x: [N]) -> y: [N]\n y[i] = z[i]", file_name="mine.kb")
    assert "broken" not in kb.operators()
    with pytest.raises(kb.UnsupportedError, match="did you mean 'sigmoid'"):
        kb.ops.sigmod(x)
    assert not hasattr(kb.ops.onnx, "relu")
    with pytest.raises(kb.UnsupportedError, match=r"'self'.*complex64"):
        kb.ops.neg(x.astype(np.complex64))
    with pytest.raises(kb.InvalidError, match="'self' must be a tensor"):
        kb.ops.relu([1.0, 2.0])
    with pytest.raises(kb.InvalidError, match="no option 'tuned'"):
        kb.ops.neg.with_options(tuned=True)
    for _ in range(3):
        with pytest.raises(kb.InvalidError, match="indices"):
            kb.ops.Gather(x, np.int64([2]))
        assert kb.ops.Gather(x, np.int64([1])).tolist() == [2]


def test_tuning_keeps_indices_in_the_callers_range():
    lookup = kb.define("op lookup(table: [N], ids: [M]) -> y: [M]\n y[i] = table[ids[i] - 1000]")
    tuned = lookup.with_options(tune=True, budget=300, config="threads=64,items=1")
    table, ids = np.float32([5, 6, 7]), np.arange(1024) % 3 + 1000
    np.testing.assert_array_equal(tuned(table, ids), table[ids - 1000])
    assert tuned.compile(table, ids).launches[0].config_source == "tuned"


@pytest.mark.parametrize(
    ("value", "dtype", "want"),
    [
        ("2 ** -i", "f32", [1, 0.5, 0.25]),
        ("pow(4, i - 1)", "f32", [0.25, 1, 4]),
        ("2 ** -n[i]", "f32", [2, 0.25, 2**-39]),
        ("8 * 2 ** -(i * i)", "i32", [8, 4, 0]),
        ("3 ** n[i]", "i64", [0, 9, 3**39]),
        ("n[2 ** (n[i] % 2)]", "i64", [39, 2, 39]),
    ],
)
def test_a_negative_power_of_an_integer_is_a_fraction(value, dtype, want):
    power = kb.define(f"op power(n: [N]) -> y: {dtype}[N]  y[i] = {value}")
    assert power(np.int64([-1, 2, 39])).tolist() == want
