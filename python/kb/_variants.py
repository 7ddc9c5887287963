"""Keeps what was compiled for the calls of one function, within a count and a number of bytes."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from kb._ranges import Cover, Ranges, Variable
from kb.sizes import SMALL_SIZES, Dim
from kb.spec import ITEM_BYTES, TensorSpec, row_major_strides

_Item = TypeVar("_Item")

#: What the programs of one function may keep, where the size of the device's memory is unknown.
MAX_KEPT_BYTES = 4 << 30
_MAX_HISTORIES = 1024


class Variants(Generic[_Item]):
    """A call has a kind, which must be equal, and values, which a `Cover` must hold."""

    def __init__(self) -> None:
        #: By the kind and the values, or the kind and a cover. The least recently used is first.
        self.items: dict[tuple[Hashable, Hashable], _Item] = {}
        self._covers: dict[Hashable, list[Cover]] = {}

    def find(self, kind: Hashable, values: tuple[Any, ...]) -> tuple[_Item, Sequence[int]] | None:
        """Return what serves the call, and the sizes of its cover."""
        key: tuple[Hashable, Hashable] = kind, values
        sizes: Sequence[int] | None = ()
        if (item := self.items.pop(key, None)) is None:
            for cover in self._covers.get(kind, ()):
                if (sizes := cover.sizes_in(values)) is not None:
                    break
            else:
                return None
            item = self.items.pop(key := (kind, cover))
        self.items[key] = item
        return item, sizes or ()

    def add(self, kind: Hashable, cover: Cover, item: _Item) -> None:
        self.items[kind, cover.given if cover.is_exact else cover] = item
        if not cover.is_exact:
            self._covers.setdefault(kind, []).append(cover)

    def trim(self, counts: range, most_bytes: float, bytes_of: Callable[[_Item], int]) -> bool:
        """Drop the oldest, down to the lowest of `counts` for bytes. Return whether any went."""
        count, total = len(self.items), sum(map(bytes_of, self.items.values()))
        while len(self.items) > counts[-1] or (len(self.items) > counts[0] and total > most_bytes):
            kind, cover = key = next(iter(self.items))
            total -= bytes_of(self.items.pop(key))
            if isinstance(cover, Cover):
                self._covers[kind].remove(cover)
                if not self._covers[kind]:
                    del self._covers[kind]
        return len(self.items) < count


def dims_of(tensors: Iterable[Any]) -> tuple[Any, ...]:
    """Return the values of a call on tensors: all their axes in a row."""
    return tuple(size for x in tensors for size in x.shape)


def shapes_from(dims: Iterable[Any], like: Iterable[TensorSpec]) -> list[tuple[Any, ...]]:
    rest = iter(dims)
    return [tuple(islice(rest, len(spec.shape))) for spec in like]


class Form(NamedTuple):
    """All of a tensor's spec but its sizes."""

    dtype: str
    offset: int
    #: Its axes from the outermost in; or, if it has gaps or repeats, None and its strides.
    order: tuple[int, ...] | None
    strides: tuple[int, ...] = ()

    @staticmethod
    def of(spec: TensorSpec) -> "Form":
        axes = range(len(spec.shape))
        for order in (axes, sorted(axes, key=lambda axis: -spec.strides[axis])):
            form = Form(spec.dtype, spec.offset, tuple(order))
            pairs = zip(spec.shape, spec.strides, form.sized(spec.shape).strides, strict=True)
            if all(size == 1 or has == dense for size, has, dense in pairs):
                return form
        return Form(spec.dtype, spec.offset, None, spec.strides)

    def sized(self, shape: Sequence[Dim]) -> TensorSpec:
        strides = self.strides
        if self.order is not None:
            dense = row_major_strides([shape[axis] for axis in self.order])
            strides = tuple(dense[self.order.index(axis)] for axis in range(len(shape)))
        return TensorSpec(self.dtype, shape, strides, self.offset)


class AxisRanges:
    """For a function of tensors, any of whose axes may turn out to vary."""

    def __init__(
        self, is_due: Callable[[Collection[int]], bool], warn: Callable[[str], None] | None = None
    ) -> None:
        """The arguments are as for a `Variable`, and for `Ranges`."""
        self._is_due, self._warn = is_due, warn
        self._known: dict[Hashable, Ranges] = {}

    def of(self, kind: Hashable, names: Iterable[str], specs: Collection[TensorSpec]) -> Ranges:
        """Calls of one `kind` have tensors of the same types and ranks."""

        def bytes_at(dims: Sequence[int]) -> list[int]:
            pairs = zip(shapes_from(dims, specs), specs, strict=True)
            return [math.prod(shape) * ITEM_BYTES[spec.dtype] for shape, spec in pairs]

        # An axis of 0 or 1 is another use, such as a broadcast or a model's first step.
        use = kind, tuple(min(size, 2) for size in dims_of(specs))
        if use not in self._known:
            if len(self._known) >= _MAX_HISTORIES:
                del self._known[next(iter(self._known))]
            variables = [
                Variable(f"axis {axis} of {name!r}", self._is_due, low=SMALL_SIZES.low)
                for name, spec in zip(names, specs, strict=True)
                for axis in range(len(spec.shape))
            ]
            self._known[use] = Ranges(variables, bytes_at, self._warn)
        return self._known[use]
