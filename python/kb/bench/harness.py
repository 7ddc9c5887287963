"""kb-run's own timer, floors and fills; include/kb/CAPI/Bench.h describes each function."""

import json
from collections.abc import Callable, Mapping, Sequence
from ctypes import CFUNCTYPE, byref, c_double, c_int32, c_int64, c_uint64, c_void_p
from functools import cache
from typing import Any

from kb._native import c_text, check, get_handle, library
from kb.bench import gpu

_Work = CFUNCTYPE(c_int32, c_void_p, c_int32)
_HOST = -1


@cache
def _harness(device: int, stream: int) -> c_void_p:
    return c_void_p(get_handle(library().kb_harness_create, device, c_void_p(stream)))


def _current() -> c_void_p:
    """On PyTorch's current stream, so that it is ordered with PyTorch's work."""
    return _harness(gpu.ordinal(), gpu.current_stream())


def fill(entry: Mapping[str, Any], address: int, *, on_gpu: bool) -> None:
    """Write the storage of an entry of `inputs` in a line of kb-run."""
    harness = _current() if on_gpu else _harness(_HOST, 0)
    check(library().kb_harness_fill(harness, c_text(json.dumps(entry)), c_uint64(address)))


def replay_copies(traffic_bytes: int) -> int:
    return int(library().kb_replay_copies(c_int64(traffic_bytes)))


def time_us(
    calls: Sequence[Callable[[], object]], warmups: int = -1, samples: int = -1
) -> list[float]:
    """Return the median time of each call on the GPU. The counts are by default kb-run's."""
    raised: list[BaseException] = []

    def work(_: int, which: int) -> int:
        try:
            calls[which]()
        except BaseException as error:
            raised.append(error)
        return len(raised)

    times_us = (c_double * len(calls))()
    counts = len(calls), warmups, samples
    status = library().kb_harness_time(_current(), _Work(work), None, *counts, times_us)
    if raised:
        raise raised.pop()
    check(status)
    return list(times_us)


def floor_us(traffic_bytes: int, flops: float, dtype: str, tf32: bool) -> tuple[float, float]:
    """Return the time of the streaming kernel, and that of the flops at the peak rate."""
    times_us = c_double(), c_double()
    work = c_int64(traffic_bytes), c_double(flops), c_text(dtype), int(tf32)
    check(library().kb_harness_floor(_current(), *work, *map(byref, times_us)))
    return times_us[0].value, times_us[1].value
