// RUN: kb-opt %s --kb-expand-ops --kb-find-contractions --kb-simplify-index --kb-fuse --kb-pack-factors | FileCheck %s

// CHECK-LABEL: func.func @channels_go_last_and_are_padded_to_a_vector
// CHECK:         kb.map [64, 3, 3, 32] -> tensor<64x3x3x32xf16>
// CHECK:         kb.map [8, 28, 28, 1, 32] -> tensor<8x28x28x1x32xf16>
// CHECK:         kb.contract [8, 1, 64, 28, 28] over [3, 3, 32]
func.func @channels_go_last_and_are_padded_to_a_vector(%x: tensor<8x26x28x28xf16>, %w: tensor<64x26x3x3xf16>) -> tensor<8x64x28x28xf16> {
  %y = kb.op "onnx.Conv"(%x, %w) {pads = [1, 1, 1, 1]} : (tensor<8x26x28x28xf16>, tensor<64x26x3x3xf16>) -> tensor<8x64x28x28xf16>
  return %y : tensor<8x64x28x28xf16>
}

// CHECK-LABEL: func.func @only_the_filter_is_packed_for_an_image_with_channels_last
// CHECK:         kb.map [64, 3, 3, 32]
// CHECK-NOT:     kb.map
// CHECK:         kb.contract [8, 1, 64, 28, 28] over [3, 3, 32]
!image = tensor<8x32x28x28xf16, #kb.layout<[25088, 1, 896, 32], offset 0>>
func.func @only_the_filter_is_packed_for_an_image_with_channels_last(%x: !image, %w: tensor<64x32x3x3xf16>) -> tensor<8x64x28x28xf16> {
  %y = kb.op "onnx.Conv"(%x, %w) {pads = [1, 1, 1, 1]} : (!image, tensor<64x32x3x3xf16>) -> tensor<8x64x28x28xf16>
  return %y : tensor<8x64x28x28xf16>
}

// CHECK-LABEL: func.func @a_small_product_is_not_worth_a_launch
// CHECK-NOT:     kb.map
// CHECK:         kb.contract [1, 1, 8, 6, 6] over [4, 3, 3]
func.func @a_small_product_is_not_worth_a_launch(%x: tensor<1x4x8x8xf16>, %w: tensor<8x4x3x3xf16>) -> tensor<1x8x6x6xf16> {
  %y = kb.op "onnx.Conv"(%x, %w) : (tensor<1x4x8x8xf16>, tensor<8x4x3x3xf16>) -> tensor<1x8x6x6xf16>
  return %y : tensor<1x8x6x6xf16>
}

// CHECK-LABEL: func.func @misaligned_matrices_that_are_bound_by_memory_stay
// CHECK-NOT:     kb.map
// CHECK:         kb.contract [384, 197, 64] over [197]
func.func @misaligned_matrices_that_are_bound_by_memory_stay(%a: tensor<384x197x197xf16>, %b: tensor<384x197x64xf16>) -> tensor<384x197x64xf16> {
  %c = kb.op "aten.bmm"(%a, %b) : (tensor<384x197x197xf16>, tensor<384x197x64xf16>) -> tensor<384x197x64xf16>
  return %c : tensor<384x197x64xf16>
}
