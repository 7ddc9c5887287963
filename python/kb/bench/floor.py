"""The floor: a streaming kernel over the bytes that must move, or the flops at the peak rate."""

import json
from functools import cache

import torch

from kb import _kb_run
from kb.bench import arrays, gpu, programs
from kb.bench.contender import Call
from kb.bench.inputs import Case, Input
from kb.graph import Graph
from kb.spec import TensorSpec

_TRACE_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}


def stream_calls(traffic_bytes: float, copies: int) -> list[Call]:
    """A copy of floats in the cost model's config, as kb-run's own floor is."""
    words = 4 * max(1, -(-int(traffic_bytes) // 32))
    graph = Graph()
    graph.output(*graph.call("onnx.Identity", graph.input(TensorSpec("float32", (words,)))))
    program = graph.compile(gpu.DEVICE, db="none")
    sources = [(torch.rand(words, device=gpu.DEVICE),) for _ in range(copies)]
    return list(map(programs.contender_of(program, sources[0]).bind, sources))


@cache
def _peak_flops_per_us(dtype: str, tf32: bool, ordinal: int) -> float | None:
    """kb-run measures it, for the floor of any product of that type."""
    factor = f"T([256, 256], {dtype})"
    row = f"Operator: aten.mm.default\ncnt: 1, (({factor}, {factor}), {{}})\n"
    flags = [f"--device=cuda:{ordinal}", "--format=jsonl", *(["--tf32"] if tf32 else [])]
    line = json.loads(_kb_run.output("-", *flags, stdin=row))
    return float(line["flops"] / line["arithmetic_us"]) if line["arithmetic_us"] else None


def arithmetic_us(input: Input, flops: float) -> float:
    """In the type of the first float argument."""
    if isinstance(input, Case) and input.arithmetic_us is not None:
        return input.arithmetic_us
    types = (_TRACE_TYPES.get(arrays.dtype_text(x)) for x in arrays.arrays_in(input.args))
    if not flops or not (dtype := next(filter(None, types), None)):
        return 0
    # Reading `allow_tf32` raises once a script has set this.
    tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    tf32 |= isinstance(input, Case) and input.tf32
    peak = _peak_flops_per_us(dtype, tf32, gpu.ordinal())
    return flops / peak if peak else 0
