"""libkb_compiler.so through ctypes; include/kb/CAPI/Compiler.h describes each function."""

import atexit
import ctypes
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any, TypeVar

from kb import errors
from kb._install import find
from kb.spec import TensorSpec

ABI_VERSION = 1
ROLE_INPUT, ROLE_OUTPUT, ROLE_COUNT, ROLE_SIZE = range(4)
VALUES, INTEGER, REAL, INTEGERS, REALS, STRING, FORMULA, FORMULAS = range(8)

_Result = TypeVar("_Result")
_ERRORS = {
    1: errors.InvalidError,
    2: errors.UnsupportedError,
    3: errors.OutOfMemoryError,
    4: errors.FaultError,
}


class CBuffer(ctypes.Structure):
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
        ("constant", c_int32),
        ("replaces", c_int32),
    )

    def spec(self) -> TensorSpec:
        shape, strides = self.shape[: self.rank], self.strides[: self.rank]
        return TensorSpec(self.dtype.decode(), shape, strides, self.offset)


class CArgument(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("kind", c_int32), ("count", c_int32), ("data", c_void_p))


_P, _TEXT, _INT = c_void_p, c_char_p, c_int32
#: The parameters of the functions that give a status or a count.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "kb_describe_system": (_P,),
    "kb_operators": (_P,),
    "kb_define": (_TEXT, _TEXT, _P),
    "kb_graph_create": (_INT, _P),
    "kb_graph_parse": (_TEXT, _TEXT, _P),
    "kb_graph_add_input": (_P, _P, POINTER(c_double), _P, _P),
    "kb_graph_add_size": (_P, _TEXT, c_int64, c_int64, c_int64),
    "kb_graph_add_ranged_input": (_P, _P, _TEXT, _TEXT, POINTER(c_double), _P),
    "kb_graph_value_shape": (_P, _INT, _P),
    "kb_graph_pad_outputs": (_P,),
    "kb_graph_add_call": (_P, _TEXT, _P, _INT, _P, _P, _P),
    "kb_graph_set_location": (_P, _TEXT, _TEXT, ctypes.c_uint32),
    "kb_graph_value": (_P, _INT, _P),
    "kb_graph_add_output": (_P, _INT, _P, _INT),
    "kb_graph_text": (_P, _P),
    "kb_compile": (_P, _TEXT, _P, _P),
    "kb_executable_load": (_TEXT, c_size_t, _TEXT, _P),
    "kb_executable_serialize": (_P, _P, _P),
    "kb_executable_cut": (_P, _P, _INT, ctypes.c_int64, _P),
    "kb_executable_describe": (_P, _P),
    "kb_executable_num_buffers": (_P,),
    "kb_executable_buffer": (_P, _INT, _P),
    "kb_executable_launch_in": (_P, _P, _INT, _P, ctypes.c_uint64),
    "kb_executable_run_host": (_P, _P, _INT),
    "kb_executable_finish": (_P,),
}
_PROCEDURES = ("kb_graph_destroy", "kb_executable_constants_changed", "kb_executable_destroy")


@cache
def library() -> ctypes.CDLL:
    path = find("lib/libkb_compiler.so")
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as error:
        raise errors.NotInstalledError(f"{path} cannot be loaded: {error}") from None
    if (version := loaded.kb_abi_version()) != ABI_VERSION:
        raise errors.NotInstalledError(f"{path} has ABI version {version}, not {ABI_VERSION}")
    for name, parameters in _FUNCTIONS.items():
        getattr(loaded, name).argtypes = parameters
    for name in _PROCEDURES:
        getattr(loaded, name).argtypes = (_P,)
        getattr(loaded, name).restype = None
    loaded.kb_executable_name_constants.argtypes = (_P, ctypes.c_uint64)
    loaded.kb_executable_name_constants.restype = None
    loaded.kb_last_error.restype = loaded.kb_version.restype = c_char_p
    atexit.register(_finish_checks)
    loaded.kb_baseline_tolerance.restype = c_double
    return loaded


def _finish_checks() -> None:
    """Raise for a failed check that no later call has reported."""
    if status := library().kb_finish_checks():
        # Python prints what is raised here, and would still exit with 0. This runs after Python
        # has shut down, and the remaining handlers of the C library still follow.
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc.exit, c_void_p(1), None)
        check(status)


def check(status: int) -> None:
    """Call it on the thread that got `status`."""
    if status != 0:
        message = library().kb_last_error().decode(errors="replace")
        if _ERRORS.get(status) is errors.UnsupportedError and errors.SizeNeededError.read(message):
            raise errors.SizeNeededError(message)
        raise _ERRORS.get(status, errors.InternalError)(message)


def c_text(text: str) -> bytes:
    if "\0" in text:
        raise errors.InvalidError(f"{text[:40]!r} holds a null character")
    return text.encode(errors="replace")


def c_integers(numbers: Any) -> "ctypes.Array[c_int64]":
    """ctypes alone would wrap a number that does not fit."""
    for number in numbers:
        if not -(1 << 63) <= number < 1 << 63:
            raise errors.InvalidError(f"{number} does not fit in 64 bits")
    return (c_int64 * len(numbers))(*numbers)


def get_text(function: Callable[..., int], *args: object) -> str:
    """Call a function whose last parameter receives text."""
    text = c_char_p()
    check(function(*args, byref(text)))
    return (text.value or b"").decode(errors="replace")


def get_json(function: Callable[..., int], *args: object) -> Any:
    return json.loads(get_text(function, *args))


def get_handle(function: Callable[..., int], *args: object) -> int:
    handle = c_void_p()
    check(function(*args, byref(handle)))
    return handle.value or 0


def count_gpus() -> int:
    """This creates no CUDA context."""
    return int(library().kb_num_gpus())


def interruptibly(work: Callable[[], _Result], stop: c_int32 | None = None) -> _Result:
    """Run `work`, which stays in C for long, so that Ctrl-C need not wait for it.

    Python handles signals only on its main thread, between calls. If the wait is cut short,
    `stop` is set and the work gets time to end; without `stop` it runs on unobserved.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="kb", daemon=True)
    try:
        thread.start()
        # A signal that another thread receives would not end an endless wait.
        while thread.is_alive():
            thread.join(0.1)
    except BaseException:
        if stop is not None:
            stop.value = 1
            if thread.ident is not None:
                outcome.exception()
        raise
    return outcome.result()
