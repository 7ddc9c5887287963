"""What kb asks of the mock driver, whose kernels do nothing. test_python_gpu.py runs this."""

import ctypes
import gc
import os
import signal
import struct
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import cupy
import numpy as np
import pytest

import kb
from kb import _native
from kb.bench import gpu, harness
from kb.commands import main

driver = ctypes.CDLL(os.environ["KB_CUDA_DRIVER"])
driver.mockTakeLog.restype = ctypes.c_char_p
driver.mockParam.restype = ctypes.c_uint64
driver.mockLaunchStream.restype = ctypes.c_void_p
driver.mockEndCapture.restype = ctypes.c_bool
SPEC = kb.TensorSpec("float32", (4, 6))


def calls():
    """The launches, allocations and loads since the last time. A wait allocates one byte."""
    lines = driver.mockTakeLog().split(b"\n")
    words = [line.split(b" ")[0] for line in lines if line != b"allocate 1"]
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


def test_programs_for_other_sizes_share_their_prepared_weights():
    def program(low, high):
        graph = kb.Graph()
        x = graph.input(kb.TensorSpec("float32", (graph.size("n", low, high), 6)))
        (total,) = graph.call("aten.cumsum", graph.input(SPEC, constant=True), 1)
        graph.output(*graph.call("aten.mm", x, *graph.call("aten.t", total)))
        return graph.compile()

    def weights_of(program, rows, w):
        """The address that the product reads them at."""
        program(cupy.empty((rows, 6), np.float32), w)
        return driver.mockParam(1)

    driver.mockKeepParams(2)
    few, many, w, other = program(1, 4), program(5, 8), array(), array()
    first = weights_of(few, 3, w)
    assert weights_of(many, 7, w) == first
    assert calls().count("allocate") == 1
    assert weights_of(many, 7, other) != first
    assert weights_of(few, 2, w) == first
    # Equal addresses do not show that the values are equal.
    program(5, 8).launch([16, w.data.ptr, 32, 7])
    assert driver.mockParam(1) != first


def test_temporaries_that_reuse_room_of_the_set_up_stay_in_the_workspace():
    graph = kb.Graph()
    x, w = graph.input(SPEC), graph.input(kb.TensorSpec("float32", (6, 6)), constant=True)
    (total,) = graph.call("aten.cumsum", w, 1)
    (square,) = graph.call("aten.mm", total, total)
    graph.output(*graph.call("aten.cumsum", *graph.call("aten.mm", x, square), 1))
    driver.mockKeepParams(1)
    graph.compile()(array(), cupy.empty((6, 6), np.float32))
    assert 0 < driver.mockParam(0) < 1 << 48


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


def test_a_program_may_be_freed_during_a_capture_that_python_does_not_see():
    program = with_set_up()
    program(array(), array())
    before = driver.mockLiveObjects()
    driver.mockBeginCapture(ctypes.c_void_p(64))
    del program
    assert driver.mockEndCapture()
    assert driver.mockLiveObjects() < before


def test_only_a_new_stream_with_an_old_handle_waits():
    program, x, w = with_set_up(), array(), array()

    def waits(stream):
        before = driver.mockFrees()
        program(x, w, stream=stream)
        return driver.mockFrees() - before

    assert [waits(stream) for stream in (960, 960, 976, 0)] == [0, 0, 0, 0]
    driver.mockRenewStreams()
    assert [waits(stream) for stream in (960, 960, 0)] == [1, 0, 0]


def test_temporaries_lie_in_memory_that_the_caller_lends():
    graph, spec = kb.Graph(), kb.TensorSpec("float32", (256, 256))
    x, w = graph.input(spec), graph.input(spec, constant=True)
    (total,) = graph.call("aten.cumsum", w, 1)
    graph.output(*graph.call("aten.mm", *graph.call("aten.cumsum", x, 0), total))
    program, size = graph.compile(), spec.storage_bytes
    assert size <= program.borrowed_bytes < 2 * size <= program.workspace_bytes
    driver.mockKeepParams(2)
    program.launch([16, 32, 48], 0, 1 << 30)
    lines = driver.mockTakeLog().split(b"\n")
    (kept,) = (int(line.split()[1]) for line in lines if line.startswith(b"allocate"))
    assert kept == program.workspace_bytes - program.borrowed_bytes
    totals = set()
    for lent in (1 << 30, 1 << 31):
        program.launch([16, 32, 48], 0, lent)
        operands = {driver.mockParam(0), driver.mockParam(1)}
        assert lent in operands
        totals |= operands - {lent}
    assert len(totals) == 1
    assert calls() == ["launch"] * 4
    with pytest.raises(kb.InvalidError, match="multiple of 256"):
        program.launch([16, 32, 48], 0, 16)


def test_a_call_that_finds_no_memory_spoils_nothing():
    program, x, w = with_set_up(), array(), array()
    driver.mockSetFull(True)
    with pytest.raises(kb.OutOfMemoryError):
        program(x, w)
    driver.mockSetFull(False)
    calls()
    program(x, w)
    assert calls()[-2:] == ["launch", "launch"]


def gather(constant=False):
    """Its first kernel has a check. With `constant`, that one sets up."""
    graph = kb.Graph()
    table = graph.input(SPEC, constant=constant)
    indices = graph.input(kb.TensorSpec("int64", (4,)), constant=constant)
    (rows,) = graph.call("aten.embedding", table, indices)
    if constant:
        (rows,) = graph.call("aten.mm", graph.input(kb.TensorSpec("float32", (4, 4))), rows)
    graph.output(rows)
    program = graph.compile()
    return program, [cupy.empty(x.spec.shape, x.spec.dtype) for x in program.inputs]


def run_and_fail(program, inputs):
    """Play the first kernel of `gather`, whose last parameter is its error word."""
    driver.mockFailCheckOfNextLaunch(3)
    program(*inputs)


@pytest.mark.parametrize("later", ["same", "other", "host", "synchronize", "freed"])
def test_a_failed_check_is_raised_once_by_the_next_call(later):
    program, inputs = gather()
    run_and_fail(program, inputs)
    call = partial(kb.ops.neg, np.ones(2) if later == "host" else array())
    if later == "freed":
        del program
    elif later in ("same", "synchronize"):
        call = partial(program, *inputs) if later == "same" else program.synchronize
    calls()
    with pytest.raises(kb.InvalidError, match=r"earlier call.*'indices' has an entry outside"):
        call()
    assert "launch" not in calls()
    call()


def test_calls_that_pass_their_checks_never_wait():
    program, inputs = gather()
    program(*inputs)
    driver.mockTakeLog()
    program(*inputs)
    assert [line.split()[0] for line in driver.mockTakeLog().splitlines()] == [b"launch"]


def test_a_check_that_failed_in_the_set_up_is_met_again():
    program, inputs = gather(constant=True)
    run_and_fail(program, inputs)
    calls()
    with pytest.raises(kb.InvalidError):
        program(*inputs)
    for launches in (2, 1):
        program(*inputs)
        assert calls() == ["launch"] * launches


@pytest.mark.parametrize("fails", [False, True])
def test_a_failed_check_is_raised_at_exit(fails):
    run = "run_and_fail(program, inputs)" if fails else "program(*inputs)"
    done = subprocess.run(
        [sys.executable, "-c", f"from scenes import *; program, inputs = gather(); {run}"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, "'indices' has an entry outside" in done.stderr) == (fails, fails)


def test_a_forked_child_is_refused_the_gpu_and_keeps_the_simulator():
    program, inputs = gather()
    program(*inputs)
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(60)
            for call in (lambda: program(*inputs), program.synchronize, gather):
                with pytest.raises(kb.UnsupportedError, match="forked"):
                    call()
            status = int(kb.ops.neg(np.ones(1))[0] != -1)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_dlpack_tensors_on_a_gpu_must_not_overlap():
    graph = kb.Graph()
    graph.output(*graph.call("aten.neg", graph.input(kb.TensorSpec("float32", (8,)))))
    program, shape = graph.compile(), ctypes.c_int64(8)

    def call(*addresses):
        # A DLTensor of float32 on cuda:0.
        fields = 2, 0, 1, 2, 32, 1, ctypes.addressof(shape), 0, 0
        tensors = [struct.pack("=QiiiBBHQQQ", address, *fields) for address in addresses]
        pointers = (ctypes.c_char_p * 2)(*tensors)
        handle = ctypes.c_void_p(program._handle)
        _native.check(_native.library().kb_executable_call(handle, pointers, 2, None))

    call(64, 96)
    with pytest.raises(kb.InvalidError, match="'output' overlaps buffer 'input0'"):
        call(64, 80)


def test_the_doctor_notices_a_gpu_that_computes_nothing(capsys):
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert "BROKEN cuda:0     Mock 7, sm_90a, 20 GiB: a test kernel gave" in report
    assert "ok     driver     for CUDA " in report


@pytest.fixture
def on_stream_64(monkeypatch):
    monkeypatch.setattr(gpu, "ordinal", lambda: 0)
    monkeypatch.setattr(gpu, "current_stream", lambda: 64)


def test_the_timer_takes_a_callers_work_in_turns_on_its_stream(on_stream_64):
    """A launch takes the mock 1 ms."""
    x, order = array(), []
    program = kb.ops.Neg.compile(x)

    def work(name, launches):
        # The eviction came just before.
        assert (calls()[-1], driver.mockLaunchStream()) == ("launch", 64)
        order.append(name)
        for _ in range(launches.pop(0)):
            program(x, stream=64)
        calls()

    first, second = [9, 1, 2, 6], [9, 3, 3, 3]
    works = [lambda: work("a", first), lambda: work("b", second)]
    assert harness.time_us(works, warmups=1, samples=3) == [2000, 3000]
    assert "".join(order) == "aabbabab"
    with pytest.raises(ZeroDivisionError):
        harness.time_us([lambda: order.append("c") or 1 / 0])
    assert order.count("c") == 1
    harness.time_us([lambda: order.append("d")])
    assert order.count("d") == 2 + 15


def test_a_floor_is_measured_on_the_legacy_default_stream(on_stream_64, monkeypatch):
    monkeypatch.setattr(gpu, "current_stream", lambda: 0)
    driver.mockTakeLog()
    harness.floor_us(64, 0, "float32", tf32=False)
    assert calls().count("launch") > 100
    assert driver.mockLaunchStream() is None
