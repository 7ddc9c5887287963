"""Calls that are written in PyTorch, under kb's backend with no option and beside their peers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kb.torch
from kb.bench import Input, Skip, arrays, gpu
from kb.bench.race import Check
from kb_bench.cases import Json
from kb_bench.models import large

Function = Callable[..., Any]
_normal = partial(torch.randn, dtype=torch.bfloat16)
_INT4_GROUP = 128


@dataclass(frozen=True)
class Contest:
    input: Input
    own: Function
    #: The first is the baseline.
    peers: Mapping[str, Function]
    check: Check | None = None


def _whole(function: Function, dynamic: bool | None = False) -> Function:
    """Nothing may stay in PyTorch."""
    options = {"strict": True}
    compiled: Function = torch.compile(
        function, backend="kb", dynamic=dynamic, fullgraph=True, options=options
    )
    return compiled


def _each_matrix_within(limit: float) -> Check:
    """For results that are rounded on the way, so that single elements of two right ones differ."""

    def check(_: Input, gots: Sequence[Tensor], wants: Sequence[Tensor]) -> str | None:
        for place, (got, want) in enumerate(zip(gots, wants, strict=True)):
            gap, size = (x.norm(dim=(-2, -1)) for x in (got.float() - want, want.float()))
            if not (error := float((gap / size).max())) <= limit:
                return f"result {place}: a matrix is off by {error:.1e} of its norm"
        return None

    return check


def _attention(*shape: int, small: bool, with_gradient: bool = False) -> Contest:
    batch, heads, key_heads, queries, keys, size, is_causal = shape
    if small:
        batch, heads, key_heads, queries, keys = 1, heads // key_heads, 1, min(queries, 8), 8

    def attend(*qkv: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(
            *qkv, is_causal=is_causal, enable_gqa=heads != key_heads
        )

    def under(backend: SDPBackend, *qkv: Tensor) -> Tensor:
        try:
            with sdpa_kernel(backend):
                return attend(*qkv)
        except RuntimeError as error:
            if "No available kernel" in str(error) or "No viable backend" in str(error):
                raise Skip("it has no kernel for this shape") from error
            raise

    def gradients(forward: Function, *qkv: Tensor) -> Any:
        leaves = [x.detach().requires_grad_() for x in qkv]
        with torch.enable_grad():
            result = forward(*leaves)
        return torch.autograd.grad(result, leaves, result.detach())

    backends = SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION
    forwards: list[Function] = [_whole(attend), *(partial(under, x) for x in backends)]
    own, flash, cudnn = [partial(gradients, x) for x in forwards] if with_gradient else forwards
    qkv = _normal(batch, heads, queries, size), *_normal(2, batch, key_heads, keys, size)
    flops = (2 if is_causal else 4) * batch * heads * queries * keys * size
    input = Input(qkv, flops=flops * (3.5 if with_gradient else 1))
    return Contest(input, own, {"flash": flash, "cudnn": cudnn}, _each_matrix_within(3e-2))


def _linear(m: int, n: int, k: int, *, small: bool, dtype: torch.dtype = torch.bfloat16) -> Contest:
    m, n, k = (min(x, 24) if small else x for x in (m, n, k))
    args = torch.randn(m, k, dtype=dtype), torch.randn(n, k, dtype=dtype).T
    own = _whole(lambda x, weights: x @ weights)
    return Contest(Input(args, flops=2 * m * n * k), own, {"cublas": torch.mm})


def _fp8(m: int, n: int, k: int, *, small: bool) -> Contest:
    """With a scale for each row and column. The floor counts only the bytes."""
    m, n, k = (min(x, 32) if small else x for x in (m, n, k))
    x, weights = (_normal(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    args = x, weights.T, torch.rand(m, 1) + 0.5, torch.rand(1, n) + 0.5

    def product(*args: Tensor) -> Tensor:
        return torch._scaled_mm(*args, out_dtype=torch.bfloat16)

    return Contest(Input(args), _whole(product), {"cublas": product})


def _int4(m: int, n: int, k: int, *, small: bool) -> Contest:
    """kb gets plain operators, and PyTorch's kernel the same weights in its own packing."""
    n, k = (16, 2 * _INT4_GROUP) if small else (n, k)
    x, scales = _normal(m, k), _normal(n, k // _INT4_GROUP)
    codes = torch.randint(256, (n, k // 2), dtype=torch.uint8)
    packed = torch._convert_weight_to_int4pack(codes, 8) if x.is_cuda else codes
    with_zeros = torch.stack((scales.T, torch.zeros_like(scales.T)), -1).contiguous()

    def plain(x: Tensor, codes: Tensor, scales: Tensor, *_: Tensor) -> Tensor:
        levels = torch.stack((codes >> 4, codes & 15), -1).view(n, -1, _INT4_GROUP)
        return functional.linear(x, ((levels.to(x.dtype) - 8) * scales[..., None]).view(n, k))

    def tinygemm(x: Tensor, _: Tensor, __: Tensor, packed: Tensor, with_zeros: Tensor) -> Tensor:
        return torch._weight_int4pack_mm(x, packed, _INT4_GROUP, with_zeros)

    size = arrays.size_bytes([x, codes, scales]) + 2 * m * n
    input = Input((x, codes, scales, packed, with_zeros), bytes=size, flops=2 * m * n * k)
    return Contest(input, _whole(plain), {"pytorch": tinygemm if x.is_cuda else plain})


def _grouped(experts: int, m: int, n: int, k: int, *, small: bool) -> Contest:
    """Each row goes to a random expert."""
    m, n, k = (min(x, 32) if small else x for x in (m, n, k))
    ends = torch.randint(experts, (m,)).bincount(minlength=experts).cumsum(0, dtype=torch.int32)
    input = Input((_normal(m, k), _normal(experts, n, k).mT, ends), flops=2 * m * n * k)

    def product(*args: Tensor) -> Tensor:
        return torch._grouped_mm(*args)

    return Contest(input, _whole(product), {"pytorch": product})


def _ranged(network: str, batch: int, length: int, *, small: bool) -> Contest:
    """A Program for a range of lengths, beside one for this length alone."""
    build, make = (large.text, large.bert) if network == "bert" else (large.prefill, large.llama)
    model, (ids,) = build(partial(make, layers=4), batch, length, torch.bfloat16, small)
    compiled, programs = _whole(model, dynamic=None), list[kb.Program]()

    def ranged(ids: Tensor) -> Tensor:
        torch._dynamo.mark_dynamic(ids, 1)
        with kb.torch.observe() as report:
            result = compiled(ids)
        programs.extend(report.programs)
        if not any(program.sizes for program in programs):
            raise RuntimeError("its Program is for one length")
        return result

    input = Input((ids,), bytes=arrays.size_bytes(list(model.parameters())))
    return Contest(input, ranged, {"fixed": _whole(model)}, _each_matrix_within(0.1))


Suite = dict[str, Callable[..., Contest]]
_ATTENTIONS = [
    (2, 8, 8, 4096, 77, 40, False),
    (32, 12, 12, 128, 128, 64, False),
    (64, 12, 12, 197, 197, 64, False),
    (16, 12, 12, 512, 512, 64, False),
    (8, 12, 12, 1024, 1024, 64, True),
    (8, 12, 12, 1500, 1500, 64, False),
    (1, 32, 8, 2048, 2048, 64, True),
    (2, 16, 16, 1024, 1024, 72, False),
    (2, 32, 8, 4096, 4096, 128, True),
    (2, 16, 16, 4096, 4096, 128, False),
    (1, 32, 8, 8192, 8192, 128, True),
    (2, 8, 8, 4096, 4096, 256, True),
]
_DECODING = [(b, 32, 8, 1, keys, 128, False) for b, keys in ((32, 2048), (1, 4096), (1, 32768))]
#: The n and k of Llama 3's layers: four of 8B, and two of 1B.
_LAYERS = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (3072, 2048), (2048, 8192)]


def _suite(make: Function, title: str, shapes: Sequence[Sequence[Any]], **keywords: Any) -> Suite:
    return {title.format(*shape): partial(make, *shape, **keywords) for shape in shapes}


def _products(rows: Sequence[int], layers: int = len(_LAYERS)) -> list[tuple[int, int, int]]:
    return [(m, n, k) for m in rows for n, k in _LAYERS[:layers]]


_HEADS, _MNK = "b{} h{}/{} q{} k{} d{} causal={}", "m{} n{} k{}"
_F32_PRODUCTS = [(4096, 4096, 4096), (1024, 8192, 8192), (128, 16384, 16384)]
_LENGTHS = [("bert", 8, n) for n in (100, 300, 500)] + [("llama", 1, n) for n in (300, 1100, 2000)]
SUITES = {
    "attention": _suite(_attention, _HEADS, _ATTENTIONS + _DECODING),
    "attention-gradient": _suite(_attention, _HEADS, _ATTENTIONS, with_gradient=True),
    "llm-gemm": _suite(
        _linear, _MNK, [*_products((512, 4096)), (4096, 50257, 768), (4099, 3001, 2050)]
    ),
    "skinny": _suite(_linear, _MNK, _products((1, 8, 32, 128))),
    "f32-gemm": _suite(_linear, _MNK, _F32_PRODUCTS, dtype=torch.float32),
    "fp8": _suite(_fp8, _MNK, _products((1, 16, 4096), layers=4)),
    "int4": _suite(_int4, _MNK, _products((1, 16), layers=4)),
    "grouped": _suite(
        _grouped, "{} experts " + _MNK, [(8, 4096, 14336, 4096), (8, 4096, 4096, 14336)]
    ),
    "ranges": _suite(_ranged, "{} b{} x {}", _LENGTHS),
}


def measure(suite: str, name: str, small: bool) -> list[Json]:
    """Return rows that `report` reads."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.device(gpu.DEVICE if gpu.is_usable() else "cpu"):
        contest = SUITES[suite][name](small=small)
    bench = kb.Benchmark({name: contest.input}, suite, check=contest.check)
    for title, function in {**contest.peers, "kb": contest.own}.items():
        bench.add(function, name=title)
    with torch.no_grad():
        rows = bench.run(format=None)
    groups = ["peers"] * len(contest.peers) + ["kb"]
    return [row | {"file": suite, "group": x} for row, x in zip(rows, groups, strict=True)]
