"""ShuffleNet, ResNet-18 and MobileNetV2. The defaults give the published sizes."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn


def _conv_norm(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def _classifier(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


class _ShuffleUnit(nn.Module):
    GROUPS = 3

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        narrow = outputs // 4
        self.squeeze = _conv_norm(inputs, narrow, groups=self.GROUPS)
        self.depthwise = _conv_norm(narrow, narrow, 3, groups=narrow)
        self.expand = _conv_norm(narrow, outputs, groups=self.GROUPS)
        self.skip = nn.Identity() if inputs == outputs else _conv_norm(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.depthwise(self.squeeze(x).relu())
        shuffled = y.unflatten(1, (self.GROUPS, -1)).transpose(1, 2).flatten(1, 2)
        return self.expand(shuffled).relu() + self.skip(x)


def shufflenet(
    widths: Sequence[int] = (24, *[240] * 3, *[480] * 7, *[960] * 3),
    features: int = 1024,
    classes: int = 1000,
) -> nn.Module:
    """KernelBench's variant, whose units never stride. `widths` begins with the stem's."""
    return nn.Sequential(
        _conv_norm(3, widths[0], 3, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *(_ShuffleUnit(inputs, outputs) for inputs, outputs in pairwise(widths)),
        _conv_norm(widths[-1], features),
        nn.ReLU(),
        *_classifier(features, classes),
    )


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first = _conv_norm(inputs, outputs, 3, stride)
        self.second = _conv_norm(outputs, outputs, 3)
        self.skip = nn.Identity() if stride == 1 else _conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.skip(x)).relu()


def resnet18(
    widths: Sequence[int] = (64, 64, 64, 128, 128, 256, 256, 512, 512), classes: int = 1000
) -> nn.Module:
    """`widths` begins with the stem's. A block that widens halves the image."""
    return nn.Sequential(
        _conv_norm(3, widths[0], 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *(_ResidualBlock(inputs, outputs) for inputs, outputs in pairwise(widths)),
        *_classifier(widths[-1], classes),
    )


class _InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.adds_input = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            *([_conv_norm(inputs, wide), nn.ReLU6()] if expansion > 1 else []),
            _conv_norm(wide, wide, 3, stride, groups=wide),
            nn.ReLU6(),
            _conv_norm(wide, outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x) if self.adds_input else self.layers(x)


# Expansion, width, blocks, and the stride of the first block.
_MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def mobilenet_v2(
    stem: int = 32,
    stages: Sequence[tuple[int, int, int, int]] = _MOBILENET_STAGES,
    features: int = 1280,
    classes: int = 1000,
) -> nn.Module:
    layers, inputs = [_conv_norm(3, stem, 3, 2), nn.ReLU6()], stem
    for expansion, outputs, blocks, stride in stages:
        for block in range(blocks):
            layers.append(_InvertedResidual(inputs, outputs, expansion, 1 if block else stride))
            inputs = outputs
    return nn.Sequential(
        *layers, _conv_norm(inputs, features), nn.ReLU6(), *_classifier(features, classes)
    )
