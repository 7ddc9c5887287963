"""Traces an aten graph again at fixed sizes, with plain operators in place of higher-order ones."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, make_fx
from torch.utils._pytree import tree_map

from kb.torch import _flex
from kb.torch._nodes import aten

_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "flex_attention": _flex.attention,
    "flex_attention_backward": _flex.attention_gradient,
}
#: What `nested_compile_region` becomes.
_REGION = "invoke_subgraph"


def _higher_order_name(target: object) -> str | None:
    return target.name() if isinstance(target, torch._ops.HigherOrderOperator) else None


def needs_expansion(graph: fx.Graph) -> bool:
    return any(_higher_order_name(node.target) in (*_DEFINITIONS, _REGION) for node in graph.nodes)


def _laid_out(like: Any, value: Any) -> Any:
    """The views that follow an operator count on the strides of its fake rule."""
    if not isinstance(like, Tensor):
        return value
    place = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)
    return aten.copy(place, value)


class _Expander(fx.Interpreter):  # type: ignore[misc]
    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = _higher_order_name(target)
        if name == _REGION:
            return _Expander(args[0]).run(*args[2:])
        if name not in _DEFINITIONS:
            return target(*args, **kwargs)
        with disable_proxy_modes_tracing():
            fakes = target(*args, **kwargs)
        return tree_map(_laid_out, fakes, _DEFINITIONS[name](*args, **kwargs))


def expanded(module: fx.GraphModule, args: Sequence[Any]) -> fx.GraphModule:
    """Return the graph for arguments of these sizes."""
    # Tracing would take one tensor that is passed twice for one argument.
    distinct = [x.detach() if isinstance(x, Tensor) else x for x in args]

    def run(*given: Any) -> Any:
        return _Expander(module).run(*given, enable_io_processing=False)

    with torch._C._DisableAutocast():
        result = make_fx(run, tracing_mode="fake", _allow_non_fake_inputs=True)(*distinct)
    if needs_expansion(module.graph):
        result.graph.eliminate_dead_code()
    return result
