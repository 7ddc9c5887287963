"""As much of CuPy as kb uses, over the host's memory, which the mock driver takes for a GPU's."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np

state = SimpleNamespace(stream=0, capturing=False)


class _Memory:
    def __init__(self, storage):
        self.storage = storage

    def __add__(self, offset):
        return _Memory(self.storage[offset:])


def _alloc(size):
    storage = np.zeros(size + 256, np.uint8)
    return _Memory(storage[-storage.ctypes.data % 256 :])


class ndarray:
    def __init__(self, shape, dtype, memptr, strides=None):
        self.host = np.ndarray(shape, dtype, memptr.storage, strides=strides)

    def __getattr__(self, name):
        return getattr(self.host, name)

    def __getitem__(self, index):
        view = object.__new__(ndarray)
        view.host = self.host[index]
        return view

    def __setitem__(self, index, value):
        self.host[index] = value.host

    data = property(lambda self: SimpleNamespace(ptr=self.host.ctypes.data, device_id=0))
    device = SimpleNamespace(id=0)


def empty(shape, dtype):
    return ndarray(shape, dtype, _alloc(int(np.prod(shape)) * np.dtype(dtype).itemsize))


@contextmanager
def _on_stream(stream):
    earlier, state.stream = state.stream, stream
    yield
    state.stream = earlier


cuda = SimpleNamespace(
    Device=nullcontext,
    ExternalStream=_on_stream,
    alloc=_alloc,
    get_current_stream=lambda device=-1: SimpleNamespace(
        ptr=state.stream, is_capturing=lambda: state.capturing
    ),
    runtime=SimpleNamespace(getDevice=lambda: 0),
)
