"""kb.ops on PyTorch's tensors, and as custom operators."""

import pytest
import torch
from torch.autograd import forward_ad

import kb
from kb_bench.host_cost import measure_us
from test_python_docs import EXAMPLES

GRAM = """op gram(x: [M, K], bias: [M], alpha = 1.0) -> y: [M, M]
  y[i, j] = alpha * sum(k: x[i, k] * x[j, k]) + bias[j]"""


def whole(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-3, 4, shape, generator=generator).to(dtype)


@pytest.mark.parametrize(
    "tensor",
    [
        whole(5, 7, dtype=torch.bfloat16).t()[1:, ::2],
        whole(9, dtype=torch.float16)[3:].expand(2, 6),
        whole(0, 2),
        whole(4)._neg_view(),
        torch.nn.Parameter(whole(3), requires_grad=False),
    ],
    ids=["strided", "expanded", "empty", "negated", "parameter"],
)
def test_tensors_cold_and_warm(tensor):
    for _ in range(3):
        torch.testing.assert_close(kb.ops.add(tensor, tensor, alpha=2), 3 * tensor, rtol=0, atol=0)
    converted = kb.ops._to_copy(tensor, dtype=torch.int32, device=tensor.device)
    torch.testing.assert_close(converted, tensor.to(torch.int32))


def test_what_kb_cannot_read_is_refused():
    kb.ops.neg(whole(2, 2))
    with torch._subclasses.FakeTensorMode():
        fake = torch.empty(2, 2)
    for tensor in (whole(2, 2).to_sparse(), torch.empty(2, 2, device="meta"), fake):
        with pytest.raises(kb.InvalidError, match="'self'"):
            kb.ops.neg(tensor)


def test_no_gradient_is_lost_silently():
    x = whole(3).requires_grad_()
    for _ in range(3):
        with torch.no_grad():
            torch.testing.assert_close(kb.ops.neg(x), -x)
        with pytest.raises(kb.InvalidError, match="gradient"):
            kb.ops.neg(x)
    saved = whole(3)
    product = (x * saved).sum()
    kb.ops.relu_(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        product.backward()


def test_no_gradient_is_lost_through_out_or_a_program():
    x, program = whole(3), kb.ops.neg.compile(whole(3))
    tracked = whole(3).requires_grad_() * 2
    calls = [
        lambda: kb.ops.neg(x, out=tracked),
        lambda: kb.ops.add(x, x, alpha=tracked[0]),
        lambda: program(tracked),
        lambda: program(x, out=[tracked]),
    ]
    for call in calls:
        with torch.no_grad():
            call()
        with pytest.raises(kb.InvalidError, match="gradient"):
            call()


def test_no_tangent_is_lost():
    x, leaf = whole(3), whole(3).requires_grad_()
    sines = torch.compile(torch.sin, backend="kb")(leaf)
    calls = [
        kb.ops.neg,
        lambda y: kb.ops.neg(x, out=y),
        kb.ops.neg.compile(x),
        kb.ops.neg.torch_op("kb_test::neg"),
        torch.compile(lambda y: -y, backend="kb"),
        lambda y: torch.autograd.grad(sines, leaf, y, retain_graph=True),
    ]
    with forward_ad.dual_level():
        for call in calls:
            call(x.clone()), call(x.clone())
            with pytest.raises(kb.InvalidError, match="tangent"):
                call(forward_ad.make_dual(x.clone(), x))
    with pytest.raises(kb.InvalidError, match=r"torch\.func"):
        torch.func.jvp(kb.ops.neg, (x,), (x,))


def test_a_storage_offset_counts_from_the_storage():
    z = torch.arange(12.0)
    for start in (0, 4, 0):
        assert kb.ops.as_strided(z[start:][:8], [2], [1], 5).tolist() == [5, 6]


def test_a_custom_operator_compiles_whole_and_has_a_backward():
    gram = kb.define(GRAM).torch_op("kb_test::gram", alpha=2.0)
    x, bias = whole(5, 3), whole(5)
    torch.library.opcheck(gram, (x, bias), test_utils=("test_schema", "test_faketensor"))

    def set_up(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])

    def backward(ctx, grad):
        return 2 * (grad + grad.t()) @ ctx.saved_tensors[0], grad.sum(0)

    gram.register_autograd(backward, setup_context=set_up)
    compiled = torch.compile(lambda x, b: gram(x, b).relu(), backend="aot_eager", fullgraph=True)
    for rows in (5, 4):
        x, bias = whole(rows, 3).requires_grad_(), whole(rows)
        got, wanted = compiled(x, bias), (2 * x @ x.t() + bias).relu()
        torch.testing.assert_close(got, wanted)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (got, wanted)))


def test_custom_operators_with_lists_options_and_sizes_from_data():
    x = whole(4, 3)
    calls = [
        (kb.ops.Concat.torch_op("kb_test::concat", axis=1), ([x, x],), torch.cat([x, x], 1)),
        (kb.ops.Clip.torch_op("kb_test::clip"), (x, None, torch.tensor(1.0)), x.clamp(max=1)),
        (kb.ops["aten.max.dim"].torch_op("kb_test::max", dim=0), (x,), tuple(x.max(0))),
        (kb.ops.Compress.torch_op("kb_test::compress", axis=0), (x, x[:, 0] > 0), x[x[:, 0] > 0]),
        (kb.ops.Compress.torch_op("kb_test::columns", axis=1), (x, x[0] > 0), x[:, x[0] > 0]),
    ]
    for op, args, wanted in calls:
        torch.testing.assert_close(op(*args), wanted)
        torch.library.opcheck(op, args, test_utils=("test_schema", "test_faketensor"))


def test_a_direct_call_under_torch_compile_still_runs():
    compiled = torch.compile(lambda x: kb.ops.neg(x + 1) * 2, backend="eager")
    for size in (3, 3, 3, 4):
        torch.testing.assert_close(compiled(whole(size)), -2 * (whole(size) + 1))


def test_the_manuals_example():
    (example,) = [text for text in EXAMPLES if "torch" in text]
    exec(example, {"__name__": "__main__"})


def test_the_measure_of_host_cost_checks_and_times_each_contender():
    times_us = measure_us("cpu", calls=2, bursts=1)
    assert list(times_us) == ["kb.ops", "kb Program", "kb launch alone", "eager"]
    assert min(times_us.values()) > 0
