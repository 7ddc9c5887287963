"""Tensors in a given layout."""

from collections.abc import Sequence

import torch
from torch import Tensor

import kb


def allocate(shape: Sequence[int], strides: Sequence[int], offset: int, like: Tensor) -> Tensor:
    elements = kb.TensorSpec("uint8", shape, strides, offset).storage_bytes
    return like.new_empty(elements).as_strided(shape, strides, offset).detach()


def copy_as(tensor: Tensor, strides: Sequence[int], offset: int, device: torch.device) -> Tensor:
    """Raises `InvalidError` if the layout cannot hold the tensor's values."""
    source, shape = tensor.detach(), tensor.shape
    axes = zip(shape, source.stride(), strides, strict=True)
    has_other_strides = any(size > 1 and has != needs for size, has, needs in axes)
    if has_other_strides and kb.TensorSpec("uint8", shape, strides).overlaps_itself:
        raise kb.InvalidError(
            f"it has the strides {list(source.stride())}, and was traced with {list(strides)}, "
            "in which elements share memory"
        )
    needed = kb.TensorSpec("uint8", shape, source.stride(), source.storage_offset()).storage_bytes
    if source.untyped_storage().nbytes() < needed * source.itemsize and not source._is_zerotensor():
        raise kb.InvalidError("its storage is too small for its sizes")
    copy = allocate(shape, strides, offset, source.new_empty(0, device=device))
    # PyTorch refuses to write an element twice.
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    # The driver has read pageable memory by the time that it returns.
    copy[once].copy_(source[once], non_blocking=device.type == "cuda" and not source.is_pinned())
    return copy
