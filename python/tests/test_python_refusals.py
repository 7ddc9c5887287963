"""What would be wrong, or would never end, is an error."""

import os
import signal
import threading

import numpy as np
import pytest

import kb


def test_a_mask_is_never_dropped():
    values = [1.0, 50.0, 3.0]
    whole, masked = np.ma.array(values), np.ma.array(values, mask=[0, 1, 0])
    program = kb.ops.neg.compile(whole)
    calls = [
        kb.ops.neg,
        program,
        lambda x: kb.ops.neg(np.ones(3), out=x),
        lambda x: kb.Graph().constant(x),
    ]
    for call in calls:
        call(whole), call(whole)
        with pytest.raises(kb.InvalidError, match="mask"):
            call(masked)


@pytest.mark.parametrize("mark", ["//", "%"])
def test_the_notation_divides_by_zero_only_where_it_is_used(mark):
    a, b = np.int32([7, -7, 9]), np.int32([2, 2, 0])
    header = "op divide(a: [N], b: [N]) -> y: [N]  y[i] = "
    for body in (f"a[i] {mark} b[i]", f"a[i] {mark} i"):
        with pytest.raises(kb.InvalidError, match="divided by zero"):
            kb.define(header + body)(a, b)
    guarded = kb.define(header + f"b[i] != 0 ? a[i] {mark} b[i] : 5")
    assert guarded(a, b).tolist() == {"//": [3, -4, 5], "%": [1, 1, 5]}[mark]


def test_tuning_draws_no_divisor_of_zero():
    a, b = np.arange(600, dtype=np.int32), np.int32([-3, 4] * 300)
    divide = kb.ops.floor_divide.with_options(tune=True, budget=0.2)
    np.testing.assert_array_equal(divide(a, b), a // b)
    assert divide.compile(a, b).launches[0].config_source == "tuned"
    graph = kb.Graph()
    graph.output(*graph.call("onnx.Mod", *(graph.input(kb.TensorSpec.of(x)) for x in (a, b))))
    assert graph.compile(tune=True, budget=2).launches[0].config_source == "tuned"


WORKED, REFUSED = 10, 11


def in_child(call):
    """Return what became of `call` in a forked child."""
    if not (child := os.fork()):
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            call()
            status = WORKED
        except kb.UnsupportedError:
            status = REFUSED
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def negate(size):
    assert (kb.ops.neg(np.ones(size, np.float32)) == -1).all()


def test_a_child_forked_between_calls_runs_and_compiles():
    negate(3)
    assert [in_child(lambda size=size: negate(size)) for size in (3, 41)] == [WORKED, WORKED]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("busy_with", ["running", "compiling", "defining"])
def test_a_child_forked_during_a_call_never_hangs(busy_with):
    x, stop, started = np.ones((96, 96), np.float32), threading.Event(), threading.Event()
    work = {
        "running": lambda _: kb.ops.mm(x, x),
        "compiling": lambda turn: kb.ops.add.compile(x, turn),
        "defining": lambda turn: kb.define(f"op shifted(x: [N]) -> y: [N]  y[i] = x[i] + {turn}"),
    }[busy_with]

    def keep_working():
        for turn in range(1 << 30):
            work(turn)
            started.set()
            if stop.is_set():
                return

    def use_everything():
        negate(3)
        work(-1)

    negate(3)
    thread = threading.Thread(target=keep_working)
    thread.start()
    try:
        started.wait(60)
        assert {in_child(use_everything) for _ in range(4)} <= {WORKED, REFUSED}
    finally:
        stop.set()
        thread.join()
