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
from kb.torch._picking import picker
from kb.torch._report import fall_back

# PyTorch's allocator hands out the same few addresses again and again.
_MAX_REMEMBERED = 64


def is_plain(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and type(value) in (Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
    )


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
        self._places = [place for place, x in enumerate(examples) if is_plain(x)]
        self._pick = picker(self._places)
        self._traced = self._overlaps(examples)
        #: The addresses of the plain tensors, and then any integers, of calls that passed.
        self.safe: set[tuple[int, ...]] = set()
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
        key = tuple(map(Tensor.data_ptr, self._pick(args)))
        if not self._is_static:
            key += tuple(x for x in args if type(x) is int)
        if key not in self.safe:
            if self._overlaps(args) != self._traced:
                reason = "an input that it changes shares memory otherwise than in the first call"
                fall_back("this call", reason, place=str(id(self)), strict=self._strict)
                return self._eager(*args)
            if len(self.safe) >= _MAX_REMEMBERED:
                self.safe.clear()
            self.safe.add(key)
        return self._compiled(*args)
