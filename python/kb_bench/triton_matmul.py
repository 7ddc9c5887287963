"""A batched matmul in Triton, as a peer. Its tile is chosen by timing."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

from kb.bench import Skip, arrays, harness
from kb.bench.capture import capture
from kb.bench.contender import Args
from kb_bench.cases import Case
from kb_bench.triton_plan import Variant, variants_of

_SCALARS = ("m", "n", "k", "a_batch", "a_row", "a_col", "b_batch", "b_row", "b_col")
_RACE_COPIES = 12


@triton.jit
def _multiple(value: tl.tensor, factor: tl.constexpr) -> tl.tensor:
    """`value` is a multiple of `factor`. Rounding it changes nothing, and proves that."""
    return value // factor * factor


@triton.jit
def _load(
    base: tl.tensor,
    row: tl.tensor,
    col: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    row_stride: tl.tensor,
    col_stride: tl.tensor,
    unit_axis: tl.constexpr,
    vector: tl.constexpr,
) -> tl.tensor:
    if unit_axis == 1:
        offsets = row * _multiple(row_stride, vector) + col
        inside = (row < rows) & (col < _multiple(cols, vector))
    elif unit_axis == 0:
        offsets = row + col * _multiple(col_stride, vector)
        inside = (row < _multiple(rows, vector)) & (col < cols)
    else:
        offsets = row * row_stride + col * col_stride
        inside = (row < rows) & (col < cols)
    return tl.load(base + offsets, mask=inside, other=0.0)


@triton.jit(do_not_specialize=_SCALARS)
def _kernel(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.int32,
    n: tl.int32,
    k: tl.int32,
    a_batch: tl.int32,
    a_row: tl.int32,
    a_col: tl.int32,
    b_batch: tl.int32,
    b_row: tl.int32,
    b_col: tl.int32,
    a_unit: tl.constexpr,
    a_vector: tl.constexpr,
    b_unit: tl.constexpr,
    b_vector: tl.constexpr,
    c_vector: tl.constexpr,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    tiles_m, tiles_n = tl.cdiv(m, tile_m), tl.cdiv(n, tile_n)
    batch = tl.program_id(0) // (tiles_m * tiles_n)
    place = tl.program_id(0) % (tiles_m * tiles_n)
    # Blocks walk down bands of 8 tile rows, so that neighbours share operands in the L2.
    band_top = place // (8 * tiles_n) * 8
    band_rows = tl.minimum(tiles_m - band_top, 8)
    in_band = place % (8 * tiles_n)
    row = ((band_top + in_band % band_rows) * tile_m + tl.arange(0, tile_m))[:, None]
    col = (in_band // band_rows * tile_n + tl.arange(0, tile_n))[None, :]

    a += batch * _multiple(a_batch, a_vector)
    b += batch * _multiple(b_batch, b_vector)
    total = tl.zeros((tile_m, tile_n), tl.float32)
    for step in range(tl.cdiv(k, tile_k)):
        depth = step * tile_k + tl.arange(0, tile_k)
        left = _load(a, row, depth[None, :], m, k, a_row, a_col, a_unit, a_vector)
        right = _load(b, depth[:, None], col, k, n, b_row, b_col, b_unit, b_vector)
        total = tl.dot(left, right, total, input_precision="ieee")

    width = _multiple(n, c_vector)
    c += batch.to(tl.int64) * m * width
    tl.store(c + row * width + col, total.to(c.dtype.element_ty), mask=(row < m) & (col < width))


def _constants(variant: Variant) -> tuple[int, ...]:
    return (*variant.a, *variant.b, variant.c_vector, *variant.tile[:3])


def _options(variant: Variant) -> dict[str, int]:
    return {"num_warps": variant.tile.warps, "num_stages": variant.tile.stages}


def _strides(matrix: torch.Tensor) -> Sequence[int]:
    """Of batch, row and column. An axis of size 1 may have any stride, even a huge one."""
    strides = [s if size > 1 else 0 for size, s in zip(matrix.shape, matrix.stride(), strict=True)]
    return [0, *strides][-3:]


def precompile(variant: Variant) -> Any:
    """Put a variant in Triton's cache on disk, and launch nothing."""
    arguments = (*[getattr(torch, variant.dtype)] * 3, *[2] * len(_SCALARS), *_constants(variant))
    return _kernel.warmup(*arguments, grid=(1,), **_options(variant))


def matmul(variant: Variant, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n, tile = a.shape[-2:], b.shape[-1], variant.tile
    c = torch.empty((*a.shape[:-1], n), dtype=a.dtype, device=a.device)
    blocks = c.numel() // (m * n) * -(-m // tile.m) * -(-n // tile.n)
    arguments = (a, b, c, m, n, k, *_strides(a), *_strides(b), *_constants(variant))
    _kernel[(blocks,)](*arguments, **_options(variant))
    return c


def tune(case: Case, args: Args) -> Variant:
    variants = variants_of(case)
    if not variants:
        raise Skip("the kernel takes non-empty floats of up to 32 bits and 2^31 elements")
    copies = [arrays.map_arrays(arrays.clone, args) for _ in range(_RACE_COPIES)]
    times_us = {}
    for variant in variants:
        try:
            replay = capture([partial(matmul, variant, *copy) for copy in copies])
        except triton.OutOfResources:
            continue
        times_us[variant] = harness.time_us([replay.start], samples=3, warmups=1)[0]
    return min(times_us, key=times_us.__getitem__)
