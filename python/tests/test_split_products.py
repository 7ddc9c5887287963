"""Products whose terms are shared among blocks."""

import os
import re

import numpy as np
import pytest

import kb
from helpers import assert_all_passed, kb_run, run_jsonl
from kb_bench.fitting import linear

SEED = int(os.environ.get("KB_TEST_SEED", "0"))
WGMMA = "copy_a=tensor,copy_b=tensor,tile_k=64"


@pytest.mark.parametrize(
    ("dtype", "config"),
    [
        (np.float16, f"{WGMMA},tile_m=128,tile_n=128,split_k=2,loader=warp"),
        (np.float16, f"{WGMMA},tile_m=64,tile_n=128,split_k=10,loader=warp"),
        (np.float16, f"{WGMMA},tile_m=128,tile_n=128,warps_m=4,split_k=12,loader=all"),
        # Its nine fragments do not divide among four owners.
        (np.float16, "tile_m=48,tile_n=24,warps_k=2,split_k=12"),
        (np.float32, "tile_m=32,tile_n=32,split_k=16"),
        (np.float64, "tile_m=32,tile_n=32,split_k=16"),
    ],
)
def test_every_part_is_summed_once_in_each_run(dtype, config):
    rng = np.random.default_rng(SEED)
    product = kb.ops["aten.mm"].with_options(config=config)
    for _ in range(2):
        # Sums of these are exact.
        a, b = (rng.integers(-1, 2, (9216, n)).astype(dtype) for n in (136, 72))
        np.testing.assert_array_equal(product(a.T, b), a.T.astype(float) @ b.astype(float))


@pytest.mark.parametrize(("rows", "cluster"), [(448, 4), (512, 2)])
def test_the_clusters_of_a_wide_split_fit_in_one_wave(tmp_path, rows, cluster):
    """Clusters of four fill only 120 multiprocessors."""
    (path := tmp_path / "graph.mlir").write_text(linear("f", rows, 64, 16384))
    pins = f"{WGMMA},tile_m=64,tile_n=64,split_k=16"
    text = kb_run(path, "--emit", "kbt", "--arch", "sm_90a", "--config", pins).stdout
    assert re.findall(r"cluster = (\d+)", text) == [str(cluster)]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_any_config_of_a_wide_split_is_right(tmp_path, arch):
    (path := tmp_path / "graph.mlir").write_text(linear("f", 72, 88, 11000))
    flags = "--arch", arch, "--config", "split_k=14", "--max-configs", 6, "--seed", SEED
    assert_all_passed(run_jsonl(path, *flags, "--max-work", 0))
