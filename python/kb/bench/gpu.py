"""The GPU as the benchmark sees it: through PyTorch, which is imported only if there is one."""

import contextlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any

from kb._install import require
from kb._native import count_gpus

#: PyTorch's name for the current GPU.
DEVICE = "cuda"


@cache
def is_usable() -> bool:
    if count_gpus() == 0 or find_spec("torch") is None:
        return False
    import torch

    return bool(torch.cuda.is_available())


def has_faulted() -> bool:
    """After a fault, every call of this process on the GPU fails."""
    try:
        synchronize()
    except RuntimeError:
        return True
    return False


def synchronize() -> None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def ordinal() -> int:
    import torch

    return int(torch.cuda.current_device())


def current_stream() -> int:
    import torch

    return int(torch.cuda.current_stream().cuda_stream)


def release_memory() -> None:
    import torch

    free_bytes, total_bytes = torch.cuda.mem_get_info()
    if free_bytes < total_bytes * 0.7:
        torch.cuda.empty_cache()


@contextlib.contextmanager
def cupy_following_torch() -> Iterator[None]:
    """CuPy then works on PyTorch's stream and in its memory, as PyTorch's capture needs."""
    import torch

    cupy = require("cupy")

    def allocate(size: int) -> Any:
        owner = torch.empty(max(size, 1), dtype=torch.uint8, device=DEVICE)
        memory = cupy.cuda.UnownedMemory(owner.data_ptr(), size, owner, ordinal())
        return cupy.cuda.MemoryPointer(memory, 0)

    with cupy.cuda.ExternalStream(current_stream()), cupy.cuda.using_allocator(allocate):
        yield
