// RUN: kb-opt %s %plugin --kb-expand-ops --split-reduction | FileCheck %s
// RUN: kb-run %s %plugin --after kb=split-reduction --check-passes --device sim --db none

// 1000 terms are 15 parts of 64 and one of 40.
// CHECK-LABEL: func.func @last_part_is_short
// CHECK: kb.reduce add [3, 16] over [64]
// CHECK: kb.reduce add [3] over [16]
func.func @last_part_is_short(%x: tensor<3x1000xf32>) -> tensor<3xf32> {
  %e = kb.op "aten.exp"(%x) : (tensor<3x1000xf32>) -> tensor<3x1000xf32>
  %y = kb.op "aten.sum"(%e) {dim = [1]} : (tensor<3x1000xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// All inputs are negative, so padding with zeros would be wrong.
// CHECK-LABEL: func.func @padding_never_wins
// CHECK: kb.reduce max [2] over [64]
func.func @padding_never_wins(%x: tensor<100xf32> {kb.range = [-2, -1]}) -> tensor<f32> {
  %y = kb.op "aten.amax"(%x) {dim = [0]} : (tensor<100xf32>) -> tensor<f32>
  return %y : tensor<f32>
}
