"""Whole networks under the backend: the benchmark's, small, and other kinds."""

import copy

import pytest
import torch
from backend_helpers import check, check_training, fresh_compiler, under_kb  # noqa: F401
from torch import nn

import kb.torch
from helpers import assert_all_passed, run_jsonl
from kb_bench.models.cases import CASES


def distance(got, want):
    return (got.double() - want).norm()


@pytest.mark.parametrize(
    "name", ["shufflenet", "resnet18_b32", "mobilenet_v2_b32", "distilbert_b32"]
)
@torch.no_grad()
def test_a_network_is_one_program_and_as_exact_as_pytorch(name):
    model, inputs = CASES[name].build(small=True)
    eager, exact = copy.deepcopy(model), copy.deepcopy(model).double()
    compiled = under_kb(model)
    with kb.torch.observe() as report:
        for _ in range(2):
            want = exact(*(x.double() if x.is_floating_point() else x for x in inputs))
            assert distance(compiled(*inputs), want) <= 2 * distance(eager(*inputs), want)
    assert len(report.programs) == 1
    if model.training:
        mine, theirs, true = (
            torch.cat([x.double().flatten() for x in each.buffers()])
            for each in (model, eager, exact)
        )
        assert distance(mine, true) <= 2 * distance(theirs, true)
        written = [x for x in report.programs[0].outputs if x.replaces is not None]
        assert len(written) == len(list(model.buffers()))


@torch.no_grad()
def test_norms_over_whole_images_are_fused_and_as_exact_as_pytorch():
    model, _ = CASES["shufflenet"].build(small=True)
    eager, exact = copy.deepcopy(model), copy.deepcopy(model).double()
    x = torch.rand(3, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with kb.torch.observe() as report:
        got = under_kb(model)(x)
    want = exact(x.double())
    assert distance(got, want) <= 2 * distance(eager(x), want)
    mine, theirs, true = (
        torch.cat([x.double().flatten() for x in each.buffers()]) for each in (model, eager, exact)
    )
    assert distance(mine, true) <= 2 * distance(theirs, true)
    # Besides the convolutions: the counters, two pools, two residual sums and the classifier.
    convolutions = sum(isinstance(each, nn.Conv2d) for each in model.modules())
    assert len(report.programs[0].launches) <= convolutions + 6


@pytest.mark.parametrize("name", ["resnet18_b1", "mobilenet_v2_b32", "distilbert_b1"])
@torch.no_grad()
def test_a_frozen_network_is_as_exact_as_pytorch(name):
    model, inputs = CASES[name].build(small=True)
    want = copy.deepcopy(model).double()(
        *(x.double() if x.is_floating_point() else x for x in inputs)
    )
    got = under_kb(model, freeze=True)(*inputs)
    assert distance(got, want) <= 2 * distance(model(*inputs), want)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.middle = nn.Sequential(
            nn.MaxPool2d(2), nn.GroupNorm(2, 4), nn.SiLU(), nn.ConvTranspose2d(4, 2, 2, 2)
        )
        self.up = nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(6, 1, 1))

    def forward(self, x):
        y = self.down(x)
        return self.up(torch.cat([y, self.middle(y)], 1))


TRAINED = {
    "mlp": lambda: (nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 3)), torch.randn(5, 6)),
    "lstm_cell": lambda: (nn.LSTMCell(5, 4), torch.randn(3, 5)),
    "transformer": lambda: (
        nn.TransformerEncoderLayer(8, 2, 16, dropout=0, activation="gelu", batch_first=True),
        torch.randn(2, 5, 8),
    ),
    "unet": lambda: (UNet(), torch.randn(2, 2, 6, 6)),
}


@pytest.mark.parametrize("name", TRAINED)
def test_both_passes_are_one_program_each(name):
    assert len(check_training(*TRAINED[name]()).programs) == 2


def test_a_backward_pass_with_a_missing_operator():
    class Gamma(nn.Linear):
        def forward(self, x):
            return super().forward(x).exp().lgamma().t() * 2

    with pytest.warns(kb.torch.FallbackWarning):
        report = check_training(Gamma(3, 4), torch.randn(2, 3), strict=False)
    assert set(report.left) == {"aten.lgamma", "aten.digamma"}


@torch.no_grad()
def test_channels_last():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1)).eval()
    x = torch.randn(2, 3, 6, 6).contiguous(memory_format=torch.channels_last)
    assert len(check(model.to(memory_format=torch.channels_last), x).programs) == 1


@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_the_fused_encoder_layer_of_inference(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()
    for parameter in layer.parameters():
        parameter.uniform_(-1, 1)
    padding = torch.arange(5) >= torch.tensor([[3], [5]])
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)
    check(layer, torch.randn(2, 5, 8), *([causal] if norm_first else [None, padding]))


def test_an_optimiser_step():
    mine = nn.Linear(3, 2)
    theirs = copy.deepcopy(mine)
    ours, eager = (torch.optim.AdamW(x.parameters(), 0.1, foreach=True) for x in (mine, theirs))
    step = torch.compile(ours.step, backend="kb", options={"strict": True})
    with kb.torch.observe() as report:
        for scale in (1, 2):
            for model in (mine, theirs):
                model(torch.ones(3) * scale).square().sum().backward()
            step()
            eager.step()
    torch.testing.assert_close(mine.state_dict(), theirs.state_dict())
    assert len(report.programs) == 1


def test_an_exported_graph_runs_in_kb_run(tmp_path):
    model = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)).eval()
    tokens = torch.tensor([0, 4, 2])
    graph = kb.torch.export(model, tokens, freeze=True)
    (tmp_path / "model.mlir").write_text(graph.mlir())
    assert_all_passed(run_jsonl(tmp_path / "model.mlir", "--check-only"))
    program, named = graph.compile("sim"), {"input_0": tokens, **model.state_dict()}
    (got,) = program(*(named[x.name] for x in program.inputs))
    torch.testing.assert_close(got, model(tokens))
