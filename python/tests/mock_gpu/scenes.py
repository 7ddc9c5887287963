"""What kb asks of the mock driver, whose kernels do nothing. test_python_gpu.py runs this."""

import ctypes
import gc
import os
from contextlib import contextmanager

import cupy
import numpy as np
import pytest

import kb
from kb.commands import main

driver = ctypes.CDLL(os.environ["KB_CUDA_DRIVER"])
driver.mockTakeLog.restype = ctypes.c_char_p
driver.mockParam.restype = ctypes.c_uint64
driver.mockLaunchStream.restype = ctypes.c_void_p
driver.mockEndCapture.restype = ctypes.c_bool
SPEC = kb.TensorSpec("float32", (4, 6))


def calls():
    """The launches, allocations and loads since the last time."""
    words = [line.split(b" ")[0] for line in driver.mockTakeLog().split(b"\n")]
    return [word.decode() for word in words if word in (b"launch", b"allocate", b"load")]


@contextmanager
def capture(stream=64):
    driver.mockBeginCapture(ctypes.c_void_p(stream))
    cupy.state.capturing = True
    with cupy.cuda.ExternalStream(stream):
        yield
    cupy.state.capturing = False
    assert driver.mockEndCapture(), "the capture was spoilt"


def array():
    return cupy.empty(SPEC.shape, np.float32)


def with_set_up(held=False):
    """One launch that sets up, and one in each run."""
    graph = kb.Graph()
    x = graph.input(SPEC)
    w = graph.constant(np.ones((4, 6), np.float32)) if held else graph.input(SPEC, constant=True)
    (total,) = graph.call("aten.cumsum", w, 1)
    graph.output(*graph.call("aten.mm", x, *graph.call("aten.t", total)))
    return graph.compile()


@pytest.fixture(autouse=True)
def quiet_driver():
    driver.mockKeepParams(0)
    calls()


def test_a_call_binds_aligned_bases_on_the_callers_stream():
    driver.mockKeepParams(2)
    x = cupy.empty((9,), np.float32)[1:]
    for stream in (0, 32, 32, 48):
        with cupy.cuda.ExternalStream(stream):
            y = kb.ops.neg(x)
        assert isinstance(y, cupy.ndarray)
        assert [driver.mockParam(0), driver.mockParam(1)] == [x.data.ptr - 4, y.data.ptr]
        assert (driver.mockLaunchStream() or 0) == stream
    assert calls() == ["load"] + ["launch"] * 4
    program = kb.ops.neg.compile(x)
    assert program.device == "cuda:0"
    program(x, stream=80)
    assert driver.mockLaunchStream() == 80
    # An array with another offset is copied to one that has the program's.
    program(aligned := cupy.empty((8,), np.float32))
    assert driver.mockParam(0) % 16 == 0
    assert driver.mockParam(0) != aligned.data.ptr
    calls()
    with pytest.raises(kb.InvalidError, match="multiple of 16"):
        program.launch([aligned.data.ptr, y.data.ptr])
    assert calls() == []


def test_each_stream_has_a_workspace_and_sets_it_up_once():
    program, x, w = with_set_up(), array(), array()
    program(x, w)
    assert calls() == ["load", "load", "allocate", "launch", "launch"]
    program(x, w)
    assert calls() == ["launch"]
    program(x, w, stream=32)
    assert calls() == ["allocate", "launch", "launch"]
    program(x, array())
    assert calls() == ["launch", "launch"]
    program.constants_changed()
    program(x, w, stream=32)
    assert calls() == ["launch", "launch"]
    program.synchronize()


def test_a_captured_workspace_lives_as_long_as_its_graph():
    gc.collect()
    program, x = with_set_up(held=True), array()
    assert calls() == ["allocate"]
    before = driver.mockLiveObjects()
    with capture():
        program(x)
        program(x)
    assert calls() == ["load", "load", "allocate", "launch", "launch", "launch"]
    with capture():
        program(x)
    assert calls() == ["allocate", "launch", "launch"]
    driver.mockDestroyCapturedGraphs()
    with capture():
        program(x)
        # Freeing a program now would spoil the capture.
        del program
        gc.collect()
    assert calls() == ["launch", "launch"]

    def free_another():
        with_set_up()(x, array())
        gc.collect()

    free_another()
    # Two modules, a workspace and its user object; the constant was counted before.
    assert driver.mockLiveObjects() == before + 4
    driver.mockDestroyCapturedGraphs()
    free_another()
    assert driver.mockLiveObjects() == before - 1


def test_a_capture_holds_the_set_up_only_of_constants_that_are_new():
    program, x, known = with_set_up(), array(), array()
    program(x, known)
    streams = {}
    for name, weight in {"known": known, "new": array()}.items():
        with capture():
            program(x, weight)
        streams[name] = driver.mockLaunchesOn(ctypes.c_void_p(64))
    assert streams == {"known": 1, "new": 2}
    driver.mockDestroyCapturedGraphs()


def test_a_first_call_may_be_in_a_capture():
    with capture():
        kb.ops.abs(array())
        with pytest.raises(kb.InvalidError, match="depends on data"):
            kb.ops.Compress(array(), cupy.empty((4,), bool), axis=0)
    assert calls() == ["load", "launch"]
    driver.mockDestroyCapturedGraphs()


def test_equal_constants_share_memory():
    programs = [with_set_up(held=True) for _ in range(2)]
    assert calls() == ["allocate"]
    assert len(programs[1].inputs) == 1


def test_host_arrays_are_copied_and_devices_must_agree():
    graph = kb.Graph()
    graph.output(*graph.call("aten.add", graph.input(SPEC), graph.input(SPEC)))
    program, host = graph.compile("cuda"), np.zeros(SPEC.shape, np.float32)
    (result,) = program(host, host)
    # That is what the mock's memory holds when nothing has written it.
    assert result.tobytes() == b"\xab" * host.nbytes
    with pytest.raises(kb.InvalidError, match="on the host and on cuda:0"):
        program(host, array())
    with pytest.raises(kb.InvalidError, match="program is for sim"):
        graph.compile("sim")(array(), array())
    with pytest.raises(kb.InvalidError, match="no device cuda:1"):
        graph.compile("cuda:1")
    assert kb.Program.load(program.serialize()).device == "cuda:0"
    with pytest.raises(kb.InvalidError, match="compiled for cuda"):
        kb.Program.load(program.serialize(), "sim")


def test_the_doctor_notices_a_gpu_that_computes_nothing(capsys):
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert "BROKEN cuda:0     Mock 7, sm_90a, 20 GiB: a test kernel gave" in report
    assert "ok     driver     for CUDA " in report
