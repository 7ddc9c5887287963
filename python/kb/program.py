"""A compiled graph."""

import ctypes
import json
import os
import struct
import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_int32, c_size_t, c_void_p
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict

from kb import _arrays, _native
from kb._calls import WarmCall, call_program
from kb._memory import release_idle_memory, retry_with_idle_memory
from kb._native import CBuffer, c_text, check, get_handle, interruptibly, library
from kb.errors import InvalidError, OutOfMemoryError
from kb.sizes import SizeRange, parse
from kb.spec import TensorSpec

if TYPE_CHECKING:
    from kb.graph import Graph

    Addresses = Sequence[int] | ctypes.Array[ctypes.c_uint64]


# Up to this, a program keeps its temporaries, since borrowing costs the host a microsecond a call.
_MOST_KEPT_BYTES = 64 << 10
_MOST_SEGMENTS = 8


class Options(TypedDict, total=False):
    """How to choose configs. They mean what the flags of `kb-run` do."""

    #: Search for each kernel that the database has no winner for.
    tune: bool
    #: Search although it has one.
    retune: bool
    #: Seconds of search for the whole graph.
    budget: float
    #: Knobs to pin, as in "threads=128,items=2".
    config: str
    #: The tuning database, which also caches binaries; or "none".
    db: str | os.PathLike[str]
    #: False compiles every kernel again.
    cache: bool
    #: Measure each launch, for `Program.profile`.
    profile: bool
    #: Put source lines in the kernels' code, for Nsight.
    line_info: bool
    #: A folder that gets each stage of the compilation.
    dump: str | os.PathLike[str]
    #: Libraries of MLIR passes to load.
    plugins: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    #: Passes to run before or after those of a stage, as in "kb=my-pass,cse".
    before: str | Sequence[str]
    after: str | Sequence[str]


@dataclass(frozen=True)
class Buffer:
    """An argument or a result of a program."""

    name: str
    #: Along `dynamic_axis`, whose size depends on data, the shape is an upper bound.
    spec: TensorSpec
    constant: bool = False
    dynamic_axis: int | None = None
    #: For a result, the argument that it is written over.
    replaces: int | None = None
    #: With `dynamic_axis`: which of the program's counts has the true size.
    count: int | None = None
    #: For a result whose size varies: whether it needs the storage of its highest size anyway.
    padded: bool = False


@dataclass(frozen=True)
class Launch:
    #: Launches of the same code have the same number.
    kernel: int
    schedule: str
    config: str
    #: "default", "pinned", "shipped", "database" or "tuned"; empty in a loaded program.
    config_source: str
    blocks: int
    threads: int
    shared_bytes: int
    #: What it holds all or part of, such as "aten.relu#12" for call 12; empty if it was loaded.
    operators: tuple[str, ...]
    #: The kernel's, as a profiler shows it; empty if it was loaded.
    name: str = ""
    #: Where those calls were made, such as "model.py:12", or the names of their nodes.
    sources: tuple[str, ...] = field(default=(), compare=False)


class Program:
    """What `Graph.compile` gives. Threads and streams may share it."""

    #: "cuda:0" or "sim".
    device: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    #: Those that vary from call to call.
    sizes: tuple[SizeRange, ...]
    #: How many sizes of outputs depend on data.
    num_counts: int
    #: Those of one call, without what is computed once from constants.
    launches: tuple[Launch, ...]
    #: What any implementation must move and multiply; 0 in a loaded program.
    bytes_moved: int
    flops: float
    #: Device memory that the program takes for each stream that runs it.
    workspace_bytes: int
    #: A call on PyTorch's tensors borrows this much of it from PyTorch's allocator.
    borrowed_bytes: int
    #: All that `compile` took, tuning included.
    compile_seconds: float = 0
    #: The `tuning` field of `kb-run --format jsonl`, if there was a search.
    tuning: dict[str, Any] | None
    #: Likewise `profile`, with that option: one entry for each of `launches`.
    profile: list[dict[str, Any]] | None

    #: By all programs. A benchmark tells from it that a callable's time is the simulator's.
    _simulated_runs: ClassVar[int] = 0

    def __init__(self, handle: int) -> None:
        """Programs come from `Graph.compile` and `Program.load`."""
        self._handle = handle
        facts = _native.get_json(library().kb_executable_describe, handle)
        self.device = facts["device"]
        self._gpu = _arrays.HOST if self.device == "sim" else int(self.device.partition(":")[2])
        weakref.finalize(self, library().kb_executable_destroy, handle).atexit = False
        self.launches = tuple(
            Launch(
                **{name: launch[name] for name in ("kernel", "schedule", "config")},
                **{name: launch[name] for name in ("blocks", "threads", "shared_bytes")},
                config_source=launch.get("config_source", ""),
                operators=tuple(launch.get("operators", ())),
                name=launch.get("name", ""),
                sources=tuple(launch.get("sources", ())),
            )
            for launch in facts["launches"]
        )
        self.bytes_moved, self.flops = facts.get("bytes", 0), float(facts.get("flops", 0))
        self.workspace_bytes, self.tuning = facts["workspace_bytes"], facts.get("tuning")
        transient_bytes = facts["transient_bytes"]
        self.borrowed_bytes = transient_bytes if transient_bytes > _MOST_KEPT_BYTES else 0
        self.profile = facts.get("profile")
        self._origins: list[int] = facts.get("origins", [])
        self._warnings: list[str] = facts.get("warnings", [])
        self.sizes = tuple(
            SizeRange(x["name"], x["low"], x["high"], x["multiple"]) for x in facts.get("sizes", ())
        )
        self._read_buffers({x["buffer"]: x for x in facts.get("formulas", ())})
        self._pack = struct.Struct(f"={self._num_buffers}Q").pack
        self._address_array = ctypes.c_uint64 * self._num_buffers
        self._enqueue = library().kb_executable_launch_in
        #: The addresses of the latest constant inputs, and the arrays that keep them taken.
        self._constants: tuple[dict[int, int], list[object]] = {}, []
        self._constant_places = [at for at, buffer in enumerate(self.inputs) if buffer.constant]
        self._warm: tuple[object, WarmCall] | None = None

    def _read_buffers(self, formulas: dict[int, Any]) -> None:
        self._num_buffers: int = library().kb_executable_num_buffers(self._handle)
        raw = [CBuffer() for _ in range(self._num_buffers - len(self.sizes))]
        for index, buffer in enumerate(raw):
            check(library().kb_executable_buffer(self._handle, index, byref(buffer)))
        self.num_counts = sum(buffer.role == _native.ROLE_COUNT for buffer in raw)
        first_count = len(raw) - self.num_counts

        def read(index: int) -> Buffer:
            buffer, ranged = raw[index], formulas.get(index, {})
            spec, is_dynamic = buffer.spec(), buffer.count_buffer >= 0
            if ranged:
                shape, strides = (
                    parse(", ".join(ranged[name]), self.sizes) for name in ("shape", "strides")
                )
                spec = TensorSpec(spec.dtype, shape, strides, spec.offset)
            return Buffer(
                buffer.name.decode(errors="replace"),
                spec,
                bool(buffer.constant),
                buffer.count_axis if is_dynamic else None,
                buffer.replaces if buffer.replaces >= 0 else None,
                buffer.count_buffer - first_count if is_dynamic else None,
                ranged.get("padded", False),
            )

        self.inputs, self.outputs = (
            tuple(read(index) for index, buffer in enumerate(raw) if buffer.role == role)
            for role in (_native.ROLE_INPUT, _native.ROLE_OUTPUT)
        )

    def __repr__(self) -> str:
        return f"<kb.Program on {self.device}, with {len(self.launches)} launches>"

    def __reduce__(self) -> Any:
        raise TypeError("a kb.Program cannot be pickled; use serialize() and Program.load()")

    def __deepcopy__(self, memo: object) -> "Program":
        return self

    def __copy__(self) -> "Program":
        return self

    @staticmethod
    def load(data: bytes, device: object = None) -> "Program":
        """Load what `serialize` or `kb-run --save-programs` wrote. It is code: trust its source."""
        name = c_text(_device_name(device))
        if device is None and _native.count_gpus() > 0 and _arrays.current_gpu() == 0:
            name = b"auto"
        return Program(get_handle(library().kb_executable_load, bytes(data), len(data), name))

    def __call__(
        self,
        *inputs: Any,
        out: Sequence[Any] | None = None,
        stream: int | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> tuple[Any, ...]:
        """Run on PyTorch, CuPy or NumPy arrays, and return arrays of the first input's library.

        On a GPU the work is enqueued on `stream`, a `CUstream`, by default the library's current
        one. It waits only if an output's size depends on data, or for arrays on the host, which
        are copied there and back. An input in another layout than its spec is copied first.
        `out` has an array, or `None`, for each output. `sizes` gives those that no input shows.
        """
        return call_program(self, inputs, out, stream, sizes)

    def launch(self, addresses: "Addresses", stream: int = 0, workspace: int = 0) -> None:
        """Run on the addresses of element 0 of each input and each output, such as `data_ptr()`.

        This is the quickest way: nothing but alignment is checked, and nothing is allocated.
        After those comes the address of an int64 for each of `num_counts`, and the value of each of
        `sizes`. `workspace` is 0, or the address of `borrowed_bytes` at a multiple of 256, which
        later work on `stream` may reuse.
        """
        if self._gpu == _arrays.HOST:
            self._run_on_host(addresses, None)
            return
        try:
            packed = addresses if type(addresses) is self._address_array else self._pack(*addresses)
        except struct.error as error:
            raise self._bad_addresses(error) from None
        if status := self._enqueue(self._handle, packed, self._num_buffers, stream, workspace):
            self._recover(status, self._enqueue, packed, self._num_buffers, stream, workspace)

    def _recover(self, status: int, function: Callable[..., int], *args: object) -> None:
        """Raise for the `status` that `function` gave, unless it only lacked idle memory."""
        try:
            check(status)
        except OutOfMemoryError as error:
            retry_with_idle_memory(lambda: check(function(self._handle, *args)), error)

    def _run_on_host(self, addresses: "Addresses", owners: object) -> None:
        """With the `owners` of the memory, Ctrl-C need not wait for the simulator."""
        try:
            packed = self._pack(*addresses)
        except struct.error as error:
            raise self._bad_addresses(error) from None

        Program._simulated_runs += self.device == "sim"

        def run(_kept: object = owners) -> None:
            function = library().kb_executable_run_host
            if status := function(self._handle, packed, self._num_buffers):
                self._recover(status, function, packed, self._num_buffers)

        if owners is not None and self._gpu == _arrays.HOST:
            interruptibly(run)
        else:
            run()

    def _bad_addresses(self, error: Exception) -> InvalidError:
        return InvalidError(f"the program takes {self._num_buffers} addresses: {error}")

    def constants_changed(self) -> None:
        """Say that a constant input was changed in place. One at a new address is noticed."""
        library().kb_executable_constants_changed(self._handle)

    def _name_constants(self, arrays: Sequence[object]) -> None:
        """The same, and programs that are given these very objects share what they prepare."""
        library().kb_executable_name_constants(self._handle, hash(tuple(map(id, arrays))))

    def _segments(self, freed: Sequence[int], least_bytes: int) -> list["Program"]:
        """See `kb_executable_cut`. Each one has its `_origins`."""
        inputs, handles = (c_int32 * len(freed))(*freed), (c_void_p * _MOST_SEGMENTS)()
        check(library().kb_executable_cut(self._handle, inputs, len(freed), least_bytes, handles))
        return [Program(handle) for handle in handles if handle]

    def synchronize(self) -> None:
        """Wait for all calls so far. Raises `InvalidError` if a kernel has refused its data."""
        check(library().kb_executable_finish(self._handle))

    def serialize(self) -> bytes:
        """Return the bytes that `load` and `kb_program_load` take, without held constants."""
        data, size = c_void_p(), c_size_t()
        check(library().kb_executable_serialize(self._handle, byref(data), byref(size)))
        return ctypes.string_at(data, size.value)


def _device_name(device: object) -> str:
    name = "auto" if device is None else str(device)
    if name in ("auto", "cuda") and _native.count_gpus() > 0:
        return f"cuda:{_arrays.current_gpu()}"
    return "sim" if name == "cpu" else name


def compile_graph(graph: "Graph", device: object, options: Options) -> Program:
    start = time.perf_counter()
    given = {name: value for name, value in options.items() if value is not None}
    try:
        text = json.dumps({**given, "device": _device_name(device)}, default=os.fspath)
    except TypeError:
        raise InvalidError(f"options must be numbers, strings or paths: {given}") from None
    stop = c_int32()
    compile_once = partial(
        interruptibly,
        lambda: Program(get_handle(library().kb_compile, graph._handle, c_text(text), byref(stop))),
        stop,
    )
    # These run the graph on memory of their own.
    if any(map(given.get, ("tune", "retune", "profile"))):
        release_idle_memory()
    try:
        program = compile_once()
    except OutOfMemoryError as error:
        program = retry_with_idle_memory(compile_once, error)
    program.compile_seconds = time.perf_counter() - start
    for message in program._warnings:
        warnings.warn(f"kb: {message}", RuntimeWarning, stacklevel=3)
    return program
