"""Later calls of an inference graph take a shorter way than the first, and behave the same."""

import copy
import gc

import pytest
import torch
from backend_helpers import assert_alike, check, fresh_compiler, under_kb  # noqa: F401
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

import kb.torch
from kb.torch._picking import picker
from kb.torch._plan import Plan
from kb.torch._trace import Trace

pytestmark = pytest.mark.filterwarnings("ignore::kb.torch.FallbackWarning")


def spy_on(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)

    def counted(*args):
        calls.append(name)
        return method(*args)

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.fixture
def shortcuts(monkeypatch):
    return spy_on(monkeypatch, Plan, "run_unwrapped")


@pytest.fixture
def launches(monkeypatch):
    return spy_on(monkeypatch, kb.Program, "launch")


@pytest.mark.parametrize("places", [[], [2], [1, 2], [2, 0], [1, 1]])
def test_a_picker_gives_a_sequence(places):
    assert list(picker(places)("abc")) == ["abc"[place] for place in places]


def two_views(x, y):
    z = x + y
    return z[0], z[1]


@pytest.mark.parametrize(
    ("function", "is_short"),
    [
        pytest.param(lambda x, y: (y - x, x * 2), True, id="one program"),
        pytest.param(lambda x, y: (x + y).t()[1:], True, id="a view of a result"),
        pytest.param(lambda x, y: y.exp().lgamma() * x, True, id="two programs"),
        pytest.param(lambda x, y: x.lgamma() * y, False, id="PyTorch first"),
        pytest.param(lambda x, y: (x + y, x[1]), False, id="a view of an input"),
        pytest.param(two_views, True, id="results that share memory"),
    ],
)
def test_every_call_gives_eagers_results(function, is_short, shortcuts):
    compiled = under_kb(function, strict=False)
    for _ in range(3):
        check(function, torch.rand(3, 4), torch.rand(3, 4), compiled=compiled)
    assert len(shortcuts) == 2 * is_short


@pytest.mark.parametrize("where", [slice(0, 8), slice(1, 9), slice(0, 16, 2)])
def test_a_changed_input_counts_one_version_a_call(where, shortcuts):
    compiled, whole, y = under_kb(lambda x, y: x.add_(y) * 2), torch.zeros(16), torch.ones(8)
    for calls in (1, 2, 3):
        assert_alike(compiled(whole[where], y), y * 2 * calls)
        assert (whole._version, y._version, whole.sum()) == (calls, 0, 8 * calls)
    assert len(shortcuts) == 2


def test_a_call_that_fails_counts_a_version_too(shortcuts):
    compiled = under_kb(lambda x, i: x.add_(1)[i])
    x, indices = torch.zeros(4), torch.tensor([1, 2])
    compiled(x, indices)
    with pytest.raises(kb.InvalidError):
        compiled(x, indices.add_(5))
    assert (x._version, len(shortcuts)) == (2, 1)


def test_the_last_token_of_one_prompt_is_verified_in_one_pass(monkeypatch):
    """A copy keeps the prompt's length as the stride of its only row, and the program's is 1."""
    token, cache = torch.rand(1, 8)[:, -1:].clone(), torch.ones(1, 4)
    assert token.stride() == (8, 1)
    compiled = under_kb(lambda x, y: y.add_(x) * 2)
    compiled(token, cache)
    second_checks = spy_on(monkeypatch, Trace, "keeps_its_overlaps")
    assert_alike(compiled(token, cache), (1 + 2 * token).expand(1, 4) * 2)
    assert not second_checks


def test_tracing_leaves_the_collector_as_it_was():
    for switch, is_enabled in [(gc.disable, False), (gc.enable, True)]:
        switch()
        torch.compiler.reset()
        check(lambda x: x.sin() + 1, torch.rand(3))
        assert gc.isenabled() is is_enabled


def test_a_new_overlap_is_noticed(shortcuts):
    compiled, whole = under_kb(lambda x, y: x.add_(1) * y, strict=False), torch.zeros(8)
    for _ in range(2):
        compiled(whole[:4], whole[4:])
    with pytest.warns(kb.torch.FallbackWarning, match="shares memory"):
        assert compiled(whole[:4], whole[2:6]).tolist() == [9, 9, 0, 0]
    assert len(shortcuts) == 1


def test_pytorchs_steps_take_no_gradient_and_no_autocast(shortcuts):
    def mixed(x, weight):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return torch.linalg.vecdot(x.exp().lgamma(), x).nextafter(weight), fallback(x + 1)

    @torch.library.custom_op("kb_test::product", mutates_args=())
    def fallback(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    fallback.register_fake(torch.empty_like)
    compiled = under_kb(mixed, strict=False)
    x, weight = torch.rand(4, 4), torch.rand(4, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(2):
            got = compiled(x, weight)
            assert_alike(got, mixed(x, weight))
            assert torch.is_grad_enabled()
            assert not got[0].requires_grad
    assert shortcuts


def test_a_graph_may_leave_another_grad_mode():
    def switch(x):
        torch.set_grad_enabled(False)
        return x + 1

    compiled = under_kb(switch)
    for _ in range(2):
        with torch.enable_grad():
            compiled(torch.ones(2))
            assert not torch.is_grad_enabled()


def test_subclasses_are_unpacked_and_packed():
    x, y = torch.rand(3), torch.rand(3)
    takes, gives = under_kb(lambda pair: pair * 2), under_kb(lambda x, y: TwoTensor(x * 2, y * 2))
    for _ in range(2):
        for pair in (takes(TwoTensor(x, y)), gives(x, y)):
            assert_alike((pair.a, pair.b), (x * 2, y * 2))


@torch.no_grad()
def test_running_statistics_follow_every_call(shortcuts):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), torch.rand(5, 3)
    eager, compiled = copy.deepcopy(model), under_kb(model, freeze=True)
    for _ in range(4):
        assert_alike((compiled(x), list(model.buffers())), (eager(x), list(eager.buffers())))
    for each in (model, eager):
        each[0].weight.mul_(2)
    assert_alike((compiled(x), list(model.buffers())), (eager(x), list(eager.buffers())))
    assert len(shortcuts) == 4


class Normalised(nn.Linear):
    def forward(self, x):
        return x @ self.weight.softmax(0)


def rewrap(model):
    """The address stays, and the version is 0 before and after."""
    model.weight = nn.Parameter(model.weight.data.mul_(2).data)


CHANGES = {
    "in place": lambda model: model.weight.mul_(3),
    "other data": lambda model: setattr(model.weight, "data", torch.rand(4, 4)),
    "other tensor": rewrap,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@torch.no_grad()
def test_a_frozen_weight_may_change_after_many_calls(change):
    model, x = Normalised(4, 4), torch.rand(3, 4)
    rewrap(model)
    compiled = under_kb(model, freeze=True)
    for _ in range(2):
        for _ in range(3):
            assert_alike(compiled(x), model(x))
        change(model)
    assert_alike(compiled(x), model(x))


@torch.no_grad()
def test_weights_that_keep_changing_cost_one_further_run(launches):
    model, x = Normalised(4, 4), torch.rand(3, 4)
    compiled = under_kb(model, freeze=True)
    for changes in (False, False, False, True, True, True):
        if changes:
            model.weight.mul_(2)
        assert_alike(compiled(x), model(x))
    assert len(launches) == 7


@torch.no_grad()
def test_a_change_that_another_thread_notices_first_is_not_missed(monkeypatch):
    model, x = Normalised(4, 4), torch.rand(3, 4)
    compiled, launch = under_kb(model, freeze=True), kb.Program.launch
    for _ in range(2):
        compiled(x)

    def launch_and_be_overtaken(*args):
        launch(*args)
        monkeypatch.setattr(kb.Program, "launch", launch)
        compiled(x)

    model.weight.mul_(3)
    monkeypatch.setattr(kb.Program, "launch", launch_and_be_overtaken)
    assert_alike(compiled(x), model(x))


@torch.no_grad()
def test_outdated_weights_never_give_a_bad_index():
    class Shifted(nn.Linear):
        def forward(self, x, places):
            return x[places + self.bias.exp().long()]

    model, x = Shifted(1, 2), torch.rand(4)
    compiled = under_kb(model, freeze=True)
    for bias, place, calls in [(1.2, 0, 3), (-1, 3, 1)]:
        model.bias.fill_(bias)
        for _ in range(calls):
            assert_alike(compiled(x, torch.full((2,), place)), x[[3, 3]])


def test_an_optimiser_goes_the_short_way_and_its_tensors_are_verified(shortcuts):
    mine, theirs = ([nn.Parameter(torch.arange(12.0).view(3, 4))] for _ in range(2))
    steps = [torch.optim.SGD(x, 0.1, momentum=0.9, foreach=True).step for x in (mine, theirs)]
    steps[0] = torch.compile(steps[0], backend="kb")
    for call in range(6):
        for (weight,), step in zip((mine, theirs), steps, strict=True):
            weight.grad = torch.ones(3, 4).cumsum(1) * call
            if call == 5:
                weight.data = weight.data.T.contiguous().T
            step()
        assert_alike(mine, theirs)
    assert len(shortcuts) >= 3
