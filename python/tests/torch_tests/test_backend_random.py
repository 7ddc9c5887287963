"""Random operators run in kb, with PyTorch's distributions and its seeds."""

import math
import os

import pytest
import torch
from backend_helpers import check, fresh_compiler, under_kb  # noqa: F401
from torch import distributions, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import kb.torch

DEVICE = "cuda" if os.environ.get("KB_TEST_GPU") else "cpu"
COUNT = 2**22 if DEVICE == "cuda" else 2**13
aten = torch.ops.aten


def ones(*shape, **kwargs):
    return torch.ones(shape, device=DEVICE, **kwargs)


def philox(key, first, second):
    """Philox2x32-10, in Python's integers."""
    for _ in range(10):
        high, low = divmod(first * 0xD256D193, 2**32)
        first, second, key = high ^ key ^ second, low, (key + 0x9E3779B9) % 2**32
    return first, second


def test_the_generator_is_philox():
    # Known answers of Random123, the authors' library.
    assert philox(0, 0, 0) == (0xFF1DAE59, 0x6CD10DF2)
    assert philox(0x13198A2E, 0x243F6A88, 0x85A308D3) == (0xDD7CE038, 0xF62A4C12)
    seed = torch.tensor([0x13198A2E, -3, 0x85A308D3 - 2**32], dtype=torch.int32, device=DEVICE)
    got = kb.ops["random.integers"](seed, [7], -(2**63), 2**63 - 1)
    blocks = [philox(0x13198A2E, (place - 3) % 2**32, 0x85A308D3) for place in range(7)]
    assert got.tolist() == [(first << 32 | second) - 2**63 for first, second in blocks]


def assert_distributed(sample, cdf):
    """Kolmogorov and Smirnov's test, which a true sample fails once in 30,000."""
    places, counts = sample.double().flatten().cpu().unique(return_counts=True)
    distance = (counts.cumsum(0) / sample.numel() - cdf(places)).abs().max()
    assert distance < 2.35 / math.sqrt(sample.numel())


def integers(low, end):
    return lambda x: (x - low + 1) / (end - low)


def coin(p):
    return lambda x: 1 - p * (1 - x)


CONTINUOUS = [
    (torch.rand_like, distributions.Uniform(0, 1).cdf),
    (lambda x: torch.rand(COUNT, device=DEVICE).double(), distributions.Uniform(0, 1).cdf),
    (lambda x: torch.rand_like(x.double()), distributions.Uniform(0, 1).cdf),
    (lambda x: x.clone().uniform_(-3, 5), distributions.Uniform(-3, 5).cdf),
    (torch.randn_like, distributions.Normal(0, 1).cdf),
    (lambda x: torch.randn_like(x.double()), distributions.Normal(0, 1).cdf),
    (lambda x: x.clone().normal_(2, 3), distributions.Normal(2, 3).cdf),
    (lambda x: torch.normal(x, x * 2), distributions.Normal(1, 2).cdf),
    (lambda x: x.clone().log_normal_(1, 0.5), distributions.LogNormal(1, 0.5).cdf),
    (lambda x: x.clone().exponential_(4), distributions.Exponential(4).cdf),
    (lambda x: x.clone().cauchy_(1, 2), distributions.Cauchy(1, 2).cdf),
    (lambda x: functional.rrelu(-x, 0.25, 0.5, True), distributions.Uniform(-0.5, -0.25).cdf),
]
DISCRETE = [
    (lambda x: torch.randint(-2, 5, x.shape, device=DEVICE), integers(-2, 5)),
    (lambda x: torch.randint_like(x, 3), integers(0, 3)),
    (lambda x: torch.randint_like(x, 128, dtype=torch.int8), integers(0, 128)),
    (lambda x: torch.randint_like(x.long(), -(2**62), 2**62), integers(-(2.0**62), 2.0**62)),
    (lambda x: x.clone().geometric_(0.3), lambda x: 1 - 0.7**x),
    (lambda x: torch.bernoulli(x * 0.2), coin(0.2)),
    (lambda x: x.clone().bernoulli_(0.7), coin(0.7)),
    (lambda x: functional.dropout(x, 0.3) * 0.7, lambda x: coin(0.7)(x.round())),
]


@pytest.mark.parametrize("draws", [CONTINUOUS, DISCRETE], ids=["continuous", "discrete"])
def test_the_distributions(draws):
    def draw_all(x):
        return [draw(x) for draw, _ in draws]

    with kb.torch.observe() as report:
        samples = under_kb(draw_all)(ones(COUNT))
    assert len(report.programs) == 1
    for sample, eager, (_, cdf) in zip(samples, draw_all(ones(COUNT)), draws, strict=True):
        assert sample.dtype == eager.dtype
        assert_distributed(sample, cdf)


def test_neighbours_operators_and_runs_are_independent():
    def draw(x):
        masks = [functional.dropout(x, 0.5) for _ in range(2)]
        return torch.stack([*masks, torch.rand_like(x), torch.rand_like(x), torch.randn_like(x)])

    compiled = under_kb(draw)
    samples = torch.cat([compiled(ones(COUNT)) for _ in range(2)])
    samples = torch.cat([samples[:, place::8] for place in range(8)])
    correlations = torch.corrcoef(samples.double()).fill_diagonal_(0)
    assert correlations.abs().max() < 5.5 / math.sqrt(samples.shape[1])


def test_the_ends_of_ranges():
    def draw(x):
        narrow = x.bfloat16()
        masks = [functional.dropout(x, p) > 0 for p in (1.0, 1e-12, 0.001, 0.999)]
        return torch.rand_like(narrow), narrow.clone().uniform_(-4, -2), masks

    fraction, negative, (none, every, most, few) = under_kb(draw)(ones(COUNT * 4))
    assert (fraction.max(), negative.min(), negative.max()) == (1 - 2**-8, -4, -2 - 2**-6)
    assert (none.any(), every.all()) == (False, True)
    for rare in (~most, few):
        assert abs(rare.sum() - COUNT * 0.004) < 4.5 * math.sqrt(COUNT * 0.004)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 2, 2)])
def test_types_and_strides_are_eagers(shape):
    def draw(x):
        kept, _ = aten.native_dropout(x, 0.5, False)
        dropped = functional.dropout2d(x) if x.dim() == 4 else functional.dropout(x)
        return (
            kept,
            dropped,
            torch.randn_like(x),
            x.bernoulli(),
            torch.randperm(x.numel(), device=DEVICE),
        )

    x = ones(*shape, dtype=torch.float16)
    x = x.to(memory_format=torch.channels_last) if x.dim() == 4 else x
    got, want = under_kb(draw)(x), draw(x)
    assert [(y.dtype, y.shape, y.stride()) for y in got] == [
        (y.dtype, y.shape, y.stride()) for y in want
    ]
    assert torch.equal(got[0], x)


def test_a_permutation():
    compiled = under_kb(lambda: torch.randperm(4, device=DEVICE))
    assert {tuple(compiled().sort().values.tolist())} == {(0, 1, 2, 3)}
    assert len({tuple(compiled().tolist()) for _ in range(400)}) == 24


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_seed_repeats_a_run(dynamic):
    compiled = under_kb(lambda x: functional.dropout(x.T) + torch.randn(x.shape[0]).to(x), dynamic)
    runs = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        runs.append(torch.stack([compiled(ones(9, 7)), compiled(ones(9, 7))]))
    assert torch.equal(runs[0], runs[2])
    assert not torch.equal(runs[0], runs[1])
    assert not torch.equal(*runs[0])


def saved_by(function, *inputs):
    """Return the result, and what was saved for its gradient."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        return function(*inputs), saved


def noisy(x):
    """Each element is linear in the input's, so the result at 1 is the gradient."""
    return functional.dropout(functional.dropout(x, 0.3).T * torch.rand_like(x).T, 0.2).T


@pytest.mark.parametrize(
    "way", ["plain", "dynamic", "checkpoint", "checkpoint outside", "budget", "nested"]
)
def test_the_backward_pass_sees_the_same_numbers(way):
    def checkpointed(function):
        return lambda x: checkpoint(function, x, use_reentrant=False)

    wrappers = {"checkpoint": checkpointed, "nested": torch.compiler.nested_compile_region}
    compiled = under_kb(wrappers[way](noisy) if way in wrappers else noisy, way == "dynamic")
    compiled = checkpointed(compiled) if way == "checkpoint outside" else compiled
    x = ones(9, 11, requires_grad=True)
    budget = torch._functorch.config.patch(activation_memory_budget=float(way != "budget"))
    with kb.torch.observe() as report, budget:
        y, saved = saved_by(compiled, x)
        y.sum().backward()
    torch.testing.assert_close(x.grad, y)
    assert 0 < y.count_nonzero() < y.numel()
    assert len(report.programs) == 2
    assert way == "nested" or all(each.dtype != torch.bool for each in saved)


def test_each_backward_pass_draws_its_own_noise():
    class Noise(torch.autograd.Function):
        forward = staticmethod(lambda _, x: functional.dropout(x))
        backward = staticmethod(lambda _, outer: outer + torch.rand(8, device=DEVICE))

    x = ones(8, requires_grad=True)
    y = under_kb(lambda x: Noise.apply(x).sum())(x)
    assert not torch.equal(*(torch.autograd.grad(y, x, retain_graph=True)[0] for _ in range(2)))


def test_a_transformer_with_dropout_is_two_programs():
    layer = nn.TransformerEncoderLayer(8, 1, 8, dropout=0.1, batch_first=True, device=DEVICE)
    with kb.torch.observe() as report:
        under_kb(layer)(torch.randn(1, 4, 8, device=DEVICE)).sum().backward()
    assert len(report.programs) == 2


def test_dropout_joins_its_neighbours_kernel():
    with kb.torch.observe() as report:
        under_kb(lambda x: functional.dropout(x.exp(), 0.1) + x)(ones(8, 16))
    assert len(report.programs[0].launches) == 1


def test_equal_layers_share_their_kernels():
    def layers(x):
        for _ in range(2):
            x = functional.dropout(x.cumsum(0))
        return x

    with kb.torch.observe() as report:
        under_kb(layers)(ones(64))
    streams, first, second = report.programs[0].launches
    assert streams.kernel != first.kernel == second.kernel


def test_other_random_operators_draw_what_eager_mode_draws():
    with pytest.warns(kb.torch.FallbackWarning, match="random numbers"):
        assert check(lambda x: torch.poisson(x.exp()) + 1, ones(4, 8), strict=False).programs


@pytest.mark.filterwarnings("ignore::kb.torch.FallbackWarning")
@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda x: torch.randint(300, (4,), dtype=torch.uint8), "out of bounds"),
        (lambda x: torch.bernoulli(x * 2), r"'p' must be in \[0, 1\]"),
        (lambda x: torch.normal(x, -x), "'std' must be at least 0"),
    ],
)
def test_a_bad_parameter_is_refused(draw, message):
    with pytest.raises(Exception, match=message):
        under_kb(draw, strict=False)(torch.ones(4))


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_a_replayed_cuda_graph_draws_anew():
    compiled, x = under_kb(lambda x: functional.dropout(x, 0.5)), ones(1000)
    compiled(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = compiled(x)
    runs = []
    for _ in range(2):
        graph.replay()
        runs.append(y.clone())
    assert 400 < (runs[0] != runs[1]).sum() < 600
