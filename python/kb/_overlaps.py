"""Which arrays share memory."""

from collections.abc import Sequence
from itertools import combinations
from types import SimpleNamespace
from typing import Any

from kb._arrays import View
from kb.errors import InvalidError
from kb.spec import ITEM_BYTES


def _span(view: View) -> tuple[int, int]:
    """Return its lowest address, and the one past its highest."""
    spec, size = view.spec, ITEM_BYTES[view.spec.dtype]
    if view.usable:
        return view.address, view.address + spec.storage_bytes - spec.offset * size
    axes = zip(spec.shape, view.library.byte_strides(view.array), strict=True)
    reaches = [(count - 1) * stride for count, stride in axes]
    low = view.address + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + size


def overlap(a: View, b: View) -> bool:
    """Whether their ranges of addresses meet, as those of interleaved arrays do too."""
    (a_low, a_end), (b_low, b_end) = _span(a), _span(b)
    return a_low < b_end and b_low < a_end


def overlapping(views: list[View]) -> set[int]:
    """Return the places of those that overlap another."""
    found: set[int] = set()
    furthest, reach = 0, 0
    for (low, end), at in sorted((_span(view), at) for at, view in enumerate(views)):
        if low < reach:
            found |= {at, furthest}
        if end > reach:
            furthest, reach = at, end
    return found


def _share_elements(a: View, b: View) -> bool:
    import numpy as np

    def outline(view: View) -> Any:
        """NumPy only compares addresses, so they may be a GPU's."""
        size = ITEM_BYTES[view.spec.dtype]
        interface = {"shape": view.spec.shape, "typestr": f"|V{size}", "data": (view.address, True)}
        interface |= {"strides": view.library.byte_strides(view.array)}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    return bool(np.shares_memory(outline(a), outline(b)))


def require_apart(outputs: Sequence[View | None]) -> None:
    """Refuse outputs of which one would overwrite another."""
    given = [(at, x) for at, x in enumerate(outputs) if x and 0 not in x.spec.shape]
    close = [given[at] for at in sorted(overlapping([view for _, view in given]))]
    for (first, a), (second, b) in combinations(close, 2):
        if overlap(a, b) and _share_elements(a, b):
            raise InvalidError(f"the arrays for outputs {first} and {second} share memory")
