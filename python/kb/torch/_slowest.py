"""Lists the kernels of a model that take the most time above their floors."""

import json
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

import kb
from kb import _kb_run
from kb._files import write_whole
from kb.torch._attention import replace_attention
from kb.torch._checkpoints import recomputing_attention
from kb.torch._expansion import expanded, needs_expansion
from kb.torch._floats import AS_ARITHMETIC
from kb.torch._plan import Plan
from kb.torch._positions import WHILE_TRACING
from kb.torch._saved import storing_compactly
from kb.torch._seeding import partition_seeded, seeded
from kb.torch._settings import Settings, switch_reader
from kb.torch._upsampling import whole_upsampling


@dataclass(frozen=True)
class SlowKernel:
    name: str
    launches: int
    #: Of one launch.
    time_us: float
    floor_us: float
    #: Otherwise the time is an estimate.
    measured: bool
    causes: tuple[str, ...]
    schedule: str
    config: str
    #: Of its first launch, as in `kb.Launch`.
    operators: tuple[str, ...]
    sources: tuple[str, ...]

    @property
    def excess_us(self) -> float:
        """The time of all its launches above their floors."""
        return self.launches * (self.time_us - self.floor_us)

    def __str__(self) -> str:
        time = f"{'' if self.measured else '~'}{self.time_us:.1f}"
        text = f"{self.launches} x {time} us, floor {self.floor_us:.1f}: {self.name}"
        return f"{text} ({', '.join(self.causes)})" if self.causes else text


class _Traced(Exception):
    """Ends a call whose one graph has been captured."""


def _stop(*_: Any) -> None:
    raise _Traced


def graphs_of(function: Callable[..., Any], inputs: Sequence[Any]) -> list[kb.Graph]:
    """Return the graphs of the forward pass, and of the backward pass if it has one."""
    graphs: list[kb.Graph] = []

    def collect(module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        with _disable_current_modes(), torch.no_grad():
            whole = expanded(module, examples) if needs_expansion(module.graph) else module
            plan = Plan(seeded(whole), Settings(), switch_reader(True)(), ())
            graphs.extend(region.graph({}, None) for region in plan.regions)
        return _stop

    def backend(module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        replace_attention(module)
        with whole_upsampling(), config.patch(force_non_lazy_backward_lowering=True):
            aot_autograd(
                fw_compiler=collect,
                partition_fn=storing_compactly(recomputing_attention(partition_seeded)),
                decompositions=WHILE_TRACING | AS_ARITHMETIC,
                keep_inference_input_mutations=True,
            )(module, examples)
        return _stop

    def call(*args: Any) -> Any:
        return function(*args)

    # Dynamo keeps what it compiled with the code object, and only so much of it.
    call.__code__ = call.__code__.replace()
    with suppress(_Traced):
        torch.compile(call, backend=backend, fullgraph=True, dynamic=False)(*inputs)
    return graphs


def _listed(graph: kb.Graph, count: int, device: str) -> list[SlowKernel]:
    with tempfile.TemporaryDirectory() as folder:
        write_whole(path := Path(folder, "graph.mlir"), graph.mlir())
        done = _kb_run.run(path, f"--slowest={count}", "--format=jsonl", f"--device={device}")
    line: dict[str, Any]
    line = json.loads(done.stdout) if done.stdout else {"message": done.stderr.strip()}
    if "slowest" not in line:
        raise kb.InternalError(f"the kernels could not be listed: {line['message']}")
    return [
        SlowKernel(
            name=entry["name"],
            launches=entry["launches"],
            time_us=entry.get("latency_us", entry.get("estimate_us")),
            floor_us=entry["floor_us"],
            measured="latency_us" in entry,
            causes=tuple(entry["causes"]),
            schedule=entry["schedule"],
            config=entry["config"],
            operators=tuple(entry["operators"]),
            sources=tuple(entry["sources"]),
        )
        for entry in line["slowest"]
    ]


def slowest(function: Callable[..., Any], *inputs: Any, count: int = 10) -> list[SlowKernel]:
    """Return the `count` kernels of `function(*inputs)` that are furthest above their floors.

    The backward pass counts too, if the results need gradients. The function is only traced, as
    one graph, so the tensors' values do not matter. Times are measured on the GPU that the inputs
    are on, or else on any, and estimated for an H100 where there is none.
    """
    if not isinstance(count, int) or count < 1:
        raise kb.InvalidError(f"count is {count!r}, must be at least 1")
    gpus = (x.device for x in tree_leaves(inputs) if isinstance(x, Tensor) and x.is_cuda)
    device = str(next(gpus, "auto"))
    kernels = [x for graph in graphs_of(function, inputs) for x in _listed(graph, count, device)]
    return sorted(kernels, key=lambda kernel: -kernel.excess_us)[:count]
