// The form of each definition. Its values are checked against NumPy and ONNX in
// python/tests.
// RUN: kb-opt %s --kb-expand-ops | FileCheck %s

// CHECK-LABEL: func.func @gemm_transposes_by_its_indices
// CHECK: ^bb0(%[[I:.+]]: index, %[[J:.+]]: index, %[[K:.+]]: index)
// CHECK:   kb.read %arg0[%[[K]], %[[I]]]
// CHECK:   kb.read %arg1[%[[J]], %[[K]]]
func.func @gemm_transposes_by_its_indices(%a: tensor<3x2xf32>, %b: tensor<4x3xf32>)
    -> tensor<2x4xf32> {
  %y = kb.op "onnx.Gemm"(%a, %b) {transA = 1, transB = 1}
      : (tensor<3x2xf32>, tensor<4x3xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// CHECK-LABEL: func.func @zero_beta_ignores_the_addend
// CHECK-NOT: kb.read %arg2
// CHECK:     return
func.func @zero_beta_ignores_the_addend(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %c: tensor<4xf32>)
    -> tensor<2x4xf32> {
  %y = kb.op "onnx.Gemm"(%a, %b, %c) {beta = 0.0}
      : (tensor<2x3xf32>, tensor<3x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// CHECK-LABEL: func.func @matmul_broadcasts_batches
// CHECK: kb.reduce add [5, 6, 2, 4] over [3]
func.func @matmul_broadcasts_batches(%a: tensor<5x1x2x3xf32>, %b: tensor<6x3x4xf32>)
    -> tensor<5x6x2x4xf32> {
  %y = kb.op "onnx.MatMul"(%a, %b)
      : (tensor<5x1x2x3xf32>, tensor<6x3x4xf32>) -> tensor<5x6x2x4xf32>
  return %y : tensor<5x6x2x4xf32>
}

// CHECK-LABEL: func.func @bytes_are_summed_in_32_bits
// CHECK: kb.reduce add [] over [3] -> tensor<i32>
// CHECK:   arith.extui
func.func @bytes_are_summed_in_32_bits(%a: tensor<3xui8>, %b: tensor<3xui8>) -> tensor<ui8> {
  %y = kb.op "onnx.MatMul"(%a, %b)
      : (tensor<3xui8>, tensor<3xui8>) -> tensor<ui8>
  return %y : tensor<ui8>
}

// CHECK-LABEL: func.func @col2im_sums_only_the_taps_that_can_lie_on_a_pixel
// CHECK: kb.reduce add [1, 1, 8, 8] over [2, 2]
// CHECK:   kb.read %arg0[{{.+}}] if
func.func @col2im_sums_only_the_taps_that_can_lie_on_a_pixel(%x: tensor<1x16x9xf32>)
    -> tensor<1x1x8x8xf32> {
  %y = kb.op "onnx.Col2Im"(%x) {image_shape = [8, 8], block_shape = [4, 4], strides = [2, 2]}
      : (tensor<1x16x9xf32>) -> tensor<1x1x8x8xf32>
  return %y : tensor<1x1x8x8xf32>
}

// CHECK-LABEL: func.func @compress_scans_scatters_and_trims
// CHECK: kb.scan add [6] axis 0 -> tensor<6xi32>
// CHECK: %[[ALL:.+]] = kb.scatter [5, 6] -> tensor<5x6xf32>
// CHECK: %[[COUNT:.+]] = kb.map [] -> tensor<i64>
// CHECK: kb.trim %[[ALL]] axis 1 to %[[COUNT]]
func.func @compress_scans_scatters_and_trims(%x: tensor<5x7xf32>, %keep: tensor<6xi1>)
    -> tensor<5x?xf32> {
  %y = kb.op "onnx.Compress"(%x, %keep) {axis = -1}
      : (tensor<5x7xf32>, tensor<6xi1>) -> tensor<5x?xf32>
  return %y : tensor<5x?xf32>
}

// CHECK-LABEL: func.func @compress_checks_a_long_condition
// CHECK: kb.check %{{.+}}, "'condition' is true past the 4 positions of 'input'"
func.func @compress_checks_a_long_condition(%x: tensor<4xf32>, %keep: tensor<6xi1>)
    -> tensor<?xf32> {
  %y = kb.op "onnx.Compress"(%x, %keep)
      : (tensor<4xf32>, tensor<6xi1>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
