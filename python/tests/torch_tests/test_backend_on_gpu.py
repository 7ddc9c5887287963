"""What only a GPU shows: late errors, PyTorch's allocator, streams and captures."""

import ctypes
import gc
import os
import subprocess
import sys
import threading

import pytest
import torch
from backend_helpers import fresh_compiler, tf32_flags, under_kb  # noqa: F401
from torch import nn
from torch.nn import functional

import kb

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SLOW_CYCLES = 200_000_000


def normal(*shape, **more):
    return torch.randn(*shape, device="cuda", **more)


def ids(*values):
    return torch.tensor(values, device="cuda")


@torch.no_grad()
def test_a_model_may_change_its_memory_format(tf32_flags):  # noqa: F811
    torch.backends.cudnn.allow_tf32 = False
    model, x = nn.Conv2d(3, 8, 3).cuda(), normal(2, 3, 9, 9)
    compiled = under_kb(model)
    for layout in (torch.contiguous_format, torch.channels_last, torch.contiguous_format):
        model.to(memory_format=layout)
        for _ in range(2):
            torch.testing.assert_close(compiled(x), model(x))


def test_a_bad_index_is_raised_once_by_the_next_call_of_anything():
    lookup, table = under_kb(functional.embedding), normal(10, 8)
    kb.ops.neg(table)
    lookup(ids(3, 10), table)
    torch.cuda.synchronize()
    with pytest.raises(kb.InvalidError, match=r"outside \[0, 10\)"):
        kb.ops.neg(table)
    assert torch.equal(lookup(ids(3, 9), table), table[[3, 9]])


def test_a_bad_index_in_a_replayed_graph_is_raised():
    table, index, graph = normal(10, 8), ids(1, 2), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kb.ops.embedding(table, index)
    index.fill_(-1)
    graph.replay()
    with pytest.raises(kb.InvalidError, match="outside"):
        kb.ops.embedding.synchronize()


def test_a_call_with_a_check_does_not_wait():
    lookup, table, index = under_kb(functional.embedding), normal(10, 8), ids(3, 4)
    lookup(index, table), lookup(index, table)
    torch.cuda._sleep(10 * SLOW_CYCLES)
    lookup(index, table), lookup(index, table)
    assert not torch.cuda.current_stream().query()


def test_a_bad_index_in_the_last_call_is_raised_at_exit():
    script = (
        "import kb, torch; x = torch.ones(4, 2).cuda(); i = torch.tensor([1]).cuda()\n"
        f"kb.ops.embedding(x, i); i += 3; torch.cuda._sleep({SLOW_CYCLES}); kb.ops.embedding(x, i)"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False
    )
    assert (done.returncode, "outside [0, 4)" in done.stderr) == (1, True), done.stderr


def test_division_by_zero_is_an_error_but_under_torch_compile():
    a, b = ids(7, 8), ids(0, 2)
    assert under_kb(torch.floor_divide)(a, b)[1] == 4
    kb.ops.floor_divide(a, b)
    with pytest.raises(kb.InvalidError, match="divided by zero"):
        kb.ops.floor_divide.synchronize()


@pytest.mark.parametrize(("rows", "dtype"), [(16, torch.float32), (50257, torch.bfloat16)])
def test_deterministic_embedding_gradients(rows, dtype):
    table = normal(rows, 768, dtype=dtype, requires_grad=True)
    index = (torch.rand(8192, device="cuda") ** 8 * rows).long()
    gradient, lookup = normal(8192, 768, dtype=dtype), under_kb(functional.embedding)
    torch.use_deterministic_algorithms(True)
    try:
        first, *others = (
            torch.autograd.grad(lookup(index, table), table, gradient)[0] for _ in range(8)
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(first, other) for other in others)
    exact = torch.zeros_like(table, dtype=torch.float64).index_add(0, index, gradient.double())
    torch.testing.assert_close(first, exact.to(dtype), atol=1e-4, rtol=torch.finfo(dtype).eps)


def test_a_convolution_is_exact_without_cudnn():
    x, w = normal(4, 64, 16, 16), normal(64, 64, 3, 3)
    exact, convolve = functional.conv2d(x.double(), w.double()), under_kb(functional.conv2d)
    errors = []
    for enabled in (True, False):
        with torch.backends.cudnn.flags(enabled=enabled, allow_tf32=True):
            errors.append((convolve(x, w) - exact).norm() / exact.norm())
    assert errors[1] < 1e-5 < errors[0]


def chain(x):
    return (x @ x.T).cumsum(1) @ x


def chain_program(rows):
    graph = kb.Graph()
    x = graph.input(kb.TensorSpec("float16", (rows, 64)))
    (scores,) = graph.call("aten.mm", x, *graph.call("aten.t", x))
    graph.output(*graph.call("aten.mm", *graph.call("aten.cumsum", scores, 1), x))
    return graph.compile()


def test_programs_share_pytorchs_memory_and_keep_none():
    programs, x = [chain_program(4096) for _ in range(3)], normal(4096, 64).half() / 16
    programs[0](x)
    held, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    torch.cuda.reset_peak_memory_stats()
    for program in programs:
        program(x), program(x)
    assert torch.cuda.max_memory_allocated() - held >= programs[0].borrowed_bytes >= 2 * 4096**2
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (held, reserved)


def test_running_out_of_memory_is_pytorchs_error():
    with pytest.raises(torch.OutOfMemoryError):
        under_kb(chain)(normal(1 << 19, 64).half())
    assert under_kb(torch.neg)(ids(1)) == -1


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_captured_call_replays_while_others_use_the_allocator(is_warm):
    program, x = chain_program(2048), normal(2048, 64).half() / 16
    want = chain_program(2048)(x)[0]
    if is_warm:
        program(x), program(x)
    given, graph = torch.zeros_like(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (got,) = program(given)
    bystander = torch.ones(program.borrowed_bytes, dtype=torch.uint8, device="cuda")
    del program
    given.copy_(x)
    graph.replay()
    assert torch.equal(got, want)
    assert (bystander == 1).all()


@pytest.mark.parametrize("mode", ["global", "thread_local"])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_freeing_a_program_spoils_no_capture(mode, elsewhere):
    held, x, graph = [chain_program(64)], normal(64, 64).half(), torch.cuda.CUDAGraph()
    held[0](x), held[0](x), x + 1
    gc.collect()
    with torch.cuda.graph(graph, capture_error_mode=mode):
        thread = threading.Thread(target=held.clear)
        (thread.start(), thread.join()) if elsewhere else held.clear()
        y = x + 1
    graph.replay()
    assert torch.equal(y, x + 1)


@pytest.mark.parametrize("borrows", [False, True])
def test_streams_that_inherit_a_handle_share_no_workspace(borrows):
    driver, program = ctypes.CDLL("libcuda.so.1"), chain_program(4096)
    inputs = [normal(4096, 64).half() / 16 for _ in range(6)]
    want, got = [program(x)[0] for x in inputs], [torch.zeros_like(x) for x in inputs]
    torch.cuda.synchronize()
    for x, y in zip(inputs, got, strict=True):
        stream = ctypes.c_void_p()
        assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
        for _ in range(12):
            if borrows:
                program(x, out=[y], stream=stream.value)
            else:
                program.launch([x.data_ptr(), y.data_ptr()], stream.value)
        assert driver.cuStreamDestroy_v2(stream) == 0
    torch.cuda.synchronize()
    assert all(map(torch.equal, got, want))
