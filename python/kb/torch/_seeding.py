"""Rewrites a graph's random calls as pure functions of a seed, which each run draws at its start.

Before:  y, mask = aten.native_dropout(x, p)
         dx = aten.native_dropout_backward(dy, mask)
After:   seed = kb.draw_seed()
         y, _ = kb.native_dropout(seed, 0, x, p)
         _, mask = kb.native_dropout(seed, 0, dy, p)
         dx = aten.native_dropout_backward(dy, mask)

A forward and a backward pass are rewritten as one graph, before PyTorch chooses what to save. So
whatever the backward pass computes again has the forward pass's seed.
"""

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch import Tensor, fx
from torch._functorch import config
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.node import map_aggregate
from torch.utils.checkpoint import CheckpointPolicy

import kb
from kb.torch import _nodes as nodes
from kb.torch._call import Call
from kb.torch._losses import save_logits
from kb.torch._lowering import Translator
from kb.torch._nodes import aten
from kb.torch._partition import uses_gpu
from kb.torch._random import ATTENTIONS, has_seeded_form
from kb.torch._seed_operators import DRAW_SEED, draw_seed, seeded_form
from kb.torch._settings import Switches


def seeded(module: fx.GraphModule) -> fx.GraphModule:
    """Rewrite, in place, the random calls that no other graph computes again."""
    _seed(module, lambda _: True)
    return module


def partition_seeded(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """Rewrite the forward pass's random calls, and cut the graph into its two passes."""
    save_logits(joint)
    has_seed = _seed(joint, _is_forward)
    for node in joint.graph.nodes:
        if nodes.is_operator(node) and node.target._opname.removesuffix("_backward") in ATTENTIONS:
            _forget_generator_state(node)
    if not has_seed:
        return min_cut_rematerialization_partition(joint, *args, **kwargs)
    # With a budget of exactly 0, PyTorch would not even save the seed.
    with config.patch(activation_memory_budget=max(config.activation_memory_budget, 1e-9)):
        passes = min_cut_rematerialization_partition(joint, *args, **kwargs)
    if all(x.graph.find_nodes(op="call_function", target=DRAW_SEED) for x in passes):
        raise kb.UnsupportedError(
            "the backward pass would draw other random numbers than the forward pass: "
            "give it a memory budget above 0"
        )
    return passes


def _is_forward(node: fx.Node) -> bool:
    return node.meta.get("partitioner_tag") in ("is_forward", "must_be_in_forward")


def _seed(module: fx.GraphModule, applies: Callable[[fx.Node], bool]) -> bool:
    """Return whether anything was rewritten."""
    graph, translator = module.graph, Translator(Switches())
    kind = "cuda" if uses_gpu(graph) else "cpu"
    by_device: dict[torch.device, list[fx.Node]] = defaultdict(list)
    for node in graph.nodes:
        if _is_random(node) and applies(node):
            device = nodes.tensors_of(node)[0].device
            sharers = _sharers_of_seed(node)
            if device.type == kind and sharers and all(_is_taken(x, translator) for x in sharers):
                by_device[device].append(node)
    for device, calls in by_device.items():
        seed = _add_draw(calls[0], device)
        for stream, node in enumerate(calls):
            for sharer in _sharers_of_seed(node):
                _give_seed(sharer, seed, stream if len(calls) > 1 else None)
            if nodes.name_of(node) == "kb.native_dropout":
                _recompute_mask(node)
    if by_device:
        module.recompile()
    return bool(by_device)


def _arguments(node: fx.Node) -> dict[str, Any]:
    return Call.bind(node.target, node.args, node.kwargs)


def _is_random(node: fx.Node) -> bool:
    """Whether it draws from the default generator, and kb has a rule for its operator."""
    if not has_seeded_form(nodes.name_of(node)) or nodes.mutates(node):
        return False
    args = _arguments(node)
    return (
        args.get("generator") is None and not args.get("pin_memory") and args.get("dropout_p") != 0
    )


def _sharers_of_seed(node: fx.Node) -> list[fx.Node]:
    """Return the call, and for an attention also the gradients that must drop the same weights.

    It is empty if such a gradient may be elsewhere, and would look for PyTorch's own seed.
    """
    if node.target._opname not in ATTENTIONS:
        return [node]
    places = range(1, len(nodes.example(node)))
    readers = {reader for place in places for reader in _readers(node, place)}
    is_complete = all(nodes.name_of(x) == f"{nodes.name_of(node)}_backward" for x in readers)
    return [node, *readers] if is_complete else []


def _as_traced(value: Any) -> Any:
    """Return a number or a tensor without memory, with the sizes of the call that is traced."""
    if isinstance(value, Tensor) and value.layout == torch.strided:
        return torch.empty(list(map(_as_traced, value.shape)), dtype=value.dtype, device="meta")
    if isinstance(value, Tensor) or not nodes.is_symbolic(value):
        return value
    if value.node.hint is None:
        raise kb.UnsupportedError("it depends on data")
    return value.node.hint


def _is_taken(node: fx.Node, translator: Translator) -> bool:
    """Whether kb takes the seeded form of the call. PyTorch cannot run that in its place."""
    graph = fx.Graph()

    def stand_in(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        argument = graph.placeholder("x")
        argument.meta["val"] = value
        return argument

    try:
        seed = stand_in(draw_seed(torch.device("meta")))
        args, kwargs = fx.map_arg(
            (node.args, node.kwargs), lambda x: stand_in(_as_traced(nodes.example(x)))
        )
        trial = graph.call_function(seeded_form(node.target), (seed, None, *args), kwargs)
        trial.meta["val"] = map_aggregate(nodes.example(node), _as_traced)
    except kb.UnsupportedError:
        return False
    items = [x for x in node.users if nodes.is_item(x) and x.users]
    graph.output([graph.call_function(operator.getitem, (trial, x.args[1])) for x in items])
    return translator.refusal(trial) is None


def _fake_mode_of(node: fx.Node) -> FakeTensorMode:
    return nodes.tensors_of(node)[0].fake_mode


def _add_draw(first: fx.Node, device: torch.device) -> fx.Node:
    """It comes before all other calls, so that it cuts no program in two."""
    graph = first.graph
    with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
        draw = graph.call_function(DRAW_SEED, (device,))
    with _fake_mode_of(first):
        draw.meta.update(val=draw_seed(device), recompute=CheckpointPolicy.MUST_SAVE)
    return draw


def _give_seed(node: fx.Node, seed: fx.Node, stream: int | None) -> None:
    node.target, node.args = seeded_form(node.target), (seed, stream, *node.args)


def _readers(node: fx.Node, place: int) -> list[fx.Node]:
    """Return what reads one of the node's results, behind the aliases that autograd saves."""
    pending = [x for x in node.users if nodes.is_item(x) and x.args[1] == place]
    readers: list[fx.Node] = []
    while pending:
        for user in pending.pop().users:
            is_alias = user.target in (aten.alias.default, aten.detach.default)
            (pending if is_alias else readers).append(user)
    return readers


def _recompute_mask(dropout: fx.Node) -> None:
    """A mask that is made from the gradient cannot be saved by the forward pass."""
    graph, args, mask = dropout.graph, _arguments(dropout), nodes.example(dropout)[1]
    for reader in _readers(dropout, 1):
        if reader.target is not aten.native_dropout_backward.default:
            continue
        gradient = reader.args[0]
        if not statically_known_true(sym_eq(nodes.example(gradient).shape, mask.shape)):
            continue
        with graph.inserting_before(reader):
            again = graph.call_function(
                dropout.target, (args["seed"], args["stream"], gradient, args["p"], args["train"])
            )
            with _fake_mode_of(reader):
                like = nodes.example(gradient)
                results = torch.empty_like(like), torch.empty_like(like, dtype=torch.bool)
            again.meta.update(reader.meta, val=results)
            item = graph.call_function(operator.getitem, (again, 1))
            item.meta.update(reader.meta, val=results[1])
        reader.update_arg(1, item)


def _forget_generator_state(attention: fx.Node) -> None:
    """Give a gradient that never reads PyTorch's state a stand-in, so that no launch saves it."""
    args = _arguments(attention)
    if args["dropout_p"] != 0 and "seed" not in args:
        return
    for state in filter(None, (args.get("philox_seed"), args.get("philox_offset"))):
        like, device = nodes.example(state), nodes.example(args["query"]).device
        call = (list(like.shape),), {"dtype": like.dtype, "device": device}
        with attention.graph.inserting_before(attention), _fake_mode_of(args["query"]):
            empty = attention.graph.call_function(aten.empty.memory_format, *call)
            empty.meta["val"] = aten.empty.memory_format(*call[0], **call[1])
        attention.replace_input_with(state, empty)
