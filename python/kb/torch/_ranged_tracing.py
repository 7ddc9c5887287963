"""Traces a decomposition once for all the sizes that a call can have."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.fx.node import map_aggregate

import kb
from kb.sizes import Size, SizeRange, bound
from kb.torch import _nodes as nodes
from kb.torch._decompositions import traced
from kb.torch._instance import Instance, evaluate
from kb.torch._template import Template


def at_highest(node: fx.Node) -> fx.Node:
    """Return the same call in a graph of its own, with each size at its highest."""
    graph = fx.Graph()

    def fixed(item: Any) -> Any:
        if not isinstance(item, fx.Node):
            return bound(item)
        argument = graph.placeholder("x")
        argument.meta["val"] = map_aggregate(nodes.example(item), plain)
        return argument

    def plain(x: Any) -> Any:
        return getattr(x, "highest", x)

    call = graph.call_function(node.target, *map_aggregate((node.args, node.kwargs), fixed))
    call.meta["val"] = map_aggregate(nodes.example(node), plain)
    return call


def _steps(shape_env: ShapeEnv, values: SizeRange) -> torch.SymInt:
    """Return a symbol for the size divided by its multiple."""
    low, high = values.low // values.multiple, values.high // values.multiple
    # PyTorch takes a plain symbol to be at least 2.
    create = shape_env.create_symbol if low > 1 else shape_env.create_unspecified_symbol
    symbol = create(high, ConstantSource(values.name), DimDynamic.DYNAMIC)
    shape_env.constrain_symbol_range(symbol, low, high)
    return shape_env.create_symintnode(symbol, hint=high)


def decompose_ranged(node: fx.Node, function: Callable[..., Any]) -> fx.GraphModule:
    """As `decompose`. It raises `SizeNeededError` if the function's path depends on a size."""
    shape_env, ranges = ShapeEnv(), nodes.ranges_of(node)
    steps = [_steps(shape_env, values) for values in ranges]
    given = {s.node.expr: Size.of(x) // x.multiple for s, x in zip(steps, ranges, strict=True)}

    def symbolic(item: Any, symbols: Any = steps) -> Any:
        names = (x.name for x in ranges)
        return (
            item.at_steps(dict(zip(names, symbols, strict=False))) if type(item) is Size else item
        )

    def run(*inputs: Any) -> Any:
        tensors = iter(inputs[len(steps) :])
        args, kwargs = map_aggregate(
            (node.args, node.kwargs),
            lambda x: next(tensors) if isinstance(x, fx.Node) else symbolic(x, inputs),
        )
        return function(*args, **kwargs)

    def fake(x: Tensor) -> Tensor:
        shape, strides = map_aggregate((tuple(x.shape), x.stride()), symbolic)
        return torch.empty_strided(shape, strides, dtype=x.dtype, device=x.device)

    operands: list[fx.Node] = []
    fx.map_arg((node.args, node.kwargs), operands.append)
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=shape_env):
        fakes = [fake(nodes.example(operand)) for operand in operands]
        module = traced(run, [*steps, *fakes], "symbolic")
    template = Template.of(module)
    if template is None or not all(evaluate(guard.expr, given) for guard in shape_env.guards):
        raise kb.UnsupportedError("its decomposition serves only some sizes")
    module = Instance(template, given).module
    for number in module.graph.find_nodes(op="placeholder")[: len(steps)]:
        if number.users:
            raise kb.UnsupportedError("its decomposition computes with a size in Python")
        module.graph.erase_node(number)
    return module
