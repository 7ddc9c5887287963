"""Builds a graph of operator calls.

graph = kb.Graph()
x = graph.input(kb.TensorSpec("float16", (64, 32)))
(y,) = graph.call("aten._softmax", x, dim=-1)
graph.output(y)
result = graph.compile()(array)[0]
"""

import ctypes
import inspect
import keyword
import operator
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_double, c_int32
from dataclasses import dataclass, field
from typing import Any, Unpack

from kb import _native
from kb._arguments import by_name, encode_attribute
from kb._arrays import HOST, view_of
from kb._native import CArgument, CBuffer, c_integers, c_text, check, library
from kb.errors import InvalidError
from kb.program import Options, Program, compile_graph
from kb.signatures import Signature, find_signature
from kb.sizes import Dim, Size, SizeRange, parse, ranges_in, varies
from kb.spec import TensorSpec, dtype_name


@dataclass(frozen=True, eq=False)
class Value:
    """An input of a graph, or a result of one of its calls."""

    graph: "Graph" = field(repr=False)
    number: int
    dtype: str
    #: Along `dynamic_axis`, whose size depends on data, an upper bound.
    shape: tuple[Any, ...]
    dynamic_axis: int | None = None


def _line_of_caller() -> tuple[str, int]:
    """Return the file and line of the innermost code that is not kb's."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "kb":
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def _integer(value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidError(f"a list with a size in it holds {value!r:.60}, no integer") from None


class Graph:
    """Operator calls. A method that raises leaves the graph as it was.

    One thread at a time may change a graph.
    """

    _deterministic = False

    def __init__(self, *, tf32: bool = False, deterministic: bool | None = None) -> None:
        """With `tf32`, contractions of float32 may round their factors to TF32.

        With `deterministic`, scatters add and multiply floats in a fixed order, which is slower.
        By default that follows `torch.use_deterministic_algorithms` as it is now.
        """
        if deterministic is None and (torch := sys.modules.get("torch")):
            deterministic = torch.are_deterministic_algorithms_enabled()
        self._deterministic = bool(deterministic)
        self._adopt(_native.get_handle(library().kb_graph_create, bool(tf32)))

    def _adopt(self, handle: int) -> None:
        self._handle = handle
        weakref.finalize(self, library().kb_graph_destroy, handle).atexit = False
        self._num_inputs = 0
        self._ranges: tuple[SizeRange, ...] = ()
        self._location: tuple[str, str, int] | None = None

    def __reduce__(self) -> Any:
        raise TypeError("a kb.Graph cannot be copied or pickled; use mlir() and Graph.parse()")

    @staticmethod
    def parse(text: str, *, file_name: str = "<text>") -> "Graph":
        """Read a graph file, which must have one public function.

        A graph of primitives or kernels can be compiled and printed, but not added to.
        """
        graph = Graph.__new__(Graph)
        graph._adopt(_native.get_handle(library().kb_graph_parse, c_text(text), c_text(file_name)))
        return graph

    def size(self, name: str, low: int, high: int, multiple: int = 1) -> Size:
        """Add a size that varies: the multiples of `multiple` from `low` to `high`, both included.

        It, and sums and products of sizes, can stand in shapes and in the arguments of calls.
        """
        try:
            values = SizeRange(name, *map(operator.index, (low, high, multiple)))
        except TypeError:
            raise InvalidError(f"the size {name!r} must have a range of integers") from None
        self._declare([size := Size.of(values)])
        return size

    def _declare(self, dims: Sequence[object]) -> None:
        for values in ranges_in(dims):
            if values not in self._ranges:
                if not str(values.name).isidentifier() or keyword.iskeyword(values.name):
                    raise InvalidError(f"a size's name must be an identifier, not {values.name!r}")
                numbers = c_integers([values.low, values.high, values.multiple])
                check(library().kb_graph_add_size(self._handle, c_text(values.name), *numbers))
                self._ranges += (values,)

    def _formulas(self, dims: Sequence[object]) -> bytes:
        self._declare(dims)
        return ", ".join(repr(x if isinstance(x, Size) else _integer(x)) for x in dims).encode()

    def input(
        self,
        spec: TensorSpec,
        name: str | None = None,
        *,
        constant: bool = False,
        value_range: tuple[float, float] | None = None,
    ) -> Value:
        """Add an argument of the program. Inputs and calls may be added in any order.

        A `constant` keeps its values from call to call, as a weight does, so what depends on
        constants alone is computed once. Tuning fills the input from `[low, high)` of
        `value_range`, which indices need.
        """
        return self._add_input(spec, name, constant, value_range, None)

    def constant(self, array: Any, name: str | None = None) -> Value:
        """Add a constant input that the program holds itself, from an array on the host.

        It is no argument of the program. It is copied to the device when the graph is compiled.
        """
        view = view_of(array)
        if view.device != HOST:
            raise InvalidError("Graph.constant takes an array on the host; use Graph.input")
        spec = TensorSpec(view.spec.dtype, view.spec.shape)
        if not view.usable or view.spec.strides != spec.strides:
            view = view_of(view.library.allocator(spec, HOST)())
            view.library.copy(view.array, array)
        # An empty array may have no address, and any will do.
        return self._add_input(spec, name, True, None, view.address or self._handle)

    def _add_input(
        self,
        spec: TensorSpec,
        name: str | None,
        constant: bool,
        value_range: tuple[float, float] | None,
        data: int | None,
    ) -> Value:
        highest = spec.at()
        buffer = CBuffer(
            name=c_text(name or f"input{self._num_inputs}"),
            dtype=spec.dtype.encode(),
            shape=c_integers(highest.shape),
            strides=c_integers(highest.strides),
            offset=c_integers([spec.offset])[0],
            rank=len(spec.shape),
            constant=bool(constant),
        )
        bounds = None if value_range is None else (c_double * 2)(*value_range)
        number = c_int32()
        if spec.varies:
            add = library().kb_graph_add_ranged_input
            rest: Any = self._formulas(spec.shape), self._formulas(spec.strides), bounds
        else:
            add, rest = library().kb_graph_add_input, (bounds, data)
        check(add(self._handle, byref(buffer), *rest, byref(number)))
        self._num_inputs += 1
        return Value(self, number.value, spec.dtype, spec.shape)

    @contextmanager
    def located(self, name: str = "", file: str = "", line: int = 0) -> Iterator[None]:
        """Give the calls in a `with` block a node's name, or a line, in place of their own line."""
        outer, self._location = self._location, (name, file, line)
        try:
            yield
        finally:
            self._location = outer

    def call(
        self,
        op: str,
        /,
        *args: object,
        results: int | Sequence[object] | None = None,
        **params: object,
    ) -> tuple[Value, ...]:
        """Add a call of `op`, such as "onnx.Gemm" or "aten.addmm", and return its results.

        Arguments follow the operator's `Signature`, by position or by name. Each is a `Value`,
        a list of them (with `None` for holes), a number or a `Size`, a list of those, a string,
        a dtype, or `None` for one left out. `results` is how many are wanted, by default all;
        or a dtype or `None` for each, by which indices can be int32.

        Raises `UnsupportedError` or `InvalidError` if kb does not take the call.
        """
        signature = find_signature(op)
        return self._call(signature, by_name(signature, args, params), results)

    def _call(
        self, signature: Signature, given: Mapping[str, object], results: Any
    ) -> tuple[Value, ...]:
        kinds = {parameter.name: parameter.kind for parameter in signature.parameters}
        if self._deterministic and "deterministic" in kinds:
            given = {**given, "deterministic": True}
        encoded = {name: self._encode(name, kinds[name], value) for name, value in given.items()}
        arguments = (CArgument * len(encoded))()
        for place, (name, (kind, data)) in enumerate(encoded.items()):
            arguments[place] = CArgument(name.encode(), kind, len(data), ctypes.addressof(data))
        wishes = [None] * results if isinstance(results, int) else list(results or ())
        if results is not None and not wishes:
            raise InvalidError(f"{signature.name}: at least one result must be wanted")
        dtypes = [None if wish is None else dtype_name(wish).encode() for wish in wishes]
        count, first = c_int32(len(wishes)), c_int32()
        node, file, line = self._location or ("", *_line_of_caller())
        texts = (text.encode(errors="replace") for text in (node, file))
        check(library().kb_graph_set_location(self._handle, *texts, line or 0))
        check(
            library().kb_graph_add_call(
                self._handle,
                signature.name.encode(),
                arguments,
                len(arguments),
                (c_char_p * len(dtypes))(*dtypes),
                byref(count),
                byref(first),
            )
        )
        return tuple(map(self._value, range(first.value, first.value + count.value)))

    def _encode(self, name: str, kind: str, value: object) -> tuple[int, "ctypes.Array[Any]"]:
        items = value if isinstance(value, list | tuple) else [value]
        if kind == "tensors" or any(isinstance(item, Value) for item in items):
            numbers = [-1 if item is None else self._number(item, f"'{name}'") for item in items]
            return _native.VALUES, c_integers(numbers)
        if varies(items):
            text = self._formulas(items)
            form = _native.FORMULAS if items is value else _native.FORMULA
            return form, (ctypes.c_char * len(text)).from_buffer_copy(text)
        if kind == "tensor" and getattr(value, "ndim", 0) > 0:
            raise InvalidError(f"'{name}' is an array: add it with Graph.input or Graph.constant")
        return encode_attribute(name, value)

    def _number(self, value: object, role: str) -> int:
        if not isinstance(value, Value) or value.graph is not self:
            raise InvalidError(f"{role} must be a value of this graph, not {value!r:.80}")
        return value.number

    def _value(self, number: int) -> Value:
        buffer = CBuffer()
        check(library().kb_graph_value(self._handle, number, byref(buffer)))
        axis = buffer.count_axis if buffer.count_axis >= 0 else None
        shape = tuple(buffer.shape[: buffer.rank])
        if self._ranges:
            formulas = _native.get_text(library().kb_graph_value_shape, self._handle, number)
            shape = parse(formulas, self._ranges)
        return Value(self, number, buffer.dtype.decode(), shape, axis)

    def output(
        self,
        value: Value,
        *,
        strides: Sequence[Dim] | None = None,
        replaces: Value | None = None,
    ) -> None:
        """Add a result of the program: row-major, or with `strides` that leave no gaps.

        With `replaces`, the program writes it over that input, and returns the same array.
        """
        number = self._number(value, "an output")
        replaced = -1 if replaces is None else self._number(replaces, "'replaces'")
        steps = None
        if strides is not None:
            steps = c_integers(TensorSpec(value.dtype, value.shape, strides).at().strides)
        check(library().kb_graph_add_output(self._handle, number, steps, replaced))

    def _pad_outputs(self) -> None:
        """Save the copy of a result whose strides do not vary. It is then `Buffer.padded`."""
        check(library().kb_graph_pad_outputs(self._handle))

    def mlir(self) -> str:
        """Return the text of a graph file. Its arguments are in the order they were added."""
        return _native.get_text(library().kb_graph_text, self._handle)

    def compile(self, device: object = None, **options: Unpack[Options]) -> Program:
        """Compile for "cuda:N", "cuda", or "sim" ("cpu" means the same), or a `torch.device`.

        The default is the current GPU, or the simulator where there is none.
        """
        return compile_graph(self, device, options)


def add_call(
    graph: Graph, signature: Signature, given: Mapping[str, object], results: object
) -> tuple[Value, ...]:
    """Add a call, with a new input for each `TensorSpec` among the arguments."""

    def convert(name: str, value: object) -> object:
        if isinstance(value, list | tuple):
            return [convert(f"{name}_{place}", item) for place, item in enumerate(value)]
        return graph.input(value, name) if isinstance(value, TensorSpec) else value

    return graph._call(signature, {name: convert(name, v) for name, v in given.items()}, results)


def infer(
    op: str, /, *args: object, results: int | Sequence[object] | None = None, **params: object
) -> tuple[TensorSpec, ...]:
    """Return the results of `Graph.call` for `TensorSpec`s in place of values; compiles nothing.

    It raises as that does, so it also answers whether kb takes a call.
    """
    signature = find_signature(op)
    values = add_call(Graph(), signature, by_name(signature, args, params), results)
    return tuple(TensorSpec(value.dtype, value.shape) for value in values)
