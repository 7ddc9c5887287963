"""What is measured: a network, its mode and type, and its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn

from kb_bench.models import convnets, large
from kb_bench.models.distilbert import DistilBert

TOKENS, PIXELS = 128, 224
_SMALL_TOKENS, _SMALL_PIXELS, _SMALL_BATCH = 12, 32, 3

_FULL: dict[str, Callable[[], nn.Module]] = {
    "shufflenet": convnets.shufflenet,
    "resnet18": convnets.resnet18,
    "mobilenet_v2": convnets.mobilenet_v2,
    "distilbert": DistilBert,
}
# Each has every kind of block that the full network has.
_SMALL: dict[str, Callable[[], nn.Module]] = {
    "shufflenet": partial(convnets.shufflenet, (6, 24, 24), 16, 10),
    "resnet18": partial(convnets.resnet18, (8, 8, 16), 10),
    "mobilenet_v2": partial(
        convnets.mobilenet_v2, 8, [(1, 4, 1, 1), (3, 8, 2, 2)], features=16, classes=10
    ),
    "distilbert": partial(DistilBert, vocabulary=100, positions=16, width=32, heads=2, layers=2),
}


@dataclass(frozen=True)
class Case:
    name: str
    network: str
    batch: int
    dtype: torch.dtype
    #: Whether batch norm takes the batch's statistics. It takes no gradients.
    trains: bool = False
    #: An error up to this passes, whatever eager mode's is.
    tolerance: ClassVar[float] = 0

    def build(self, small: bool = False) -> tuple[nn.Module, list[Tensor]]:
        """Return the same weights and inputs every time."""
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            model = (_SMALL if small else _FULL)[self.network]().train(self.trains)
            inputs = self._inputs(model, small)
            if not self.trains:
                _imitate_training(model)
        return model.to(self.dtype), [
            x.to(self.dtype) if x.is_floating_point() else x for x in inputs
        ]

    def _inputs(self, model: nn.Module, small: bool) -> list[Tensor]:
        batch = min(self.batch, _SMALL_BATCH) if small else self.batch
        if not isinstance(model, DistilBert):
            pixels = _SMALL_PIXELS if small else PIXELS
            return [torch.rand(batch, 3, pixels, pixels)]
        length = _SMALL_TOKENS if small else TOKENS
        tokens = torch.randint(model.words.num_embeddings, (batch, length))
        return [
            tokens,
            (torch.arange(length) < torch.randint(length // 2, length, (batch, 1))).long(),
        ]


def _imitate_training(model: nn.Module) -> None:
    """Fresh norms do nothing in inference, and fresh convolutions let the signal die out.

    A result that hardly depends on the input would hide a wrong kernel.
    """
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_uniform_(module.weight, a=0.5)
        if isinstance(module, nn.BatchNorm2d | nn.LayerNorm):
            module.weight.uniform_(0.8, 1.2)
            module.bias.uniform_(-0.1, 0.1)
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.uniform_(-0.1, 0.1)
            module.running_var.uniform_(0.8, 1.2)


@dataclass(frozen=True)
class LargeCase:
    """Its reference is in f32, since f64 would not fit beside other cases."""

    name: str
    #: The package that defines the network.
    package: str
    builder: large.Builder
    #: Whether the result is a loss, whose gradient is then taken.
    has_backward: bool = False
    #: Whether the weights are being learnt, so that they cannot be frozen.
    trains: bool = False
    #: An optimiser runs in f32, so eager mode is its own reference.
    tolerance: ClassVar[float] = 1e-4

    def build(
        self, small: bool = False, device: str = "cpu", dtype: torch.dtype = torch.bfloat16
    ) -> tuple[nn.Module, list[Tensor]]:
        """Return the same weights and inputs every time. Dropout then draws other masks."""
        torch.manual_seed(0)
        with torch.device(device):
            built = self.builder(dtype, small)
        torch.seed()
        return built


def sample(result: Tensor) -> Tensor:
    """Return some millions of elements, or all of a smaller tensor."""
    return result.flatten()[:: result.numel() >> 22 | 1]


def relative_error(got: Tensor, want: Tensor) -> float:
    """In the root of the mean square, which unlike a maximum hardly varies from run to run."""
    return float((got.double() - want).norm() / want.double().norm())


def _large(name: str, package: str, build: Callable[..., large.Built], *args: object) -> LargeCase:
    has_backward = build in (large.train_text, large.train_image)
    trains = has_backward or build is large.adamw
    return LargeCase(name, package, partial(build, *args), has_backward, trains)


#: Neighbours compile together, so they are alike in compile time and fit in memory together.
LARGE_CASES = {
    case.name: case
    for case in [
        _large("train_resnet50", "timm", large.train_image, large.resnet50, 64),
        _large("train_gpt2", "transformers", large.train_text, large.gpt2, 4, 1024),
        _large("train_vit", "timm", large.train_image, large.vit, 32),
        _large("swin", "timm", large.image, large.swin, 64),
        _large("efficientnet", "timm", large.image, large.efficientnet, 64),
        _large(
            "train_llama", "transformers", large.train_text, partial(large.llama, layers=4), 1, 2048
        ),
        _large("llama_decode_b1", "transformers", large.decode, 1, 1024),
        _large("llama_decode_b16", "transformers", large.decode, 16, 1024),
        _large("llama_prefill", "transformers", large.prefill, large.llama, 1, 2048),
        _large("convnext", "timm", large.image, large.convnext, 64),
        _large("resnet50", "timm", large.image, large.resnet50, 64),
        _large("vit", "timm", large.image, large.vit, 64),
        _large("bert", "transformers", large.text, large.bert, 16, 512),
        _large("gpt2", "transformers", large.text, large.gpt2, 8, 1024),
        _large("whisper", "transformers", large.whisper, 8),
        _large("adamw", "transformers", large.adamw),
    ]
}
CASES = {
    case.name: case
    for case in [
        Case("shufflenet", "shufflenet", 10, torch.float32, trains=True),
        *(
            Case(f"{network}_b{batch}", network, batch, torch.float16)
            for network in ("resnet18", "mobilenet_v2", "distilbert")
            for batch in (1, 32)
        ),
    ]
}
ALL_CASES: dict[str, Case | LargeCase] = {**CASES, **LARGE_CASES}
