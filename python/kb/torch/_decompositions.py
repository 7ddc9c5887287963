"""Rewrites a call that kb lacks as a graph of simpler ones, by tracing a Python function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decomposition_table
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

import kb
from kb.torch import _bags, _bits, _resampling, _sequences
from kb.torch._attention import attention
from kb.torch._nodes import aten, example, is_symbolic, mutates, span, tensors_of

_MASK_OF_PADDING = 1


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


def _encoder_layer(x: Tensor, width: int, heads: int, *args: Any, **kwargs: Any) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls in inference."""
    into, out_of, (uses_gelu, normalizes_first, eps) = args[:2], args[2:4], args[4:7]
    norms, widen, narrow = (args[7:9], args[9:11]), args[11:13], args[13:15]
    given = dict(zip(("mask", "mask_type"), args[15:], strict=False)) | kwargs
    visible = None if given.get("mask") is None else given["mask"] == 0
    if visible is not None and given.get("mask_type") == _MASK_OF_PADDING:
        visible = visible[:, None, None, :]

    def attend(y: Tensor) -> Tensor:
        parts = functional.linear(y, *into).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        if is_symbolic(y):
            mixed = attention(*parts.unbind(), visible, order=(0, 2, 1, 3))
        else:
            mixed = functional.scaled_dot_product_attention(*parts.unbind(), visible)
        return functional.linear(mixed.transpose(1, 2).flatten(2), *out_of)

    def feed_forward(y: Tensor) -> Tensor:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *widen)), *narrow)

    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        if normalizes_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, eps)
    return x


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


def _diagonal_scatter(x: Tensor, source: Tensor, *args: int, **kwargs: int) -> Tensor:
    dense = x.clone(memory_format=torch.contiguous_format)
    view = dense.diagonal(*args, **kwargs)
    return dense.as_strided_scatter(source, view.shape, view.stride(), view.storage_offset())


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    if source.numel() == 0:
        raise NotImplementedError("'source' is empty")
    places = torch.where(mask, mask.flatten().cumsum(0).view(mask.shape) - 1, 0)
    return torch.where(mask, source.flatten()[places], x)


def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """PyTorch's decomposition would count a negative index from the end."""
    beyond = x.shape[dim] if x.dim() else 1
    return decomposition_table[aten.index_copy.default](
        x, dim, index.where(index >= 0, beyond), source
    )


def _weight_norm_gradient(
    of_weight: Tensor, direction: Tensor, length: Tensor, norm: Tensor, dim: int
) -> list[Tensor]:
    others = [axis for axis in range(direction.dim()) if axis != dim]
    unit, outer = _widened(direction, None) / norm, _widened(of_weight, None)
    of_length = (outer * unit).sum(others, keepdim=True) if others else outer * unit
    of_direction = (outer - unit * of_length) * (length / norm)
    return [of_direction.to(direction.dtype), of_length.to(length.dtype)]


def _spaced(op: Any, start: Any, end: Any, steps: int, *args: Any, **kwargs: Any) -> Any:
    """`linspace` or `logspace`. Which integer a fraction becomes depends on eager's roundings."""
    if not (kwargs.get("dtype") or torch.float32).is_floating_point:
        if op is not aten.linspace.default:
            return NotImplemented
        start, end = int(start), int(end)
        if (end - start) % max(steps - 1, 1) or abs(start) + abs(end) > 2**24:
            return NotImplemented
    return decomposition_table[op](start, end, steps, *args, **kwargs)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    """The squares may overflow or vanish where the result does not. Infinity wins over NaN."""
    dtype = torch.result_type(a, b)
    a, b = (_widened(x.to(dtype), None).abs() for x in (a, b))
    low, high = torch.minimum(a, b), torch.maximum(a, b)
    ratio = torch.where(high == 0, 0, low / high)
    return torch.where(a.isinf() | b.isinf(), torch.inf, high * (1 + ratio * ratio).sqrt()).to(
        dtype
    )


_OWN: dict[Any, Callable[..., Any]] = {
    **_bags.DECOMPOSITIONS,
    **_bits.DECOMPOSITIONS,
    **_resampling.DECOMPOSITIONS,
    **_sequences.DECOMPOSITIONS,
    aten.hypot.default: _hypot,
    **{
        op: partial(_spaced, op)
        for op in decomposition_table
        if getattr(op, "overloadpacket", None) in (aten.linspace, aten.logspace)
    },
    aten.diagonal_scatter.default: _diagonal_scatter,
    aten.index_copy.default: _index_copy,
    aten.masked_scatter.default: _masked_scatter,
    aten._weight_norm_interface_backward.default: _weight_norm_gradient,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten.fmax.default: lambda a, b: torch.where((a > b) | b.isnan(), a, b),
    aten.fmin.default: lambda a, b: torch.where((a < b) | b.isnan(), a, b),
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: _lstm_cell_gradient,
}


def find_decomposition(op: Any) -> Callable[..., Any] | None:
    if op.namespace == "aten" and op._opname.startswith("_foreach_"):
        return partial(_for_each, op._opname.removeprefix("_foreach_"))
    return _OWN.get(op) or decomposition_table.get(op)


def refuse_as_eager(node: fx.Node) -> None:
    """Try the call on zeros, since a decomposition checks less than the operator itself.

    A call that fails is left to PyTorch, which raises its own error if the real data fail too.
    """
    # The parts of a call on lists are checked one by one.
    if node.target.namespace != "aten" or node.target._opname.startswith("_foreach_"):
        return
    # Zeros are no valid counts, and on a GPU the complaint would end the process.
    if node.target in (aten.repeat_interleave.Tensor, aten.index_put.default):
        return
    # A graph can be traced for a GPU that is not there.
    if any(x.is_cuda for x in tensors_of(node)) and not torch.cuda.is_available():
        return

    def zeros(operand: fx.Node) -> Tensor:
        x = example(operand)
        return torch.zeros(span(x), dtype=x.dtype, device=x.device).as_strided(x.shape, x.stride())

    try:
        with _disable_current_modes(), no_python_dispatcher(), torch.no_grad():
            args, kwargs = fx.map_arg((node.args, node.kwargs), zeros)
            node.target(*args, **kwargs)
    except torch.OutOfMemoryError:
        pass
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise kb.InvalidError(f"PyTorch refuses it: {error}") from error


def traced(function: Callable[..., Any], fakes: Sequence[Any], mode: str) -> fx.GraphModule:
    """Return the graph of a decomposition, which changes no tensor and gives a list."""

    def run(*inputs: Any) -> list[Any]:
        results = function(*inputs)
        if results is NotImplemented:
            raise NotImplementedError("it does not apply to these arguments")
        return list(results) if isinstance(results, list | tuple) else [results]

    trace = partial(make_fx, tracing_mode=mode, _allow_non_fake_inputs=True)
    try:
        module = trace(run)(*fakes)
        if any(map(mutates, module.graph.nodes)):
            module = trace(torch.func.functionalize(module))(*fakes)
    except Exception as error:
        # PyTorch's decompositions refuse calls with every kind of exception.
        raise kb.UnsupportedError(f"its decomposition fails: {error}") from error
    module.graph.eliminate_dead_code()
    return module


def decompose(node: fx.Node, function: Callable[..., Any]) -> fx.GraphModule:
    """The graph takes the tensors among the node's arguments, in order and with repeats."""
    operands: list[fx.Node] = []
    fx.map_arg((node.args, node.kwargs), operands.append)

    def run(*tensors: Tensor) -> Any:
        rest = iter(tensors)
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda _: next(rest))
        return function(*args, **kwargs)

    with FakeTensorMode(allow_non_fake_inputs=True):
        fakes = [
            torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
            for x in map(example, operands)
        ]
    return traced(run, fakes, "fake")
