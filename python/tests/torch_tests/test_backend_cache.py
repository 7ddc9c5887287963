"""After `torch.compiler.reset`, as in a second process, a graph is found and not traced again."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from backend_helpers import check, check_training, fresh_compiler, under_kb  # noqa: F401
from torch import nn
from torch._dynamo.utils import counters

import kb.torch
from kb.torch import _cache


def is_found(work):
    torch.compiler.reset()
    counters.clear()
    work()
    return counters["aot_autograd"]["autograd_cache_hit"] > 0


def entries():
    return sorted(Path(os.environ["XDG_CACHE_HOME"], "kb", "traces").glob("*/*"))


def test_a_training_step_is_found():
    def step():
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.GELU())
        check_training(model, torch.randn(5, 3))

    assert [is_found(step), is_found(step)] == [False, True]


def test_another_process_finds_a_graph_with_random_numbers(tmp_path):
    (script := tmp_path / "noisy.py").write_text("""
import torch, kb
from torch._dynamo.utils import counters
torch.manual_seed(0)
y = torch.compile(lambda x: x + torch.rand(3), backend="kb")(torch.ones(3))
print(counters["aot_autograd"]["autograd_cache_hit"], y)
""")
    environment = os.environ | {"PYTHONPATH": str(Path(kb.__file__).parents[1])}
    first = runpy.run_path(str(script))["y"]
    second = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert second == f"1 {first}\n"


def strided(x):
    return x.as_strided((2,), (1,), 1) * 2


def add_twice(x, y):
    return x.add_(1) + y


WHOLE = torch.arange(8.0)


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        pytest.param(strided, [WHOLE[:4]], [WHOLE[1:5]], id="offset"),
        pytest.param(add_twice, [WHOLE[:4], torch.ones(4)], [WHOLE[:4], WHOLE[:4]], id="overlap"),
        pytest.param(lambda x, y: x * y, [WHOLE, 2.0], [WHOLE, 3.0], id="constant"),
    ],
)
def test_what_differs_is_not_found(function, first, second):
    calls = (first, second, first)
    assert [is_found(lambda x=x: check(function, *x)) for x in calls] == [False, False, True]


def test_a_float_that_the_trace_fixed_is_not_served_for_another():
    def function(x, slope):
        return nn.functional.softplus(x * slope, slope)

    for slope in (0.5, 2.5):
        compiled = under_kb(function, dynamic=True)
        is_found(lambda: [check(function, WHOLE, x, compiled=compiled) for x in (slope, 1.5)])  # noqa: B023


def test_other_bounds_of_a_size_are_not_served_the_same_trace():
    def total(x):
        return x.sin().sum(0)

    for high in (16, 200):
        torch.compiler.reset()
        x = torch.randn(8, 3)
        torch._dynamo.mark_dynamic(x, 0, min=2, max=high)
        torch.testing.assert_close(under_kb(total, dynamic=None)(x), total(x))


def test_a_custom_operators_new_gradient_is_used():
    for factor in (2, 3):

        @torch.library.custom_op("kb_test::cached", mutates_args=())
        def copy(x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        copy.register_fake(torch.empty_like)
        copy.register_autograd(lambda _, gradient, by=factor: gradient * by)
        torch.compiler.reset()
        x = torch.ones(2, requires_grad=True)
        with pytest.warns(kb.torch.FallbackWarning):
            under_kb(lambda x, op=copy: op(x).sum(), strict=False)(x).backward()
        assert x.grad.tolist() == [factor] * 2


def test_a_damaged_entry_is_replaced():
    def run():
        check(torch.exp, WHOLE)

    is_found(run)
    (entry,) = entries()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [is_found(run), is_found(run), len(entries())] == [False, True, 1]


def test_the_entries_used_longest_ago_go(monkeypatch):
    def found(function):
        return is_found(lambda: check(function, WHOLE))

    found(torch.exp)
    (entry,) = entries()
    monkeypatch.setattr(
        _cache, "MAX_BYTES", 1280 * (entry.stat().st_blocks + entry.parent.stat().st_blocks)
    )
    functions = torch.sin, torch.exp, torch.cos, torch.exp, torch.sin
    assert list(map(found, functions)) == [False, True, False, True, False]


def test_a_folder_that_others_may_write_is_not_read():
    def run():
        check(torch.exp, WHOLE)

    is_found(run)
    entries()[0].parents[1].chmod(0o777)
    assert not is_found(run)
