"""Loads and launches a user's PTX through the CUDA driver, in PyTorch's context."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_void_p
from functools import cache
from typing import Any

_JIT_ERROR_LOG_BUFFER, _JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 5, 6
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8

SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuModuleLoadDataEx": (POINTER(c_void_p), c_char_p, c_uint, POINTER(c_int), POINTER(c_void_p)),
    "cuModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p),
}


@cache
def _library() -> Any:
    library = ctypes.CDLL("libcuda.so.1")
    for name, parameters in SIGNATURES.items():
        getattr(library, name).argtypes = parameters
    return library


def _check(status: int, what: str, log: bytes = b"") -> None:
    if status != 0:
        text = c_char_p()
        _library().cuGetErrorString(status, byref(text))
        said = b" ".join([text.value or b"an unknown error", log]).decode(errors="replace")
        raise RuntimeError(f"{what}: {said.strip()}")


class Function:
    """Its module is never unloaded, since a graph may hold it. A context must be current."""

    def __init__(self, ptx: str, name: str) -> None:
        module, self._handle = c_void_p(), c_void_p()
        log = ctypes.create_string_buffer(4096)
        options = (c_int * 2)(_JIT_ERROR_LOG_BUFFER, _JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        values = (c_void_p * 2)(ctypes.addressof(log), len(log))
        status = _library().cuModuleLoadDataEx(byref(module), ptx.encode(), 2, options, values)
        _check(status, "loading the PTX", log.value)
        _check(_library().cuModuleGetFunction(byref(self._handle), module, name.encode()), name)

    def allow_shared(self, size_bytes: int) -> None:
        attribute = _MAX_DYNAMIC_SHARED_SIZE_BYTES
        status = _library().cuFuncSetAttribute(self._handle, attribute, size_bytes)
        _check(status, f"asking for {size_bytes} bytes of shared memory")

    def launch(self, shape: Sequence[int], arguments: Sequence[bytes], stream: int) -> None:
        """`shape` is the grid's three sizes, the block's three, and the shared bytes."""
        buffers = [ctypes.create_string_buffer(argument) for argument in arguments]
        pointers = (c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        _check(_library().cuLaunchKernel(self._handle, *shape, stream, pointers, None), "launching")
