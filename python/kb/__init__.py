"""kb, a kernel compiler and autotuner for NVIDIA GPUs. docs/python.md is the manual."""

from kb._install import tool_path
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
from kb.spec import TensorSpec

__all__ = [
    "Buffer",
    "Error",
    "FaultError",
    "Graph",
    "InternalError",
    "InvalidError",
    "Launch",
    "NotInstalledError",
    "Options",
    "OutOfMemoryError",
    "Parameter",
    "Program",
    "Signature",
    "TensorSpec",
    "UnsupportedError",
    "Value",
    "infer",
    "operators",
    "tool_path",
]
