"""Calls that reach kb through a rule or a decomposition, and those of a GPU's traces."""

import pytest
import torch
from backend_helpers import fresh_compiler, tf32_flags, under_kb  # noqa: F401
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from kb.torch._function import Function
from kb.torch._plan import Plan
from kb.torch._settings import Settings, Switches, switch_reader

aten = torch.ops.aten


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape) + sum(shape)))


def run_on_gpu_trace(function, *inputs, tf32=(False, False), on_host=()):
    """Trace with fake CUDA tensors, and run the one graph that kb makes on the simulator."""
    with FakeTensorMode():
        fakes = [
            torch.empty(x.shape, dtype=x.dtype, device="cpu" if place in on_host else "cuda:0")
            for place, x in enumerate(inputs)
        ]
    module = make_fx(function, tracing_mode="fake")(*fakes)
    module.graph.eliminate_dead_code()
    plan = Plan(module, Settings(), Switches(*tf32), ())
    assert not plan.refusals
    (region,) = plan.regions
    program = region.graph({}, None).compile("sim")
    results = program(*(inputs[plan.arguments.index(node)] for node in region.inputs))
    by_node = dict(zip(region.outputs, results, strict=True))
    return [by_node[node] for node in module.graph.output_node().args[0]]


def _weight_norm_gradient(v, g, dim):
    norm = v.square().sum(1 - dim, keepdim=True).sqrt()
    return aten._weight_norm_interface_backward(v.cos(), v, g, norm, dim)


INDEX = torch.tensor([[2, 0], [1, 2]])
CALLS = {
    "slice_scatter": lambda x: x.slice_scatter(x[:, :2] * 2, 1, 1, None, 2),
    "select_scatter": lambda x: x.select_scatter(x[0] * 2, 0, -1),
    "strided_scatter": lambda x: (x.t() * 2).as_strided_scatter(x[:2, :3], (2, 3), (7, 2), 4),
    "scatter_value": lambda x: x.scatter(1, INDEX, 7.0),
    "scatter_add": lambda x: aten.scatter.reduce(x, 1, INDEX, x, reduce="add"),
    "scatter_reduce": lambda x: tuple(
        x.scatter_reduce(0, INDEX, x[:2, :2] * 2, name, include_self=name == "amin")
        for name in ("sum", "prod", "amax", "amin")
    ),
    "masked_put": lambda x: (
        aten.index_put(x, [x[:, 0] > 0], x[0, :1], True),
        aten.index_put(x, [None, x[0] > 0], x[0, 0]),
    ),
    "diagonal_scatter": lambda x: x.diagonal_scatter(x[0, :3] * 2, 2),
    "fmax": lambda x: (x.log().fmax(x.flip(0).log()), x.log().fmin(x.flip(0).log())),
    "decomposed_in_place": lambda x: aten.soft_margin_loss(x, x.sign()),
    "adaptive_max_pool": lambda x: aten.adaptive_max_pool2d(x[None], [2, 1]),
    "sort": lambda x: x.round().sort(dim=0, descending=True, stable=True),
    "literals": lambda x: torch.where(x > 0, 1.5, x) * torch.tensor(3) + torch.tensor([1.0] * 5),
    "booleans": lambda x: ((x > 0) & True, torch.full((2,), True)),
    "unsafe_index": lambda x: aten._unsafe_index(x, [None, INDEX]),
    "iota": lambda x: torch.ops.prims.iota(
        4, start=2, step=3, dtype=torch.int32, device=x.device, requires_grad=False
    ),
    "adaptive_pool": lambda x: aten._adaptive_avg_pool2d(x[None], [3, 2]),
    "adaptive_pool_gradient": lambda x: aten._adaptive_avg_pool2d_backward(
        x[None, :2, :1], x[None]
    ),
    "shifts": lambda x: (x.int() << 3, x.mul(9).int() >> 1),
    "roll": lambda x: (x.roll(2, 1), x.roll((1, -2), (0, 1)), x.roll(7)),
    "masked_scatter": lambda x: (x.masked_scatter(x > 0, x.t()), x.masked_scatter(x[0] < 0, x * 2)),
    "weight_norm_gradient": lambda x: (
        *_weight_norm_gradient(x, x[:, :1].exp(), 0),
        *_weight_norm_gradient(x, x[:1].exp(), 1),
    ),
    "glu": lambda x: functional.glu(x, 0),
    "safe_softmax": lambda x: aten._safe_softmax(x.masked_fill(x[:, :1] > 0, -torch.inf), 1),
    "mse": lambda x: functional.mse_loss(x, x * 2),
    "dropout_gradient": lambda x: aten.native_dropout_backward(x, x > 0, 2.0),
    "result_with_gaps": lambda x: aten.copy(x[:, ::2], x[:, :3]),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_agrees_with_pytorch(name):
    def call(x):
        results = CALLS[name](x)
        return tuple(results) if isinstance(results, tuple) else (results,)

    x = randn(4, 5)
    module = make_fx(call, tracing_mode="fake", _allow_non_fake_inputs=True)(x)
    got = Function(module, Settings(strict=True))([x])
    torch.testing.assert_close(got, list(call(x)), equal_nan=True, check_stride=True)


def _flash(q, k, v, mask, gradient):
    out, logs, *rest = aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)
    backward = aten._scaled_dot_product_flash_attention_backward
    return out, *backward(gradient, q, k, v, out, logs, *rest[:4], 0.0, True, *rest[4:6])


def _efficient(q, k, v, mask, gradient):
    out, *rest = aten._scaled_dot_product_efficient_attention(q, k, v, mask, True)
    backward = aten._scaled_dot_product_efficient_attention_backward
    return out, *backward(gradient, q, k, v, mask, out, *rest, 0.0, [True] * 3 + [False])[:3]


def _cudnn(q, k, v, mask, gradient):
    out, logs, *rest = aten._scaled_dot_product_cudnn_attention(q, k, v, mask, True)
    backward = aten._scaled_dot_product_cudnn_attention_backward
    return out, *backward(gradient, q, k, v, out, logs, *rest[4:6], mask, *rest[:4], 0.0, False)


@pytest.mark.parametrize("kernel", [_flash, _efficient, _cudnn])
def test_the_attention_kernels_of_a_gpu(kernel):
    q, k, v, gradient = (x.requires_grad_() for x in randn(4, 1, 2, 5, 8).unbind())
    mask = randn(1, 2, 5, 5)
    mask[0, 0, 1] = -torch.inf
    out = functional.scaled_dot_product_attention(
        q, k, v, None if kernel is _flash else mask, is_causal=kernel is _flash
    )
    want = [out, *torch.autograd.grad(out, [q, k, v], gradient)]
    got = run_on_gpu_trace(kernel, *(x.detach() for x in (q, k, v, mask, gradient)))
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize(
    "norm",
    [
        lambda *args: aten._native_batch_norm_legit_no_training(*args, 0.1, 0.5),
        lambda *args: aten.native_batch_norm(*args, False, 0.1, 0.5),
        lambda *args: aten._batch_norm_no_update(*args, 0.1, 0.5)[:3],
    ],
)
def test_batch_norm_in_inference_saves_the_running_statistics_on_a_gpu(norm):
    x, (weight, bias, mean, variance) = randn(2, 3, 4), randn(4, 3).abs()
    y = functional.batch_norm(x, mean, variance, weight, bias, eps=0.5)
    got = run_on_gpu_trace(norm, x, weight, bias, mean, variance)
    torch.testing.assert_close(got, [y, mean, (variance + 0.5).rsqrt()])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_cudnns_batch_norm_updates_the_running_statistics(mode):
    with mode():
        x, mine, theirs = randn(2, 3, 4), *([y.abs() for y in randn(4, 3)] for _ in range(2))
        got = under_kb(lambda *args: torch.cudnn_batch_norm(*args, True, 0.2, 0.5)[0])(x, *mine)
        want = functional.batch_norm(x, *theirs[2:], *theirs[:2], True, 0.2, 0.5)
    torch.testing.assert_close([got, *mine], [want, *theirs])


def test_the_lstm_cell_of_a_gpu():
    def fused(gates, cell, bias, of_hidden, of_state):
        hidden, state, saved = aten._thnn_fused_lstm_cell(gates, gates * 2, cell, bias, bias)
        backward = aten._thnn_fused_lstm_cell_backward_impl
        return hidden, state, *backward(of_hidden, of_state, cell, state, saved, True)

    gates, bias, (cell, *outer) = randn(2, 12), randn(12), randn(3, 2, 3)
    leaves = [x.clone().requires_grad_() for x in (gates, cell, bias)]
    eye = torch.eye(12)
    results = torch.lstm_cell(
        leaves[0] + gates * 2, [cell * 0, leaves[1]], eye, eye[:, :3], leaves[2], bias
    )
    want = [*results, *torch.autograd.grad(results, leaves, outer)]
    torch.testing.assert_close(run_on_gpu_trace(fused, gates, cell, bias, *outer), want)


def test_numbers_on_the_host_join_the_program_of_a_gpu():
    def mixed(x, factor):
        return [(x * factor + torch.tensor(2.0)).to("cuda:0", torch.float64)]

    x, factor = randn(5), torch.tensor(3.0)
    got = run_on_gpu_trace(mixed, x, factor, on_host=[1])
    torch.testing.assert_close(got, [(x * 3 + 2).double()])


@pytest.mark.parametrize("tf32", [(False, False), (False, True), (True, False)])
def test_tf32_is_allowed_separately_in_products_and_convolutions(tf32):
    def both(x, w):
        image = x.view(1, 64, 8, 8)
        return x @ w, aten.convolution(
            image, w.view(64, 64, 1, 1), None, [1], [0], [1], False, [0], 1
        )

    x, w = randn(64, 64), randn(64, 64).flip(0)
    results = zip(run_on_gpu_trace(both, x, w, tf32=tf32), both(x, w), strict=True)
    product, convolution = (bool((got - want).abs().max() > 1e-3) for got, want in results)
    assert (product, convolution) == tf32


def test_tf32_stays_out_of_what_is_exact_in_eager_mode():
    def exact(x, w):
        heads = x.view(1, 1, 64, 64)
        return (
            (x.view(64, 64, 1) * w).sum(1),
            aten._scaled_dot_product_efficient_attention(heads, heads, heads, None, False)[0],
            aten.convolution(
                x.view(1, 2, 32, 64), w.view(64, 1, 8, 8), None, [1], [0], [1], False, [0], 2
            ),
        )

    x, w = randn(64, 64), randn(64, 64).flip(0)
    allowed, forbidden = (run_on_gpu_trace(exact, x, w, tf32=(on, on)) for on in (True, False))
    torch.testing.assert_close(allowed, forbidden, rtol=0, atol=0)


def test_tf32_follows_pytorchs_flags(tf32_flags, monkeypatch):  # noqa: F811
    def tf32():
        return switch_reader(True)()[:2]

    assert tf32() == (False, True)
    with torch.backends.cudnn.flags(enabled=False, allow_tf32=True):
        assert tf32() == (False, False)
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = True, False
    assert tf32() == (True, False)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert tf32() == (False, False)


def test_on_a_gpu_an_integer_may_be_divided_by_zero():
    a, b = torch.tensor([7, -7]), torch.tensor([0, 2])
    quotient, rest = run_on_gpu_trace(lambda a, b: (a // b, a % b), a, b)
    assert (quotient[1], rest[1]) == (-4, 1)
