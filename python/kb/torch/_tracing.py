"""What the functions that kb traces into aten graphs share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from kb.torch._nodes import aten


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def untraced(op: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return the fakes of a call's results, and leave it out of the graph."""
    with disable_proxy_modes_tracing():
        return op(*args, **kwargs)


def laid_out(like: Any, value: Any) -> Any:
    """The views that follow an operator count on the strides of its fake rule."""
    if not isinstance(like, Tensor):
        return value
    place = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)
    return aten.copy(place, value)
