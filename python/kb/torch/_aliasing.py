"""Keeps a graph that changes its inputs from running on inputs that overlap in a new way.

AOT autograd orders reads and writes for the overlaps that it traced, and PyTorch does not guard
against others.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from kb.torch._nodes import span
from kb.torch._report import fall_back

# PyTorch's allocator hands out the same few addresses again and again.
_MAX_REMEMBERED = 64


def _are_apart(tensors: list[Tensor]) -> bool:
    """As far as AOT autograd can tell."""
    ranges = sorted((x.data_ptr(), x.data_ptr() + span(x) * x.itemsize) for x in tensors)
    return all(x.is_contiguous() for x in tensors) and all(
        first[1] <= second[0] for first, second in pairwise(ranges)
    )


class AliasGuard:
    def __init__(
        self,
        compiled: Callable[..., Any],
        eager: Callable[..., Any],
        examples: Sequence[Any],
        changed: Collection[int],
        strict: bool,
    ) -> None:
        self._compiled, self._eager, self._changed, self._strict = compiled, eager, changed, strict
        self._places = [
            place
            for place, x in enumerate(examples)
            if type(x) in (Tensor, torch.nn.Parameter) and x.layout == torch.strided
        ]
        self._traced = self._overlaps(examples)
        self._safe: set[tuple[int, ...]] = set()
        self._is_static = not any(isinstance(x, torch.SymInt | int) for x in examples)

    def _overlaps(self, args: Sequence[Any]) -> list[Any]:
        by_storage = defaultdict(list)
        for place in self._places:
            storage = args[place].untyped_storage()
            by_storage[storage.data_ptr(), storage.nbytes()].append(place)
        return [
            (size, [(place, args[place].storage_offset()) for place in places])
            for (address, size), places in by_storage.items()
            if address
            and len(places) > 1
            and any(place in self._changed for place in places)
            and not _are_apart([args[place] for place in places])
        ]

    def __call__(self, *args: Any) -> Any:
        # Where sizes can change, equal addresses do not mean equal overlaps.
        key = tuple([args[place].data_ptr() for place in self._places])
        if not self._is_static:
            key += tuple(x for x in args if type(x) is int)
        if key not in self._safe:
            if self._overlaps(args) != self._traced:
                reason = "an input that it changes shares memory otherwise than in the first call"
                fall_back("this call", reason, place=str(id(self)), strict=self._strict)
                return self._eager(*args)
            if len(self._safe) >= _MAX_REMEMBERED:
                self._safe.clear()
            self._safe.add(key)
        return self._compiled(*args)
