"""Keeps the operators behind `F.interpolate` whole while PyTorch traces.

It would take them apart before any backend is asked. Its `a + (b - a) * w` makes NaN of an infinite
pixel, and the gradient of its gathers needs atomic additions.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

from torch import Tensor
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format

from kb.torch._nodes import aten

_KINDS = "nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "trilinear3d", "bicubic2d"
_EARLY_KEYS = DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd


def _by_size(
    op: Callable[..., Tensor], x: Tensor, size: Sequence[int] | None, *rest: Any
) -> Tensor:
    """What the overload `vec` does in eager mode, for sizes that may be symbolic."""
    *align_corners, scales = rest
    size = upsample_compute_output_size(x.shape, size, scales)
    return op(x, size, *align_corners, *(scales or ()))


def _empty_gradient(gradient: Tensor, _: Any, size: Sequence[int], *rest: Any) -> Tensor:
    """PyTorch's own rule for the result takes no symbolic sizes."""
    return gradient.new_empty(size).to(memory_format=suggest_memory_format(gradient))


@contextmanager
def whole_upsampling() -> Iterator[None]:
    """Only tracing consults the kernels that this replaces."""
    with ExitStack() as stack:
        for kind in _KINDS:
            packet = getattr(aten, f"upsample_{kind}")
            backward = getattr(aten, f"upsample_{kind}_backward").default
            for op in (packet.default, packet.vec, backward):
                stack.callback(op._dispatch_cache.clear)
                stack.enter_context(mock.patch.dict(op.py_kernels))
                op._dispatch_cache.clear()
            for key in _EARLY_KEYS:
                packet.default.py_kernels.pop(key, None)
                packet.vec.py_kernels[key] = partial(_by_size, packet.default)
            backward.py_kernels.setdefault(DispatchKey.Meta, _empty_gradient)
        yield
