"""Tells the user what was compiled, and what was not."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import kb


class FallbackWarning(UserWarning):
    """Some work runs in PyTorch and not in kb."""


@dataclass(eq=False)
class Report:
    programs: list[kb.Program] = field(default_factory=list)
    #: Why each operator that stays in PyTorch does so.
    left: dict[str, str] = field(default_factory=dict)
    #: What kb took to translate, compile, tune and first launch, without PyTorch's tracing.
    seconds: float = 0.0


# Not a context variable, since PyTorch runs backward passes on threads of its own.
_open_reports: list[Report] = []
_warned: set[tuple[str, str]] = set()


@contextmanager
def observe() -> Iterator[Report]:
    """Collect what the backend compiles meanwhile, in any thread. It compiles in first calls."""
    report = Report()
    _open_reports.append(report)
    try:
        yield report
    finally:
        _open_reports.remove(report)


@contextmanager
def own_work() -> Iterator[list[kb.Program]]:
    """Count the time as kb's, and report the programs that are put in the list."""
    start, programs = time.perf_counter(), list[kb.Program]()
    yield programs
    for report in _open_reports:
        report.programs += programs
        report.seconds += time.perf_counter() - start


def fall_back(name: str, reason: str, *, place: str, strict: bool) -> None:
    """Warn once for each `place` in the user's code, however many shapes it is compiled for."""
    if strict:
        raise kb.UnsupportedError(f"kb cannot compile {name}, and 'strict' is set: {reason}")
    for report in _open_reports:
        report.left.setdefault(name, reason)
    if (name, place) not in _warned:
        warnings.warn(f"kb leaves {name} in PyTorch: {reason}", FallbackWarning, stacklevel=2)
        _warned.add((name, place))


def forget_warnings() -> None:
    _warned.clear()
