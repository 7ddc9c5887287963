"""Runs a saved Program through libkb_runtime.so; see include/kb/CAPI/Runtime.h."""

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path

from kb_bench.cases import InputError, Layout

ABI_VERSION = 1
ROLE_INPUT = 0


class _CBuffer(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("offset", c_int64),
        ("storage_bytes", c_int64),
        ("role", c_int32),
        ("rank", c_int32),
        ("count_buffer", c_int32),
        ("count_axis", c_int32),
    )


@dataclass(frozen=True)
class BoundBuffer:
    layout: Layout
    is_input: bool
    # Where the size depends on data: the buffer that holds it, else -1, and the axis it cuts.
    count_buffer: int
    count_axis: int


def default_library() -> Path:
    """That of the bundle which holds this package, else that of the repository's build."""
    root = Path(__file__).resolve().parents[2]
    bundled = root / "lib" / "libkb_runtime.so"
    return bundled if bundled.exists() else root / "build" / "lib" / bundled.name


def load_library(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path.absolute()))
    except OSError as error:
        raise InputError(f"{error}; name libkb_runtime.so with --runtime") from error
    if (version := library.kb_abi_version()) != ABI_VERSION:
        raise InputError(f"{path}: its ABI version is {version}, must be {ABI_VERSION}")
    library.kb_last_error.restype = c_char_p
    library.kb_program_load.argtypes = [c_char_p, c_size_t, c_int32, POINTER(c_void_p)]
    library.kb_program_num_buffers.argtypes = [c_void_p]
    library.kb_program_buffer.argtypes = [c_void_p, c_int32, POINTER(_CBuffer)]
    library.kb_program_num_launches.argtypes = [c_void_p]
    library.kb_program_run.argtypes = [c_void_p, POINTER(c_uint64), c_int32, c_void_p]
    library.kb_program_destroy.argtypes = [c_void_p]
    library.kb_program_destroy.restype = None
    return library


class Program:
    """It must outlive any graph that captured it."""

    def __init__(self, library: ctypes.CDLL, path: Path, device: int = 0) -> None:
        self._library = library
        self._handle = c_void_p()
        data = path.read_bytes()
        self._check(library.kb_program_load(data, len(data), device, byref(self._handle)))
        weakref.finalize(self, library.kb_program_destroy, self._handle).atexit = False
        self.launches: int = library.kb_program_num_launches(self._handle)
        count = library.kb_program_num_buffers(self._handle)
        self.buffers = [self._describe(index) for index in range(count)]

    def run(self, addresses: Sequence[int], stream: int) -> None:
        pointers = (c_uint64 * len(addresses))(*addresses)
        self._check(self._library.kb_program_run(self._handle, pointers, len(addresses), stream))

    def _describe(self, index: int) -> BoundBuffer:
        raw = _CBuffer()
        self._check(self._library.kb_program_buffer(self._handle, index, byref(raw)))
        shape, strides = tuple(raw.shape[: raw.rank]), tuple(raw.strides[: raw.rank])
        layout = Layout(raw.dtype.decode(), shape, strides, raw.offset)
        return BoundBuffer(layout, raw.role == ROLE_INPUT, raw.count_buffer, raw.count_axis)

    def _check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self._library.kb_last_error().decode(errors="replace"))
