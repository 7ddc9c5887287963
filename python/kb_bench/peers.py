"""Other implementations of each operator. The first of an operator's peers is the baseline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from kb.bench import Skip, gpu
from kb.bench.contender import Args, Contender
from kb.bench.entrant import Judge
from kb_bench import cub, generic
from kb_bench.cases import Case

Peer = Callable[[Case, Args], Contender]


@dataclass(frozen=True)
class Family:
    peers: dict[str, Peer]
    # Whether results only move, and so must match bit for bit.
    exact: bool = False
    # If set, it makes the judge, which takes the place of the first peer's results.
    judge: Callable[[Case, Args], Judge] | None = None


def family_of(op: str, cub_library: Path | None = None) -> Family:
    if op == "onnx.Col2Im":
        return Family({"eager": fold, "compile": partial(fold, compiled=True)})
    if op == "onnx.Compress":
        peers: dict[str, Peer] = {
            "eager": select_eager,
            "static": select_static,
            "compile": partial(select_static, compiled=True),
            "cub": partial(select_cub, library_path=cub_library),
        }
        return Family(peers, exact=True)
    if op in ("aten.bmm", "aten.mm"):
        return Family({"cublas": cublas, "triton": triton})
    if op in ("aten.convolution", "aten.convolution_backward"):
        return Family({"cudnn": generic.cudnn}, judge=generic.judge)
    if op.startswith("aten.") or op == "graph":
        peers = {"eager": generic.eager, "compile": partial(generic.compiled, compiler=_compile)}
        return Family(peers, judge=generic.judge)
    return Family({})


def _compile(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    # Each case is one more shape for the same code, and Dynamo gives up after a few.
    torch.compiler.reset()
    # Otherwise a launch config chosen while other workers shared the GPU would be kept.
    options = {"autotune_local_cache": False}
    compiled: Callable[..., torch.Tensor]
    compiled = torch.compile(function, dynamic=False, fullgraph=True, options=options)
    return compiled


def fold(case: Case, args: Args, *, compiled: bool = False) -> Contender:
    attrs = case.attrs
    image, block = tuple(attrs["image_shape"]), tuple(attrs["block_shape"])
    dilations, strides = (tuple(attrs.get(name) or (1, 1)) for name in ("dilations", "strides"))
    pads = tuple(attrs.get("pads") or (0, 0, 0, 0))
    if len(image) != 2 or pads[:2] != pads[2:] or "float" not in case.inputs[0].dtype:
        raise Skip("fold needs floats, two spatial axes and symmetric pads")

    def run(columns: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.fold(columns, image, block, dilations, pads[:2], strides)

    return Contender.of(_compile(run) if compiled else run)


def _take(data: torch.Tensor, axis: int | None, indices: torch.Tensor) -> torch.Tensor:
    if axis is None:
        return data.reshape(-1).index_select(0, indices.squeeze(1))
    return data.index_select(axis, indices.squeeze(1))


def select_eager(case: Case, args: Args) -> Contender:
    axis = case.attrs.get("axis")

    def run(data: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        return _take(data, axis, condition.nonzero())

    return Contender.of(run)


def select_static(case: Case, args: Args, *, compiled: bool = False) -> Contender:
    """This peer is told the count beforehand, which kb has to find."""
    axis, count = case.attrs.get("axis"), int(args[1].count_nonzero())

    def run(data: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        return _take(data, axis, torch.nonzero_static(condition, size=count))

    return Contender.of(_compile(run) if compiled else run)


def select_cub(case: Case, args: Args, *, library_path: Path | None) -> Contender:
    if not gpu.is_usable():
        raise Skip("CUB needs a GPU")
    dtype, device = args[0].dtype, args[0].device
    problem = cub.as_rows(case, dtype.itemsize)
    if problem is None:
        raise Skip(f"CUB needs contiguous rows of {cub.ROW_BYTES} bytes along axis 0")
    rows, row_shape, row_bytes = problem
    select = cub.Select(library_path or cub.build(), rows, row_bytes)
    scratch = torch.empty(select.scratch_bytes, dtype=torch.uint8, device=device)

    def run(data: torch.Tensor, condition: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        out = torch.empty((rows, *row_shape), dtype=dtype, device=device)
        count = torch.empty(1, dtype=torch.int32, device=device)
        select([t.data_ptr() for t in (scratch, data, condition, out, count)], gpu.current_stream())
        return out, count

    return Contender.of(run, read=lambda result: result[0][: int(result[1])])


def cublas(case: Case, args: Args) -> Contender:
    return Contender.of(torch.bmm if len(case.inputs[0].shape) == 3 else torch.mm)


def triton(case: Case, args: Args) -> Contender:
    if not gpu.is_usable():
        raise Skip("Triton needs a GPU")
    # Only this peer needs Triton.
    from kb_bench import triton_matmul

    variant = triton_matmul.tune(case, args)
    return Contender.of(
        partial(triton_matmul.matmul, variant), details={"config": str(variant.tile)}
    )
