"""Writes a graph file of seeded operators, to fit the cost models to or to measure the tuner on.

python3 -m kb_bench.fitting --seed 0 > fitting.mlir
python3 -m kb_bench.fitting --seed 1 > testing.mlir
"""

import argparse
import math
import random
import sys
from collections.abc import Callable, Sequence

from kb_bench.arguments import new_parser, positive, run_command
from kb_bench.convolutions import Convolution, tensor_type

_WIDTHS = (768, 1024, 1536, 2048, 3072, 4096, 5120, 6144, 8192, 11008, 14336, 28672)


def _convolution(rng: random.Random, dtype: str, *, transposed: bool = False) -> Convolution:
    """One that takes some tens of microseconds or more."""
    channels = [16, 32, 64, 64, 128] if dtype == "f32" else [32, 64, 64, 128, 128, 256, 512]
    while True:
        rank = rng.choice([1, 2, 2, 2, 3]) if dtype == "f32" else 2
        side = rng.choice({1: [16384], 2: [7, 14, 28, 56, 64, 128], 3: [16, 24]}[rank])
        taps = rng.choice([3, 3, 4] if transposed else [1, 3, 3, 3])
        stride = 2 if transposed else rng.choice([1, 1, 1, 2])
        padding = rng.choice([0, taps // 2, taps // 2]) if dtype == "f32" else taps // 2
        inputs, outputs = rng.choice(channels), rng.choice(channels) * rng.choice([1, 1, 2])
        each = Convolution(
            *(dtype, rng.choice([4, 8, 16, 32, 64, 128]), inputs, outputs),
            *((side,) * rank, (taps,) * rank, (stride,) * rank, (padding,) * rank, (1,) * rank),
            transposed=transposed,
        )
        elements = math.prod(each.image) + math.prod(each.response)
        windows = math.prod(each.image if transposed else each.response)
        multiplies = windows * (outputs if transposed else inputs) * taps**rank
        if 5e6 < elements < 5e7 and 1e9 < multiplies < 2.5e10:
            return each


def forward(rng: random.Random, name: str) -> str:
    return _convolution(rng, "bf16").forward(name, True, rng.choice(["relu", "relu", "silu"]))


def tf32(rng: random.Random, name: str) -> str:
    activation = rng.choice(["relu", "relu", "tanh", "mish"])
    return _convolution(rng, "f32").forward(name, rng.random() < 0.25, activation)


def transposed(rng: random.Random, name: str) -> str:
    activation = rng.choice(["relu", "relu", "gelu"])
    return _convolution(rng, "f32", transposed=True).forward(name, False, activation)


def gradient(rng: random.Random, name: str) -> str:
    return _convolution(rng, "bf16").gradient(name, of_filter=rng.random() < 0.65)


def narrow(rng: random.Random, name: str) -> str:
    """Few channels, as in a network's first layers."""
    while True:
        dtype = rng.choice(["bf16", "f32"])
        rank = rng.choice([2, 2, 3]) if dtype == "f32" else 2
        transposed = rng.random() < 0.15
        inputs = rng.choice([3, 3, 8, 16, 4] if dtype == "f32" else [3, 3, 8, 16, 24, 32, 48])
        side = rng.choice([56, 112, 128, 224, 256] if rank == 2 else [24, 32, 48])
        taps = rng.choice([3, 3, 5, 7] if rank == 2 and inputs < 16 else [3])
        stride = 2 if transposed else rng.choice([1, 1, 2 if inputs < 16 else 1])
        padding = rng.choice([0, taps // 2]) if dtype == "f32" else taps // 2
        outputs = rng.choice([16, 24, 32, 48, 64, 64, 96, 128])
        each = Convolution(
            *(dtype, rng.choice([4, 8, 16, 32, 64, 128]), inputs, outputs),
            *((side,) * rank, (taps,) * rank, (stride,) * rank, (padding,) * rank, (1,) * rank),
            transposed=transposed,
        )
        if 1.5e7 < math.prod(each.image) + math.prod(each.response) < 6e7:
            is_last = dtype == "bf16" or rng.random() < 0.25
            return each.forward(name, is_last, rng.choice(["relu", "relu", "silu"]))


def pooled(rng: random.Random, name: str) -> str:
    """Few channels, and a pool that the same kernel takes."""
    while True:
        rank, inputs = rng.choice([2, 2, 2, 3]), rng.choice([3, 4, 8, 8, 16])
        side = rng.choice([128, 192, 256] if rank == 2 else [32, 48])
        each = Convolution(
            *("f32", rng.choice([8, 16, 32, 64]), inputs, rng.choice([16, 32, 64, 64, 128])),
            *((side,) * rank, (3,) * rank, (1,) * rank, (rng.choice([0, 1]),) * rank, (1,) * rank),
        )
        if 6e7 < math.prod(each.response) < 1.5e8:
            return each.pooled(name, rng.choice(["avg", "max"]), rng.choice([2, 4]))


def _weights(rng: random.Random) -> tuple[int, int]:
    while True:
        n, k = rng.choices(_WIDTHS, k=2)
        if 4e6 < n * k < 1.2e8:
            return n, k


def _function(name: str, arguments: dict[str, str], lines: list[str], result: str) -> str:
    """`lines` end by defining %y."""
    given = ", ".join(f"%{key}: {value}" for key, value in arguments.items())
    body = "".join(f"  {line}\n" for line in [*lines, f"return %y : {result}"])
    return f"func.func @{name}({given}) -> {result} {{\n{body}}}\n"


def _product(name: str, x: str, w: str, m: int, n: int) -> str:
    y = tensor_type([m, n], "bf16")
    return _function(
        name, {"x": x, "w": w}, [f'%y = kb.op "aten.mm"(%x, %w) : ({x}, {w}) -> {y}'], y
    )


def linear(name: str, m: int, n: int, k: int) -> str:
    return _product(name, tensor_type([m, k], "bf16"), tensor_type([k, n], "bf16", [1, k]), m, n)


def scaled(name: str, m: int, n: int, k: int) -> str:
    types = {
        "x": tensor_type([m, k], "f8E4M3FN"),
        "w": tensor_type([k, n], "f8E4M3FN", [1, k]),
        "a": tensor_type([m, 1], "f32"),
        "b": tensor_type([1, n], "f32"),
    }
    y = tensor_type([m, n], "bf16")
    line = (
        '%y = kb.op "aten._scaled_mm"(%x, %w, %a, %b) {out_dtype = "bfloat16"}'
        f" : ({', '.join(types.values())}) -> {y}"
    )
    return _function(name, types, [line], y)


def nibbles(name: str, m: int, n: int, k: int) -> str:
    """Weights of int4 with a scale for each 128."""
    x, y = tensor_type([m, k], "bf16"), tensor_type([m, n], "bf16")
    packed, pairs = tensor_type([n, k // 2], "ui8"), tensor_type([n, k // 2, 2], "ui8")
    groups, scales = [n, k // 128, 128], tensor_type([n, k // 128, 1], "bf16")
    codes, wide = tensor_type(groups, "ui8"), tensor_type(groups, "bf16")
    rows, columns = tensor_type([n, k], "bf16"), tensor_type([k, n], "bf16")
    lines = [
        f'%h = kb.op "aten.bitwise_right_shift"(%w) {{other = 4}} : ({packed}) -> {packed}',
        f'%l = kb.op "aten.bitwise_and"(%w) {{other = 15}} : ({packed}) -> {packed}',
        f'%p = kb.op "aten.stack"(%h, %l) {{dim = -1}} : ({packed}, {packed}) -> {pairs}',
        f'%c = kb.op "aten.view"(%p) {{size = {groups}}} : ({pairs}) -> {codes}',
        f'%d = kb.op "aten._to_copy"(%c) {{dtype = "bfloat16"}} : ({codes}) -> {wide}',
        f'%e = kb.op "aten.sub"(%d) {{other = 8}} : ({wide}) -> {wide}',
        f'%f = kb.op "aten.mul"(%e, %s) : ({wide}, {scales}) -> {wide}',
        f'%g = kb.op "aten.view"(%f) {{size = {[n, k]}}} : ({wide}) -> {rows}',
        f'%t = kb.op "aten.t"(%g) : ({rows}) -> {columns}',
        f'%y = kb.op "aten.mm"(%x, %t) : ({x}, {columns}) -> {y}',
    ]
    return _function(name, {"x": x, "w": packed, "s": scales}, lines, y)


def skinny(rng: random.Random, name: str) -> str:
    return linear(name, rng.choice([4, 8, 16, 32, 64, 128, 256]), *_weights(rng))


def prompt(rng: random.Random, name: str) -> str:
    n, k = _weights(rng)
    return linear(name, rng.choice([512, 1024, 2048, 4096] if n * k < 3e7 else [512]), n, k)


def weight_gradient(rng: random.Random, name: str) -> str:
    while True:
        m, n = (rng.choice([256, 384, 512, 768, 1024]) * rng.choice([1, 1, 3, 4]) for _ in "mn")
        k = rng.choice([4096, 8192, 12608, 16384, 32768, 50176])
        if 1e9 < m * n * k < 4e10:
            break
    return _product(name, tensor_type([m, k], "bf16", [1, m]), tensor_type([k, n], "bf16"), m, n)


def quantised(rng: random.Random, name: str) -> str:
    return rng.choice([scaled, nibbles])(name, rng.choice([2, 8, 16, 32]), *_weights(rng))


def attention(rng: random.Random, name: str) -> str:
    while True:
        batch, heads = rng.choice([1, 2, 4, 8, 16, 32, 64]), rng.choice([6, 8, 12, 16, 20, 32])
        length = rng.choice(
            [128, 256, 512, 1024, 2048, rng.randrange(100, 800), rng.randrange(3000)]
        )
        width = rng.choice([32, 64, 64, 64, 80, 96, 128, 128])
        if 1e9 < batch * heads * length**2 * width < 1.5e10:
            break
    x = tensor_type([batch, heads, length, width], "bf16")
    line = (
        '%y, %l = kb.op "aten._scaled_dot_product_flash_attention_for_cpu"(%q, %k, %v) '
        f"{{is_causal = {rng.choice([0, 1])}}} : ({x}, {x}, {x})"
        f" -> ({x}, {tensor_type([batch, heads, length], 'f32')})"
    )
    return _function(name, dict.fromkeys("qkv", x), [line], x)


KINDS: list[Callable[[random.Random, str], str]] = [
    *(forward, tf32, transposed, gradient, skinny, prompt, quantised, narrow, pooled),
    *(attention, weight_gradient),
]


def _write(args: argparse.Namespace) -> int:
    rng = random.Random(args.seed)
    for number in range(args.cases):
        for kind in KINDS:
            print(kind(rng, f"{kind.__name__}_{args.seed}_{number}"))
    return 0


def main(words: Sequence[str] | None = None) -> int:
    parser = new_parser("kb_bench.fitting", __doc__)
    parser.set_defaults(command=_write)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=positive, default=14, help="of each kind")
    return run_command("kb_bench.fitting", parser.parse_args(words))


if __name__ == "__main__":
    sys.exit(main())
