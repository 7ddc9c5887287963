"""Runs a backward pass's program in segments, so that it takes less memory at once.

A segment's gradients are allocated just before it, and what the forward pass saved for it is freed
just after.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import kb
from kb._arrays import library_named
from kb.torch._picking import picker

LEAST_SAVED_BYTES = 128 << 20


@dataclass
class _Segment:
    """Tensors lie in a list: the whole program's inputs, its results, and what passes between."""

    program: kb.Program
    pick: Callable[[list[Any]], Sequence[Tensor]]
    borrow: Callable[[], Any] | None
    allocators: dict[int, Callable[[], Tensor]]
    frees: list[int]


class Segments:
    def __init__(self, whole: kb.Program, parts: Sequence[kb.Program], ordinal: int) -> None:
        library, inputs = library_named("torch"), len(whole.inputs)
        self._stream = library.stream_getter(ordinal)
        self._results = slice(inputs, inputs + len(whole.outputs))
        firsts: dict[int, tuple[int, kb.TensorSpec]] = {}
        lasts = dict.fromkeys(range(inputs), 0)
        self._segments: list[_Segment] = []
        for number, part in enumerate(parts):
            borrow = library.lender(part.borrowed_bytes, ordinal)
            self._segments.append(_Segment(part, picker(part._origins), borrow, {}, []))
            for slot, buffer in zip(part._origins, part.inputs + part.outputs, strict=True):
                firsts.setdefault(slot, (number, buffer.spec))
                lasts[slot] = number
        for slot, buffer in enumerate(whole.outputs, inputs):
            # An empty result may be in no segment.
            firsts.setdefault(slot, (0, buffer.spec))
            lasts.pop(slot, None)
        for slot, (number, spec) in firsts.items():
            if slot >= inputs:
                self._segments[number].allocators[slot] = library.allocator(spec, ordinal)
        for slot, number in lasts.items():
            self._segments[number].frees.append(slot)
        self._blanks = [None] * (max(firsts) + 1 - inputs)

    @staticmethod
    def of(program: kb.Program, inputs: Sequence[Tensor], ordinal: int) -> "Segments | None":
        freed = [i for i, x in enumerate(inputs) if not isinstance(x, torch.nn.Parameter)]
        parts = program._segments(freed, LEAST_SAVED_BYTES)
        return Segments(program, parts, ordinal) if parts else None

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        """Empties `inputs`, which must lie as the program takes them."""
        values: list[Any] = [*inputs, *self._blanks]
        inputs.clear()
        for segment in self._segments:
            workspace = segment.borrow() if segment.borrow else None
            for slot, allocate in segment.allocators.items():
                values[slot] = allocate()
            addresses = list(map(Tensor.data_ptr, segment.pick(values)))
            lent = 0 if workspace is None else workspace.data_ptr()
            segment.program.launch(addresses, self._stream(), lent)
            del workspace
            for slot in segment.frees:
                values[slot] = None
        return values[self._results]
