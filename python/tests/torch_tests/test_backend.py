"""Under torch.compile(backend="kb"), a function behaves as it does in eager mode."""

import gc
import os
import subprocess
import sys
import warnings
import weakref

import pytest
import torch
from backend_helpers import (
    assert_alike,
    check,
    check_training,
    fresh_compiler,  # noqa: F401
    under_kb,
)
from torch import nn

import kb.torch
from helpers import ROOT
from manual import blocks


def affine(x, y):
    return (x * 2 + y).relu()


def test_a_supported_graph_is_one_program():
    report = check(lambda x, w: (x @ w).softmax(-1).sum(0), torch.randn(5, 8), torch.randn(8, 4))
    assert len(report.programs) == 1
    assert report.left == {}
    assert report.seconds >= report.programs[0].compile_seconds


def test_import_kb_registers_the_backend_without_importing_pytorch():
    script = (
        "import sys, kb; assert 'torch' not in sys.modules; import torch\n"
        "print(torch.compile(lambda x: x + 1, backend='kb')(torch.ones(1)).item())"
    )
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "2.0\n"


def with_lgamma(x, y):
    return (x.exp().lgamma() + y.sin().lgamma()) * x


def test_a_missing_operator_stays_in_pytorch_with_one_warning():
    compiled = under_kb(with_lgamma, strict=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in (3, 4):
            report = check(with_lgamma, torch.rand(size), torch.rand(size), compiled=compiled)
    (warning,) = (w for w in caught if w.category is kb.torch.FallbackWarning)
    assert "aten.lgamma" in str(warning.message)
    assert list(report.left) == ["aten.lgamma"]


def test_strict_refuses_a_missing_operator():
    with pytest.raises(kb.UnsupportedError, match=r"aten\.lgamma"):
        under_kb(with_lgamma)(torch.rand(3), torch.rand(3))


def test_an_operator_that_needs_nothing_of_kb_does_not_split_the_program():
    with pytest.warns(kb.torch.FallbackWarning):
        report = check(lambda x: x.exp() + x.lgamma(), torch.rand(4), strict=False)
    assert len(report.programs) == 1


def test_a_type_that_kb_lacks_stays_in_pytorch():
    with pytest.warns(kb.torch.FallbackWarning, match="complex64"):
        check(lambda x: torch.fft.rfft(x + 1).abs() * 2, torch.rand(8), strict=False)


def test_a_size_that_depends_on_data_stays_in_pytorch():
    with (
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        pytest.warns(kb.torch.FallbackWarning),
    ):
        report = check(lambda x: x.exp()[x > 0].sum() * 2, torch.randn(9), strict=False)
    assert "aten.index" in report.left


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tunes": True}, "no option 'tunes'"),
        ({"strict": "yes"}, "'strict' is 'yes'"),
        ({"budget": -1}, "'budget' is -1"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        under_kb(affine, **options)(torch.ones(2), torch.ones(2))


def test_tuning_draws_indices_from_the_range_of_the_real_ones():
    table, indices = torch.randn(3, 4), torch.tensor([2, 0, 1, 2])
    report = check(lambda t, i: t[i] + 1, table, indices, tune=True, budget=2)
    assert {launch.config_source for launch in report.programs[0].launches} == {"tuned"}


@pytest.mark.parametrize("dynamic", [False, None, True])
def test_new_shapes_compile_again_and_old_ones_do_not(dynamic):
    def scaled(x, factor):
        return x.flatten() * factor + x.shape[0], x.shape[1] * 2

    compiled = under_kb(scaled, dynamic=dynamic)
    calls = [((2, 3), 0.5), ((4, 5), 0.5), ((70, 5), 1.5), ((4, 5), 0.5), ((70, 5), 1.5)]
    reports = [check(scaled, torch.rand(shape), f, compiled=compiled) for shape, f in calls]
    assert all(report.programs for report in reports[:3])
    assert not reports[-1].programs


def test_results_have_eagers_strides_and_aliasing():
    def views(x, image):
        y = x.t() + 1
        return y, y[1:, ::2], y.expand(2, -1, -1), x, x[1], x.clone(), y.clone(), image.relu()

    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert len(check(views, torch.rand(4, 6), image).programs) == 1


def test_a_long_chain_of_views():
    def tails(x):
        for _ in range(300):
            x = x[1:]
        return x + 1

    check(tails, torch.rand(310))


def test_views_alone_need_no_program():
    assert check(lambda x: x.t()[1:], torch.rand(3, 4)).programs == []


def test_views_that_kb_has_no_name_for_are_read_by_their_strides():
    def windows(x):
        y = x.t() * 2
        return y[1:].unfold(1, 3, 2).sum(-1) + y.diagonal(1)[:2] + y.as_strided((2,), (7,), 3)

    check(windows, torch.rand(5, 6))


def test_inputs_of_any_layout():
    whole = torch.rand(6, 9)
    check(affine, whole[1:5, 1::2], whole[0, 5:].expand(4, 4))
    check(affine, torch.rand(0, 3), torch.rand(3))
    check(affine, torch.rand(3), torch.tensor(2.0, dtype=torch.float64))


def test_an_input_may_change_its_alignment(monkeypatch):
    launch = kb.Program.launch

    def launch_as_on_a_gpu(program, addresses, *rest):
        for address, buffer in zip(addresses, program.inputs + program.outputs, strict=True):
            if address % 16 != buffer.spec.offset * 4:
                raise kb.InvalidError(f"'{buffer.name}' is misaligned")
        launch(program, addresses, *rest)

    monkeypatch.setattr(kb.Program, "launch", launch_as_on_a_gpu)

    def update(x, y):
        return y.add_(x) * x

    compiled = under_kb(update)
    for first, second in [(1, 0), (0, 0), (1, 3), (2, 2)]:
        x, y = torch.rand(20)[first:][:16], torch.rand(20)[second:][:16]
        check(update, x, y, compiled=compiled)


def test_changed_inputs_are_written_by_the_program():
    def step(count, x, y):
        old = x.clone()
        count += 1
        x.copy_(y.flip(0))
        y[1:3] = old[:2] * 2
        return old

    (program,) = check(step, torch.tensor(5), torch.rand(4, 3), torch.rand(4, 3)).programs
    assert sorted(x.replaces for x in program.outputs if x.replaces is not None) == [0, 1, 2]


def test_a_changed_input_may_have_gaps_and_counts_a_new_version():
    x = torch.rand(4, 6)
    check(lambda x: x.mul_(2).sum(), x[:, 1::2])
    under_kb(lambda x: x.add_(1))(x)
    assert x._version > 0


def test_pytorch_reads_an_input_before_the_program_changes_it():
    def late(x):
        y = (x.exp().lgamma() * x).lgamma().nextafter(x)
        x.zero_()
        return y

    with pytest.warns(kb.torch.FallbackWarning):
        check(late, torch.rand(5) + 1, strict=False)


def bump(x, y):
    x.add_(1)
    return y * 2


def test_gradients_use_the_old_values_of_a_buffer_that_is_updated():
    class RunningNorm(nn.Module):
        def __init__(self):
            super().__init__()
            self.variance = nn.Buffer(torch.rand(3) + 0.1)

        def forward(self, x):
            y = x * (self.variance + 1e-5).rsqrt()
            self.variance.lerp_(x.detach().var(0), 0.5)
            return y

    check_training(RunningNorm(), torch.randn(4, 3))


def test_inputs_that_share_memory():
    whole = torch.rand(8)
    check(affine, whole[:6], whole[2:])
    check(bump, whole, whole)
    check(bump, whole[:4], whole[4:])
    torch.compiler.reset()
    check(bump, whole[:4], whole[2:6])


@pytest.mark.parametrize("traced", [slice(1, 5), slice(4, 8)])
def test_inputs_that_come_to_overlap_otherwise_run_eagerly(traced):
    whole, compiled = torch.rand(8), under_kb(bump, strict=False)
    check(bump, whole[:4], whole[traced], compiled=compiled)
    with pytest.warns(kb.torch.FallbackWarning, match="shares memory"):
        check(bump, whole[:4], whole[2:6], compiled=compiled)


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(kb.InvalidError, match="indices"):
        under_kb(nn.Embedding(4, 2))(torch.tensor([1, 4]))


def test_no_input_or_result_is_kept_alive():
    compiled, x = under_kb(nn.BatchNorm1d(3)), torch.randn(4, 3)
    watched = [weakref.ref(x), weakref.ref(compiled(x))]
    del x
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


def test_only_the_latest_sizes_keep_their_programs(monkeypatch):
    monkeypatch.setattr(kb.torch._function, "MAX_PLANS", 2)
    compiled = under_kb(torch.exp, dynamic=True)
    reports = [check(torch.exp, torch.rand(n), compiled=compiled) for n in (2, 70, 2, 130, 2, 70)]
    assert [len(report.programs) for report in reports] == [1, 1, 0, 1, 0, 1]


def test_autocast_chooses_the_types():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), torch.randn(4, 8)
    with torch.autocast("cpu", torch.bfloat16):
        got, want = under_kb(model)(x), model(x)
    assert got.dtype == want.dtype
    torch.testing.assert_close(got, want, atol=0.02, rtol=0.02)
    (mine,), (theirs,) = (torch.autograd.grad(y[0, 0], model[0].weight) for y in (got, want))
    torch.testing.assert_close(mine, theirs, atol=0.05, rtol=0.05)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(4, 4))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x @ self.weight.softmax(0)


@torch.no_grad()
def test_frozen_weights_are_prepared_again_when_they_change():
    model, x = Scaled(), torch.rand(3, 4)
    compiled = under_kb(model, freeze=True)

    def assert_current():
        assert_alike(compiled(x), x @ model.weight.softmax(0))

    with kb.torch.observe() as report:
        assert_current()
        model.weight.mul_(3)
        assert_current()
        model.weight.data = torch.rand(4, 4)
        assert_current()
        model.weight = nn.Parameter(torch.rand(4, 4))
        assert_current()
    (program,) = report.programs
    assert [x.spec.shape for x in program.inputs if x.constant] == [(4, 4)]
    assert model.calls == 4


def test_weights_without_a_version_are_not_frozen():
    with torch.inference_mode():
        model, x = nn.Linear(4, 4), torch.rand(3, 4)
        compiled = under_kb(model, freeze=True)
        for _ in range(2):
            assert_alike(compiled(x), model(x))
            model.weight.add_(1)


def test_the_examples_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(kb.torch.FallbackWarning):
        exec("\n".join(blocks("pytorch.md", "python")), {})
    assert "aten.addmm" in (tmp_path / "model.mlir").read_text()


def test_the_readmes_example():
    (example,) = [text for text in blocks("README.md", "python") if "torch" in text]
    with kb.torch.observe() as report:
        exec(example, {})
    assert report.programs
    assert not report.left


def test_a_fused_optimizer_renews_only_the_frozen_weights_that_it_steps(monkeypatch):
    student, teacher = (nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6)).eval() for _ in range(2))
    frozen, x = under_kb(student, freeze=True), torch.randn(5, 4)
    renewals, renew = [], kb.Program._name_constants
    monkeypatch.setattr(kb.Program, "_name_constants", lambda *a: renewals.append(renew(*a)))
    for stepped, count in [(student, 1), (student, 2), (teacher, 2)]:
        stepped(x).sum().backward()
        torch.optim.SGD(stepped.parameters(), 0.1, fused=True).step()
        with torch.no_grad():
            torch.testing.assert_close(frozen(x), student(x))
        assert len(renewals) == count


def test_export_takes_a_compiled_model_and_names_what_it_does_not_take():
    model, x = nn.Sequential(nn.Linear(4, 6)), torch.randn(5, 4)
    plain = kb.torch.export(model, x).mlir()
    model[0].compile(backend="kb")
    assert kb.torch.export(under_kb(model), x).mlir() == plain
    with pytest.raises(kb.InvalidError, match="input 0 is a tuple, must be a tensor"):
        kb.torch.export(model, (x,))
    with pytest.raises(kb.InvalidError, match="the model is a function"):
        kb.torch.export(lambda x: x, x)
