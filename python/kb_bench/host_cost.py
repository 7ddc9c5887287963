"""What a warm call costs the host: kb beside Triton and eager PyTorch, on a tiny addition.

    python -m kb_bench.host_cost

Contenders take turns at short bursts, so that the GPU's queue never fills and makes the host wait.
The exit status is 1 if `kb.ops` costs more than Triton with the same allocation.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import kb

SIZE = 1024
WEIGHTS = 150
Contenders = dict[str, Callable[[], Any]]


def kb_contenders(x: Any, y: Any) -> Contenders:
    add = kb.ops.add
    program, out = add.compile(x, y), torch.empty_like(x)
    stream = torch.cuda.current_stream().cuda_stream if x.is_cuda else 0

    def launch() -> Any:
        program.launch((x.data_ptr(), y.data_ptr(), out.data_ptr()), stream)
        return out

    return {
        "kb.ops": lambda: add(x, y),
        "kb Program": lambda: program(x, y)[0],
        "kb launch alone": launch,
    }


def compiled_contenders(x: Any, y: Any) -> Contenders:
    """The same sum through `torch.compile`: alone, and with as many weights as a network has."""
    zeros = torch.nn.ParameterList(torch.zeros_like(x) for _ in range(WEIGHTS))
    zeros.requires_grad_(False)
    plain = torch.compile(lambda x, y: x + y, backend="kb")
    weighted = torch.compile(lambda x, y: sum(zeros, x + y), backend="kb")
    return {"compiled": lambda: plain(x, y), f"with {WEIGHTS} weights": lambda: weighted(x, y)}


def triton_contenders(x: Any, y: Any) -> Contenders:
    from kb_bench.triton_add import add_kernel

    kept = torch.empty_like(x)

    def launch(out: Any) -> Any:
        add_kernel[(1,)](x, y, out, SIZE, block=SIZE)
        return out

    return {
        "triton": lambda: launch(torch.empty_like(x)),
        "triton launch alone": lambda: launch(kept),
    }


def measure_us(device: str, calls: int, bursts: int) -> dict[str, float]:
    """Return the median over bursts of the time of one call. Raises if a result is wrong."""
    x, y = (torch.randn(SIZE, device=device) for _ in range(2))
    contenders = kb_contenders(x, y)
    if x.is_cuda:
        contenders |= compiled_contenders(x, y) | triton_contenders(x, y)
    contenders["eager"] = lambda: torch.add(x, y)
    times_us: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + bursts):
        for name, call in contenders.items():
            start = time.perf_counter()
            for _ in range(calls):
                result = call()
            times_us[name].append((time.perf_counter() - start) * 1e6 / calls)
            # This also empties the queue.
            torch.testing.assert_close(result, x + y, rtol=0, atol=0)
    return {name: statistics.median(times[1:]) for name, times in times_us.items()}


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not torch.cuda.is_available():
        print("error: this needs a GPU", file=sys.stderr)
        return 2
    times_us = measure_us("cuda", calls=200, bursts=51)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name, time_us in times_us.items():
        print(f"{name:20}{time_us:7.2f} us")
    return int(times_us["kb.ops"] > times_us["triton"])


if __name__ == "__main__":
    sys.exit(main())
