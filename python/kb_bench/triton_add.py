"""The Triton kernel whose launch host_cost.py times."""

import triton
import triton.language as tl


@triton.jit
def add_kernel(
    x: tl.tensor, y: tl.tensor, out: tl.tensor, size: tl.tensor, block: tl.constexpr
) -> None:
    index = tl.program_id(0) * block + tl.arange(0, block)
    inside = index < size
    total = tl.load(x + index, mask=inside) + tl.load(y + index, mask=inside)
    tl.store(out + index, total, mask=inside)
