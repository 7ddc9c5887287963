"""A compiled graph, and calling it on arrays."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from kb.spec import TensorSpec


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
    #: The tuning database, which also caches binaries.
    db: str | os.PathLike[str]
    #: False compiles every kernel again.
    cache: bool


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


@dataclass(frozen=True)
class Launch:
    kernel: str
    schedule: str
    config: str
    #: "default", "pinned", "shipped", "database" or "tuned".
    config_source: str
    blocks: int
    threads: int
    shared_bytes: int


class Program:
    """What `Graph.compile` gives. Threads and streams may share it."""

    #: "cuda:0" or "sim".
    device: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    #: Those of one call, without what is computed once from constants.
    launches: tuple[Launch, ...]
    #: What any implementation must move and multiply.
    bytes_moved: int
    flops: float
    #: Device memory that the program takes for each stream that runs it.
    workspace_bytes: int
    #: All that `compile` took, tuning included.
    compile_seconds: float
    #: The `tuning` field of `kb-run --format jsonl`, if there was a search.
    tuning: dict[str, Any] | None

    def __call__(
        self, *inputs: Any, out: Sequence[Any] | None = None, stream: int | None = None
    ) -> tuple[Any, ...]:
        """Run on PyTorch, CuPy or NumPy arrays, and return arrays of the first input's library.

        On a GPU the work is enqueued on `stream`, a `CUstream`, by default the library's current
        one. It waits only if an output's size depends on data, or for arrays on the host, which
        are copied there and back. An input in another layout than its spec is copied first.
        `out` has an array, or `None`, for each output.
        """
        raise NotImplementedError

    def launch(self, addresses: Sequence[int], stream: int = 0) -> None:
        """Run on the addresses of element 0 of each input and each output, such as `data_ptr()`.

        This is the quickest way: nothing but alignment is checked, and nothing is allocated.
        No output's size may depend on data.
        """
        raise NotImplementedError

    def constants_changed(self) -> None:
        """Say that a constant input was changed in place. One at a new address is noticed."""
        raise NotImplementedError

    def synchronize(self) -> None:
        """Wait for all calls so far. Raises `InvalidError` if one met an index out of range."""
        raise NotImplementedError

    def serialize(self) -> bytes:
        """Return the bytes that `kb_program_load` of libkb_runtime.so takes."""
        raise NotImplementedError
