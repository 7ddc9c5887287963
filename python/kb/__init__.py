"""kb, a kernel compiler and autotuner for NVIDIA GPUs. docs/python.md is the manual."""

from typing import TYPE_CHECKING, Unpack

from kb import _native, _torch_hook
from kb._install import tool_path
from kb._namespace import ops
from kb._operator import Operator, OperatorOptions, define
from kb._ranges import RecompileWarning
from kb.errors import (
    Error,
    FaultError,
    InternalError,
    InvalidError,
    NotInstalledError,
    OutOfMemoryError,
    UnsupportedError,
)
from kb.graph import Graph, Value, infer
from kb.program import Buffer, Launch, Options, Program
from kb.signatures import Parameter, Signature, operators
from kb.sizes import Size, SizeRange
from kb.spec import TensorSpec

if TYPE_CHECKING:
    from kb import bench
    from kb.bench import Benchmark
    from kb.onnx import Model
    from kb.onnx.inputs import Sizes
    from kb.onnx.loading import Source

    __version__: str


def compile(
    model: "Source",
    *,
    sizes: "Sizes | None" = None,
    device: object = None,
    tf32: bool = False,
    **options: Unpack[Options],
) -> "Model":
    """Compile an ONNX model: a file's path, its bytes or a `ModelProto`. See docs/onnx.md.

    `sizes` gives symbolic sizes, each as a number or a `range`, or whole shapes by input. Without
    it, a model that has such sizes is compiled when it is called. Other shapes compile either way.
    """
    from kb.onnx import Model

    return Model(model, sizes=sizes, device=device, tf32=tf32, **options)


__all__ = [
    "Benchmark",
    "Buffer",
    "Error",
    "FaultError",
    "Graph",
    "InternalError",
    "InvalidError",
    "Launch",
    "NotInstalledError",
    "Operator",
    "OperatorOptions",
    "Options",
    "OutOfMemoryError",
    "Parameter",
    "Program",
    "RecompileWarning",
    "Signature",
    "Size",
    "SizeRange",
    "TensorSpec",
    "UnsupportedError",
    "Value",
    "bench",
    "compile",
    "define",
    "infer",
    "operators",
    "ops",
    "tool_path",
]

_torch_hook.install()

if not TYPE_CHECKING:

    def __getattr__(name):
        """Most users of kb need no benchmark, and importing it would double the time of theirs."""
        if name == "__version__":
            return _native.library().kb_version().decode()
        if name not in ("bench", "Benchmark"):
            raise AttributeError(f"module 'kb' has no attribute '{name}'")
        import kb.bench

        return kb.bench if name == "bench" else kb.bench.Benchmark
