"""Holds Python's cycle collector back while graphs are built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Tracing makes a million objects that stay, and each full collection would visit them all.

    The work inside must leave no tensor with memory in a cycle.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
