"""Takes some of a call's hundreds of arguments without a loop in Python."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

Picker = Callable[[Sequence[Any]], Sequence[Any]]


def picker(places: Sequence[int]) -> Picker:
    """Return the function that gives the items at `places`, as a tuple or a list."""
    first = places[0] if places else 0
    # This covers no place and one place, for which `itemgetter` would give no sequence.
    if list(places) == list(range(first, first + len(places))):
        return itemgetter(slice(first, first + len(places)))
    return itemgetter(*places)
