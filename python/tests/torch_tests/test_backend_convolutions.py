"""Convolutions, pools and resizing against eager mode: at infinities, and in training."""

import itertools
import math
import os
import random

import pytest
import torch
from backend_helpers import check, check_training, fresh_compiler, under_kb  # noqa: F401
from torch import nn
from torch.nn import functional

import kb
import kb.torch

aten = torch.ops.aten
SEED = int(os.environ.get("KB_TEST_SEED", "0"))
DEVICE = "cuda" if os.environ.get("KB_TEST_GPU") else "cpu"


def whole_numbers(*shape):
    """Their sums are exact in every type, and some are 0."""
    return torch.randint(-2, 3, shape).double()


def spoil(x, rng):
    x.view(-1)[rng.choice([0, -1, rng.randrange(x.numel())])] = rng.choice(
        [math.inf, math.inf, -math.inf, math.nan]
    )


def pairs(window, tap, size, stride, padding, dilation):
    """Each window and tap along one axis that meet a pixel, with that pixel."""
    places = (
        (w, k, w * stride + k * dilation - padding) for w in range(window) for k in range(tap)
    )
    return [place for place in places if 0 <= place[2] < size]


def transposed_by_terms(x, w, like, stride, padding, dilation, groups):
    """A transposed convolution from just the terms that each sum has."""
    y = torch.zeros_like(like)
    along = [
        pairs(x.shape[d], w.shape[d], y.shape[d], stride[d - 2], padding[d - 2], dilation[d - 2])
        for d in (2, 3)
    ]
    for (i, k, p), (j, m, q) in itertools.product(*along):
        pixels = x[..., i, j].unflatten(1, (groups, -1, 1))
        y[..., p, q] += (pixels * w[..., k, m].unflatten(0, (groups, -1))).sum(2).flatten(1)
    return y


@pytest.mark.parametrize("stream", range(int(os.environ.get("KB_TEST_CASES", "8"))))
def test_an_infinity_reaches_only_the_sums_that_have_it_as_a_factor(stream):
    rng = random.Random(f"{SEED} {stream}")
    torch.manual_seed(rng.getrandbits(32))
    groups, inputs, outputs = rng.choice(
        [(1, 16, 8), (1, 24, 5), (2, 8, 8), (8, 1, 1), (4, 2, 1), (1, 256, 8)]
    )
    taps, stride, dilation = ([rng.randint(1, most) for _ in "hw"] for most in (4, 3, 2))
    padding = [rng.randint(0, (k - 1) * d // 2 + 1) for k, d in zip(taps, dilation, strict=True)]
    steps = stride, padding, dilation
    more = [rng.randrange(each) for each in stride]
    x = whole_numbers(rng.randint(1, 3), groups * inputs, rng.randint(4, 6), rng.randint(4, 8))
    w = whole_numbers(groups * inputs, outputs, *taps)
    finite = aten.convolution(x, w, None, *steps, True, more, groups)
    torch.testing.assert_close(transposed_by_terms(x, w, finite, *steps, groups), finite)
    dtype = rng.choice([torch.float16, torch.float16, torch.float32])
    layout = rng.choice([torch.contiguous_format, torch.channels_last])

    def placed(*tensors):
        return [each.to(DEVICE, dtype, memory_format=layout) for each in tensors]

    tensors = whole_numbers(*finite.shape), x, w
    rest = None, *steps, True, more, groups, [True, True, False]
    got = list(kb.ops.convolution_backward(*placed(*tensors), *rest)[:2])
    want = list(aten.convolution_backward(*tensors, *rest)[:2])
    spoil(x, rng)
    spoil(w, rng)
    got.append(kb.ops.convolution(*placed(x, w), None, *steps, True, more, groups))
    want.append(transposed_by_terms(x, w, finite, *steps, groups))
    for each, exact in zip(got, want, strict=True):
        torch.testing.assert_close(each.cpu().double(), exact, equal_nan=True, atol=0, rtol=0)


@pytest.mark.parametrize(
    "pins",
    [
        "warps_m=4,warps_n=1,split_k=1",
        "copy_a=mapped,split_k=2",
        "copy_a=gather,warps_k=2",
    ],
)
def test_an_infinite_filter_leaves_the_border_of_an_input_gradient_alone(pins):
    x, w, gradient = torch.zeros(2, 16, 8, 8), whole_numbers(32, 16, 3, 3), torch.ones(2, 32, 4, 4)
    w[3, 5, 0, 0], w[1, 2, 2, 1] = math.inf, math.nan
    tensors = [y.half().contiguous(memory_format=torch.channels_last) for y in (gradient, x, w)]
    rest = None, [2, 2], [1, 1], [1, 1], False, [0, 0], 1, [True, False, False]
    graph = kb.Graph()
    given = [graph.input(kb.TensorSpec(y.dtype, y.shape, y.stride())) for y in tensors]
    graph.output(
        graph.call("aten.convolution_backward", *given, *rest)[0], strides=tensors[1].stride()
    )
    (got,) = graph.compile(DEVICE, config=pins)(*(y.to(DEVICE) for y in tensors))
    want = aten.convolution_backward(gradient.double(), x.double(), w, *rest)[0]
    assert (want.isinf().sum(), want.isnan().sum()) == (18, 32)
    torch.testing.assert_close(got.cpu().double(), want, equal_nan=True)


RESIZINGS = [
    ("linear", 1, {"scale_factor": 2.5}),
    ("bilinear", 2, {"scale_factor": 2}),
    ("bilinear", 2, {"size": (4, 13), "align_corners": True}),
    ("bicubic", 2, {"scale_factor": (1.7, 0.8)}),
    ("trilinear", 3, {"size": (7, 5, 9)}),
    ("nearest", 1, {"scale_factor": 1.6}),
    ("nearest", 3, {"size": (7, 5, 9)}),
]


def resized(*images):
    cases = zip(images, RESIZINGS, strict=True)
    return [functional.interpolate(x, mode=mode, **how) for x, (mode, _, how) in cases]


def test_interpolate_keeps_an_infinite_pixel_infinite():
    images = [torch.randn(1, 2, *[6] * rank) for _, rank, _ in RESIZINGS]
    for x in images:
        x[(0, 0, *[3] * (x.dim() - 2))] = math.inf
    for got, want in zip(under_kb(resized)(*images), resized(*images), strict=True):
        # Eager mode makes NaN where it multiplies that pixel by a weight of 0.
        assert want.isinf().any()
        assert got[want.isnan()].isfinite().all()
        torch.testing.assert_close(got.where(~want.isnan(), want), want, equal_nan=True)


@pytest.mark.filterwarnings("ignore::kb.RecompileWarning")
@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_of_interpolate(dynamic):
    model = nn.Module()
    model.forward = resized
    images = (torch.randn(1, 2, *[5] * rank) for _, rank, _ in RESIZINGS)
    report = check_training(model, *images, dynamic=dynamic)
    operators = {name for x in report.programs[1].launches for name in x.operators}
    assert not any("index_put" in name for name in operators)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.body = nn.Sequential(
            nn.Conv2d(8, 16, 3, 2, 1, bias=False),
            nn.BatchNorm2d(16),
            nn.Conv2d(16, 16, 5, 1, 2, groups=16),
            nn.GroupNorm(2, 16),
            nn.ConvTranspose2d(16, 8, 4, 2, 1),
        )

    def forward(self, x):
        x = self.stem(x)
        return (x + self.body(x)).sum((2, 3))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_step_saves_its_images_with_channels_last(layout):
    x = torch.randn(2, 3, 12, 12).contiguous(memory_format=layout)
    report = check_training(Block().to(memory_format=layout), x)
    saved = [y.spec for y in report.programs[0].outputs if len(y.spec.shape) == 4]
    assert {spec.strides[1] for spec in saved} == {1}
    assert {spec.dtype for spec in saved} == {"float32", "int16"}


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(16, 4, 4), (6, 8, 4), (12, 2, 6)])
def test_narrow_groups_share_tiles_and_keep_their_infinities(groups, inputs, outputs, stride):
    x, w = whole_numbers(2, groups * inputs, 6, 6), whole_numbers(groups * outputs, inputs, 3, 3)
    gradient = whole_numbers(2, groups * outputs, 6 // stride, 6 // stride)
    x[1, 5, 2, 2], gradient[0, 9, 1, 1] = math.inf, math.nan
    rest = None, [stride] * 2, [1, 1], [1, 1], False, [0, 0], groups

    def results(ops, gradient, x, w):
        gradients = ops.convolution_backward(gradient, x, w, *rest, [True, True, False])
        return [ops.convolution(x, w, *rest), *gradients[:2]]

    layout = torch.channels_last
    placed = [y.to(DEVICE, torch.float16, memory_format=layout) for y in (gradient, x, w)]
    for got, want in zip(results(kb.ops, *placed), results(aten, gradient, x, w), strict=True):
        assert 0 < (~want.isfinite()).sum() < want.numel() / 4
        torch.testing.assert_close(got.cpu().double(), want, equal_nan=True, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("image", "taps", "stride"),
    [
        ((8, 8), (3, 3), 1),
        ((14, 14), (7, 7), 1),
        ((11, 21), (5, 5), 2),
        ((6, 12), (9, 9), 1),
        ((3, 4, 5), (3, 3, 3), 1),
        ((26,), (11,), 2),
    ],
)
def test_the_gradient_of_a_depthwise_filter_has_every_window(image, taps, stride):
    torch.manual_seed(SEED)
    x, w, rank = whole_numbers(5, 6, *image), whole_numbers(6, 1, *taps), len(image)
    geometry = [stride] * rank, [n // 2 for n in taps], [1] * rank, False, [0] * rank, 6
    g = whole_numbers(*aten.convolution(x, w, None, *geometry).shape)

    def gradient(g, x, w):
        return aten.convolution_backward(g, x, w, None, *geometry, [False, True, False])[1]

    got = under_kb(gradient)(*(t.to(DEVICE, torch.float32) for t in (g, x, w)))
    assert torch.equal(got.cpu().double(), gradient(g, x, w))


def test_clusters_take_a_small_batch_norm_in_one_launch():
    torch.manual_seed(SEED)
    x = (torch.randn(48, 70, 7, 7) + 3).contiguous(memory_format=torch.channels_last)

    def norm(x):
        return functional.batch_norm(x, None, None, training=True)

    with kb.torch.observe() as report:
        got = under_kb(norm)(x.to(DEVICE))
    torch.testing.assert_close(got.cpu(), norm(x.double()).float())
    assert [launch.schedule for launch in report.programs[0].launches] == ["reduction"]
