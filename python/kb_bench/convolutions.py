"""Convolutions with channels last, as functions of a graph file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


def strides_of(shape: Sequence[int], channels_last: bool) -> list[int]:
    order = [0, *range(2, len(shape)), 1] if channels_last else list(range(len(shape)))
    return [
        math.prod(shape[a] for a in order[order.index(axis) + 1 :]) for axis in range(len(shape))
    ]


def tensor_type(shape: Sequence[int], dtype: str, strides: Sequence[int] | None = None) -> str:
    layout = "" if strides is None else f", #kb.layout<{list(strides)}, offset 0>"
    return f"tensor<{''.join(f'{n}x' for n in shape)}{dtype}{layout}>"


@dataclass(frozen=True)
class Convolution:
    """`pixels`, `taps`, `stride`, `padding` and `dilation` have an entry for each axis."""

    dtype: str
    batch: int
    inputs: int
    outputs: int
    pixels: tuple[int, ...]
    taps: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int = 1
    transposed: bool = False

    @property
    def image(self) -> tuple[int, ...]:
        return (self.batch, self.groups * self.inputs, *self.pixels)

    @property
    def filter(self) -> tuple[int, ...]:
        whole, part = self.inputs, self.outputs
        if not self.transposed:
            whole, part = part, whole
        return (self.groups * whole, part, *self.taps)

    @property
    def response(self) -> tuple[int, ...]:
        axes = zip(self.pixels, self.taps, self.stride, self.padding, self.dilation, strict=True)
        sizes = (
            (n - 1) * s - 2 * p + d * (k - 1) + 1
            if self.transposed
            else (n + 2 * p - d * (k - 1) - 1) // s + 1
            for n, k, s, p, d in axes
        )
        return (self.batch, self.groups * self.outputs, *sizes)

    def _attributes(self) -> str:
        return (
            f"stride = {list(self.stride)}, padding = {list(self.padding)}, "
            f"dilation = {list(self.dilation)}, output_padding = {[0] * len(self.taps)}, "
            f"groups = {self.groups}, transposed = {int(self.transposed)}, allow_tf32 = 1"
        )

    def _given(self, shape: Sequence[int]) -> str:
        return tensor_type(shape, self.dtype, strides_of(shape, channels_last=True))

    def _function(
        self, name: str, arguments: str, lines: list[str], shape: Sequence[int], channels_last: bool
    ) -> str:
        """`lines` end by defining %y."""
        y = tensor_type(shape, self.dtype)
        result = f"{y} {{kb.strides = {strides_of(shape, channels_last)}}}"
        body = "".join(f"  {line}\n" for line in [*lines, f"return %y : {y}"])
        return f"func.func @{name}({arguments}) -> ({result}) {{\n{body}}}\n"

    def _followed_by(self, name: str, line: str, shape: Sequence[int], channels_last: bool) -> str:
        """With a bias and constant weights. `line` makes %y of the response %c."""
        x, w = self._given(self.image), self._given(self.filter)
        b, c = tensor_type(self.response[1:2], self.dtype), tensor_type(self.response, self.dtype)
        lines = [
            f'%c = kb.op "aten.convolution"(%x, %w, %b) {{{self._attributes()}}}'
            f" : ({x}, {w}, {b}) -> {c}",
            f"{line} : ({c}) -> {tensor_type(shape, self.dtype)}",
        ]
        arguments = f"%x: {x}, %w: {w} {{kb.constant}}, %b: {b}"
        return self._function(name, arguments, lines, shape, channels_last)

    def forward(self, name: str, channels_last: bool, activation: str = "relu") -> str:
        """`channels_last` is of the result."""
        line = f'%y = kb.op "aten.{activation}"(%c)'
        return self._followed_by(name, line, self.response, channels_last)

    def pooled(self, name: str, kind: str, side: int) -> str:
        """With the pool "avg" or "max" over windows that do not overlap."""
        shape = [*self.response[:2], *(n // side for n in self.response[2:])]
        window = [side] * len(self.taps)
        line = (
            f'%y = kb.op "aten.{kind}_pool{len(window)}d"(%c) '
            f"{{kernel_size = {window}, stride = {window}}}"
        )
        return self._followed_by(name, line, shape, channels_last=False)

    def gradient(self, name: str, of_filter: bool) -> str:
        """That of the filter, or of the image."""
        g, x, w = (self._given(shape) for shape in (self.response, self.image, self.filter))
        shape = self.filter if of_filter else self.image
        # A result that the mask leaves out is empty.
        results = [tensor_type([0], self.dtype)] * of_filter + [tensor_type(shape, self.dtype)]
        line = (
            f'{"%none, " * of_filter}%y = kb.op "aten.convolution_backward"(%g, %x, %w) '
            f"{{{self._attributes()}, bias_sizes = [0], "
            f"output_mask = {[int(not of_filter), int(of_filter), 0]}}}"
            f" : ({g}, {x}, {w}) -> ({', '.join(results)})"
        )
        arguments = f"%g: {g}, %x: {x}, %w: {w} {{kb.constant}}"
        return self._function(name, arguments, [line], shape, channels_last=True)
