"""Searches, scans, bags, bits and resampling agree with eager mode, at their edges too."""

import itertools
import math
import os

import pytest
import torch
from backend_helpers import fresh_compiler, under_kb  # noqa: F401
from torch.nn import functional

import kb

DEVICE = "cuda" if os.environ.get("KB_TEST_GPU") else "cpu"
EDGES = [0.0, -0.0, 1.5, -2.0, 1e-30, 3e30, math.inf, -math.inf, math.nan, -math.nan]
on_simulator = pytest.mark.skipif(DEVICE != "cpu", reason="a GPU reports in a later call")


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape).to(DEVICE, dtype)


def agree(function, *inputs, **tolerances):
    got, want = under_kb(function)(*inputs), function(*inputs)
    torch.testing.assert_close(got, want, equal_nan=True, **tolerances)
    return got, want


def agree_in_training(function, *inputs):
    def run(each):
        leaves = [x.detach().requires_grad_() for x in inputs]
        results = each(*leaves)
        weights = [torch.arange(x.numel()).view(x.shape).cos().to(x) for x in results]
        return results, torch.autograd.grad(results, leaves, weights)

    torch.testing.assert_close(run(under_kb(function)), run(function), equal_nan=True)


def test_views_as_other_types():
    types = [torch.uint8, torch.bfloat16, torch.int16, torch.int32, torch.float32, torch.int64]

    def views(x, flags):
        seen = [x.view(a).view(b) for a, b in itertools.pairwise([*types, *types[::-2]])]
        return [y * 1 for y in seen if not y.is_floating_point()], flags.view(torch.uint8) + 1

    x = tensor(EDGES).repeat(2, 1)
    agree(views, x, x > 0)
    agree(lambda x: (x.view(torch.int32) & -65536).view(torch.float32) + 1, x.t())
    agree(lambda x: x.view(torch.int16) + 1, x[:0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_signs(dtype):
    def signs(a, b, whole):
        mixed = a.copysign(-0.0), a.copysign(whole), whole.copysign(a), whole.copysign(whole)
        return a.signbit(), whole.signbit(), (a.copysign(b), *mixed)

    a = tensor(EDGES).to(dtype)
    got, want = agree(signs, a, a[:, None].clone(), tensor(range(-5, 5)))
    for mine, theirs in zip(got[2], want[2], strict=True):
        assert torch.equal(mine.nan_to_num().signbit(), theirs.nan_to_num().signbit())


def test_hypot():
    a = tensor(EDGES)
    agree(torch.hypot, a, a[:, None].clone(), atol=0, rtol=3e-7)
    agree_in_training(lambda a, b: [a.hypot(b)], normal(5), normal(3, 1))


def test_searchsorted():
    def search(rows, sought):
        order = rows[0].argsort()
        return [
            torch.searchsorted(rows, sought),
            torch.searchsorted(rows, sought, side="right", out_int32=True),
            torch.searchsorted(rows[0], sought, right=True, sorter=order),
            torch.searchsorted(rows[1, :4].long(), 0.5),
            torch.searchsorted(rows[1] / 10, sought[1].double() / 15),
            torch.searchsorted(rows[0, :0], sought),
            torch.searchsorted(rows[0], sought[:0]),
        ]

    rows = tensor([[-math.inf, 0, 0, 1.5, 1.5, math.inf, math.nan], [-2, -1, 0, 1, 2, 3, 4]])
    agree(search, rows, tensor([EDGES] * 2))
    agree(torch.searchsorted, normal(3000).sort()[0], normal(50))


@pytest.mark.parametrize("scan", [torch.cummax, torch.cummin])
def test_running_extremes(scan):
    x = normal(3, 11).round()
    x[0, 4], x[0, 7], x[1, :2], x[2, :3] = math.nan, math.nan, -math.inf, tensor([0, -0.0, 0])
    cases = [(x, 1), (x, -2), (x[2].long(), 0), (x[0, 0], 0), (x[:0], 0), (x[:1], 0)]
    agree(lambda: [tuple(scan(y, dim)) for y, dim in cases])
    agree_in_training(lambda y: [scan(y, 1)[0]], x)


def test_logcumsumexp():
    x = normal(4, 9) * 100
    x[0, :3], x[1, 2:4], x[2, 5] = -math.inf, math.inf, math.nan
    agree(lambda x: [y.logcumsumexp(-1) for y in (x, x.t(), x[0, 0], x[:, :0], x.bfloat16())], x)
    agree_in_training(lambda x: [x.logcumsumexp(1)], normal(2, 5, dtype=torch.float64))


def repeated(x, counts):
    return x.repeat_interleave(counts, 0, output_size=6)


def test_repeat_interleave():
    counts = tensor([0, 2, 0, 1, 3, 0])
    agree_in_training(lambda x: [repeated(x, counts)], normal(6, 2))
    agree(repeated, normal(6), counts.int())
    agree(lambda x: x.repeat_interleave(counts * 0, output_size=0), normal(6))


@on_simulator
@pytest.mark.parametrize("counts", [[1, 2, 2], [3, 3, 1], [4, -1, 3]])
def test_counts_that_do_not_make_the_size_are_refused(counts):
    with pytest.raises(kb.InvalidError, match="outside"):
        under_kb(repeated)(normal(3), tensor(counts))


def assigned(x, mask, values):
    x = x.clone()
    x[mask] = values
    return x


def test_index_put_with_a_mask():
    def put(x, mask, rows):
        return [
            assigned(x, mask, rows),
            assigned(x, mask, rows[0]),
            assigned(x, mask, rows[:, :1]),
            assigned(x, mask & False, rows[:1]),
            torch.ops.aten.index_put(x.permute(2, 0, 1), [None, mask], rows.t(), True),
        ]

    rows = normal(3, 4)
    rows[0, 0] = math.nan
    agree(put, normal(2, 3, 4), tensor([[0, 1, 0], [1, 1, 0]]).bool(), rows)


@on_simulator
@pytest.mark.parametrize("count", [2, 4])
def test_values_that_do_not_fill_the_mask_are_refused(count):
    with pytest.raises(kb.InvalidError, match="outside"):
        under_kb(assigned)(normal(5), tensor([1, 0, 1, 1, 0]).bool(), normal(count))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(mode):
    indices, offsets = tensor([4, 1, 1, 2, 0, 2, 5, 3]), tensor([0, 0, 3, 4, 4, 8])

    def bags(weight, factors):
        bag, factors = functional.embedding_bag, factors if mode == "sum" else None
        return [
            bag(indices, weight, offsets, mode=mode, per_sample_weights=factors),
            bag(indices.int(), weight, offsets.int(), mode=mode, include_last_offset=True),
            bag(indices.view(4, 2), weight, mode=mode, padding_idx=2),
            bag(indices[:0], weight, offsets[:2], mode=mode),
        ]

    weight = normal(6, 3).round()
    agree_in_training(lambda w, f: [*bags(w, f), f * 2], weight, normal(8))
    weight[2], weight[4, 0], weight[1, 1] = math.inf, math.nan, math.nan
    agree(bags, weight, normal(8))


@on_simulator
@pytest.mark.parametrize(("indices", "offsets"), [([0, 3], [0]), ([0, -1], [0]), ([0, 1], [1])])
def test_bad_bags_are_refused(indices, offsets):
    with pytest.raises(kb.InvalidError, match="outside"):
        under_kb(functional.embedding_bag)(tensor(indices), normal(3, 2), tensor(offsets))


def test_indices_after_the_last_offset():
    def bags(*inputs):
        return functional.embedding_bag(*inputs, include_last_offset=True)

    inputs = tensor([1, 2, 2, 4]), normal(6, 3), tensor([0, 1, 3])
    if DEVICE == "cuda":
        agree(bags, *inputs)
    else:
        with pytest.raises(kb.InvalidError, match="outside"):
            under_kb(bags)(*inputs)


def test_gradient_of_replicate_padding():
    def pads(x):
        cases = [(x[0], (2, 3)), (x, (1, -1, 0, 4)), (x[None], (-1, 2, 3, 0, 1, 2))]
        return [functional.pad(y, padding, "replicate") for y, padding in cases]

    agree_in_training(pads, normal(2, 1, 3, 4))


@pytest.mark.parametrize("kind", ["avg", "max"])
def test_uneven_adaptive_pooling(kind):
    def pools(x):
        flat, deep = (getattr(functional, f"adaptive_{kind}_pool{rank}d") for rank in (2, 3))
        return [flat(x, (3, 4)), flat(x[0], (7, 2)), deep(x, (2, 2, 5))]

    x = normal(2, 3, 5, 7).round()
    x[0, 0, 1, 1:3], x[1, 0] = math.nan, -math.inf
    agree_in_training(pools, x)


@pytest.mark.parametrize(
    ("mode", "rank"), [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3)]
)
def test_gradients_of_grid_sample(mode, rank):
    def samples(x, grid):
        cases = itertools.product(["zeros", "border", "reflection"], [False, True])
        return [functional.grid_sample(x, grid, mode, *case) for case in cases]

    grid = normal(2, *[3] * rank, rank, dtype=torch.float64) * 1.5
    grid.view(-1)[:4] = tensor([-1, 1, 1, 0.25])
    agree_in_training(samples, normal(2, 2, *[3, 5, 1][:rank], dtype=torch.float64), grid)


def test_a_nested_region_is_part_of_the_program():
    @torch.compiler.nested_compile_region
    def layer(x, weight):
        return (x @ weight).tanh() + x

    with kb.torch.observe() as report:
        agree_in_training(lambda x, w: [layer(layer(x, w[0]), w[1])], normal(3, 4), normal(2, 4, 4))
    assert len(report.programs) == 2
