"""A model's forward pass as one kb graph, without compiling or running it."""

from typing import Any
from unittest import mock

import torch
from functorch.compile import aot_function
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves

import kb
from kb.torch import _nodes as nodes
from kb.torch._expansion import expanded, needs_expansion
from kb.torch._plan import Plan
from kb.torch._positions import WHILE_TRACING
from kb.torch._report import fall_back
from kb.torch._settings import Settings, switch_reader
from kb.torch._upsampling import whole_upsampling


class _Traced(Exception):
    """Carries the aten graph out of AOT autograd, which would go on to run it."""


def _trace(model: nn.Module, state: dict[str, Tensor], inputs: list[Tensor]) -> fx.GraphModule:
    def forward(*tensors: Tensor) -> list[Tensor]:
        named = dict(zip(state, tensors[len(inputs) :], strict=True))
        results = torch.func.functional_call(model, named, tensors[: len(inputs)])
        # A view would be left to the caller.
        return [x.clone() for x in tree_leaves(results) if isinstance(x, Tensor)]

    def stop(module: fx.GraphModule, _: object) -> Any:
        raise _Traced(module)

    function = aot_function(
        forward, stop, decompositions=WHILE_TRACING, keep_inference_input_mutations=True
    )
    try:
        # Libraries ask `torch.compiler.is_compiling` before they branch on a tensor's values.
        with (
            mock.patch.object(torch.compiler, "_is_compiling_flag", True),
            torch.compiler.set_stance("force_eager"),
            whole_upsampling(),
        ):
            function(*inputs, *state.values())
    except _Traced as traced:
        return traced.args[0]
    raise kb.InternalError("AOT autograd gave no graph")


def export(model: nn.Module, *inputs: Tensor, freeze: bool = False) -> kb.Graph:
    """Return the graph that the backend would compile for these inputs under `torch.no_grad`.

    Its arguments are `input_0` and so on, and then the parameters and buffers under their names,
    as far as they are used. Its results are the model's, and then the changed arguments.
    It follows PyTorch's switches as on a GPU, wherever the tensors are.
    """
    if not isinstance(model, nn.Module):
        raise kb.InvalidError(f"the model is a {type(model).__name__}, must be a torch.nn.Module")
    for place, x in enumerate(inputs):
        if not isinstance(x, Tensor):
            raise kb.InvalidError(f"input {place} is a {type(x).__name__}, must be a tensor")
    # What `torch.compile` returned would put this name before each parameter's.
    model = getattr(model, "_orig_mod", model)
    state = dict([*model.named_parameters(), *model.named_buffers()])
    tensors = [*inputs, *state.values()]
    names = [*(f"input_{place}" for place in range(len(inputs))), *state]
    with torch.no_grad():
        module = _trace(model, state, [x.detach() for x in inputs])
        arguments = list(module.graph.find_nodes(op="placeholder"))
        if len(arguments) != len(tensors):
            raise kb.UnsupportedError("the model changes a tensor that shares memory with another")
        if needs_expansion(module.graph):
            module = expanded(module, tensors)
            arguments = list(module.graph.find_nodes(op="placeholder"))
        changed = {node.args[0] for node in module.graph.nodes if nodes.mutates(node)}
        weights = [i for i in range(len(inputs), len(tensors)) if arguments[i] not in changed]
        plan = Plan(module, Settings(), switch_reader(True)(), weights if freeze else ())
        for node, reason in plan.refusals.items():
            fall_back(nodes.name_of(node), reason, place="", strict=True)
        given = dict(zip(arguments, tensors, strict=True))
        if len(plan.regions) != 1 or not given.keys() >= set(plan.regions[0].inputs):
            raise kb.UnsupportedError(
                "the model must compute on one device, and from no tensors but its inputs, "
                "parameters and buffers"
            )
        (region,) = plan.regions
        samples = [given[node] for node in region.inputs]
        return region.graph(dict(zip(arguments, names, strict=True)), samples)
