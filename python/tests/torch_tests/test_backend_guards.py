"""Each call verifies its tensors, whatever Dynamo's guards and the fake rules say."""

import copy
import random

import numpy as np
import pytest
import torch
from backend_helpers import assert_alike, check, fresh_compiler, under_kb  # noqa: F401
from torch import nn

import kb.torch
from kb.torch._checks import DIFFERS, OVERLAPS, Check, Expectation
from kb.torch._guard import Guard

pytestmark = pytest.mark.filterwarnings("ignore::kb.torch.FallbackWarning", "ignore:kb_lies")


def test_the_check_agrees_with_pytorchs_attributes():
    rng, memory = random.Random(0), torch.zeros(64)

    def draw():
        shape = [rng.choice([0, 1, 2, 2, 2]) for _ in range(rng.choice([1, 2, 2]))]
        x = memory.view(rng.choice([torch.float32] * 5 + [torch.int32]))
        x = x.as_strided(shape, [rng.choice([1, 2]) for _ in shape], rng.choice([0, 0, 1, 8]))
        return x._neg_view() if rng.random() < 0.1 else x

    def facts(x):
        strides = [step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1]
        return x.dtype, x.shape, x.is_neg(), x.numel() and (strides, x.storage_offset())

    def cells(x):
        last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
        return set(range(x.storage_offset(), x.storage_offset() + last + 1)) if x.numel() else set()

    seen = set()
    for _ in range(2000):
        traced, written = [draw() for _ in range(3)], [rng.random() < 0.4 for _ in range(3)]
        given = tuple(rng.choice([x, x, draw()]) for x in traced)
        same = [facts(x) == facts(y) for x, y in zip(traced, given, strict=True)]
        want = {place: DIFFERS for place in range(3) if not same[place]}
        for a, b in [(a, b) for a in range(3) for b in range(3) if a != b]:
            if written[a] and same[a] and same[b] and cells(given[a]) & cells(given[b]):
                want[a] = OVERLAPS
        expectations = [
            Expectation.like(place, x, storage_offset=x.storage_offset(), written=written[place])
            for place, x in enumerate(traced)
        ]
        assert {x.place: verdict for x, verdict in Check(expectations).failures(given)} == want
        seen.update(want.values())
    assert seen == {DIFFERS, OVERLAPS}


def step_twice_more(change):
    """Dynamo knows an optimiser's tensors by identity, so it sees no change of them."""
    models = [nn.Conv2d(2, 3, 2, bias=False)]
    models.append(copy.deepcopy(models[0]))
    x = torch.randn(1, 2, 3, 3)
    for model, is_compiled in zip(models, (False, True), strict=True):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        step = torch.compile(optimizer.step, backend="kb") if is_compiled else optimizer.step
        for turn in range(4):
            if turn == 2:
                change(model)
            optimizer.zero_grad()
            model(x).sin().sum().backward()
            step()
    torch.testing.assert_close(models[1].weight, models[0].weight)


def test_an_optimizer_follows_a_weight_into_another_layout():
    step_twice_more(lambda model: model.to(memory_format=torch.channels_last))


def unguarded(function, *examples):
    """The backend's function for these examples, with none of Dynamo's guards before it."""
    kept = []

    def backend(module, inputs):
        kept.append(kb.torch.backend(module, inputs))
        return kept[0]

    torch.compile(function, backend=backend, fullgraph=True)(*examples)
    return lambda *args: torch.compiler.disable(kept[0])(*args)[0]


LAYOUTS = {
    "transposed": lambda x: x.t().contiguous().t(),
    "with gaps": lambda x: x.repeat(1, 2)[:, :4],
    "expanded": lambda x: x[:1].expand(3, 4),
    "negated": lambda x: x._neg_view(),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_another_layout_is_traced_again_once(layout):
    def function(x):
        return x.reshape(-1).cumsum(0)

    x = torch.rand(3, 4)
    compiled, counts = unguarded(function, x), []
    for given in (layout(x), x, layout(x)):
        with kb.torch.observe() as report:
            assert_alike(compiled(given), function(given))
        counts.append(len(report.programs))
    assert counts == [1, 0, 0]


def test_calls_that_keep_a_new_layout_go_straight_to_its_trace(monkeypatch):
    compiled, x = unguarded(torch.square, torch.rand(3, 4)), torch.rand(4, 3).t()
    compiled(x)
    monkeypatch.delattr(Guard, "_trace_for")
    assert_alike(compiled(x), x.square())


def test_a_tensor_that_comes_to_require_a_gradient_gets_it():
    compiled, x = unguarded(torch.square, torch.rand(3)), torch.rand(3, requires_grad=True)
    assert_alike(torch.autograd.grad(compiled(x).sum(), x), [2 * x])


@pytest.mark.parametrize(
    "other", [torch.ones(3).double(), torch.ones(2), torch.ones(3, device="meta"), None]
)
def test_another_type_size_or_device_is_refused(other):
    with pytest.raises(kb.InvalidError, match=r"was traced.*torch\.compiler\.reset"):
        unguarded(torch.square, torch.rand(3))(other)


def test_a_tensor_whose_storage_was_freed_is_refused():
    compiled, x = under_kb(torch.square), torch.rand(8)
    compiled(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(kb.InvalidError, match="storage is too small"):
        compiled(x)


BY_OFFSET = {
    "view": lambda a: a.as_strided((2,), (1,), 3) + 0,
    "returned view": lambda a: a.as_strided((2,), (1,), 5),
    "copy": lambda a: torch.as_strided_copy(a[1:], (2,), (1,), 4),
    "copy of a result": lambda a: torch.as_strided_copy((a + 1)[2:], (2,), (1,), 1),
    "scatter": lambda a: a.as_strided_scatter(a[:2] * 9, (2,), (1,), 4),
    "relative": lambda a: a[1:].as_strided((2,), (2,)) + 0,
    "alias": lambda a: torch.ops.aten._reshape_alias(a[:4], (2, 2), (1, 2)) + 0,
    "alias of a result": lambda a: torch.ops.aten._reshape_alias((a + 1)[1:5], (2, 2), (0, 3)) * 2,
    "copy of an alias": lambda a: torch.ops.aten._reshape_alias_copy(a[:4], (2, 2), (1, 2)),
    "write to an alias": lambda a: (
        torch.ops.aten._reshape_alias(a[:4], (2, 2), (1, 2))[0].add_(9) + 0
    ),
    "reshaped alias": lambda a: torch.ops.aten._reshape_alias(a, (2, 3), (1, 2)).reshape(6) + 0,
    "alias with gaps": lambda a: torch.ops.aten._reshape_alias(a[:4], (2, 2), (1, 3)).add_(9) + 0,
    "gaps": lambda a: (a + 1)[::2].select_scatter(a[0], 0, 1).as_strided((4,), (1,)) + 0,
    "read after a write": lambda a: a.add_(1).as_strided((2,), (1,), 4) + 0,
    "write": lambda a: a.as_strided((2,), (1,), 4).add_(100) + 0,
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", BY_OFFSET.values(), ids=BY_OFFSET)
def test_storage_offsets_count_from_the_storage_in_every_call(function, dynamic):
    compiled = under_kb(function, dynamic=dynamic, strict=False)
    for start in (0, 4, 2, 4):
        mine, theirs = torch.arange(16.0), torch.arange(16.0)
        got, want = compiled(mine[start:][:6]), function(theirs[start:][:6])
        torch.testing.assert_close((got, mine), (want, theirs))


def test_another_offset_compiles_nothing_where_it_does_not_matter():
    compiled, z = under_kb(torch.square), torch.rand(12)
    reports = [check(torch.square, z[start:][:4], compiled=compiled) for start in (0, 4, 5)]
    assert [len(report.programs) for report in reports] == [1, 0, 0]


def bump(a, b):
    a.add_(1)
    return b * 2


@pytest.mark.parametrize("is_first", [False, True])
def test_inputs_that_overlap_through_two_storages(is_first):
    compiled = under_kb(bump, strict=False)
    if not is_first:
        compiled(torch.zeros(4), torch.zeros(4))
    memory = np.zeros(6, np.float32)
    got = compiled(torch.from_numpy(memory[:4]), torch.from_numpy(memory[2:]))
    assert (got.tolist(), memory.tolist()) == ([2, 2, 0, 0], [1, 1, 1, 1, 0, 0])


def test_interleaved_inputs_stay_compiled():
    whole = torch.rand(4, 6)
    assert check(bump, whole[:, :3], whole[:, 3:]).programs


_library = torch.library.Library("kb_lies", "DEF")


def lying(name, function):
    """A custom operator whose fake rule promises a new contiguous tensor like its argument."""
    _library.define(f"{name}(Tensor x) -> Tensor")
    _library.impl(name, function, "CPU")
    _library.impl(name, lambda x: x.new_empty(x.shape), "Meta")
    return getattr(torch.ops.kb_lies, name)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_custom_operators_result_may_lie_otherwise(name):
    op = lying(name.replace(" ", "_"), lambda x: LAYOUTS[name](x + 1))
    check(lambda x: op(x).reshape(-1).cumsum(0), torch.rand(3, 4), strict=False)


@pytest.mark.parametrize(
    ("name", "real", "use", "message"),
    [
        ("wider", lambda x: x.double(), lambda x, y: y + 1, "is torch.float64"),
        ("shorter", lambda x: x[:2] + 1, lambda x, y: y + 1, r"is torch.float32 \[2\]"),
        (
            "shifted",
            lambda x: x.repeat(2)[1:5],
            lambda x, y: y.as_strided((2,), (1,), 1) + 1,
            "offset",
        ),
        ("same", lambda x: x[:], lambda x, y: x.add_(1) + y, "shares memory"),
    ],
)
def test_a_custom_operators_result_that_cannot_be_fitted_is_refused(name, real, use, message):
    op = lying(name, real)
    # Where `CI` is set, PyTorch refuses an alias itself, in the first call only.
    with (
        torch._functorch.config.patch(check_custom_op_aliasing=False),
        pytest.raises(kb.InvalidError, match=f"kb_lies.{name}.*{message}"),
    ):
        under_kb(lambda x: use(x, op(x)), strict=False)(torch.rand(4))


@pytest.mark.parametrize(
    "divide", [torch.floor_divide, torch.remainder, torch.fmod, lambda a, b: a // 0 + b]
)
def test_an_integer_divided_by_zero_is_an_error(divide):
    with pytest.raises(kb.InvalidError, match="divided by zero"):
        under_kb(divide)(torch.tensor([7, 8]), torch.tensor([2, 0]))


@pytest.fixture
def deterministic():
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


def test_embedding_gradients_follow_deterministic_mode(deterministic):
    table, ids = torch.rand(40, 32, requires_grad=True), torch.randint(40, (900,))
    lookup, gradient = under_kb(nn.functional.embedding), torch.rand(900, 32)
    want = torch.zeros(40, 32).index_add(0, ids, gradient)
    for is_on in (False, True):
        deterministic(is_on)
        with kb.torch.observe() as report:
            assert_alike(torch.autograd.grad(lookup(ids, table), table, gradient), [want])
        assert ("sort" in {launch.schedule for launch in report.programs[-1].launches}) == is_on


def test_a_new_graph_follows_deterministic_mode(deterministic):
    for is_on in (False, True):
        deterministic(is_on)
        graph = kb.Graph()
        x, index = (graph.input(kb.TensorSpec(dtype, (4,))) for dtype in ("float32", "int64"))
        graph.output(*graph.call("aten.index_add", x, 0, index, x))
        assert ("deterministic" in graph.mlir()) == is_on


def test_direct_calls_follow_deterministic_mode(deterministic):
    x, index, source = (
        torch.zeros(64, 16),
        torch.zeros(2048, dtype=torch.long),
        torch.ones(2048, 16),
    )
    source[0] = 2**24
    deterministic(True)
    got = kb.ops.index_add(x, 0, index, source)
    deterministic(False)
    assert torch.equal(got, kb.ops.index_add(x, 0, index, source, deterministic=True))
    assert got[0, 0] >= 2**24 + 2048 - 32
