"""Tells whether the inputs of a graph that changes some of them overlap as they did in its trace.

AOT autograd orders reads and writes for the overlaps that it traced, and PyTorch does not guard
against others. It sees only those within one storage.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, fx

from kb.torch._nodes import example, is_symbolic, overlap
from kb.torch._picking import picker

# PyTorch's allocator hands out the same few addresses again and again.
_MAX_REMEMBERED = 64


def has_memory(value: object) -> bool:
    """Whether it is a strided tensor that AOT autograd passes on as it is."""
    return (
        isinstance(value, Tensor)
        and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized)
        and not torch._C._functorch.is_functorch_wrapped_tensor(value)
    )


def _are_apart(tensors: list[Tensor]) -> bool:
    """As far as AOT autograd can tell."""
    return all(x.is_contiguous() for x in tensors) and not any(
        overlap(a, b) for a, b in combinations(tensors, 2)
    )


def on_traced_bases(function: Callable[..., Any], graph: fx.Graph) -> Callable[..., Any]:
    """Wrap the function of a graph in which one base stands for inputs that overlap.

    AOT autograd passes any tensor of their storage as that base, whatever shape it traced.
    """
    bases = [
        (place, x.shape, x.stride(), x.storage_offset())
        for place, x in enumerate(map(example, graph.find_nodes(op="placeholder")))
        if isinstance(x, Tensor) and not is_symbolic(x)
    ]

    def call(args: list[Any]) -> Any:
        for place, shape, strides, offset in bases:
            x = args[place]
            if (x.shape, x.stride(), x.storage_offset()) != (shape, strides, offset):
                args[place] = x.as_strided(shape, strides, offset)
        return function(args)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


class Aliasing:
    def __init__(self, examples: Sequence[Any], changed: Collection[int]) -> None:
        self._changed = changed
        self._places = [place for place, x in enumerate(examples) if has_memory(x)]
        self._pick = picker(self._places)
        #: The overlaps that the graph takes into account.
        self.traced = self._within_storages(examples) if changed else []
        #: The addresses, sizes and strides of calls that passed.
        self._safe: set[tuple[Any, ...]] = set()

    def _storages(self, args: Sequence[Any]) -> dict[int, list[int]]:
        by_storage = defaultdict(list)
        for place in self._places:
            by_storage[args[place].untyped_storage()._cdata].append(place)
        return by_storage

    def _within_storages(self, args: Sequence[Any]) -> list[Any]:
        return [
            [(place, args[place].storage_offset()) for place in places]
            for places in self._storages(args).values()
            if len(places) > 1
            and any(place in self._changed for place in places)
            and not _are_apart([args[place] for place in places])
        ]

    def _overlap_across_storages(self, args: Sequence[Any]) -> bool:
        return any(
            (a in self._changed or b in self._changed) and overlap(args[a], args[b])
            for first, second in combinations(self._storages(args).values(), 2)
            for a in first
            for b in second
        )

    def is_as_traced(self, args: Sequence[Any]) -> bool:
        """Needs some `traced` overlap. Without one, any overlap is new."""
        key = tuple(
            (x.data_ptr(), x.storage_offset(), x.shape, x.stride()) for x in self._pick(args)
        )
        if key in self._safe:
            return True
        if self._within_storages(args) != self.traced or self._overlap_across_storages(args):
            return False
        if len(self._safe) >= _MAX_REMEMBERED:
            self._safe.clear()
        self._safe.add(key)
        return True
