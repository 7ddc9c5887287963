"""What a benchmark's implementations are called with."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kb._arrays import library_name
from kb.bench import arrays


@dataclass(frozen=True, eq=False)
class Input:
    """The arguments of one call. A benchmark hands out only copies of their arrays."""

    args: tuple[Any, ...]
    #: By default, the arguments' types and shapes.
    name: str = ""
    #: What any implementation must move and multiply.
    bytes: float | None = None
    flops: float | None = None
    #: Of a case file's case or a trace's row.
    op: str = ""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    calls: int = 1


@dataclass(frozen=True, eq=False)
class Case(Input):
    """An input that kb-run has read."""

    #: The text of its graph.
    graph: str = ""
    tf32: bool = False
    #: The flops at the peak rate, if kb-run has measured that already.
    arithmetic_us: float | None = None
    #: The status and the message of a case that cannot run.
    refusal: tuple[str, str] | None = None


def _describe(value: Any) -> str:
    if not library_name(value):
        # The default text of an object has its address, which differs from run to run.
        return re.sub(" at 0x[0-9a-f]+", "", repr(value))[:24]
    dtype = re.sub("(?<=f)loat|(?<=i)nt|(?<=u)int", "", arrays.dtype_text(value))
    return f"{dtype}[{','.join(map(str, value.shape))}]"


def _as_input(item: object, name: str = "") -> Input:
    given = item if isinstance(item, Input) else Input((item,))
    if isinstance(item, tuple | list):
        given = Input(tuple(item))
    name = name or given.name or " ".join(map(_describe, arrays.leaves(given.args)[:8]))
    return replace(given, args=tuple(given.args), name=name or "()")


def named(items: Iterable[object] | Mapping[Any, object]) -> Iterator[Input]:
    """Yield each item as an `Input` with a name that no other has."""
    pairs = items.items() if isinstance(items, Mapping) else (("", item) for item in items)
    taken: set[str] = set()
    for key, item in pairs:
        given = _as_input(item, str(key))
        name, copy = given.name, 1
        while name in taken:
            copy += 1
            name = f"{given.name} #{copy}"
        taken.add(name)
        yield replace(given, name=name)
