"""Makes a template's aten graph for given sizes, each of which is a number or a `kb.Size`."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx.node import map_aggregate
from torch.utils._sympy import functions
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from kb.errors import SizeNeededError
from kb.sizes import Dim, Size, bound, maximum, minimum, varies
from kb.torch import _nodes as nodes
from kb.torch._nodes import aten
from kb.torch._template import Layout, Node, Operand, Result, Symbol, Template


def _floor_divide(a: Dim, b: Dim) -> Dim:
    """The quotient may be the same over a whole range, as a number of blocks is."""
    with suppress(SizeNeededError, ZeroDivisionError):
        if 0 <= a - (quotient := bound(a) // bound(b)) * b < b:
            return quotient
    return a // b


def _remainder(a: Dim, b: Dim) -> Dim:
    return a - _floor_divide(a, b) * b


_ON_SIZES: list[tuple[Any, Any]] = [
    (sympy.Add, lambda *terms: sum(terms)),
    (sympy.Mul, lambda *factors: math.prod(factors)),
    (functions.FloorDiv, _floor_divide),
    ((functions.Mod, functions.PythonMod, sympy.Mod), _remainder),
    ((functions.Max, sympy.Max), maximum),
    ((functions.Min, sympy.Min), minimum),
    (sympy.Eq, operator.eq),
    (sympy.Ne, operator.ne),
    (sympy.Lt, operator.lt),
    (sympy.Le, operator.le),
    (sympy.Gt, operator.gt),
    (sympy.Ge, operator.ge),
    (sympy.And, lambda *truths: all(truths)),
    (sympy.Or, lambda *truths: any(truths)),
]
_ON_TENSORS: list[tuple[Any, Any]] = [
    (sympy.Add, aten.add.Tensor),
    (sympy.Mul, aten.mul.Tensor),
    ((functions.FloatTrueDiv, functions.IntTrueDiv), aten.div.Tensor),
    ((functions.FloatPow, sympy.Pow), aten.pow.Tensor_Tensor),
    (functions.OpaqueUnaryFn_sqrt, aten.sqrt.default),
]


class _OnNumbers(PythonReferenceAnalysis):  # type: ignore[misc]
    """Its base leaves `int(size * scale)` a number of SymPy's."""

    @staticmethod
    def trunc_to_int(x: float, _: torch.dtype) -> int:
        return math.trunc(x)


def evaluate(expr: Any, given: Mapping[sympy.Symbol, Dim]) -> Any:
    """Raises `SizeNeededError` if the value is no polynomial of the sizes, and no constant."""
    if not isinstance(expr, sympy.Basic):
        return expr
    if isinstance(expr, sympy.Symbol):
        return given[expr]
    varying = [x for x in map(given.get, sorted(expr.free_symbols, key=str)) if isinstance(x, Size)]
    if not varying:
        return sympy_interp(_OnNumbers, given, expr)
    if isinstance(expr, sympy.Pow) and expr.exp.is_Integer and expr.exp > 0:
        return math.prod([evaluate(expr.base, given)] * int(expr.exp))
    for kinds, function in _ON_SIZES:
        if isinstance(expr, kinds):
            return function(*(evaluate(x, given) for x in expr.args))
    raise SizeNeededError.of(varying[0].ranges[0].name)


class RangedTensor(FakeTensor):  # type: ignore[misc]
    """Python code sees its sizes as `kb.Size`s, so it cannot take one for a number unnoticed."""

    ranged: Layout
    #: The same with each size at its highest.
    highest: Tensor

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.ranged.shape

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        return self.ranged.strides if dim is None else self.ranged.strides[dim]

    def storage_offset(self) -> Any:
        return self.ranged.offset

    def numel(self) -> Any:
        return math.prod(self.shape)


class Instance:
    def __init__(
        self,
        template: Template,
        given: Mapping[sympy.Symbol, Dim],
        values: Sequence[int] = (),
    ) -> None:
        """`given` has each needed symbol. What depends on other ones is computed in each call.

        `values` are those of the template's symbols in one call, and give storage offsets.
        """
        self._template, self._given, self._mode = template, given, FakeTensorMode()
        self._offsets = dict(zip((x.expr for x in template.symbols), values, strict=False))
        self._known: dict[Any, Any] = {}
        self._made: dict[Any, fx.Node] = {}
        self.module = fx.GraphModule(torch.nn.Module(), fx.Graph())
        for name, constant in template.constants.items():
            setattr(self.module, name, constant)
        for node in template.nodes:
            self._add(node)

    def _add(self, node: Node) -> None:
        results = node.value if isinstance(node.value, list | tuple) else [node.value]
        device = next((x.device for x in results if isinstance(x, Layout)), None)
        convert = self._result if node.op == "output" else partial(self._argument, device)
        try:
            args, kwargs = map_aggregate((node.args, node.kwargs), convert)
            is_number = isinstance(node.value, sympy.Basic)
            value = None if is_number else map_aggregate(node.value, self._example)
        except SizeNeededError as error:
            name = getattr(node.target, "overloadpacket", "an input")
            raise SizeNeededError(f"{name}: {error}") from None
        made = self.module.graph.create_node(node.op, node.target, args, kwargs, node.name)
        made.meta.update(val=value, stack_trace=node.stack_trace)
        self._made[node.name] = made

    def _number(self, expr: Any) -> Any:
        if not isinstance(expr, sympy.Basic):
            return expr
        if expr not in self._known:
            self._known[expr] = evaluate(expr, self._given)
        return self._known[expr]

    def _argument(self, device: torch.device | None, item: Any) -> Any:
        if isinstance(item, Result):
            return self._made[item.name]
        if not isinstance(item, Operand):
            return self._number(item)
        if self._is_fixed(item.expr):
            return self._number(item.expr)
        if item.expr.free_symbols <= self._given.keys():
            with suppress(SizeNeededError):
                is_integer = item.dtype == torch.int64
                return self._number(item.expr) if is_integer else self._real(item.expr, device)
        return self._computed(item.expr, item.dtype)

    def _real(self, expr: sympy.Basic, device: Any) -> fx.Node:
        """Add the calls that compute a float of the sizes, such as `1 / sqrt(n)`, on the device."""
        if isinstance(expr, functions.ToFloat):
            return self._real(expr.args[0], device)
        if (expr, device) not in self._made:
            op = next((op for kinds, op in _ON_TENSORS if isinstance(expr, kinds)), None)
            if op is None or expr.is_integer or self._is_fixed(expr):
                number, where = self._number(expr), {"dtype": torch.float64, "device": device}
                node = self._call(aten.full.default, ([], number), where, device)
            else:
                node, *rest = (self._real(x, device) for x in expr.args)
                for operands in [[x] for x in rest] or [[]]:
                    node = self._call(op, (node, *operands), {}, device)
            self._made[expr, device] = node
        return self._made[expr, device]

    def _call(self, op: Any, args: Any, kwargs: Any, device: torch.device) -> fx.Node:
        node = self.module.graph.call_function(op, args, kwargs)
        node.meta["val"] = self._example(Layout(torch.float64, device, (), (), 0))
        return node

    def _result(self, item: Any) -> Any:
        if isinstance(item, sympy.Basic) and not self._is_fixed(item):
            return self._computed(item, None)
        return self._argument(None, item)

    def _is_fixed(self, expr: sympy.Basic) -> bool:
        return all(isinstance(self._given.get(x), int) for x in expr.free_symbols)

    def _computed(self, expr: sympy.Basic, dtype: torch.dtype | None) -> fx.Node:
        """Add a step of the host that gives the number, with a `dtype` as a tensor."""
        if (expr, dtype) not in self._made:
            symbols = [x for x in self._template.symbols if x.expr in expr.free_symbols]
            sources = tuple(self._made[self._template.arguments[x.place].name] for x in symbols)
            node = self.module.graph.create_node(
                "call_function", _computation(expr, symbols, dtype), sources
            )
            layout = dtype and Layout(dtype, torch.device("cpu"), (), (), 0)
            node.meta.update({"val": self._example(layout), nodes.ON_HOST: True})
            self._made[expr, dtype] = node
        return self._made[expr, dtype]

    def _example(self, value: Any) -> Any:
        if not isinstance(value, Layout):
            return None if isinstance(value, sympy.Basic) else value
        if value not in self._known:
            shape, strides = (tuple(map(self._number, x)) for x in (value.shape, value.strides))
            layout = Layout(value.dtype, value.device, shape, strides, self._offset(value.offset))
            self._known[value] = self._fake(layout)
        return self._known[value]

    def _offset(self, offset: Any) -> Any:
        """An input's offset is no part of a program, but for its alignment."""
        if isinstance(offset, int):
            return offset
        others = {x: self._offsets.get(x, 0) for x in offset.free_symbols}
        return evaluate(offset, {**others, **self._given})

    def _fake(self, layout: Layout) -> Tensor:
        shape, strides = ([*map(bound, x)] for x in (layout.shape, layout.strides))
        dims = (*layout.shape, *layout.strides, layout.offset)
        if shrinking := [x for x in dims if isinstance(x, Size) and bound(x) < 0]:
            raise SizeNeededError.of(shrinking[0].ranges[0].name)
        empty = torch.empty(0, dtype=layout.dtype, device="meta")
        meta = empty.as_strided(shape, strides, bound(layout.offset))
        if not varies(dims):
            return FakeTensor(self._mode, meta, layout.device)
        fake = RangedTensor(self._mode, meta, layout.device)
        fake.ranged, fake.highest = layout, FakeTensor(self._mode, meta, layout.device)
        return fake


def _computation(
    expr: sympy.Basic, symbols: list[Symbol], dtype: torch.dtype | None
) -> Callable[..., Any]:
    def number(*sources: Any) -> Any:
        pairs = zip(symbols, sources, strict=True)
        value = evaluate(expr, {x.expr: x.value_in(source) for x, source in pairs})
        return torch.scalar_tensor(value, dtype=dtype, device="cpu") if dtype else value

    return number
