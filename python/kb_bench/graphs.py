"""The graphs of cases/graphs/, as a user of PyTorch would write them."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

from kb.bench import Skip
from kb_bench.cases import Case


def _softmax(x: torch.Tensor) -> list[torch.Tensor]:
    return [x.softmax(-1)]


def _layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> list[torch.Tensor]:
    return [functional.layer_norm(x, weight.shape, weight, bias, 1e-5)]


def _bias_gelu_residual(
    x: torch.Tensor, bias: torch.Tensor, residual: torch.Tensor
) -> list[torch.Tensor]:
    return [functional.gelu(x + bias) + residual]


_BY_FILE: dict[str, Callable[..., list[torch.Tensor]]] = {
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "bias_gelu_residual": _bias_gelu_residual,
}


def function(case: Case) -> Callable[..., list[torch.Tensor]]:
    if found := _BY_FILE.get(Path(case.file).stem):
        return found
    raise Skip("only the graphs of cases/graphs/ have a twin in PyTorch")
