"""What libkb.so offers that the Python package does not use."""

import ctypes
import subprocess

import numpy as np
import pytest

import kb
from helpers import BUILD
from kb import _native


def call(program, *arrays):
    """Hand over the DLTensors that NumPy makes; one stands first in each capsule."""
    capsules = [array.__dlpack__() for array in arrays]
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    tensors = (ctypes.c_void_p * len(arrays))(*(unwrap(c, b"dltensor") for c in capsules))
    handle = ctypes.c_void_p(program._handle)
    _native.check(_native.library().kb_executable_call(handle, tensors, len(arrays), None))


def test_dlpack_tensors_are_checked_and_run():
    keep, x = np.array([True, False, True]), np.arange(7, dtype=np.float16)[1:].reshape(3, 2).T
    program = kb.ops.Where.compile(keep, x, x[:1])
    out = np.zeros((2, 3), np.float16)
    call(program, keep, x, x[:1], out)
    np.testing.assert_array_equal(out, np.where(keep, x, x[:1]))
    for wrong, message in [
        (x.astype(np.int16), "'X': it has int16, must have float16"),
        (x[0], "rank 1"),
        (x.T, r"shape \[3, 2\]"),
        (x.copy(), r"strides \[3, 1\], must have \[1, 2\]"),
    ]:
        with pytest.raises(kb.InvalidError, match=message):
            call(program, keep, wrong, x[:1], out)
    with pytest.raises(kb.InvalidError, match="3 buffers are bound"):
        call(program, keep, x, out)


@pytest.mark.parametrize("name", [n for n in _native._FUNCTIONS if "num" not in n])
def test_null_pointers_are_refused(name):
    function = getattr(_native.library(), name)
    assert function(*[kind() for kind in function.argtypes]) == 1
    assert b"null pointer" in _native.library().kb_last_error()


def test_a_stopped_compilation_fails():
    graph = kb.Graph()
    graph.output(*graph.call("aten.neg", graph.input(kb.TensorSpec("f32", (3,)))))
    stop = ctypes.byref(ctypes.c_int32(1))
    with pytest.raises(kb.InvalidError, match="stopped"):
        _native.get_handle(_native.library().kb_compile, graph._handle, b'{"device": "sim"}', stop)


def test_nothing_but_the_c_names_is_exported():
    table = subprocess.check_output(
        ["nm", "-D", "--defined-only", BUILD / "lib/libkb.so"], text=True
    )
    names = [line.split()[-1] for line in table.splitlines()]
    assert {"kb_compile", "kb_program_run"} <= set(names)
    assert [name for name in names if not name.startswith("kb_")] == []
