"""A call keeps no array alive, even while the garbage collector is off."""

import weakref

import numpy as np
import pytest

import kb
from onnx_models import Builder

pytestmark = pytest.mark.usefixtures("no_collector")

NORM = "op norm(x: [R, C]) -> y: [R]  y[r] = sqrt(sum(c: x[r, c] ** 2))"


def onnx_call():
    b = Builder()
    model = kb.compile(b.model(b.Relu(b.input("x", b.random(2, 4), ["rows", 4]))))
    return lambda x: model(x)[0]


def refused(x):
    with pytest.raises(kb.InvalidError):
        kb.ops.mm(x, x)
    return x


CALLS = {
    "operator": lambda: kb.ops.relu,
    "list": lambda: lambda x: kb.ops.cat([x, x]),
    "in place": lambda: lambda x: kb.ops.add_(x, 1),
    "out": lambda: lambda x: kb.ops.relu(x, out=np.empty_like(x)),
    "defined": lambda: kb.define(NORM),
    "onnx": onnx_call,
    "refused": lambda: refused,
}


@pytest.mark.parametrize("kind", CALLS)
def test_arguments_and_results_end_with_their_last_use(kind):
    call = CALLS[kind]()
    for rows in (2, 2, 2, 3, 5, 6):
        x = np.ones((rows, 4), np.float32)
        watched = [weakref.ref(x), weakref.ref(call(x))]
        del x
        assert [reference() is None for reference in watched] == [True, True], rows
