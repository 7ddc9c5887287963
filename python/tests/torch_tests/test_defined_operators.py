"""Operators in index notation under autograd and torch.compile."""

import numpy as np
import pytest
import torch
from backend_helpers import fresh_compiler, under_kb  # noqa: F401
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional

import kb
import kb.torch
from helpers import CASES
from manual import blocks

RMS = """op rms(x: T[..., C], w: T[C], eps = 1e-6) -> y: T[..., C]
  y[..., c] = x[..., c] * rsqrt(mean(k: x[..., k] ** 2) + eps) * w[c]"""
AT = torch.tensor([3, 0, 3, 9, 5, -1])


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def assert_gradients(function, oracle, inputs, **tolerances):
    got, want = function(*inputs), oracle(*inputs)
    seed = torch.randn_like(want)
    torch.testing.assert_close(got, want, **tolerances)
    floats = [x for x in inputs if x.requires_grad]
    mine, theirs = (
        torch.autograd.grad(y, floats, seed, materialize_grads=True) for y in (got, want)
    )
    torch.testing.assert_close(mine, theirs, **tolerances)


def weighted(terms):
    return " + ".join(f"{place + 1} * {term}" for place, term in enumerate(terms))


UNARY = "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh"
UNARY = [*UNARY.split(), "erf", "sigmoid", "floor"]


def of_functions(x, v, at):
    u = x.sigmoid()
    terms = [getattr(torch, name)(u) for name in UNARY]
    terms += [x.abs(), x.relu(), functional.silu(x), functional.gelu(x), u**v, x**3, x.atan2(v)]
    terms += [x.maximum(v), x.clamp(-0.5, 0.5), x / v, x % v]
    return sum((place + 1) * term for place, term in enumerate(terms))


def padded(v):
    return functional.pad(v, (1, 1))


# The output's shape, the body, and PyTorch's function of x: [R, C], v: [C] and at.
BODIES = [
    (
        "R, C",
        "u[r, c] = sigmoid(x[r, c]); y[r, c] = "
        + weighted(
            [f"{name}(u[r, c])" for name in UNARY]
            + [f"{name}(x[r, c])" for name in ("abs", "relu", "silu", "gelu")]
            + ["u[r, c] ** v[c]", "x[r, c] ** 3", "atan2(x[r, c], v[c])", "max(x[r, c], v[c])"]
            + ["clamp(x[r, c], -0.5, 0.5)", "(x[r, c] / v[c])", "(x[r, c] % v[c])"]
        ),
        of_functions,
    ),
    (
        "R",
        "y[r] = max(c: x[r, c]) * min(q, c: x[q, c] * v[c]) + prod(c: x[r, c])",
        lambda x, v, at: x.amax(1) * (x * v).min() + x.prod(1),
    ),
    (
        "R, C",
        "y[r, c] = cumsum(c: x[r, c]) * cumprod(c: v[c]) + cummax(r: x[r, c] * v[c])",
        lambda x, v, at: x.cumsum(1) * v.cumprod(0) + (x * v).cummax(0).values,
    ),
    (
        "R, C / 2",
        "y[r, i] = sum(k < 3: (v[2 * i + k - 1] else 0) * log(1 + x[r, k] ** 2))",
        lambda x, v, at: (1 + x[:, :3] ** 2).log() @ padded(v).unfold(0, 3, 2).T,
    ),
    (
        "2 * C",
        "y[i] = v[i / 2] * v[(i + 3) % C] + x[1, C - 1 - i % C] * x[i / C, i % C]",
        lambda x, v, at: (
            v.repeat_interleave(2) * v.roll(-3).repeat(2) + x[1].flip(0).repeat(2) * x[:2].flatten()
        ),
    ),
    (
        "R",
        "y[r] = x[r, r] * sum(k <= r: v[k]) + mean(k in r..r + 2: v[k] ** 2)",
        lambda x, v, at: x.diagonal() * v.cumsum(0)[:4] + (v**2).unfold(0, 2, 1).mean(1)[:4],
    ),
    (
        "A, R",
        "y[a, r] = x[r, at[a]] else v[r]",
        lambda x, v, at: torch.where(((at >= 0) & (at < 6))[:, None], x.T[at % 6], v[:4]),
    ),
    (
        "R, R",
        "p = aten._softmax(aten.mul(x, v), -1); y = aten.mm(p, aten.permute(x, [1, 0]))",
        lambda x, v, at: (x * v).softmax(-1) @ x.T,
    ),
    (
        "R, C",
        "y = aten.native_group_norm(x, v, N = R, C = C, HxW = 1, group = 2, eps = 0.1)",
        lambda x, v, at: functional.group_norm(x, 2, v, eps=0.1),
    ),
]


@pytest.mark.parametrize(("shape", "body", "oracle"), BODIES, ids=range(len(BODIES)))
def test_gradients_are_pytorchs(shape, body, oracle):
    op = kb.define(f"op f(x: [R, C], v: [C], at: [A]) -> y: [{shape}]\n{body}")
    assert_gradients(op, oracle, [*leaves((4, 6), 6), AT])


def test_gradcheck_to_the_second_order():
    rms = kb.define(RMS)
    inputs = leaves((2, 1, 3), 3)
    assert gradcheck(lambda x, w: rms(x, w, eps=np.float32(0.5)), inputs)
    assert gradgradcheck(rms.torch_op("kb_test::rms"), inputs, fast_mode=True)


def test_products_with_zeros():
    op = kb.define("op f(x: [R, C]) -> y: [R, C]  y[r, c] = cumprod(c: x[r, c]) + prod(k: x[r, k])")
    x = torch.tensor([[2, 0, 3], [0, 5, 0], [0, 0, 0]], dtype=torch.float64, requires_grad=True)
    assert gradcheck(op, [x])


def test_a_branch_that_is_not_taken_gives_no_nan():
    op = kb.define("op f(x: [N]) -> y: [N]  y[i] = (x[i] > 0 ? sqrt(x[i]) : 0) + sigmoid(x[i])")
    x = torch.tensor([-200.0, 0, 400], requires_grad=True)
    op(x).sum().backward()
    torch.testing.assert_close(x.grad, torch.tensor([0, 0.25, 0.025]))


def test_one_tensor_as_two_arguments_and_results_that_go_unused():
    op = kb.define("""op f(a: [N], b: [N]) -> y: [N], at: i64[], z: [N]
      y[i] = a[i] * exp(b[i]); at = argmax(i: a[i]); z[i] = log(a[i] - a[i])""")
    assert_gradients(lambda x: op(x, x)[0], lambda x: x * x.exp(), leaves(3))
    (x,) = leaves(3)
    assert_gradients(under_kb(lambda x: op(x, x)[0]), lambda x: x * x.exp(), [x])


def test_a_gather_has_a_deterministic_gradient():
    op = kb.define("op f(x: [R, C], at: [A]) -> y: [A, C]  y[a, c] = x[at[a] % R, c]")
    torch.use_deterministic_algorithms(True)
    try:
        assert_gradients(op, lambda x, at: x[at % 4], [*leaves((4, 2)), AT])
    finally:
        torch.use_deterministic_algorithms(False)
    assert not any(
        b"atom.add.f64" in x.program.serialize() for x in op._gradient._programs.items.values()
    )


def test_the_gradients_of_a_product_are_products_on_the_tensor_cores():
    op = kb.define((CASES / "notation" / "gated_matmul.kb").read_text())
    inputs = leaves((32, 32), (32, 48), (32, 48), dtype=torch.bfloat16)
    with kb.torch.observe() as report:
        assert_gradients(
            under_kb(op),
            lambda x, g, u: functional.silu(x @ g) * (x @ u),
            inputs,
            rtol=0.05,
            atol=2,
        )
    schedules = [launch.schedule for launch in report.programs[1].launches]
    assert schedules.count("contraction") >= 4 and "reduction" not in schedules


@pytest.mark.parametrize("is_custom", [False, True])
def test_it_fuses_with_its_neighbours(is_custom):
    rms = kb.define(RMS).torch_op("kb_test::fused") if is_custom else kb.define(RMS)
    inputs = leaves((2, 3, 8), 8, dtype=torch.float32)
    with kb.torch.observe() as report:
        assert_gradients(
            under_kb(lambda x, w: (rms(x, w) + 1).tanh()),
            lambda x, w: (functional.rms_norm(x, [8], w, 1e-6) + 1).tanh(),
            inputs,
        )
    forward, _ = report.programs
    (launch,) = forward.launches
    assert not [line for line in launch.sources if "python/kb/" in line]


def test_a_registered_backward_wins():
    double = kb.define("op f(x: [N]) -> y: [N]  y[i] = 2 * x[i]").torch_op("kb_test::straight")
    double.register_autograd(lambda context, gradient: gradient)
    for function in (double, under_kb(double)):
        (x,) = leaves(3)
        function(x).sum().backward()
        assert x.grad.tolist() == [1, 1, 1]


def test_sizes_stay_symbolic_in_a_trace():
    rms = kb.define(RMS)
    compiled = torch.compile(lambda x, w: rms(x, w, eps=0.5), backend="eager", dynamic=True)
    compiled(torch.ones(5, 3), torch.ones(3))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(torch.ones(7, 4), torch.ones(4)).shape == (7, 4)


def test_meta_tensors():
    rms, x, w = kb.define(RMS), torch.randn(3, 5).t(), torch.randn(3)
    assert rms(x.to("meta"), w.to("meta")).shape == (5, 3)
    program = rms.with_options(device="sim").compile(x.to("meta"), w.to("meta"))
    assert program.inputs[0].spec.strides == (1, 5)
    torch.testing.assert_close(program(x, w)[0], functional.rms_norm(x, [3], w, 1e-6))


def test_the_tutorial():
    names = {"__name__": "__main__"}
    exec("\n".join(blocks("first-operator.md", "python")), names)
    assert names["program"].tuning["trials"] > 0
    assert [row["status"] for row in names["rows"]] == ["passed", "passed"]
    assert not names["report"].left
    _, fused = names["forward"].launches
    assert {"gated_norm", "aten.add"} <= {name.partition("#")[0] for name in fused.operators}

    model, x = names["model"], names["x"]
    y = x + names["reference"](*model.project(x).chunk(2, -1), model.weight)
    wanted = torch.autograd.grad(y.square().mean(), list(model.parameters()))
    torch.testing.assert_close([p.grad for p in model.parameters()], list(wanted))
