"""Which variants of the Triton matmul are worth trying on a case.

Sizes and strides stay run-time values. A variant knows only which axis of each operand is
contiguous and how wide its accesses may be, so many cases share a few compiled kernels.
"""

from typing import NamedTuple

from kb_bench.cases import Case, Layout

ELEMENT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4}
NO_UNIT_AXIS = -1


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int


TILES = (
    Tile(128, 256, 64, 8, 3),
    Tile(128, 128, 64, 8, 3),
    Tile(128, 64, 64, 4, 3),
    Tile(64, 128, 64, 4, 3),
    Tile(64, 64, 64, 4, 4),
    Tile(64, 64, 32, 4, 2),
    Tile(64, 32, 64, 4, 3),
    Tile(32, 64, 64, 4, 3),
    Tile(32, 32, 32, 2, 2),
    Tile(16, 32, 128, 4, 3),
)


class Access(NamedTuple):
    """The axis of a matrix that has stride 1, and the elements that one load may take."""

    unit_axis: int
    vector: int


class Variant(NamedTuple):
    dtype: str
    a: Access
    b: Access
    c_vector: int
    tile: Tile


def access_of(layout: Layout) -> Access:
    widest = 16 // ELEMENT_BYTES[layout.dtype]
    for axis in (1, 0):
        place = len(layout.shape) - 2 + axis
        if layout.strides[place] != 1:
            continue
        others = [s for i, s in enumerate(layout.strides) if i != place and layout.shape[i] > 1]
        aligned = all(n % widest == 0 for n in (layout.offset, layout.shape[place], *others))
        return Access(axis, widest if aligned else 1)
    return Access(NO_UNIT_AXIS, 1)


def variants_of(case: Case) -> list[Variant]:
    """Empty for a case that the kernel cannot compute."""
    a, b = case.inputs
    if a.dtype not in ELEMENT_BYTES or a.elements == 0 or b.elements == 0:
        return []
    (m, k), n = a.shape[-2:], b.shape[-1]
    if max(a.storage_elements, b.storage_elements, m * n) >= 2**31:
        return []
    widest = 16 // ELEMENT_BYTES[a.dtype]
    accesses = access_of(a), access_of(b)
    # Element-wise loads of the largest tile need more registers than a thread has.
    largest = 128 * 256 if all(access.vector == 8 for access in accesses) else 128 * 128
    return [
        Variant(a.dtype, *accesses, widest if n % widest == 0 else 1, tile)
        for tile in TILES
        if tile.m * tile.n <= largest
        and tile.m < max(2 * m, 33)
        and tile.n < max(2 * n, 33)
        and tile.k < max(4 * k, 65)
    ]
