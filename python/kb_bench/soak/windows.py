"""Seeded random convolutions and their gradients, whose windows TMA can load."""

import math
import random

from kb_bench.convolutions import Convolution


def random_convolution(seed: int, most_elements: int) -> str:
    """The function `convolution_SEED`, whose image has at most `8 * most_elements` elements."""
    rng = random.Random(seed)
    form = rng.choice(["forward", "forward", "forward", "transposed", "image", "filter"])
    # The others have an operand whose rows do not run along k: it takes whole panels of 16 bits.
    dtype = rng.choice(["f16", "bf16", *["f32"] * (form == "forward")])
    widths = [16, 32, 48, 64, 96] if form == "forward" else [64, 64, 128]
    while True:
        rank = rng.choice([1, 2, 2, 2, 3])
        pixels, taps, stride, padding, dilation = (
            tuple(rng.choices(values, k=rank))
            for values in ([3, 4, 7, 8, 13, 30], [1, 2, 3, 3, 4], [1, 1, 2], [0, 1, 2], [1, 1, 2])
        )
        batch, inputs, outputs = rng.choice([1, 2, 5]), rng.choice(widths), rng.choice(widths)
        if form in ("transposed", "image"):
            # Each phase then has all of its taps.
            dilation, taps = (1,) * rank, tuple(s * rng.choice([1, 2]) for s in stride)
        each = Convolution(
            *(dtype, batch, inputs, outputs, pixels, taps, stride, padding, dilation),
            groups=rng.choice([1, 1, 2]) if form in ("forward", "filter") else 1,
            transposed=form == "transposed",
        )
        is_small = math.prod(each.image) <= 8 * most_elements and math.prod(taps) <= 18
        # A shorter sum is no contraction, or has no two steps for TMA.
        terms = (
            batch * math.prod(each.response[2:]) if form == "filter" else inputs * math.prod(taps)
        )
        if is_small and terms >= 64 and min(each.response[2:]) > 1:
            break
    name = f"convolution_{seed}"
    if form in ("image", "filter"):
        return each.gradient(name, of_filter=form == "filter")
    return each.forward(name, channels_last=rng.random() < 0.5)
