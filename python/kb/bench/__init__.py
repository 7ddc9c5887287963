"""Races implementations of one computation. docs/benchmarks.md is the manual.

Only the names in `__all__` are public.

bench = kb.Benchmark(torch.randn(n, 4096, device="cuda") for n in (256, 4096))
bench.add(torch.softmax, dim=-1)
bench.add("onnx.Softmax", axis=-1)
bench.run()
"""

from kb.bench.benchmark import Benchmark
from kb.bench.contender import Skip
from kb.bench.files import cases
from kb.bench.inputs import Input
from kb.bench.kernel import Kernel

__all__ = ["Benchmark", "Input", "Kernel", "Skip", "cases"]
