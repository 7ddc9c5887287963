"""At the edges kb does as eager mode: with infinite values, rounded integers and bad arguments."""

import itertools
import math

import pytest
import torch
from backend_helpers import check, fresh_compiler  # noqa: F401
from torch.nn import functional
from torch.utils._pytree import tree_map

import kb

aten = torch.ops.aten


def assert_contained(got, want):
    """Eager mode may multiply an infinity by a weight of 0, which kb does not."""
    finite = want.isfinite()
    assert 0 < finite.sum() < finite.numel()
    torch.testing.assert_close(got[finite], want[finite])
    assert not got[want.isinf()].isfinite().any()


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("bilinear", 3), ("nearest", 2), ("bicubic", 2)])
def test_an_infinite_pixel_reaches_only_the_samples_near_it(mode, rank, padding):
    x, grid = torch.randn(1, 1, *[6] * rank), torch.rand(1, *[5] * rank, rank) * 4 - 2
    x.view(-1)[0], grid.view(-1, rank)[0] = math.inf, -0.8

    def sample(x, grid):
        return functional.grid_sample(x, grid, mode, padding, align_corners=False)

    got = torch.compile(sample, backend="kb", options={"strict": True})(x, grid)
    assert_contained(got, sample(x, grid))


@pytest.mark.parametrize("size", [7, 8, 10])
def test_an_infinite_gradient_reaches_only_the_pixels_that_fed_it(size):
    gradient = torch.randn(1, 1, size, size)
    gradient[0, 0, 3, 3] = math.inf
    args = gradient, [size, size], [1, 1, 4, 4], False
    got = kb.ops["aten.upsample_bilinear2d_backward.vec"](*args)
    assert_contained(got, aten.upsample_bilinear2d_backward(*args))


def test_an_infinite_weight_reaches_only_its_own_class():
    args = torch.tensor(1.0), torch.randn(1, 3, 2, 2), torch.tensor([[[0, 1], [2, -100]]])
    weights = torch.tensor([math.inf, 1, 2])
    check(lambda *xs: aten.nll_loss2d_backward(*xs, 2, -100, xs[0]), *args, weights)


@pytest.mark.parametrize(
    ("space", "args", "is_compiled"),
    [
        (torch.linspace, (4.3, 1, 14), False),
        (torch.linspace, (0, 22, 23), True),
        (torch.linspace, (-4.7, 8.9, 5), True),
        (torch.linspace, (0, 15, 46), False),
        (torch.logspace, (0, 9, 10), False),
    ],
)
def test_evenly_spaced_integers(space, args, is_compiled):
    check(lambda z: space(*args, dtype=torch.int64) + z, torch.tensor(0), strict=is_compiled)


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


HALF, BYTES, FLAGS = (ones(2, dtype=t) for t in (torch.float16, torch.uint8, torch.bool))
LONGS, DOUBLES = ones(2, dtype=torch.int64), ones(2, dtype=torch.float64)
REFUSED = [
    (aten.addmm.default, ones(6, 1), ones(1, 1), ones(1, 1)),
    (aten.baddbmm.default, ones(2, 1, 1), ones(1, 1, 1), ones(1, 1, 1)),
    (aten.masked_fill.Scalar, HALF, FLAGS, -1e9),
    (aten.full_like.default, BYTES, 256),
    (aten.constant_pad_nd.default, HALF, [1, 1], 1e9),
    (aten.clamp.default, BYTES, None, 300),
    (aten.clamp.default, HALF),
    (aten.hardtanh.default, BYTES),
    (aten.threshold.default, BYTES, 1, -0.5),
    (aten.sub.Tensor, FLAGS, LONGS),
    (aten.pow.Tensor_Scalar, LONGS, -1),
    (aten.lerp.Scalar, HALF, DOUBLES, 0.5),
    (aten.arange.start_step, 0, -3, 2),
    (aten.argmax.default, FLAGS),
    (aten.gather.default, HALF, 0, BYTES),
    (aten.index_select.default, HALF, 0, BYTES),
    (aten.t.default, ones(1, 2, 3)),
    (aten.linalg_vector_norm.default, ones(0), math.inf),
    (aten.native_layer_norm.default, ones(2), [2], DOUBLES, DOUBLES, 1e-5),
    (aten.nll_loss_forward.default, ones(2, 2), LONGS.int(), None, 1, -100),
    (aten.reflection_pad2d.default, ones(1, 1, 1, 3, 3), [1, 1, 1, 1]),
    (aten.im2col.default, ones(1, 1, 2, 2), [3, 3], [1, 1], [0, 0], [1, 1]),
    (aten.avg_pool3d.default, ones(1, 2, 3, 3), [3, 3, 3], [1, 1, 1], [1, 1, 1]),
]
ONLY_DECOMPOSED = [
    (aten.addmv.default, ones(6), ones(1, 1), ones(1)),
    (aten.addr.default, ones(1, 1, dtype=torch.int64), LONGS, LONGS, {"alpha": 0.5}),
    (aten.grid_sampler_2d.default, ones(1, 1, 2, 2), ones(1, 1, 1, 2).double(), 0, 0, False),
]


@pytest.mark.parametrize("row", REFUSED + ONLY_DECOMPOSED, ids=lambda row: str(row[0]))
def test_what_eager_refuses_is_refused(row):
    op, *args = row
    kwargs = args.pop() if isinstance(args[-1], dict) else {}
    errors = RuntimeError, IndexError, ValueError
    with pytest.raises(errors):
        op(*args, **kwargs)
    with pytest.raises(errors):
        torch.compile(lambda *xs: op(*xs, **kwargs), backend="kb", dynamic=False)(*args)
    if any(row is other for other in REFUSED):
        specs = tree_map(
            lambda x: kb.TensorSpec(x.dtype, x.shape) if torch.is_tensor(x) else x, args
        )
        with pytest.raises(kb.InvalidError):
            kb.infer(str(op) if str(op) in kb.operators() else str(op.overloadpacket), *specs)


def _asserted(x):
    torch._assert_async(x.sum() < 0)
    return x + 1


@pytest.mark.filterwarnings("ignore::kb.torch.FallbackWarning")
@pytest.mark.parametrize(
    ("function", "args"),
    [
        (functional.binary_cross_entropy, ([1.5, 0.5], [1.0, 0.0])),
        (functional.binary_cross_entropy, ([0.5, math.nan], [1.0, 0.0])),
        (functional.binary_cross_entropy, ([0.5, 0.5], [1.0, -0.1])),
        (lambda x, i: functional.max_unpool1d(x, i, 2), ([[[1.0], [2.0]]], [[[2], [0]]])),
        (lambda x, i: functional.max_unpool1d(x, i, 2), ([[[1.0], [2.0]]], [[[0], [-1]]])),
        (lambda x, i: x.index_copy(0, i, x[:1]), ([1.0, 2.0], [-1])),
        (lambda x, v: x.char().masked_fill(x > 0, v), ([2], 300)),
        (lambda x: functional.interpolate(x, scale_factor=0.1, mode="linear"), ([[[1.0, 2.0]]],)),
        (_asserted, ([1.0],)),
    ],
)
def test_values_that_eager_refuses_are_refused(function, args):
    for each in (function, torch.compile(function, backend="kb")):
        with pytest.raises((RuntimeError, IndexError, kb.InvalidError)):
            each(*map(torch.tensor, args))


def test_their_neighbours_are_taken():
    def calls(p, q, places):
        losses = [functional.binary_cross_entropy(p, q, p, reduction=x) for x in ("none", "mean")]
        unpooled = functional.max_unpool1d(p.view(1, 2, 2), places.view(1, 2, 2), 2)
        filled = places.byte().masked_fill(p > 0, places[0] - 255)
        return losses, unpooled, p.index_copy(0, places, q), filled

    p, q = torch.tensor([0, 1, 1, 0.25]), torch.tensor([1, 1, 0, 0.5])
    check(calls, p, q, torch.tensor([0, 3, 2, 1]))


@pytest.mark.parametrize(
    ("name", "lists"),
    [
        ("convolution", {"stride": [1], "padding": [0], "dilation": [1], "output_padding": [0]}),
        ("max_pool2d", {"kernel_size": [2], "stride": [2], "padding": [0], "dilation": [1]}),
        ("avg_pool2d", {"kernel_size": [2], "stride": [2], "padding": [0]}),
        ("im2col", {name: [1, 1] for name in ("kernel_size", "dilation", "padding", "stride")}),
    ],
)
def test_lists_of_any_length_are_taken_as_eager_takes_them(name, lists):
    def outcome(op, **args):
        try:
            return op(torch.ones(1, 2, 4, 4), **args)
        except (RuntimeError, kb.InvalidError):
            return None

    rest = {"weight": torch.ones(2, 2, 1, 1), "bias": None, "transposed": False, "groups": 1}
    for key, length in itertools.product(lists, range(4)):
        args = {**lists, key: lists[key][:1] * length, **(rest if name == "convolution" else {})}
        got, want = (outcome(op, **args) for op in (kb.ops[f"aten.{name}"], getattr(aten, name)))
        assert (got is None) == (want is None), (key, length)
        torch.testing.assert_close(got, want)
