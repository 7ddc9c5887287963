"""Sizes and integers that keep changing share a few Programs, whose results are eager's."""

import pytest
import torch
from backend_helpers import check, fresh_compiler, under_kb  # noqa: F401
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kb.torch


def compiles(function, calls, dynamic=None, **options):
    """Check each call, and return the ranges of each Program that it compiled."""
    compiled = under_kb(function, dynamic, **options)
    reports = [check(function, *inputs, compiled=compiled) for inputs in calls]
    return [[[(x.low, x.high) for x in p.sizes] for p in report.programs] for report in reports]


def centred(x):
    return (x - x.mean(1, keepdim=True)).softmax(1).transpose(0, 1) / x.shape[1] ** 0.5


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_size_that_has_changed_gets_ranges(dynamic):
    calls = [[torch.randn(3, n)] for n in (5, 7, 2, 64, 65, 128, 33, 1)]
    expected = [[[]], [[(2, 64)]], [], [], [[(65, 128)]], [], [], [[]]]
    assert compiles(centred, calls, dynamic) == expected


def test_a_size_that_falls_as_an_integer_rises_is_right():
    x = torch.randn(3, 9)
    assert compiles(lambda x, start: x[:, start:].sum(1), [[x, 2], [x, 3], [x, 5]], dynamic=True)


def test_the_bounds_of_mark_dynamic_are_one_range():
    compiled, first = under_kb(centred, None), torch.randn(3, 9)
    torch._dynamo.mark_dynamic(first, 1, min=4, max=300)
    with kb.torch.observe() as report:
        for x in (first, torch.randn(3, 300), torch.randn(3, 4), torch.randn(3, 77)):
            torch.testing.assert_close(compiled(x), centred(x))
    assert [(x.low, x.high) for program in report.programs for x in program.sizes] == [(4, 300)]


def test_a_backward_pass_serves_ranges():
    model = nn.MultiheadAttention(8, 2, batch_first=True)

    def attend(x):
        mask = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        return model(x, x, x, attn_mask=mask, need_weights=False)[0]

    compiled = under_kb(attend, None)
    # A GPU's choice of a kernel must not reach the trace either.
    with kb.torch.observe() as report, sdpa_kernel(SDPBackend.MATH):
        for shape in [(3, 5, 8), (2, 11, 8), (4, 2, 8)]:
            x = torch.randn(shape, requires_grad=True)
            torch._dynamo.maybe_mark_dynamic(x, [0, 1])
            leaves, weights = [x, *model.parameters()], torch.randn(shape)
            got, want = (
                [y, *torch.autograd.grad(y, leaves, weights)] for y in (compiled(x), attend(x))
            )
            torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    assert [len(program.sizes) for program in report.programs] == [2, 2]
    assert all("flash_attention" in str(program.launches) for program in report.programs)


def test_rotary_embeddings_in_complex_numbers_serve_ranges():
    def rotate(x, turns):
        return torch.view_as_real(torch.view_as_complex(x) * turns[: x.shape[0]])

    turns = torch.randn(20, 3, dtype=torch.complex64)
    calls = [[torch.randn(n, 3, 2), turns] for n in (2, 5, 19)]
    assert [len(call) for call in compiles(rotate, calls)] == [1, 1, 0]


def test_a_growing_cache_is_one_size():
    def step(x, caches, mask):
        grown = [torch.cat([cache, x], 2) for cache in caches]
        return functional.scaled_dot_product_attention(x, *grown, mask), grown

    calls = [
        [torch.randn(1, 2, 1, 8), list(map(torch.randn, [(1, 2, n, 8)] * 2)), torch.randn(1, n + 1)]
        for n in (3, 4, 5, 40)
    ]
    assert [[len(x) for x in call] for call in compiles(step, calls)] == [[0], [1], [], []]


def test_sizes_that_move_in_step_outgrow_their_range_together():
    calls = [[torch.randn(n), torch.randn(n + 1)] for n in (3, 4, 63, 64, 65, 127)]
    programs = compiles(lambda past, mask: past.sum() + mask.sum(), calls)
    assert programs[1:] == [[[(2, 64), (2, 64)]], [], [[(65, 128)]], [], []]


def test_a_large_cache_is_still_written_in_place():
    def step(cache, x):
        cache[:, 3] = x

    calls = [[torch.zeros(n, 1 << 11, 256), torch.randn(n, 256)] for n in (2, 3)]
    assert compiles(step, calls) == [[[]], [[]]]


def test_a_position_compiles_nothing():
    def step(cache, x, position, shift):
        cache[:, position : position + 1] = x[:, None] * position
        return cache.narrow(1, position, 2).sum(1) + torch.arange(position, position + 3) + shift

    calls = [[torch.randn(3, 100), torch.randn(3), i, -i] for i in (2, 3, 98, 41)]
    assert [len(call) for call in compiles(step, calls)] == [1, 1, 0, 0]


def test_changed_inputs_decompositions_and_pytorchs_own_calls_follow_the_size():
    def function(x, total):
        total += x.hypot(total).lgamma()[:, 1:].sum(1, keepdim=True)
        return total.view(-1)[: x.shape[0]] * 2, x.shape[0] + 1

    calls = [[torch.rand(n, 3), torch.rand(n, 3)] for n in (2, 5, 9)]
    with pytest.warns(kb.torch.FallbackWarning, match="lgamma"):
        assert [len(call) for call in compiles(function, calls, strict=False)] == [2, 2, 0]


def test_halving_asks_for_a_multiple():
    def pooled(x):
        return functional.avg_pool1d(x, 2) + 1

    calls = [[torch.randn(1, 2, n)] for n in (6, 8, 20, 7)]
    assert [len(call) for call in compiles(pooled, calls)] == [1, 1, 0, 1]


def test_one_warning_names_what_keeps_a_size_fixed():
    def function(x):
        return functional.adaptive_avg_pool2d(x, 2) * x.shape[0]

    calls = [[torch.randn(n, 1, 2, 2 * n + 1)] for n in range(2, 8)]
    with pytest.warns(kb.RecompileWarning) as caught:
        programs = compiles(function, calls)
    (warning,) = (x for x in caught if x.category is kb.RecompileWarning)
    assert "adaptive_avg_pool2d" in str(warning.message)
    assert "L['x'].size()[3]" in str(warning.message)
    assert programs[1:] == [[[(2, 64)]]] * 5


def test_a_custom_operator_keeps_sizes_symbolic():
    joined = kb.ops.cat.torch_op("kb_test::joined", dim=1)
    graphs = []

    def backend(module, _):
        graphs.append(module)
        return module

    compiled = torch.compile(lambda x: joined([x, x]).flatten(), backend=backend, fullgraph=True)
    for n in (2, 3, 4, 500):
        x = torch.randn(2, n)
        assert torch.equal(compiled(x), torch.cat([x, x], 1).flatten())
    assert len(graphs) == 2
