"""Lays the tensors that a forward pass saves side by side, in a few allocations.

The GPU idles until the first launch. That needs only their addresses, so the hundreds of tensor
objects are made after it.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import torch
from torch import Tensor

import kb
from kb._arrays import empty_strided

# Larger ones would fragment PyTorch's cache of memory.
_SLAB_BYTES = 256 << 20
_ALIGNMENT = 512
_part_of = torch._C._dynamo.guards._reinterpret_tensor


def are_saved_plainly() -> bool:
    """A hook may move a saved tensor away, and expects that to free its memory."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is None


class Slabs:
    def __init__(
        self, results: Sequence[kb.TensorSpec], saved: Collection[int], device: torch.device
    ) -> None:
        """`saved` holds places among the `results`. Each other one has a slab of its own."""
        dtypes: list[torch.dtype] = []
        sizes: list[int] = []
        filling: dict[torch.dtype, int] = {}
        #: Each result's slab, and its offset in bytes.
        self._starts: list[tuple[int, int]] = []
        self._layouts: list[tuple[Sequence[int], Sequence[int], int]] = []
        for place, spec in enumerate(results):
            dtype, size = getattr(torch, spec.dtype), spec.storage_bytes
            slab = filling.get(dtype) if place in saved else None
            if slab is None or sizes[slab] + size > _SLAB_BYTES:
                slab = len(sizes)
                dtypes.append(dtype)
                sizes.append(0)
            if place in saved:
                filling[dtype] = slab
            start = sizes[slab] + -sizes[slab] % _ALIGNMENT
            sizes[slab] = start + size
            self._starts.append((slab, start))
            self._layouts.append((spec.shape, spec.strides, start // dtype.itemsize))
        empty = empty_strided(torch, device)
        self._allocators: list[Callable[[], Tensor]] = [
            partial(empty, (size // dtype.itemsize,), (1,), dtype)
            for size, dtype in zip(sizes, dtypes, strict=True)
        ]

    def allocate(self) -> list[Tensor]:
        return [allocate() for allocate in self._allocators]

    def addresses_in(self, slabs: Sequence[Tensor]) -> list[int]:
        bases = list(map(Tensor.data_ptr, slabs))
        return [bases[slab] + start for slab, start in self._starts]

    def results_in(self, slabs: Sequence[Tensor]) -> list[Tensor]:
        """They are no views to autograd, and each counts its own versions."""
        pairs = zip(self._starts, self._layouts, strict=True)
        return [_part_of(slabs[slab], *layout) for (slab, _), layout in pairs]
