"""Rewrites a call that kb lacks as a graph of simpler ones, by tracing a Python function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decomposition_table
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import kb
from kb.torch._nodes import aten, example


def _widened(gates: Tensor, bias: Tensor | None) -> Tensor:
    wide = gates.to(torch.promote_types(gates.dtype, torch.float32))
    return wide if bias is None else wide + bias


def _lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> list[Tensor]:
    """What `nn.LSTMCell` calls on a GPU. The last result is for the backward pass."""
    sums = (_widened(input_gates, input_bias) + _widened(hidden_gates, hidden_bias)).chunk(4, 1)
    gates = [sums[0].sigmoid(), sums[1].sigmoid(), sums[2].tanh(), sums[3].sigmoid()]
    state = gates[1] * cell + gates[0] * gates[2]
    return [x.to(cell.dtype) for x in (gates[3] * state.tanh(), state, torch.cat(gates, 1))]


def _lstm_cell_gradient(
    of_hidden: Tensor | None,
    of_state: Tensor | None,
    cell: Tensor,
    state: Tensor,
    gates: Tensor,
    has_bias: bool,
) -> list[Tensor | None]:
    admit, keep, news, emit = _widened(gates, None).chunk(4, 1)
    squashed = _widened(state, None).tanh()
    outer = torch.zeros_like(squashed) if of_hidden is None else of_hidden
    inner = _widened(outer * emit * (1 - squashed * squashed), of_state)
    parts = [
        inner * news * admit * (1 - admit),
        inner * cell * keep * (1 - keep),
        inner * admit * (1 - news * news),
        outer * squashed * emit * (1 - emit),
    ]
    of_gates = torch.cat(parts, 1).to(cell.dtype)
    return [of_gates, (inner * keep).to(cell.dtype), of_gates.sum(0) if has_bias else None]


def _for_each(name: str, *args: Any, **kwargs: Any) -> list[Tensor]:
    """Optimisers apply one operator to lists of tensors."""

    def apply(*items: Any) -> Tensor:
        if name in ("addcmul", "addcdiv") and len(items) > 3:
            return getattr(torch, name)(*items[:3], value=items[3])
        if name in ("maximum", "minimum"):
            return (torch.clamp_min if name == "maximum" else torch.clamp_max)(*items)
        function = torch.linalg.vector_norm if name == "norm" else getattr(aten, name)
        return function(*items, **kwargs)

    count = max(len(x) for x in args if isinstance(x, list))
    return [apply(*(x[i] if isinstance(x, list) else x for x in args)) for i in range(count)]


_OWN: dict[Any, Callable[..., Any]] = {
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: _lstm_cell_gradient,
}


def find_decomposition(op: Any) -> Callable[..., Any] | None:
    if op.namespace == "aten" and op._opname.startswith("_foreach_"):
        return partial(_for_each, op._opname.removeprefix("_foreach_"))
    return _OWN.get(op) or decomposition_table.get(op)


def decompose(node: fx.Node, function: Callable[..., Any]) -> fx.GraphModule:
    """The graph takes the tensors among the node's arguments, in order and with repeats."""
    operands: list[fx.Node] = []
    fx.map_arg((node.args, node.kwargs), operands.append)

    def run(*tensors: Tensor) -> list[Any]:
        rest = iter(tensors)
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda _: next(rest))
        results = function(*args, **kwargs)
        if results is NotImplemented:
            raise NotImplementedError("it does not apply to these arguments")
        return list(results) if isinstance(results, list | tuple) else [results]

    with FakeTensorMode(allow_non_fake_inputs=True):
        fakes = [
            torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
            for x in map(example, operands)
        ]
    try:
        module = make_fx(run, tracing_mode="fake", _allow_non_fake_inputs=True)(*fakes)
    except Exception as error:
        # PyTorch's decompositions refuse calls with every kind of exception.
        raise kb.UnsupportedError(f"its decomposition fails: {error}") from error
    module.graph.eliminate_dead_code()
    return module
