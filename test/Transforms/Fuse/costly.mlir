// RUN: kb-opt %s --kb-expand-ops --kb-find-contractions --kb-simplify-index --kb-fuse | FileCheck %s

// CHECK-LABEL: func.func @a_sine_is_not_computed_for_each_head
// CHECK:         math.sin
// CHECK:         kb.kernel
// CHECK-NOT:     math.sin
// CHECK:         return
!heads = tensor<32x512x64xf32>
func.func @a_sine_is_not_computed_for_each_head(%x: !heads, %angles: tensor<512x64xf32>) -> !heads {
  %s = kb.op "onnx.Sin"(%angles) : (tensor<512x64xf32>) -> tensor<512x64xf32>
  %y = kb.op "onnx.Mul"(%x, %s) : (!heads, tensor<512x64xf32>) -> !heads
  return %y : !heads
}

// CHECK-LABEL: func.func @a_long_epilogue_of_a_large_product_is_cut
// CHECK:         kb.contract
// CHECK-NOT:     math.tanh
// CHECK:         kb.kernel
// CHECK:         math.tanh
!large = tensor<2048x2048xf32>
func.func @a_long_epilogue_of_a_large_product_is_cut(%a: !large) -> !large {
  %p = kb.op "onnx.MatMul"(%a, %a) : (!large, !large) -> !large
  %s = kb.op "aten.softplus"(%p) : (!large) -> !large
  %t = kb.op "onnx.Tanh"(%s) : (!large) -> !large
  return %t : !large
}

// CHECK-LABEL: func.func @that_of_a_small_product_stays
// CHECK:         kb.contract
// CHECK-NOT:     kb.kernel
// CHECK:         math.tanh
!small = tensor<256x256xf32>
func.func @that_of_a_small_product_stays(%a: !small) -> !small {
  %p = kb.op "onnx.MatMul"(%a, %a) : (!small, !small) -> !small
  %s = kb.op "aten.softplus"(%p) : (!small) -> !small
  %t = kb.op "onnx.Tanh"(%s) : (!small) -> !small
  return %t : !small
}

// The long columns of a concatenation are split over blocks, as any others are.
// CHECK-LABEL: func.func @a_concatenation_is_normalized_in_a_second_kernel
// CHECK:         kb.reduce
// CHECK-NOT:     kb.map [10, 128, 56, 56]
// CHECK:         kb.kernel
// CHECK:         kb.map [10, 128, 56, 56]
!half = tensor<10x64x56x56xf32, #kb.layout<[200704, 1, 3584, 64], offset 0>>
!whole = tensor<10x128x56x56xf32>
!c = tensor<128xf32>
func.func @a_concatenation_is_normalized_in_a_second_kernel(%a: !half, %b: !half, %c: !c) -> !whole {
  %x = kb.op "onnx.Concat"(%a, %b) {axis = 1} : (!half, !half) -> !whole
  %y = kb.op "onnx.BatchNormalization"(%x, %c, %c, %c, %c) {training_mode = 1} : (!whole, !c, !c, !c, !c) -> !whole
  return %y : !whole
}

// Sixteen taps read each index, and finding its place in a window takes two divisions.
// CHECK-LABEL: func.func @the_indices_of_a_max_pool_are_decoded_once
// CHECK:         kb.map [{{.*}}] -> tensor<{{.*}}xui8
// CHECK:         kb.kernel
// CHECK-NOT:     kb.as_index
// CHECK:         return
!image = tensor<8x64x112x112xbf16>
!pooled = tensor<8x64x56x56xbf16>
!indices = tensor<8x64x56x56xi64>
func.func @the_indices_of_a_max_pool_are_decoded_once(%g: !pooled, %x: !image, %i: !indices) -> !image {
  %y = kb.op "aten.max_pool2d_with_indices_backward"(%g, %x, %i)
      {kernel_size = [3, 3], stride = [2, 2], padding = [1, 1], dilation = [1, 1], ceil_mode = 0} : (!pooled, !image, !indices) -> !image
  return %y : !image
}

// The whole is too long for an epilogue, and a part would be stored beside its input.
// CHECK-LABEL: func.func @maps_that_rejoin_their_source_stay_together
// CHECK:         kb.contract
// CHECK-NOT:     math.log1p
// CHECK:         kb.yield %{{[0-9]+}} : tensor<4096x1024xf32>{{$}}
// CHECK:         kb.kernel
// CHECK:         math.log1p
// CHECK:         math.tanh
!sums = tensor<4096x1024xf32>
func.func @maps_that_rejoin_their_source_stay_together(%b: tensor<1024xf32>, %x: tensor<4096x64xf32>, %w: tensor<64x1024xf32>) -> !sums {
  %a = kb.op "aten.addmm"(%b, %x, %w) : (tensor<1024xf32>, tensor<4096x64xf32>, tensor<64x1024xf32>) -> !sums
  %s = kb.op "aten.softplus"(%a) : (!sums) -> !sums
  %t = kb.op "aten.tanh"(%s) : (!sums) -> !sums
  %y = kb.op "aten.mul"(%t, %a) : (!sums, !sums) -> !sums
  return %y : !sums
}
