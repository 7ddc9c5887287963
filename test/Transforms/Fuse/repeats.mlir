// When a contraction with statistics runs a second time in place of being stored.
// RUN: kb-opt %s --kb-expand-ops --kb-find-contractions --kb-simplify-index --kb-fuse | FileCheck %s

!channels = tensor<256xf32>

// CHECK-LABEL: func.func @shallow_and_large
// CHECK:         kb.contract
// CHECK:         kb.reduce add, add [256]
// CHECK:         kb.yield %{{.+}} : tensor<256xf32>, tensor<256xf32>, tensor<256xf32>{{$}}
// CHECK:         kb.kernel
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      kb.contract {{.*}} attributes {kb.repeat}
// CHECK-NOT:     kb.kernel
// CHECK:         return
func.func @shallow_and_large(%x: tensor<8x8x64x64xf32>, %w: tensor<256x8x1x1xf32>, %c: !channels, %skip: tensor<8x256x64x64xf32>) -> (tensor<8x256x64x64xf32>) {
  %a = kb.op "onnx.Conv"(%x, %w) : (tensor<8x8x64x64xf32>, tensor<256x8x1x1xf32>) -> tensor<8x256x64x64xf32>
  %b = kb.op "onnx.BatchNormalization"(%a, %c, %c, %c, %c) {training_mode = 1} : (tensor<8x256x64x64xf32>, !channels, !channels, !channels, !channels) -> tensor<8x256x64x64xf32>
  %y = kb.op "onnx.Add"(%b, %skip) : (tensor<8x256x64x64xf32>, tensor<8x256x64x64xf32>) -> tensor<8x256x64x64xf32>
  return %y : tensor<8x256x64x64xf32>
}

// CHECK-LABEL: func.func @deep
// CHECK-NOT:     kb.repeat
// CHECK:         return
func.func @deep(%x: tensor<8x256x64x64xf32>, %w: tensor<256x256x1x1xf32>, %c: !channels, %skip: tensor<8x256x64x64xf32>) -> (tensor<8x256x64x64xf32>) {
  %a = kb.op "onnx.Conv"(%x, %w) : (tensor<8x256x64x64xf32>, tensor<256x256x1x1xf32>) -> tensor<8x256x64x64xf32>
  %b = kb.op "onnx.BatchNormalization"(%a, %c, %c, %c, %c) {training_mode = 1} : (tensor<8x256x64x64xf32>, !channels, !channels, !channels, !channels) -> tensor<8x256x64x64xf32>
  %y = kb.op "onnx.Add"(%b, %skip) : (tensor<8x256x64x64xf32>, tensor<8x256x64x64xf32>) -> tensor<8x256x64x64xf32>
  return %y : tensor<8x256x64x64xf32>
}

// CHECK-LABEL: func.func @small_enough_for_the_cache
// CHECK-NOT:     kb.repeat
// CHECK:         return
func.func @small_enough_for_the_cache(%x: tensor<8x8x40x40xf32>, %w: tensor<256x8x1x1xf32>, %c: !channels, %skip: tensor<8x256x40x40xf32>) -> (tensor<8x256x40x40xf32>) {
  %a = kb.op "onnx.Conv"(%x, %w) : (tensor<8x8x40x40xf32>, tensor<256x8x1x1xf32>) -> tensor<8x256x40x40xf32>
  %b = kb.op "onnx.BatchNormalization"(%a, %c, %c, %c, %c) {training_mode = 1} : (tensor<8x256x40x40xf32>, !channels, !channels, !channels, !channels) -> tensor<8x256x40x40xf32>
  %y = kb.op "onnx.Add"(%b, %skip) : (tensor<8x256x40x40xf32>, tensor<8x256x40x40xf32>) -> tensor<8x256x40x40xf32>
  return %y : tensor<8x256x40x40xf32>
}

// CHECK-LABEL: func.func @stored_anyway
// CHECK-NOT:     kb.repeat
// CHECK:         return
func.func @stored_anyway(%x: tensor<8x8x64x64xf32>, %w: tensor<256x8x1x1xf32>, %c: !channels, %skip: tensor<8x256x64x64xf32>) -> (tensor<8x256x64x64xf32>, tensor<8x256x64x64xf32>) {
  %a = kb.op "onnx.Conv"(%x, %w) : (tensor<8x8x64x64xf32>, tensor<256x8x1x1xf32>) -> tensor<8x256x64x64xf32>
  %b = kb.op "onnx.BatchNormalization"(%a, %c, %c, %c, %c) {training_mode = 1} : (tensor<8x256x64x64xf32>, !channels, !channels, !channels, !channels) -> tensor<8x256x64x64xf32>
  %y = kb.op "onnx.Add"(%b, %skip) : (tensor<8x256x64x64xf32>, tensor<8x256x64x64xf32>) -> tensor<8x256x64x64xf32>
  return %y, %a : tensor<8x256x64x64xf32>, tensor<8x256x64x64xf32>
}
