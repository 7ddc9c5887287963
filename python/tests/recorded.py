"""Probes of the tensor-core and copy instructions, whose outputs were recorded on a GPU.

To record again: python recorded.py KB_RUN recorded-h100.npz
"""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

M, N, K = 40, 72, 144
MMA = "tile_m=48,tile_n=72,warps_m=1,warps_n=3,warps_k=1,resident=0,loader=all"
WGMMA = "tile_m=64,tile_n=72,tile_k=64,warps_m=4,copy_a=tensor,copy_b=tensor,resident=0"
PADDED = f"{MMA},tile_k=48,stages=2,split_k=1,copy_a=padded,copy_b=padded,store=rows"

# kb scales the factors of mma.sync by this. The probes undo it, being of the instruction alone.
TF32_SCALE = 1 + float.fromhex("0x1.68p-12")


def probes():
    """Yield each probe's name, dtype, which factors are transposed, and config."""
    for flips in itertools.product((False, True), repeat=2):
        mark = "".join("t" if flip else "n" for flip in flips)
        yield f"mma-{mark}", "float16", flips, PADDED
        yield (
            f"wgmma-{mark}",
            "float16",
            flips,
            f"{WGMMA},stages=2,split_k=1,store=warp,loader=warp",
        )
    plain = (False, False)
    yield "mma-bf16", "bfloat16", plain, PADDED
    yield "mma-tf32", "float32", plain, PADDED
    yield "wgmma-bf16", "bfloat16", plain, f"{WGMMA},stages=3,split_k=1,store=rows,loader=all"
    tf32 = WGMMA.replace("tile_k=64", "tile_k=32")
    yield (
        "wgmma-tf32",
        "float32",
        (False, True),
        f"{tf32},stages=3,split_k=1,store=direct,loader=all",
    )
    yield "cluster", "float16", plain, f"{WGMMA},stages=1,split_k=3,store=direct,loader=all"
    bulk = f"{MMA},tile_k=144,stages=1,split_k=1,copy_a=bulk,copy_b=bulk,store=bulk"
    yield "bulk", "float16", plain, bulk


def run_probe(kb_run, device, probe):
    """Return the probe's output as f32. Its inputs are the same on every device."""
    name, dtype, flips, config = probe

    def factor(rows, columns, flip):
        values = [((i * i * 7919 + i * rows) % 2039 - 1019) / 1021 for i in range(1009)]
        if name == "wgmma-tf32":
            # The tensor copy rounds, and many of these values are ties.
            values[::2] = [round(value * 2048) / 2048 for value in values[::2]]
        elif dtype == "float32":
            values = [value / TF32_SCALE for value in values]
        return {
            "dtype": dtype,
            "shape": [rows, columns],
            "strides": [1, rows] if flip else [columns, 1],
            "data": {"kind": "cycle", "values": values},
        }

    case = {
        "name": name,
        "inputs": {"self": factor(M, K, flips[0]), "mat2": factor(K, N, flips[1])},
        "outputs": {"output": {"dtype": dtype, "shape": [M, N]}},
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "probe.json"
        path.write_text(json.dumps({"op": "aten.mm", "cases": [case]}))
        flags = ["--device", device, "--db", "none", "--check-only", "--tf32", "--config", config]
        subprocess.run([kb_run, path, *flags, "--dump", folder], check=True, capture_output=True)
        output = np.load(next(Path(folder).glob("*/output*.npy")))
    if output.dtype.kind != "f":  # NumPy has no bf16, so it comes as its bits.
        return (output.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return output.astype(np.float32)


if __name__ == "__main__":
    outputs = {probe[0]: run_probe(sys.argv[1], "cuda", probe) for probe in probes()}
    np.savez_compressed(sys.argv[2], **outputs)
