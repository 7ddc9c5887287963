"""Large products that start at the end of their tensors. The unit tests have the small ones."""

import os
import re

import pytest

from helpers import assert_all_passed, kb_run, run_jsonl
from kb_bench.fitting import linear

SEED = int(os.environ.get("KB_TEST_SEED", "0"))

PRODUCT = """
!a = tensor<1530x512xf16>
!b = tensor<512x760xf16>
!c = tensor<1530x760xf16>
func.func @f(%a: !a, %b: !b) -> !c {
  %c = kb.op "aten.mm"(%a, %b) : (!a, !b) -> !c
  return %c : !c
}"""
IMAGES = """
!x = tensor<3x96x40x161xf16, #kb.layout<[618240, 1, 15456, 96], offset 0>>
!y = tensor<3x120x40x161xf16>
"""
STATISTICS = """
!w = tensor<120x96x1x1xf16>
func.func @f(%x: !x, %w: !w) -> tensor<120xf16> {
  %y = kb.op "aten.convolution"(%x, %w) : (!x, !w) -> !y
  %g = kb.op "aten.amax"(%y) {dim = [0, 2, 3]} : (!y) -> tensor<120xf16>
  return %g : tensor<120xf16>
}"""
GROUPS = """
!w = tensor<120x32x1x1xf16>
func.func @f(%x: !x, %w: !w) -> (!y {kb.strides = [772800, 1, 19320, 120]}) {
  %y = kb.op "aten.convolution"(%x, %w) {groups = 3} : (!x, !w) -> !y
  return %y : !y
}"""


@pytest.mark.parametrize(
    ("graph", "pins"),
    [
        (PRODUCT, "loader=multicast,tile_m=128,tile_n=128"),
        (PRODUCT, "loader=pingpong_multicast,tile_m=64,tile_n=128"),
        (PRODUCT, "split_k=2,tile_m=256,tile_n=128"),
        (linear("f", 128, 128, 4096), "split_k=16,tile_m=64,tile_n=64"),
        (IMAGES + STATISTICS, "resident=1"),
        (IMAGES + GROUPS, "resident=1"),
    ],
    ids=["multicast", "pingpong", "split", "wide split", "statistics", "groups"],
)
def test_a_product_is_right_backward(tmp_path, graph, pins):
    (path := tmp_path / "graph.mlir").write_text(graph)
    kernels = kb_run(path, "--emit", "kernel", "--config", pins).stdout
    backward, count = re.subn(
        r"(kb\.kernel.*) \{$", r"\1 attributes {kb.backward} {", kernels, flags=re.M
    )
    assert count == 1
    path.write_text(backward)
    assert_all_passed(run_jsonl(path, "--max-work", 0, "--seed", SEED))
