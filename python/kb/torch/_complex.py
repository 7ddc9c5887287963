"""Complex arithmetic, as in rotary embeddings, on real tensors whose last axis holds the two parts.

It works while a graph is traced. Each complex tensor stays in the trace, as a view of the real
one, and is dead code unless it leaves the graph or an operator that is not here reads it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils._pytree import tree_leaves, tree_map

from kb.torch._nodes import aten, is_symbolic
from kb.torch._tracing import laid_out, untraced

_Parts = tuple[Any, Any]


def _packets(names: str) -> set[Any]:
    return {getattr(aten, name) for name in names.split()}


_VIEWS = _packets(
    "alias detach expand permute select slice split split_with_sizes squeeze t transpose unbind "
    "unsqueeze view _unsafe_view"
)
#: They do to each part of their first argument what they do to a real tensor.
_LINEAR = _packets(
    "cat clone flip index index_select mean neg repeat roll select_backward slice_backward "
    "stack sum"
)


def is_complex(value: Any) -> bool:
    is_array = isinstance(value, Tensor) and value.layout == torch.strided
    return is_array and value.dtype in (torch.complex64, torch.complex128)


def _has_unknown_size(op: Any, args: tuple[Any, ...]) -> bool:
    """Whether data decide the size of an operand or of the result."""
    indices = args[1] if op.overloadpacket is aten.index else ()
    has_mask = any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in indices)
    return has_mask or any(
        has_free_unbacked_symbols(x) for x in tree_leaves(args) if is_symbolic(x)
    )


def _product(a: _Parts, b: _Parts) -> _Parts:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


_BINARY: dict[Any, Callable[[_Parts, _Parts], _Parts]] = {
    aten.add: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    aten.sub: lambda a, b: (a[0] - b[0], a[1] - b[1]),
    aten.mul: _product,
}
_COMPUTED = {*_LINEAR, *_BINARY, *_packets("complex polar _to_copy _conj_physical")}


class ComplexTensors:
    def __init__(self) -> None:
        #: What lies in each one's memory. A lazy conjugation is a flag of the complex tensor.
        self._stored: dict[Tensor, Tensor] = {}

    def stored(self, z: Tensor) -> Tensor:
        if z not in self._stored:
            self._stored[z] = torch.view_as_real(z.conj() if z.is_conj() else z)
        return self._stored[z]

    def call(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op is aten.view_as_real.default:
            return self.stored(args[0])
        if op.is_view or op.overloadpacket in _VIEWS:
            result = op(*args, **kwargs)
            self._note_view(result, op, args, kwargs)
            return result
        if op.overloadpacket not in _COMPUTED or _has_unknown_size(op, args):
            return op(*args, **kwargs)
        like = untraced(op, args, kwargs)
        parts = self._compute(like, op, args, kwargs) if is_complex(like) else None
        if parts is None or like.is_conj():
            return op(*args, **kwargs)
        pairs = torch.stack([part.expand(like.shape) for part in parts], -1)
        pairs = laid_out(untraced(torch.view_as_real, [like], {}), pairs)
        result = torch.view_as_complex(pairs)
        self._stored[result] = pairs
        return result

    def _note_view(self, view: Any, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if op is aten.view_as_complex.default:
            self._stored[view] = args[0]
        elif _has_unknown_size(op, args) or not all(map(is_complex, tree_leaves([args[0], view]))):
            return
        elif op is aten._conj.default:
            self._stored[view] = self.stored(args[0])
        elif op.overloadpacket in _VIEWS and op is not aten.view.dtype:
            of_parts = torch.vmap(lambda part: op(part, *args[1:], **kwargs), -1, -1)
            pairs = tree_leaves(of_parts(self.stored(args[0])))
            self._stored.update(zip(tree_leaves(view), pairs, strict=True))

    def _parts(self, z: Any, like: Tensor) -> _Parts:
        """Return the parts of a tensor or a number, as precise as those of `like`."""
        if not isinstance(z, Tensor):
            return complex(z).real, complex(z).imag
        if not is_complex(z):
            real = z.to(like.dtype.to_real())
            return real, torch.zeros_like(real)
        real, imaginary = self.stored(z).to(like.dtype.to_real()).unbind(-1)
        return real, -imaginary if z.is_conj() else imaginary

    def _compute(
        self, like: Tensor, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Parts | None:
        """Return the parts of the result, or None to leave the call as it is."""
        name, tensors = op.overloadpacket, [x for x in tree_leaves(args) if isinstance(x, Tensor)]
        if any(
            (x.device, x.layout) != (like.device, like.layout) or x.dtype == torch.complex32
            for x in tensors
        ):
            return None
        if name is aten.complex:
            return args[0], args[1]
        if name is aten.polar:
            return args[0] * args[1].cos(), args[0] * args[1].sin()
        if name in _BINARY:
            is_scaled = len(args) > 2 or kwargs.get("alpha", 1) != 1
            return None if is_scaled else _BINARY[name](*(self._parts(x, like) for x in args))
        if name in _LINEAR:
            if kwargs.get("dtype"):
                return None
            real, imaginary = (
                op(tree_map(lambda z, i=i: self._parts(z, like)[i], args[0]), *args[1:], **kwargs)
                for i in range(2)
            )
            return real, imaginary
        real, imaginary = self._parts(args[0], like)
        return real, imaginary if name is aten._to_copy else -imaginary
