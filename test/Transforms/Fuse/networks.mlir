// RUN: kb-opt %s --kb-expand-ops --kb-find-contractions --kb-simplify-index --kb-fuse | FileCheck %s

!image = tensor<4x8x64x64xf32>
!channels = tensor<8xf32>

// CHECK-LABEL: func.func @sums_are_taken_in_the_producer_and_applied_in_the_consumer
// CHECK:         kb.kernel
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      kb.contract
// CHECK-NOT:     kb.kernel
// CHECK:           kb.reduce add, add [8] over [16384]
// CHECK:         kb.kernel
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      kb.contract
// CHECK:           } times {
// CHECK:             arith.mulf
// CHECK-NOT:     kb.kernel
// CHECK:         return
func.func @sums_are_taken_in_the_producer_and_applied_in_the_consumer(%x: !image, %w: tensor<8x8x1x1xf32>, %c: !channels) -> !image {
  %a = kb.op "onnx.Conv"(%x, %w) : (!image, tensor<8x8x1x1xf32>) -> !image
  %b = kb.op "onnx.BatchNormalization"(%a, %c, %c, %c, %c) {training_mode = 1} : (!image, !channels, !channels, !channels, !channels) -> !image
  %y = kb.op "onnx.Conv"(%b, %w) : (!image, tensor<8x8x1x1xf32>) -> !image
  return %y : !image
}

// CHECK-LABEL: func.func @a_reduction_stores_the_costly_map_that_it_reads
// CHECK:         %{{.+}}:2 = kb.kernel
// CHECK-NOT:     kb.kernel
// CHECK:         return
func.func @a_reduction_stores_the_costly_map_that_it_reads(%x: !image, %w: tensor<8x1x3x3xf32>) -> (!image, !channels) {
  %y = kb.op "onnx.Conv"(%x, %w) {group = 8, pads = [1, 1, 1, 1]} : (!image, tensor<8x1x3x3xf32>) -> !image
  %s = kb.op "onnx.ReduceSum"(%y) {axes = [0, 2, 3], keepdims = 0} : (!image) -> !channels
  return %y, %s : !image, !channels
}

// CHECK-LABEL: func.func @a_sum_that_is_stored_anyway_is_read_and_not_repeated
// CHECK:         %[[SUM:.+]] = kb.kernel(%arg0, %arg1)
// CHECK:         kb.kernel(%[[SUM]])
func.func @a_sum_that_is_stored_anyway_is_read_and_not_repeated(%a: !image, %b: !image) -> (!image, !image) {
  %s = kb.op "onnx.Add"(%a, %b) : (!image, !image) -> !image
  %y = kb.op "onnx.Neg"(%s) : (!image) -> !image
  return %s, %y : !image, !image
}

// CHECK-LABEL: func.func @work_on_constants_is_not_inlined
// CHECK:         %[[ROOT:.+]] = kb.kernel(%arg1)
// CHECK:         kb.kernel(%arg0, %[[ROOT]])
func.func @work_on_constants_is_not_inlined(%x: tensor<4x8xf32>, %c: !channels {kb.constant}) -> tensor<4x8xf32> {
  %r = kb.op "onnx.Sqrt"(%c) : (!channels) -> !channels
  %y = kb.op "onnx.Mul"(%x, %r) : (tensor<4x8xf32>, !channels) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// CHECK-LABEL: func.func @an_epilogue_that_widens_stores_the_narrow_value
// CHECK:         kb.kernel({{.+}} -> tensor<32x64xf16>
func.func @an_epilogue_that_widens_stores_the_narrow_value(%a: tensor<32x32xf16>, %b: tensor<32x64xf16>) -> tensor<32xf32> {
  %c = kb.op "aten.mm"(%a, %b) : (tensor<32x32xf16>, tensor<32x64xf16>) -> tensor<32x64xf16>
  %w = kb.op "onnx.Cast"(%c) {to = 1} : (tensor<32x64xf16>) -> tensor<32x64xf32>
  %s = kb.op "onnx.ReduceSum"(%w) {axes = [1], keepdims = 0} : (tensor<32x64xf32>) -> tensor<32xf32>
  return %s : tensor<32xf32>
}

// CHECK-LABEL: func.func @views_of_one_result_are_not_stored_again
// CHECK:         %[[ROWS:[0-9]+]] = kb.kernel(%arg0)
// CHECK:         kb.kernel(%[[ROWS]], %arg1)
// CHECK:         kb.kernel(%[[ROWS]], %arg2)
!matrix = tensor<32x32xf16>
func.func @views_of_one_result_are_not_stored_again(%x: tensor<2x16x32xf16>, %v: !matrix, %w: !matrix) -> (!matrix, !matrix) {
  %s = kb.op "onnx.Softmax"(%x) : (tensor<2x16x32xf16>) -> tensor<2x16x32xf16>
  %a = kb.op "aten.view"(%s) {size = [32, 32]} : (tensor<2x16x32xf16>) -> !matrix
  %y = kb.op "aten.mm"(%a, %v) : (!matrix, !matrix) -> !matrix
  %b = kb.op "aten.view"(%s) {size = [32, 32]} : (tensor<2x16x32xf16>) -> !matrix
  %z = kb.op "aten.mm"(%b, %w) : (!matrix, !matrix) -> !matrix
  return %y, %z : !matrix, !matrix
}

// CHECK-LABEL: func.func @a_result_is_computed_beside_a_reduction_of_its_input
// CHECK:         %{{.+}}:2 = kb.kernel(%arg0)
// CHECK-NOT:     kb.kernel
func.func @a_result_is_computed_beside_a_reduction_of_its_input(%x: !image) -> (!image, !channels) {
  %y = kb.op "onnx.Neg"(%x) : (!image) -> !image
  %s = kb.op "onnx.ReduceSum"(%x) {axes = [0, 2, 3], keepdims = 0} : (!image) -> !channels
  return %y, %s : !image, !channels
}
