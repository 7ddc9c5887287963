"""An implementation, and what it becomes for one input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kb.bench.arrays import Library
from kb.bench.inputs import Input

Args = tuple[Any, ...]
Call = Callable[[], Any]


class Skip(Exception):
    """An implementation raises this, with the reason, for an input that it does not take."""


@dataclass
class Contender:
    #: From one copy of the arguments to the call that is timed. It may allocate.
    bind: Callable[[Args], Call]
    #: From what a call returned to its results, once the device has finished.
    read: Callable[[Any], Any] = lambda result: result
    #: The places of the arguments that a call may change.
    overwrites: Sequence[int] = ()
    #: False for a yardstick, which computes something else than the baseline.
    is_checked: bool = True
    #: If it cannot be timed, the reason.
    untimed: str = ""
    #: Fields of its row.
    details: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(function: Callable[..., Any], **fields: Any) -> "Contender":
        return Contender(lambda args: partial(function, *args), **fields)


@dataclass(frozen=True)
class Implementation:
    name: str
    #: It gets an input of its own, whose arrays are of `library`.
    prepare: Callable[[Input], Contender]
    #: `None` is the library of the input as given.
    library: Library | None = None
    #: Whether arrays move to the GPU, if there is one, wherever they were given.
    prefers_gpu: bool = False
