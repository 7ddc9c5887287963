"""kb's Programs, and the two streaming kernels that show the floor, as contenders."""

from collections.abc import Sequence
from functools import partial

import torch

from kb_bench.contender import Contender, Copies, current_stream
from kb_bench.runtime import Program
from kb_bench.tensors import Buffer, allocate, torch_dtype


def program_contender(
    program: Program, copies: Copies, device: str, *, all_results: bool = False
) -> Contender:
    inputs = [bound.layout for bound in program.buffers if bound.is_input]
    given = [buffer.layout for buffer in copies[0]]
    if inputs != given:
        raise ValueError(f"the program takes {inputs}, and the case has {given}")

    def run(buffers: Sequence[Buffer]) -> Sequence[Buffer]:
        program.run([buffer.storage.data_ptr() for buffer in buffers], current_stream())
        return buffers

    def read(buffers: Sequence[Buffer], place: int = len(inputs)) -> torch.Tensor:
        bound, result = program.buffers[place], buffers[place].view
        if bound.count_buffer < 0:
            return result
        return result.narrow(bound.count_axis, 0, int(buffers[bound.count_buffer].storage[0]))

    def read_all(buffers: Sequence[Buffer]) -> list[torch.Tensor]:
        counts = {bound.count_buffer for bound in program.buffers}
        return [read(buffers, i) for i in range(len(inputs), len(buffers)) if i not in counts]

    outputs = [bound.layout for bound in program.buffers[len(inputs) :]]
    bindings = [[*copy, *(allocate(layout, device) for layout in outputs)] for copy in copies]
    # The last copy is the one that is checked, and its memory may hold an earlier right answer.
    for buffer in bindings[-1][len(inputs) :]:
        buffer.storage.view(torch.uint8).fill_(0xFF)
    calls = [partial(run, buffers) for buffers in bindings]
    return Contender(
        calls, read_all if all_results else read, details={"launches": program.launches}
    )


def kb_stream(program: Program, count: int, device: str) -> Contender:
    layout = program.buffers[0].layout
    size_bytes = layout.storage_elements * torch_dtype(layout.dtype).itemsize
    sources = [_noise(size_bytes, device).view(torch.uint8)[:size_bytes] for _ in range(count)]
    copies = [[Buffer(layout, source.view(torch_dtype(layout.dtype)))] for source in sources]
    return program_contender(program, copies, device)


def torch_stream(traffic_bytes: int, count: int, device: str) -> Contender:
    return Contender([partial(torch.neg, _noise(traffic_bytes // 2, device)) for _ in range(count)])


def _noise(size_bytes: int, device: str) -> torch.Tensor:
    """At least `size_bytes` of random floats."""
    return torch.rand(max(-(-size_bytes // 4), 1), device=device)
