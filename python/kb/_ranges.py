"""Chooses which values of a call's integers one compilation serves."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, TypeVar

from kb.errors import Error, SizeNeededError
from kb.sizes import SMALL_SIZES, Dim, Size, SizeRange, evaluator, range_around

_Built = TypeVar("_Built")

#: For an integer that is no size, such as a position. float32 holds each of them exactly.
_MOST = 1 << 24
#: Kernels move whole vectors along an axis that is known to be a multiple of this.
_ALIGNED = 8
#: No tensor may grow past these at the high end of the small sizes, or of the user's own bounds.
_SMALL_BYTES, _DECLARED_BYTES = 16 << 20, 1 << 30
#: Temporaries and results take the memory of the high end. Past this surplus, ranges are finer.
_MOST_IDLE_BYTES = 4 << 30
#: The compilations for single values after which the user is told.
PINNED_COMPILES = 4


class RecompileWarning(UserWarning):
    """A graph is compiled again for each value of a size."""


def warn_of_compiles(reason: str) -> None:
    message = f"kb compiles again for each new size: {reason}. Pad to a few sizes to avoid that"
    warnings.warn(message, RecompileWarning, stacklevel=2)


def at_once(_: Collection[int]) -> bool:
    return True


def has_changed(values: Collection[int]) -> bool:
    return len(values) > 1


def has_wandered(values: Collection[int]) -> bool:
    """Whether one range holds three. A model's few widths and a benchmark's doublings do not."""
    return max(Counter((x - 1).bit_length() for x in values).values()) >= 3


class Role(IntEnum):
    SHAPE = 0
    #: Kernels depend on it, but no shape does.
    NUMBER = 1
    #: What is compiled can take any value of it, though more slowly than a range.
    PASSED = 2


@dataclass(frozen=True)
class Variable:
    """One of a call's integers."""

    #: For messages, such as "axis 1 of input 'ids'".
    origin: str
    #: Says from its values so far whether it gets ranges.
    is_due: Callable[[Collection[int]], bool]
    role: Role = Role.SHAPE
    low: float = -math.inf
    high: float = math.inf
    #: Whether the user gave the bounds, and so expects one compilation for them.
    is_declared: bool = False


class Cover:
    """The calls that one compilation serves. A call is known by a tuple of values."""

    def __init__(self, given: Sequence[Any]) -> None:
        """For each value: the value itself, a `Size` that it must be, or None for any.

        Each size stands alone, or negated, in some place.
        """
        self.given = tuple(given)
        alone = {
            x.ranges[0]: place
            for place, x in enumerate(given)
            if isinstance(x, Size) and x.at({x.ranges[0].name: 0}) == 0
        }
        self.ranges, self._leaders = list(alone), list(alone.values())
        self._bound = [place for place, x in enumerate(given) if x is not None]
        #: Whether it serves one tuple alone.
        self.is_exact = not alone and len(self._bound) == len(given)
        if not self.is_exact:
            self._given_at = evaluator([given[place] for place in self._bound], self.ranges)

    def sizes_in(self, values: Sequence[int]) -> list[int] | None:
        """Return a size for each of `ranges`, or None if the call is not covered."""
        if self.is_exact:
            return [] if values == self.given else None
        sizes = [abs(values[place]) for place in self._leaders]
        is_covered = all(map(SizeRange.holds, self.ranges, sizes)) and self._given_at(*sizes) == [
            values[place] for place in self._bound
        ]
        return sizes if is_covered else None


@dataclass
class _History:
    """What is known of one variable."""

    place: int
    variable: Variable
    value: int
    values: frozenset[int]
    #: Equal for variables that have always moved in step, as the caches of a model's layers do.
    tie: int = 0
    #: What an operator has asked it to be a multiple of.
    multiple: int = 1
    #: Why each range that was tried does not serve.
    refused: dict[SizeRange, str] = field(default_factory=dict)


#: Variables that get one size. The first one is that size.
_Group = list[_History]


class Ranges:
    def __init__(
        self,
        variables: Sequence[Variable],
        bytes_at: Callable[[Sequence[int]], Sequence[int]],
        warn: Callable[[str], None] | None,
    ) -> None:
        """`bytes_at` gives those of each known tensor. `warn` is called once, with a reason."""
        self._bytes_at, self._warn, self._pinned_compiles = bytes_at, warn, 0
        self._histories = [_History(i, x, 0, frozenset()) for i, x in enumerate(variables)]

    def compile(
        self, values: Sequence[int], build: Callable[[Cover], _Built]
    ) -> tuple[Cover, _Built]:
        """Try ever narrower ranges. Whatever fails for them may work with fixed sizes.

        A call that fails with fixed sizes too leaves no trace.
        """
        histories = self._histories_with(values)
        groups = [x for x in _groups(histories) if x[0].variable.is_due(x[0].values)]
        while True:
            cover, leaders = self._cover(groups, values)
            try:
                built = build(cover)
                break
            except Error as error:
                if not leaders:
                    raise
                _refuse(leaders, error)
        self._histories = histories
        pinned = (x[0] for x in groups if isinstance(cover.given[x[0].place], int))
        if reasons := [reason for x in pinned for reason in x.refused.values()]:
            self._pinned_compiles += 1
            if self._warn and self._pinned_compiles == PINNED_COMPILES:
                self._warn(reasons[-1])
        return cover, built

    def _histories_with(self, values: Sequence[int]) -> list[_History]:
        ties: dict[tuple[int, int], int] = {}
        return [
            replace(
                old,
                value=value,
                values=old.values | {value},
                tie=ties.setdefault((old.tie, value - old.value if old.values else 0), len(ties)),
                refused=dict(old.refused),
            )
            for old, value in zip(self._histories, values, strict=True)
        ]

    def _cover(
        self, groups: Sequence[_Group], values: Sequence[int]
    ) -> tuple[Cover, dict[SizeRange, _History]]:
        given: list[Dim | None] = list(values)
        highest, leaders = list(values), dict[SizeRange, _History]()
        for group in groups:
            leader = group[0]
            untried = (x for x in self._candidates(group, highest) if x not in leader.refused)
            if chosen := next(untried, None):
                leaders[chosen := replace(chosen, name=f"n{len(leaders)}")] = leader
                size = -Size.of(chosen) if leader.value < 0 else Size.of(chosen)
                highest = _moved(highest, group, chosen.high)
            for x in group:
                if chosen:
                    given[x.place] = size + (x.value - leader.value)
                elif x.variable.role is Role.PASSED:
                    given[x.place] = None
        return Cover(given), leaders

    def _candidates(self, group: _Group, highest: Sequence[int]) -> Iterator[SizeRange]:
        """Give ranges for the magnitude of the group's first variable, the widest first."""
        leader = group[0]
        value, role, multiple = abs(leader.value), leader.variable.role, leader.multiple
        # A stored trace has the bounds of the process that made it.
        allowed = [x for x in group if x.variable.low <= x.value <= x.variable.high]
        low = max([-math.inf, *(x.variable.low - x.value for x in allowed)]) + leader.value
        high = min([math.inf, *(x.variable.high - x.value for x in allowed)]) + leader.value
        low, high = (-high, -low) if leader.value < 0 else (low, high)

        def growth(size: float) -> Iterator[tuple[int, int]]:
            grown = self._bytes_at(_moved(highest, group, int(min(size, high))))
            return zip(self._bytes_at(highest), grown, strict=True)

        def stays_below(most_bytes: int, size: float) -> bool:
            return all(after <= max(before, most_bytes) for before, after in growth(size))

        around = range_around(value, "")
        if sum(after - before for before, after in growth(around.high)) > _MOST_IDLE_BYTES:
            step = max(around.high // 16, 1)
            around = SizeRange("", (last := value + -value % step) - step + 1, last)
        ranges = [] if role is Role.PASSED else [around]
        if role is not Role.SHAPE:
            ranges.insert(0, SizeRange("", 0, _MOST))
        elif any(x.variable.is_declared for x in allowed) and stays_below(_DECLARED_BYTES, high):
            ranges.insert(0, SizeRange("", SMALL_SIZES.low, int(high)))
        elif value <= SMALL_SIZES.high and stays_below(_SMALL_BYTES, SMALL_SIZES.high):
            ranges.insert(0, SMALL_SIZES)
            # A size that varies is likely to double.
            if 2 * value > SMALL_SIZES.high and stays_below(_SMALL_BYTES, 2 * SMALL_SIZES.high):
                ranges.insert(0, replace(SMALL_SIZES, high=2 * SMALL_SIZES.high))
        elif value > SMALL_SIZES.high and math.gcd(*leader.values) % _ALIGNED == 0:
            multiple = math.lcm(multiple, _ALIGNED)
        for each in ranges:
            first, last = int(max(each.low, low)), int(min(each.high, high))
            rounded = SizeRange("", first + -first % multiple, last - last % multiple, multiple)
            if rounded.holds(value) and rounded.low < rounded.high:
                yield rounded


def _groups(histories: Sequence[_History]) -> list[_Group]:
    """One value shows no step, so variables that have had only one must be equal.

    The largest leads, since it is the first to outgrow a range.
    """
    groups = defaultdict(list)
    for x in histories:
        groups[x.tie, x.value if len(x.values) == 1 else None].append(x)
    return [sorted(group, key=lambda x: (x.variable.role, -x.value)) for group in groups.values()]


def _moved(values: Sequence[int], group: _Group, size: int) -> list[int]:
    """Return `values` with the group's shapes at this size."""
    steps = {x.place: size - group[0].value for x in group if x.variable.role is Role.SHAPE}
    return [value + steps.get(place, 0) for place, value in enumerate(values)]


def _refuse(leaders: dict[SizeRange, _History], error: Error) -> None:
    """Note the range that `error` names, or else all, so that the next cover is narrower."""
    name, multiple = SizeNeededError.read(error) or (None, 1)
    for each in [x for x in leaders if x.name == name] or leaders:
        leader, origin = leaders[each], leaders[each].variable.origin
        reason = str(error).replace(f"the size '{name}'", origin)
        reason = reason if origin in reason else f"{origin} cannot vary: {reason}"
        leader.refused[replace(each, name="")] = reason
        leader.multiple = math.lcm(leader.multiple, multiple)
