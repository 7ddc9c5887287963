"""Shares a GPU's memory with PyTorch, whose allocator keeps for itself what it has freed."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from kb.errors import OutOfMemoryError

_Result = TypeVar("_Result")


def _torch_on_gpu() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


def release_idle_memory() -> None:
    """Give the driver what is idle in PyTorch's cache. A capture does not allow that."""
    if (torch := _torch_on_gpu()) and not torch.cuda.is_current_stream_capturing():
        torch.cuda.empty_cache()


@cache
def _error_of_both(torch: Any) -> type[Exception]:
    return type("OutOfMemoryError", (OutOfMemoryError, torch.OutOfMemoryError), {})


def retry_with_idle_memory(work: Callable[[], _Result], error: OutOfMemoryError) -> _Result:
    """Repeat `work`, which raised `error`. If it fails again, the error is PyTorch's too."""
    torch = _torch_on_gpu()
    if torch is None:
        raise error
    release_idle_memory()
    try:
        return work()
    except OutOfMemoryError as again:
        raise _error_of_both(torch)(str(again)) from None
