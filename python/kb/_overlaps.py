"""Which arrays share memory."""

from collections.abc import Sequence
from itertools import combinations
from types import SimpleNamespace
from typing import Any

from kb._arrays import View
from kb.errors import InvalidError
from kb.spec import ITEM_BYTES


def _end(view: View) -> int:
    return view.address + view.spec.storage_bytes - view.spec.offset * ITEM_BYTES[view.spec.dtype]


def overlap(a: View, b: View) -> bool:
    """Whether their ranges of addresses meet, as those of interleaved arrays do too."""
    return a.address < _end(b) and b.address < _end(a)


def overlapping(views: list[View]) -> set[int]:
    """Return the places of those that overlap another."""
    found: set[int] = set()
    furthest, reach = 0, 0
    for at in sorted(range(len(views)), key=lambda at: views[at].address):
        if views[at].address < reach:
            found |= {at, furthest}
        if (end := _end(views[at])) > reach:
            furthest, reach = at, end
    return found


def _share_elements(a: View, b: View) -> bool:
    import numpy as np

    def outline(view: View) -> Any:
        """NumPy only compares addresses, so they may be a GPU's."""
        size = ITEM_BYTES[view.spec.dtype]
        interface = {"shape": view.spec.shape, "typestr": f"|V{size}", "data": (view.address, True)}
        interface |= {"strides": tuple(size * stride for stride in view.spec.strides)}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    return bool(np.shares_memory(outline(a), outline(b)))


def require_apart(outputs: Sequence[View | None]) -> None:
    """Refuse outputs of which one would overwrite another."""
    given = [(at, x) for at, x in enumerate(outputs) if x and x.usable and 0 not in x.spec.shape]
    close = [given[at] for at in sorted(overlapping([view for _, view in given]))]
    for (first, a), (second, b) in combinations(close, 2):
        if overlap(a, b) and _share_elements(a, b):
            raise InvalidError(f"the arrays for outputs {first} and {second} share memory")
