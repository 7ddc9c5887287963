"""An aten graph as plain data, from which a graph for any of its sizes is made without tracing.

It holds nothing of the process that traced it, so it can be stored. Its sizes are SymPy's
expressions of Dynamo's symbols.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.fx.node import map_aggregate

from kb.torch import _nodes as nodes
from kb.torch._call import find_signature


@dataclass(frozen=True)
class Layout:
    dtype: torch.dtype
    device: torch.device
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any


@dataclass(frozen=True)
class Result:
    """That of an earlier node."""

    name: str


@dataclass(frozen=True)
class Operand:
    """A number for which a tensor of rank 0 may stand."""

    expr: sympy.Expr
    dtype: torch.dtype


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    target: Any
    args: Any
    kwargs: Any
    value: Any
    stack_trace: str | None


@dataclass(frozen=True)
class Symbol:
    """One of Dynamo's, and where a call has its value."""

    expr: sympy.Symbol
    #: That of an argument, which is the value itself unless there is a `method` of it.
    place: int
    method: str | None = None
    axis: tuple[int, ...] = ()
    #: As Dynamo calls it, such as "L['x'].size()[1]".
    origin: str = ""
    #: What Dynamo's guards allow.
    low: float = -math.inf
    high: float = math.inf

    def value_in(self, argument: Any) -> Any:
        return getattr(argument, self.method)(*self.axis) if self.method else argument


class _NoTemplate(Exception):
    pass


def symbols_in(*values: Any) -> set[sympy.Symbol]:
    found: set[sympy.Symbol] = set()
    map_aggregate(values, lambda x: found.update(getattr(x, "free_symbols", ())))
    return found


def origin_of(symbol: sympy.Symbol, shape_env: Any) -> str:
    sources = shape_env.var_to_sources.get(symbol)
    return str(sources[0].name if sources else symbol)


def _bindings(place: int, value: Any) -> list[Symbol]:
    if not isinstance(value, Layout):
        return [Symbol(value, place)]
    return [
        *(Symbol(x, place, "size", (axis,)) for axis, x in enumerate(value.shape)),
        *(Symbol(x, place, "stride", (axis,)) for axis, x in enumerate(value.strides)),
        Symbol(value.offset, place, "storage_offset"),
    ]


def _operand_places(node: fx.Node) -> Iterable[int]:
    """Beside a narrow integer, a tensor would wrap where a number does not."""
    if not nodes.is_operator(node) or torch.Tag.pointwise not in node.target.tags:
        return ()
    tensors = (x for operand in node.all_input_nodes for x in nodes.tensors_of(operand))
    signature = find_signature(node.target)
    if not signature or not all(x.is_floating_point() or x.dtype == torch.int64 for x in tensors):
        return ()
    names = {x.name for x in signature.parameters if x.kind == "tensor"}
    return [i for i, x in enumerate(node.target._schema.arguments) if x.name in names]


class Template:
    def __init__(self, module: fx.GraphModule) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Tensor] = {}
        self.layouts: set[Layout] = set()
        #: The symbols that shape a tensor; that any kernel depends on; and that are only passed on.
        self.shaping: set[sympy.Symbol] = set()
        self.needed: set[sympy.Symbol] = set()
        self.passed: set[sympy.Symbol] = set()
        self._shape_env: Any = None
        results: dict[fx.Node, Any] = {}
        for node in module.graph.nodes:
            self._add(node, results)
        self.needed |= self.shaping
        self.passed -= self.needed
        self.arguments = [node for node in self.nodes if node.op == "placeholder"]
        self.symbols = self._bound_symbols()
        del self._shape_env
        if not self.needed | self.passed <= {x.expr for x in self.symbols}:
            raise _NoTemplate

    @staticmethod
    def of(module: fx.GraphModule) -> "Template | None":
        """Gives None for subgraphs, sparse tensors, sizes that depend on data and the like."""
        try:
            return Template(module)
        except _NoTemplate:
            return None

    def _add(self, node: fx.Node, results: dict[fx.Node, Any]) -> None:
        example = None if node.op == "output" else nodes.example(node)
        if node.op == "get_attr":
            if type(example) is not Tensor or "." in node.target:
                raise _NoTemplate
            self.constants[node.target], example = example, None
        value = map_aggregate(example, self._record)
        # The readers of a number get its expression.
        is_number = nodes.is_symbolic(example) and not isinstance(example, Tensor)
        results[node] = value if is_number else Result(node.name)
        if is_number and node.op != "placeholder":
            return
        args, kwargs = fx.map_arg((node.args, node.kwargs), results.__getitem__)
        if symbols_in(args, kwargs):
            args = self._with_operands(node, list(args))
            (self.passed if node.op == "output" else self.needed).update(symbols_in(args, kwargs))
        trace = node.meta.get("stack_trace")
        self.nodes.append(Node(node.name, node.op, node.target, args, kwargs, value, trace))

    def _with_operands(self, node: fx.Node, args: list[Any]) -> tuple[Any, ...]:
        for place in _operand_places(node):
            if place < len(args) and isinstance(args[place], sympy.Expr):
                is_float = isinstance(nodes.example(node.args[place]), torch.SymFloat)
                self.passed |= args[place].free_symbols
                args[place] = Operand(args[place], torch.float64 if is_float else torch.int64)
        return tuple(args)

    def _record(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            if value is None or isinstance(value, int | float) or nodes.is_symbolic(value):
                return self._expression(value)
            raise _NoTemplate
        if type(value) is not FakeTensor or value.layout != torch.strided or value.is_neg():
            raise _NoTemplate
        if not nodes.is_symbolic(value):
            numbers = tuple(value.shape), value.stride(), value.storage_offset()
            self.layouts.add(layout := Layout(value.dtype, value.device, *numbers))
            return layout
        shape, strides = (tuple(map(self._expression, x)) for x in (value.shape, value.stride()))
        offset = self._expression(value.storage_offset())
        self.layouts.add(layout := Layout(value.dtype, value.device, shape, strides, offset))
        self.shaping |= symbols_in(shape, strides)
        return layout

    def _expression(self, number: Any) -> Any:
        if not nodes.is_symbolic(number):
            return number
        self._shape_env, expr = number.node.shape_env, number.node.expr
        return expr if expr.free_symbols else number.node.pytype(expr)

    def _bound_symbols(self) -> list[Symbol]:
        if self._shape_env is None:
            return []
        found = [x for i, node in enumerate(self.arguments) for x in _bindings(i, node.value)]
        symbols: dict[sympy.Symbol, Symbol] = {}
        # An integer is quicker to read than a tensor's size.
        for x in sorted(found, key=lambda x: x.method is not None):
            if isinstance(x.expr, sympy.Symbol) and x.expr.is_integer and x.expr not in symbols:
                allowed = self._shape_env.var_to_range[x.expr]
                low, high = float(allowed.lower), float(allowed.upper)
                origin = origin_of(x.expr, self._shape_env)
                symbols[x.expr] = replace(x, origin=origin, low=low, high=high)
        return list(symbols.values())
