"""`flex_attention` and its gradient as plain operators, of which kb-fuse-chains makes kernels.

The functions take the arguments of PyTorch's two higher-order operators. A mod is an aten graph
of scalars, which `vmap` spreads over the batch, the heads, the queries and the keys.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, fx

from kb.torch import _nodes as nodes
from kb.torch._nodes import aten
from kb.torch._tracing import widened

# The size of the one block of a call without a block mask.
_UNBLOCKED = 1 << 30
_SCATTER = "flex_lib.zeros_and_scatter"
_AXES = 4


class _Mod(fx.Interpreter):  # type: ignore[misc]
    """It was traced with a score of the queries' type, and runs with a wider one."""

    def __init__(self, module: fx.GraphModule, narrow: torch.dtype) -> None:
        super().__init__(module, garbage_collect_values=False)
        self._narrow = narrow

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is aten._assert_tensor_metadata.default:
            return None
        if str(target).startswith(_SCATTER):
            shape, indices, values = args
            return aten.index_put(values.new_zeros(shape), indices, values, True)
        if kwargs.get("dtype") == self._narrow:
            kwargs = {**kwargs, "dtype": torch.promote_types(self._narrow, torch.float32)}
        return target(*args, **kwargs)

    def terms(self, node: fx.Node) -> list[tuple[list[Tensor], Tensor]]:
        """Return the gradient of a captured tensor as addends, each with the indices it goes to."""
        name, args = nodes.name_of(node), node.args
        if name == _SCATTER:
            return [([self.env[index] for index in args[1]], self.env[args[2]])]
        is_sum = name == "aten.add" and not node.kwargs and isinstance(args[1], fx.Node)
        if (is_sum or name == "aten._to_copy") and all(
            self.env[x].shape == self.env[node].shape for x in args
        ):
            return [term for x in args for term in self.terms(x)]
        return [([], self.env[node])]


def _at_each_point(function: Callable[..., Any], scores: Tensor, *others: Tensor) -> Any:
    """Call `function` with the four indices, and with the elements of tensors like `scores`."""
    for axis in reversed(range(_AXES)):
        indices = [0 if each == axis else None for each in range(_AXES)]
        function = torch.vmap(function, (*indices, *[0] * (1 + len(others))))
    return function(*(torch.arange(n, device=scores.device) for n in scores.shape), scores, *others)


def _listed(counts: Tensor, columns: Tensor, blocks: Sequence[int], scores: Tensor) -> Tensor:
    """Whether the block of each score is among the first `counts` of its row's `columns`."""
    lengths, device = scores.shape[2:], scores.device
    height, width = (min(block, length) for block, length in zip(blocks, lengths, strict=True))
    is_entry = torch.arange(columns.shape[-1], device=device) < counts[..., None]
    names = columns[..., None, :] == torch.arange(-(-lengths[1] // width), device=device)[:, None]
    table = (names & is_entry[..., None, :]).any(-1)
    table = table[(None,) * (_AXES - table.dim())]
    for axis, size in enumerate(scores.shape[:2]):
        if table.shape[axis] not in (1, size):
            table = table.index_select(axis, torch.arange(size, device=device) % table.shape[axis])
    spread = table[:, :, :, None, :, None].expand(-1, -1, -1, height, -1, width)
    return spread.flatten(4).flatten(2, 3)[..., : lengths[0], : lengths[1]]


def _visible(
    scores: Tensor, block_mask: Sequence[Any], captured: Sequence[Any], narrow: torch.dtype
) -> Tensor:
    """As in Inductor's kernel, `mask_mod` decides only within the partial blocks."""
    partial, full, blocks = block_mask[2:4], block_mask[4:6], block_mask[-3:-1]
    mod = _Mod(block_mask[-1], narrow)
    visible = _at_each_point(lambda *at: mod.run(*at[:_AXES], *captured), scores).bool()
    if min(blocks) == _UNBLOCKED or not scores.numel():
        return visible
    visible = visible & _listed(partial[0], partial[1], blocks, scores)
    return visible if full[0] is None else visible | _listed(full[0], full[1], blocks, scores)


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    """Repeat keys or values for the heads, and the batch, that share them."""
    batch, heads = query.shape[:2]
    repeated = shared[:, :, None].expand(batch, -1, heads // shared.shape[1], -1, -1)
    return repeated.flatten(1, 2).to(query.dtype)


def _modified(scores: Tensor, mod: _Mod, captured: Sequence[Any], visible: Tensor) -> Tensor:
    changed = _at_each_point(lambda *at: mod.run(at[_AXES], *at[:_AXES], *captured), scores)
    return torch.where(visible, changed.to(scores.dtype), -math.inf)


def _softmax(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights, which are 0 in a fully masked row, the log-sum-exp and the maximum."""
    most = scores.amax(-1, keepdim=True)
    exponentials, is_masked = (scores - most).exp(), most == -math.inf
    total = exponentials.sum(-1, keepdim=True)
    logs = torch.where(is_masked, most, most + total.log())
    return torch.where(is_masked, 0, exponentials / total), logs[..., 0], most[..., 0]


@cache
def _flash_gives_natural_logarithms() -> bool:
    """It depends on PyTorch's version."""
    from torch.nn.attention.flex_attention import flex_attention

    return "stats_are_log2" in inspect.getsource(flex_attention)


def _unit(options: dict[str, Any]) -> float:
    """Return the factor from a natural logarithm to the one that the operator's caller expects."""
    is_natural = options.get("BACKEND") == "FLASH" and _flash_gives_natural_logarithms()
    return 1 if is_natural else math.log2(math.e)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: fx.GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    options: dict[str, Any],
    of_score_mod: Sequence[Any] = (),
    of_mask_mod: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    scores = widened(query) @ widened(_for_each_head(key, query)).mT * scale
    visible = _visible(scores, block_mask, of_mask_mod, query.dtype)
    mod = _Mod(score_mod, query.dtype)
    weights, logs, most = _softmax(_modified(scores, mod, of_score_mod, visible))
    output = weights.to(query.dtype) @ _for_each_head(value, query)
    return output, logs * _unit(options), most * _unit(options)


def _gradient_of_shared(shared: Tensor, weights: Tensor, rows: Tensor) -> Tensor:
    """Return `weights.mT @ rows`, summed over the heads and the batch that share `shared`."""
    # A product for each head can skip hidden tiles. One over a whole group's queries could not.
    each = (weights.mT @ rows).unflatten(1, (shared.shape[1], -1))
    return each.sum_to_size(shared[:, :, None].shape)[:, :, 0]


def _accumulated(total: Tensor, indices: list[Tensor], addends: Tensor, visible: Tensor) -> Tensor:
    """Add the visible points' addends to `total`, at `indices`."""
    shown = visible[(..., *[None] * (addends.dim() - _AXES))]
    addends = torch.where(shown, addends.to(total.dtype), 0)
    # Summing first along the axes that no index uses leaves fewer atomic additions.
    if axes := [axis for axis in range(_AXES) if not any(x.stride(axis) for x in indices)]:
        addends = addends.sum(axes, keepdim=True)
    if not indices:
        return total + addends.view(total.shape)
    points, rank = [slice(n) for n in addends.shape[:_AXES]], max(x.dim() for x in indices)
    indices = [x[(*points, *[None] * (rank - x.dim()))] for x in indices]
    return aten.index_put(total, indices, addends, True)


def _gradient_of_captured(
    captured: Tensor, terms: Sequence[tuple[list[Tensor], Tensor]], visible: Tensor
) -> Tensor:
    total = widened(torch.zeros_like(captured))
    for indices, addends in terms:
        total = _accumulated(total, indices, addends, visible)
    return total


def attention_gradient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    logs: Tensor,
    of_output: Tensor | None,
    of_logs: Tensor | None,
    score_mod: fx.GraphModule,
    joint: fx.GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    options: dict[str, Any],
    of_score_mod: Sequence[Any] = (),
    of_mask_mod: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor, tuple[Tensor | None, ...]]:
    keys, values, narrow = _for_each_head(key, query), _for_each_head(value, query), query.dtype
    of_output = torch.zeros_like(output) if of_output is None else of_output
    scores = widened(query) @ widened(keys).mT * scale
    visible = _visible(scores, block_mask, of_mask_mod, narrow)
    changed = _modified(scores, _Mod(score_mod, narrow), of_score_mod, visible)
    if logs.dtype == scores.dtype:
        logs = torch.where(logs == -math.inf, 0, logs / _unit(options))
        weights = torch.where(visible, (changed - logs[..., None]).exp(), 0)
    else:
        # The saved log-sum-exp is f32, which is too coarse for f64.
        weights = _softmax(changed)[0]
    offsets = (widened(output) * widened(of_output)).sum(-1)
    if of_logs is not None:
        offsets = offsets - of_logs * _unit(options)
    of_changed = weights * (widened(of_output) @ widened(values).mT - offsets[..., None])

    # The joint graph gives the gradients of the score, the indices and the captured tensors.
    mod, results = _Mod(joint, narrow), joint.graph.output_node().args[0][1 + _AXES :]

    def through_mod(*at: Tensor) -> tuple[Tensor, list[Any]]:
        score, outer = at[_AXES:]
        of_score = mod.run(score, *at[:_AXES], outer, *of_score_mod)[0]
        terms = [[] if node is None else mod.terms(node) for node in results]
        return torch.zeros_like(score) if of_score is None else of_score, terms

    of_scores, terms = _at_each_point(through_mod, scores, of_changed)
    of_scores = torch.where(visible, of_scores * scale, 0).to(narrow)
    return (
        of_scores @ keys,
        _gradient_of_shared(key, of_scores, query),
        _gradient_of_shared(value, weights.to(narrow), of_output),
        tuple(
            _gradient_of_captured(x, each, visible) if isinstance(x, Tensor) else None
            for x, each in zip(of_score_mod, terms, strict=True)
        ),
    )
