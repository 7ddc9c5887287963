// RUN: kb-opt %s --kb-import-linalg | FileCheck %s --implicit-check-not=linalg.
// RUN: kb-opt %s --kb-pipeline -o %t
// RUN: kb-opt %s --kb-import-linalg | kb-run -
// RUN: kb-opt %s --emit-bytecode | kb-run - --check-passes

// CHECK-LABEL: func.func @scaled_product
// CHECK-SAME:    tensor<4xf32> {kb.constant, kb.name = "constant", kb.value = dense<[1.
// CHECK:         kb.reduce add [8, 4] over [16]
// CHECK:           arith.mulf
// CHECK:         kb.map [8, 4]
func.func @scaled_product(%a: tensor<8x16xf32>, %b: tensor<16x4xf32>) -> tensor<8x4xf32> {
  %zeros = arith.constant dense<0.0> : tensor<8x4xf32>
  %scales = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %c = linalg.matmul ins(%a, %b : tensor<8x16xf32>, tensor<16x4xf32>)
                     outs(%zeros : tensor<8x4xf32>) -> tensor<8x4xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%scales : tensor<4xf32>) outs(%c : tensor<8x4xf32>) {
  ^bb0(%scale: f32, %sum: f32):
    %scaled = arith.mulf %sum, %scale : f32
    linalg.yield %scaled : f32
  } -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}
