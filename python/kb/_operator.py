"""Operators as functions of arrays, compiled for each layout, or for ranges of sizes that vary."""

import json
import os
import re
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, NamedTuple, Unpack
from weakref import WeakValueDictionary

from kb._arguments import by_name, map_items
from kb._arrays import HOST, PROBES, View, current_gpu, library_name, library_of, view_of
from kb._calls import WarmCall, blaming
from kb._forks import new_lock
from kb._native import count_gpus
from kb._ranges import Cover, has_wandered
from kb._variants import MAX_KEPT_BYTES, AxisRanges, Form, Variants, dims_of, shapes_from
from kb.errors import InvalidError
from kb.graph import Graph, Value
from kb.program import Options, Program
from kb.signatures import (
    Signature,
    add_definitions,
    definition_of,
    find_signature,
    gradient_of,
    operators,
    restore_definition,
)
from kb.spec import ALIGNMENT, TensorSpec

#: How many programs an operator keeps. Compiling one again finds its kernels in the database.
_KEPT_PROGRAMS = range(4, 1025)
_MAX_WARM_CALLS = 1024
_PLAIN = frozenset({int, bool, str, type(None)})
#: How the names of aten's overloads begin. Any other attribute is more likely a misspelling.
_OVERLOAD = re.compile("[A-Z]|default|dim|int|self|other|src|value|vec|start|correction|dtype")


class OperatorOptions(Options, total=False):
    #: Let contractions of float32 round their factors to TF32.
    tf32: bool
    #: Where arrays on the host run; by default on the simulator.
    device: str


def _key_of(value: Any, addresses: list[int]) -> Hashable:
    """Equal only for arguments that one program serves. Raises `TypeError` if it cannot tell."""
    kind: Any = type(value)
    if probe := PROBES.get(kind):
        address, key = probe(value)
        addresses.append(address)
        return key
    if kind in _PLAIN:
        return kind, value
    if kind is float:
        # 0.0 equals -0.0, and NaN does not equal itself.
        return kind, value.hex()
    if isinstance(value, list | tuple):
        return list, *[_key_of(item, addresses) for item in value]
    if library_of(value):
        raise TypeError
    return kind, repr(value)


class Operator:
    """A built-in or defined operator. `kb.ops` and `kb.define` give these."""

    def __init__(self, signature: Signature, options: OperatorOptions | None = None) -> None:
        self.signature = signature
        self._options: OperatorOptions = options or {}
        self._kinds = {parameter.name: parameter.kind for parameter in signature.parameters}
        self._in_place = signature.name.startswith("aten.") and (
            signature.name.split(".")[1].endswith("_") and "__" not in signature.name
        )
        self._follows_pytorch = not {"deterministic", "storage_offset"}.isdisjoint(self._kinds)
        self._lock = new_lock()
        self._programs, self._ranges = Variants[_Kept](), AxisRanges(has_wandered)
        self._warm: dict[Hashable, WarmCall] = {}
        #: For a defined operator: its text and options, by which PyTorch's graphs name it.
        self._identity: str | None = None
        if definition := definition_of(signature):
            self._identity = json.dumps([definition.text, self._options], default=os.fspath)
            _by_identity.setdefault(self._identity, self)

    def __repr__(self) -> str:
        parameters = ", ".join(p.name + "=None" * p.optional for p in self.signature.parameters)
        results = ", ".join(self.signature.results)
        return f"<kb.Operator {self.signature.name}({parameters}) -> {results}>"

    def __deepcopy__(self, memo: object) -> "Operator":
        return self

    def __reduce__(self) -> Any:
        """A defined operator travels as its text. Its programs stay behind."""
        if self._identity:
            return operator_with, (self._identity,)
        return _built_in, (self.signature.name, self._options)

    def __getattr__(self, name: str) -> "Operator":
        """An overload, as in `kb.ops.aten.mm.default` and `kb.ops.aten.max.dim`."""
        own = self.__dict__["signature"].name if "signature" in self.__dict__ else ""
        is_overload = _OVERLOAD.match(name) or f"{own}.{name}" in operators()
        if own.startswith("aten.") and own.count(".") == 1 and is_overload:
            return _built_in(f"{own}.{name}", self._options)
        raise AttributeError(f"a kb.Operator has no attribute '{name}'")

    @cached_property
    def _gradient(self) -> "Operator":
        return Operator(gradient_of(self.signature), self._options)

    def __call__(self, /, *args: Any, **params: Any) -> Any:
        """Return the result, or a tuple of several, as arrays of the first array's library.

        Arguments are as for `Graph.call`, with arrays for values. Two keywords are kb's own:
        `results`, as there, and `out`, an array or a list of them to write into.
        """
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            if (results := self._call_in_pytorch(args, params)) is not None:
                return results
            # Tracing all of this would be slow, and end in a break of the graph anyway.
            return torch.compiler.disable(self.__call__)(*args, **params)
        if self._follows_pytorch and torch is not None:
            args, params = self._as_in_pytorch(torch, args, params)
        addresses: list[int] = []
        key = []
        try:
            for value in args:
                # What `_key_of` would do for an array, without the cost of the call.
                if probe := PROBES.get(type(value)):
                    address, part = probe(value)
                    addresses.append(address)
                    key.append(part)
                else:
                    key.append(_key_of(value, addresses))
            for name, value in params.items():
                key.append((name, _key_of(value, addresses), None))
        except (TypeError, RuntimeError):
            return self._call_cold(None, args, params)
        warm = self._warm.get(frozen := tuple(key))
        if warm is None:
            return self._call_cold(frozen, args, params)
        outputs = warm.run(addresses, (args, params))
        return outputs[0] if len(outputs) == 1 else outputs

    def _as_in_pytorch(
        self, torch: Any, args: tuple[Any, ...], params: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Adjust the arguments for what PyTorch keeps beside a tensor's elements."""
        given = dict(zip(self._kinds, args, strict=False)) | params
        first: Any = given.get(next(iter(self._kinds)))
        if library_name(first) != "torch" or len(given) != len(args) + len(params):
            return args, params
        if "deterministic" in self._kinds and torch.are_deterministic_algorithms_enabled():
            given["deterministic"] = True
        # PyTorch counts from the storage, and the definition from the first element.
        if isinstance(given.get("storage_offset"), int):
            given["storage_offset"] -= first.storage_offset()
        return (), given

    def _call_in_pytorch(self, args: Sequence[Any], params: Mapping[str, Any]) -> Any:
        """Call a defined operator where autograd and tracing see it; None if that cannot be."""
        if self._identity is None or "out" in params or "results" in params:
            return None
        from kb.torch._operators import call_defined  # It imports PyTorch.

        return call_defined(self, by_name(self.signature, args, params))

    def _call_cold(self, key: Hashable | None, args: Sequence[Any], params: dict[str, Any]) -> Any:
        is_watched = any(map(_is_watched, (*args, *params.values())))
        if is_watched and (results := self._call_in_pytorch(args, params)) is not None:
            return results
        out = params.pop("out", None)
        program, views = self._program_for(args, params)
        arrays = [view.array for view in views]
        warms = key is not None and out is None and self._can_be_warm(program, views, args, params)
        if out is None and self._in_place:
            out = arrays[0]
        if out is not None and not isinstance(out, list | tuple):
            out = [out] + [None] * (len(program.outputs) - 1)
        with blaming(self.signature.name):
            outputs = program(*arrays, out=out)
        # Only now, since the program may have refused the arrays.
        if warms:
            with self._lock:
                if len(self._warm) >= _MAX_WARM_CALLS:
                    del self._warm[next(iter(self._warm))]
                self._warm[key] = WarmCall(program, views)
        return outputs[0] if len(outputs) == 1 else outputs

    def _can_be_warm(
        self, program: Program, views: list[View], args: Sequence[Any], params: Mapping[str, Any]
    ) -> bool:
        addresses: list[int] = []
        _key_of([*args, *params.values()], addresses)
        return (
            not self._in_place
            # Else an array was taken for its values, which no key holds.
            and len(addresses) == len(views)
            and WarmCall.serves(program, views)
        )

    def _program_for(
        self, args: Sequence[Any], params: Mapping[str, Any], *, ahead: bool = False
    ) -> tuple[Program, list[View]]:
        """The program's inputs are in the caller's order, which a warm call relies on.

        One that is compiled `ahead` serves no other shapes, and needs no data.
        """
        named = {name: value for name, value in params.items() if name != "results"}
        given = by_name(self.signature, args, named)
        order = [*list(self._kinds)[: len(args)], *named]
        views: list[View] = []
        names: list[str] = []

        def convert(name: str, value: Any) -> Any:
            if ahead and (view := self._view_without_data(value)):
                views.append(view)
                names.append(name)
                return _Input(len(views) - 1)
            if isinstance(value, TensorSpec):
                raise InvalidError(f"{self.signature.name}: '{name}' has no data; use compile()")
            if (library := library_of(value)) is None:
                return value
            with blaming(f"{self.signature.name}: '{name}'"):
                if self._kinds[name] not in ("tensor", "tensors"):
                    library.will_compute(value)
                    return value.tolist()
                views.append(view_of(value))
            names.append(name)
            return _Input(len(views) - 1)

        given = {n: map_items(partial(convert, n), given[n]) for n in order if n in given}
        results, specs = params.get("results"), [view.spec for view in views]
        if any(spec.varies for spec in specs):
            return self._compile(given, results, views, names, specs), views
        forms = [(Form.of(view.spec), view.device) for view in views]
        kind, dims = (_key_of([list(given.items()), results], []), *forms), dims_of(specs)
        with self._lock:
            if (found := self._programs.find(kind, dims)) and not (ahead and found[1]):
                return found[0].program, views
            ranges = self._ranges.of(kind, names, specs)

        def build(cover: Cover) -> Program:
            shapes = zip(forms, shapes_from(cover.given, specs), strict=True)
            ranged = specs if cover.is_exact else [form.sized(shape) for (form, _), shape in shapes]
            return self._compile(given, results, views, names, ranged)

        if ahead:
            program = build(cover := Cover(dims))
        else:
            cover, program = ranges.compile(dims, build)
        is_lent = any(
            x.library and x.library.lender(program.borrowed_bytes, x.device) for x in views
        )
        kept = _Kept(program, program.workspace_bytes - (program.borrowed_bytes if is_lent else 0))
        with self._lock:
            self._programs.add(kind, cover, kept)
            dropped = self._programs.trim(
                _KEPT_PROGRAMS, MAX_KEPT_BYTES, attrgetter("device_bytes")
            )
            # A warm call may hold a program that has gone, or that no longer serves it.
            if dropped or found:
                self._warm.clear()
        return program, views

    def _view_without_data(self, value: Any) -> View | None:
        """For a spec or a meta tensor. Its device is the option's, else as in `Graph.compile`."""
        if library_name(value) == "torch" and value.is_meta:
            offset = value.storage_offset() % (ALIGNMENT // value.itemsize)
            value = TensorSpec(value.dtype, value.shape, value.stride(), offset)
        if not isinstance(value, TensorSpec):
            return None
        on_gpu = "device" not in self._options and count_gpus() > 0
        nothing: Any = None
        return View(nothing, nothing, current_gpu() if on_gpu else HOST, 0, value, usable=True)

    def _compile(
        self,
        given: dict[str, Any],
        results: object,
        views: list[View],
        names: list[str],
        specs: list[TensorSpec],
    ) -> Program:
        options: dict[str, Any] = dict(self._options)
        graph = Graph(tf32=options.pop("tf32", False))
        device = options.pop("device", "sim")
        if gpus := [view.device for view in views if view.device != HOST]:
            device = f"cuda:{gpus[0]}"
        tunes = options.get("tune") or options.get("retune")
        inputs = [
            graph.input(spec, name, value_range=_range_of(view) if tunes else None)
            for view, name, spec in zip(views, names, specs, strict=True)
        ]

        def convert(value: Any) -> Value | Any:
            return inputs[value.place] if isinstance(value, _Input) else value

        arguments = {name: map_items(convert, value) for name, value in given.items()}
        for value in graph._call(self.signature, arguments, results):
            graph.output(value)
        return graph.compile(device, **options)

    def compile(self, /, *args: Any, **params: Any) -> Program:
        """Return the program for just these arguments' shapes, which takes the arrays in order.

        A `TensorSpec` or a meta tensor may stand for an array.
        """
        return self._program_for(args, params, ahead=True)[0]

    def with_options(self, **options: Unpack[OperatorOptions]) -> "Operator":
        """Return the same operator with other options. Keep it: it has its own programs."""
        if unknown := set(options) - OperatorOptions.__optional_keys__:
            known = ", ".join(sorted(OperatorOptions.__optional_keys__))
            raise InvalidError(f"there is no option '{min(unknown)}', only {known}")
        return Operator(self.signature, self._options | options)

    def synchronize(self) -> None:
        """Wait for all calls on GPUs. Raises `InvalidError` if a kernel has refused its data."""
        with self._lock:
            kept = list(self._programs.items.values())
        for each in kept:
            each.program.synchronize()
        if "_gradient" in self.__dict__:
            self._gradient.synchronize()

    def torch_op(self, name: str, /, **params: Any) -> Callable[..., Any]:
        """Register a PyTorch custom operator "namespace::name", with `params` fixed.

        It takes the tensor parameters that are left, and kb's backend fuses it. The result is that
        of `torch.library.custom_op`, whose `register_autograd` adds a backward, or replaces the one
        that a defined operator gets from its definition.
        """
        from kb._torch_op import register  # It imports PyTorch.

        return register(self, name, params)


class _Input:
    """Stands for an array among the arguments."""

    def __init__(self, place: int) -> None:
        self.place = place

    def __repr__(self) -> str:
        return f"input {self.place}"


def _is_watched(value: Any) -> bool:
    """Whether it is a tensor that autograd follows, or one with no data, as in a trace."""
    if library_name(value) != "torch":
        return False
    torch = sys.modules["torch"]
    is_plain = type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return not is_plain or value.is_meta or (value.requires_grad and torch.is_grad_enabled())


class _Kept(NamedTuple):
    program: Program
    device_bytes: int


def integer_range(array: Any) -> tuple[int, int]:
    """Integers may be indices or divisors, so tuning keeps to those that the caller has."""
    low, high = int(array.min()), int(array.max()) + 1
    return (1 if low < 0 < high - 1 and bool((array != 0).all()) else low), high


def _range_of(view: View) -> tuple[float, float] | None:
    if view.array is None or view.spec.dtype not in ("int32", "int64") or 0 in view.spec.shape:
        return None
    low, high = integer_range(view.array)
    return (low, high) if max(-low, high) <= 2**53 else None


def define(text: str, *, file_name: str = "<text>") -> Operator:
    """Define the operators of `text`, in index notation, and return the last of them.

    Each is `kb.ops.NAME` too. Defining a name again changes that, and no earlier `Operator`.
    """
    return operator_of(add_definitions(text, file_name)[-1])


_shared: dict[str, Operator] = {}
_by_identity: WeakValueDictionary[str, Operator] = WeakValueDictionary()


def operator_of(signature: Signature) -> Operator:
    return _shared.get(signature.name) or _shared.setdefault(signature.name, Operator(signature))


def _built_in(name: str, options: OperatorOptions) -> Operator:
    signature = find_signature(name)
    return Operator(signature, options) if options else operator_of(signature)


def operator_with(identity: str) -> Operator:
    """Return the defined operator, also if `identity` comes from another process."""
    if found := _by_identity.get(identity) or _shared.get(identity):
        return found
    text, options = json.loads(identity)
    signature = restore_definition(text)
    return _shared.setdefault(
        identity, Operator(signature, options) if options else operator_of(signature)
    )
