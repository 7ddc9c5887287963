"""Traces an aten graph again, without higher-order or complex operators."""

from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map

from kb.torch import _flex
from kb.torch import _nodes as nodes
from kb.torch._complex import ComplexTensors, is_complex
from kb.torch._tracing import laid_out, untraced

_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "flex_attention": _flex.attention,
    "flex_attention_backward": _flex.attention_gradient,
}
#: What `nested_compile_region` becomes.
_REGION = "invoke_subgraph"


def _higher_order_name(target: object) -> str | None:
    return target.name() if isinstance(target, torch._ops.HigherOrderOperator) else None


def _is_complex_call(node: fx.Node) -> bool:
    tensors = (x for each in (node, *node.all_input_nodes) for x in nodes.tensors_of(each))
    return nodes.is_operator(node) and any(map(is_complex, tensors))


def needs_expansion(graph: fx.Graph) -> bool:
    return any(
        _higher_order_name(node.target) in (*_DEFINITIONS, _REGION)
        or any(map(is_complex, nodes.tensors_of(node)))
        for node in graph.nodes
    )


class _Expander(fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: fx.GraphModule, complex_tensors: ComplexTensors) -> None:
        super().__init__(module)
        self._complex = complex_tensors

    def run_node(self, node: fx.Node) -> Any:
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        name = _higher_order_name(node.target)
        if name == _REGION:
            return _Expander(args[0], self._complex).run(*args[2:])
        if name in _DEFINITIONS:
            fakes = untraced(node.target, args, kwargs)
            return tree_map(laid_out, fakes, _DEFINITIONS[name](*args, **kwargs))
        if _is_complex_call(node):
            return self._complex.call(node.target, args, kwargs)
        return super().run_node(node)


def expanded(module: fx.GraphModule, args: Sequence[Any]) -> fx.GraphModule:
    """Return the graph for arguments of these sizes."""
    return _traced(module, args, "fake")


def expanded_for_all_sizes(module: fx.GraphModule) -> fx.GraphModule | None:
    """Return the graph with its symbolic sizes, if it has any and needs no further guard."""
    arguments = module.graph.find_nodes(op="placeholder")
    fakes = list(map(nodes.example, arguments))
    # Only a real gradient shows whether it is conjugated lazily.
    if any(x.name.startswith("tangents") and is_complex(nodes.example(x)) for x in arguments):
        return None
    mode = detect_fake_mode(fakes)
    if not any(map(nodes.is_symbolic, fakes)) or not mode:
        return None
    try:
        # PyTorch would log the guard that it cannot add.
        with (
            mode.shape_env.error_on_new_guards(),
            mock.patch.object(mode.shape_env.log, "disabled", True),
        ):
            return _traced(module, fakes, "symbolic")
    except Exception:
        # Tracing at fixed sizes raises what is wrong with the graph itself.
        return None


def _traced(module: fx.GraphModule, args: Sequence[Any], mode: str) -> fx.GraphModule:
    # Tracing would take one tensor that is passed twice for one argument.
    distinct = [x.detach() if isinstance(x, Tensor) else x for x in args]

    def run(*given: Any) -> Any:
        complex_tensors = ComplexTensors()
        # PyTorch makes these views, and between two of kb's operators it would split the program.
        for z in filter(is_complex, given):
            complex_tensors.stored(z)
        return _Expander(module, complex_tensors).run(*given, enable_io_processing=False)

    with torch._C._DisableAutocast():
        result = make_fx(run, tracing_mode=mode, _allow_non_fake_inputs=True)(*distinct)
    if needs_expansion(module.graph):
        result.graph.eliminate_dead_code()
    return result
