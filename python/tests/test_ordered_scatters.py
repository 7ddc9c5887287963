"""With `deterministic`, a scatter's floats meet in an order that no thread decides."""

import numpy as np
import pytest

import kb
from helpers import DEVICE, draw


def compiled(op, *arrays, **params):
    graph = kb.Graph(deterministic=True)
    inputs = [graph.input(kb.TensorSpec.of(x)) if isinstance(x, np.ndarray) else x for x in arrays]
    graph.output(*graph.call(op, *inputs, **params))
    return graph.compile(DEVICE)


@pytest.mark.parametrize(
    ("rows", "count", "dtype", "reduction"),
    [
        (7, 4500, "float32", "add"),
        (900, 273, "float16", "add"),
        (900, 256, "float64", "add"),
        (40, 300, "float32", "mul"),
        (2, 5, "float32", "mul"),
    ],
)
def test_rows_that_meet(rows, count, dtype, reduction):
    rng = np.random.default_rng(count)
    width = (1 << 20) // (rows * count) + 1 if reduction == "add" else 3
    data, updates = draw(rng, (rows, width), dtype), draw(rng, (count, width), dtype)
    if reduction == "mul":
        updates = rng.choice([-1, 0.5, 2], updates.shape).astype(dtype)
    updates[1, 0], updates[2, 1] = np.inf, np.nan
    # A few rows get most of the points.
    indices = (rng.random((count, 1)) ** 4 * rows).astype(np.int64) - rows * (count % 2)
    want = data.copy()
    {"add": np.add, "mul": np.multiply}[reduction].at(want, indices[:, 0], updates)
    program = compiled("onnx.ScatterND", data, indices, updates, reduction=reduction)
    assert "sort" in {launch.schedule for launch in program.launches}
    np.testing.assert_array_equal(program(data, indices, updates)[0], want)


def test_points_between_other_axes_and_single_elements():
    rng = np.random.default_rng(0)
    data, index = draw(rng, (5, 300, 4), "float32"), rng.integers(0, 300, 200)
    source, want = draw(rng, (5, 200, 4), "float32"), data.copy()
    np.add.at(want, (slice(None), index), source)
    got = compiled("aten.index_add", data, 1, index, source)(data, index, source)[0]
    np.testing.assert_array_equal(got, want)

    index, want = rng.integers(0, 9, source.shape), data.copy()
    np.add.at(want, (np.arange(5)[:, None, None], index, np.arange(4)), source)
    got = compiled("aten.scatter_add", data, 1, index, source)(data, index, source)[0]
    np.testing.assert_array_equal(got, want)


def test_a_rows_sum_depends_on_nothing_but_the_data():
    """Atomics would follow the order of the points, in which a small term is lost."""
    gradient = np.ones((2048, 16), np.float32)
    gradient[0] = 2**24
    indices = np.zeros(2048, np.int64)
    program = compiled("aten.embedding_dense_backward", gradient, indices, 64, -1, 0)
    first, *others = (program(gradient, indices)[0] for _ in range(3))
    assert (first[0] >= 2**24 + 2048 - 32).all()
    assert not first[1:].any()
    assert all(first.tobytes() == other.tobytes() for other in others)
    indices[5] = 64
    with pytest.raises(kb.InvalidError, match="'indices' has an entry outside"):
        program(gradient, indices)
