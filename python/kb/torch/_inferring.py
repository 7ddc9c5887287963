"""The fake results of one of kb's operators, whose sizes stay symbolic where they can."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from kb.errors import Error
from kb.graph import Graph, Value, add_call
from kb.signatures import Signature
from kb.sizes import Dim, Size, SizeRange, bound
from kb.spec import TensorSpec

#: A size stays a symbol up to the first of these times its value that the operator takes.
_GROWTHS = 1 << 20, 1 << 8, 2


def _infer_symbolic(
    infer: Callable[[Callable[[Any], Dim]], tuple[Value, ...]], dims: list[Any]
) -> tuple[tuple[Value, ...], dict[str, Any]]:
    """Return a call's results, and PyTorch's symbol for each `Size` in their shapes.

    Symbols that are equal in the traced call are one size. Comparing a symbol, or taking it as a
    number, leaves a guard, so PyTorch traces again for a call that the shapes do not hold for.
    """
    equal: dict[int, list[Any]] = defaultdict(list)
    for dim in dims:
        if not isinstance(dim, int) and (dim.node.hint or 0) > 1:
            equal[dim.node.hint].append(dim)
    sizes: dict[int, Size] = {}

    def dim_of(dim: Any) -> Dim:
        is_known = not isinstance(dim, int) and dim.node.hint in equal
        return sizes.get(dim.node.hint, dim.node.hint) if is_known else int(dim)

    values, symbols = infer(dim_of), {}
    for hint, (first, *others) in equal.items():
        allowed, name = first.node.shape_env.bound_sympy(first.node.expr), f"n{hint}"
        for growth in _GROWTHS:
            low = int(max(2 if growth > 2 else hint // 2 + 1, allowed.lower))
            high = int(min(hint * growth, allowed.upper))
            sizes[hint] = Size.of(SizeRange(name, low, high))
            with suppress(Error):
                values = infer(dim_of)
                if low <= first <= high and all(x == first for x in others):
                    symbols[name] = first
                break
        else:
            del sizes[hint]
            for dim in (first, *others):
                int(dim)
    return values, symbols


def inferred_results(
    signature: Signature, given: Mapping[str, Any], wanted: object
) -> list[Tensor]:
    """The arguments are as for `add_call`, with fake tensors for specs."""
    tensors = [x for x in tree_leaves(dict(given)) if isinstance(x, Tensor)]

    def infer(dim_of: Callable[[Any], Dim]) -> tuple[Value, ...]:
        def spec_of(x: Tensor) -> TensorSpec:
            return TensorSpec(x.dtype, list(map(dim_of, x.shape)))

        return add_call(Graph(), signature, tree_map_only(Tensor, spec_of, dict(given)), wanted)

    values, symbols = _infer_symbolic(infer, [size for x in tensors for size in x.shape])
    results, device = [], tensors[0].device if tensors else None
    for value in values:
        shape = [x.at_steps(symbols) if isinstance(x, Size) else x for x in value.shape]
        if (axis := value.dynamic_axis) is not None:
            shape[axis] = torch.library.get_ctx().new_dynamic_size(max=bound(value.shape[axis]))
        results.append(torch.empty(shape, dtype=getattr(torch, value.dtype), device=device))
    return results
