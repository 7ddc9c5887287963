"""Caches that are written in place, and the few launches of a layer that decodes a token."""

import copy

import pytest
import torch
from backend_helpers import check, fresh_compiler, under_kb  # noqa: F401
from torch import nn

import kb.torch

SHAPE = (3, 2, 96, 16)


def by_index_copy(cache, new, at):
    cache.index_copy_(2, at, new)


def by_index(cache, new, at):
    cache[:, :, at] = new


def by_slices(cache, new, at):
    cache[:3, :, 5:7] = new


def by_scatter(cache, new, at):
    cache.scatter_(2, at.view(1, 1, 2, 1).expand_as(new), new)


def into_one_layer(cache, new, at):
    cache[1][:, at] = new[0]


def for_each_sample(cache, new, at):
    cache[torch.arange(2), :, at] = new[:2, :, 0]


def into_pages(cache, new, at):
    cache.view(-1, 16)[at] = new[0, 0]


def by_adding(cache, new, at):
    cache.index_add_(2, at, new)


def by_reading_first(cache, new, at):
    cache[:, :, at] = cache[:, :, at.flip(0)] * new


WRITES = [
    by_index_copy,
    by_index,
    by_slices,
    by_scatter,
    into_one_layer,
    for_each_sample,
    into_pages,
    by_adding,
    by_reading_first,
]


def arguments():
    return torch.randn(SHAPE), torch.randn(3, 2, 2, 16), torch.tensor([70, 4])


def touches_little(program, cache):
    threads = max(x.blocks * x.threads for x in program.launches)
    return max(program.bytes_moved, program.workspace_bytes, 16 * threads) < cache.nbytes / 4


@pytest.mark.parametrize("write", WRITES)
def test_a_write_moves_only_what_changes(write):
    inputs = arguments()
    (program,) = check(write, *inputs).programs
    assert touches_little(program, inputs[0])


def old_elements_are_read_afterwards(cache, new, at):
    old = cache[:, :, 4].clone()
    cache[:, :, at] = new
    return old * cache.sum(2), old


def a_state_between_two_writes_is_returned(cache, new, at):
    cache[:, :, at] = new
    between = cache.clone()
    cache[:, :, at + 1] = new * between.amax()
    return between, cache, cache.clone()


def another_version_is_made(cache, new, at):
    other = cache.index_copy(2, at + 2, new)
    cache[:, :, at] = new
    return other


def rows_are_shifted(cache, new, at):
    cache[:, :, 1:9] = cache[:, :, :8].clone()


def the_position_counts_on(cache, new, at):
    new.copy_(cache[:, :, 4:6] + new)
    cache[:, :, at] = 1.0
    at += 1
    return cache.sum(2)


@pytest.mark.parametrize(
    "function",
    [
        old_elements_are_read_afterwards,
        a_state_between_two_writes_is_returned,
        another_version_is_made,
        rows_are_shifted,
        the_position_counts_on,
    ],
)
def test_whoever_needs_the_old_elements_gets_them(function):
    check(function, *arguments())


def test_a_transposed_cache_and_repeated_positions():
    cache = torch.randn(3, 96, 2, 16).transpose(1, 2)
    at = torch.tensor([7, 9, 7, -1, 9, 95, 7, 3, 2])
    (program,) = check(by_index, cache, torch.randn(3, 2, 9, 16), at).programs
    assert program.bytes_moved < cache.nbytes / 4


@pytest.mark.parametrize("kind", ["position", "booleans", "added"])
def test_attention_reads_only_the_filled_part_of_a_cache(kind):
    def attend(q, keys, values, at, mask):
        mask = (torch.arange(keys.shape[2]) <= at)[None] if kind == "position" else mask
        return nn.functional.scaled_dot_product_attention(q, keys, values, mask, enable_gqa=True)

    q, (keys, values) = torch.randn(1, 4, 1, 32).half(), torch.randn(2, 1, 2, 1024, 32).half()
    at, mask = torch.tensor([20]), torch.arange(1024)[None] <= 20
    if kind == "added":
        mask = torch.where(mask, 0.0, -torch.inf).half()
    want = attend(q, keys, values, at, mask)
    # Even with a weight of 0, these would spoil the sums.
    values[:, :, 256:] = torch.nan
    got = under_kb(attend)(q, keys, values, at, mask)
    torch.testing.assert_close(got, want, rtol=2e-3, atol=2e-3)


class Int4Linear(nn.Module):
    def __init__(self, k, n, bias):
        super().__init__()
        self.register_buffer("codes", torch.randint(256, (n, k // 2), dtype=torch.uint8))
        self.register_buffer("scales", torch.rand(n, k // 32, 1) / 64)
        self.register_buffer("bias", torch.randn(n) if bias else None)

    def forward(self, x):
        levels = torch.stack([self.codes & 15, self.codes >> 4], -1).view(len(self.codes), -1, 32)
        weights = (levels.to(x.dtype) - 8) * self.scales
        return nn.functional.linear(x, weights.flatten(1), self.bias)


class Int8Linear(nn.Module):
    def __init__(self, k, n, bias):
        super().__init__()
        self.register_buffer("codes", torch.randint(-128, 128, (n, k), dtype=torch.int8))
        self.register_buffer("scales", torch.rand(n, 1) / 1024)
        self.register_buffer("bias", torch.randn(n) if bias else None)

    def forward(self, x):
        return nn.functional.linear(x, self.codes * self.scales, self.bias)


class Layer(nn.Module):
    """Llama's, with 4 heads of 32 that share 2 of keys."""

    def __init__(self, batch, interleaved, linear):
        super().__init__()
        self.interleaved = interleaved
        self.norms = nn.ModuleList(nn.RMSNorm(128) for _ in range(2))
        self.q, self.k, self.v, self.o, self.gate, self.up = (
            linear(128, n, bias=interleaved) for n in (128, 64, 64, 128, 256, 256)
        )
        self.down = linear(256, 128, bias=False)
        self.register_buffer("keys", torch.randn(batch, 2, 40, 32))
        self.register_buffer("values", torch.randn(batch, 2, 40, 32))

    def rotate(self, x, cos, sin):
        if self.interleaved:
            return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin
        return x * cos + torch.cat([-x[..., 16:], x[..., :16]], -1) * sin

    def forward(self, x, at, cos, sin):
        normed = self.norms[0](x)
        q, k, v = (
            f(normed).unflatten(2, (-1, 32)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        q, k = self.rotate(q, cos, sin), self.rotate(k, cos, sin)
        self.keys.index_copy_(2, at, k)
        self.values.index_copy_(2, at, v)
        seen = nn.functional.scaled_dot_product_attention(
            q, self.keys, self.values, (torch.arange(40) <= at)[None], enable_gqa=True
        )
        x = x + self.o(seen.transpose(1, 2).flatten(2))
        normed = self.norms[1](x)
        return x + self.down(nn.functional.silu(self.gate(normed)) * self.up(normed))


@pytest.mark.parametrize(("batch", "interleaved"), [(1, False), (16, False), (1, True), (3, True)])
@pytest.mark.parametrize("linear", [nn.Linear, Int4Linear, Int8Linear])
@torch.no_grad()
def test_a_layer_decodes_in_seven_launches(linear, batch, interleaved):
    layer = Layer(batch, interleaved, linear).bfloat16()
    eager, exact, compiled = copy.deepcopy(layer), copy.deepcopy(layer).double(), under_kb(layer)
    with kb.torch.observe() as report:
        for at in torch.tensor([[20], [21]]):
            x, angles = torch.randn(batch, 1, 128).bfloat16(), torch.randn(32).bfloat16()
            inputs = x, at, angles.cos(), angles.sin()
            wide = [each.double() if each.is_floating_point() else each for each in inputs]
            results = compiled(*inputs), eager(*inputs), exact(*wide)
    caches = (torch.cat([each.keys, each.values]) for each in (layer, eager, exact))
    for mine, theirs, true in (results, caches):
        assert (mine - true).norm() <= 2 * (theirs - true).norm()
    (program,) = report.programs
    assert len(program.launches) <= 7, [launch.name for launch in program.launches]
