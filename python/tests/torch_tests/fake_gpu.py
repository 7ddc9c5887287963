"""Stands in for `torch.cuda`, the CUDA driver, kb's timer and CuPy, on CPU tensors.

A capture runs its work at once, and a replay only takes as long as that work said it would.
"""

import contextlib
import ctypes
import functools
import itertools
import sys
import types
import warnings

import torch

import kb
from kb.bench import capture, driver, gpu, harness

PEAK_FLOPS_PER_US = 100


class FakeGpu:
    def __init__(self, monkeypatch):
        self.clock_us, self.graph, self.sync_mode, self.stream = 0, None, "default", 0
        self.launches, self.kernel = [], None
        cuda = {
            "CUDAGraph": lambda: Graph(self),
            "Stream": lambda: 7,
            "stream": self._on_stream,
            "current_stream": lambda: types.SimpleNamespace(cuda_stream=self.stream),
            "current_device": lambda: 0,
            "get_device_name": lambda: "Fake",
            "get_device_capability": lambda: (9, 0),
            "synchronize": self.cannot_be_captured,
            "set_sync_debug_mode": lambda mode: setattr(self, "sync_mode", mode),
            "mem_get_info": lambda: (1 << 30, 1 << 30),
        }
        for name, stand_in in cuda.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(gpu, "DEVICE", "cpu")
        monkeypatch.setattr(gpu, "is_usable", lambda: True)
        monkeypatch.setattr(capture, "_capture_stream", functools.cache(lambda: 7))
        monkeypatch.setattr(harness, "replay_copies", lambda traffic_bytes: 3)
        monkeypatch.setattr(harness, "time_us", self._time_us)
        monkeypatch.setattr(harness, "floor_us", self._floor_us)
        library = self._driver()
        monkeypatch.setattr(driver, "_library", lambda: library)
        monkeypatch.setitem(sys.modules, "cupy", self._cupy())

        def launch(program, addresses, stream):
            assert stream == self.stream
            # On a GPU this is no run of the simulator.
            runs = kb.Program._simulated_runs
            program._run_on_host(addresses, None)
            kb.Program._simulated_runs = runs
            self.spend(2)

        monkeypatch.setattr(kb.Program, "launch", launch)

    def spend(self, time_us):
        if self.graph:
            self.graph.time_us += time_us
        else:
            self.clock_us += time_us

    def _time_us(self, calls):
        for _ in range(17):
            clocks_us = [self.clock_us]
            for call in calls:
                call()
                clocks_us.append(self.clock_us)
        return [end - begin for begin, end in itertools.pairwise(clocks_us)]

    def _floor_us(self, traffic_bytes, flops, dtype, tf32):
        return 2, flops / PEAK_FLOPS_PER_US / (8 if tf32 else 1)

    def waits_for_host(self):
        if self.sync_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        self.cannot_be_captured()

    def cannot_be_captured(self):
        if self.graph:
            raise RuntimeError("operation not permitted when stream is capturing")

    @contextlib.contextmanager
    def _on_stream(self, stream):
        self.stream = stream
        try:
            yield
        finally:
            self.stream = 0

    def _driver(self):
        """Its functions are called through ctypes, so the arguments must convert."""

        def give(handle, *_):
            handle[0] = 1
            return 0

        def launch(_, *rest):
            *shape, stream, arguments, _ = rest
            assert (stream or 0) == self.stream
            self.launches.append(tuple(shape))
            self.kernel(lambda place, kind: kind.from_address(arguments[place]).value)
            return 0

        bodies = {"cuModuleLoadDataEx": give, "cuModuleGetFunction": give, "cuLaunchKernel": launch}
        return types.SimpleNamespace(
            **{
                name: ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(bodies.get(name, lambda *_: 0))
                for name, parameters in driver.SIGNATURES.items()
            }
        )

    def _cupy(self):
        cupy = types.ModuleType("cupy")
        cupy.ndarray = cupy.from_dlpack = CupyArray
        cupy.state = {}

        @contextlib.contextmanager
        def setting(name, value):
            cupy.state[name] = value
            yield
            del cupy.state[name]

        cupy.cuda = types.SimpleNamespace(
            ExternalStream=lambda stream: setting("stream", stream),
            using_allocator=lambda allocator: setting("allocator", allocator),
            UnownedMemory=lambda address, size, owner, device: owner,
            MemoryPointer=lambda memory, offset: memory,
        )
        return cupy


class CupyArray:
    def __init__(self, tensor):
        self.tensor, self.strides, self.shape = tensor, tensor.stride(), tensor.shape
        self.dtype, self.nbytes = tensor.numpy().dtype, tensor.nbytes
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class Graph:
    def __init__(self, fake):
        self.fake, self.time_us = fake, 0

    def capture_begin(self):
        assert self.fake.stream != 0
        self.fake.graph = self

    def capture_end(self):
        self.fake.graph = None
        if self.time_us < 0:
            warnings.warn("The CUDA Graph is empty. This usually means...", stacklevel=1)

    def replay(self):
        self.fake.spend(self.time_us)
