// RUN: kb-opt %s --kb-expand-ops --kb-simplify-index --kb-fuse | FileCheck %s

!x = tensor<8x32x32x32xf16>
!c = tensor<32xf16>

// The returned image tells that the norm's rows will be columns, which blocks must split.
// CHECK-LABEL: func.func @channels_last
// CHECK:         kb.reduce add, add
// CHECK-NOT:     kb.map [8, 32,
// CHECK:         kb.kernel
// CHECK:         kb.map [8, 32,
func.func @channels_last(%x: !x, %w: !c, %b: !c) -> (!x {kb.strides = [32768, 1, 1024, 32]}) {
  %a = kb.op "onnx.Softmax"(%x) : (!x) -> !x
  %y = kb.op "aten.native_batch_norm"(%a, %w, %b) {training = 1, momentum = 0.1, eps = 1.0e-5} : (!x, !c, !c) -> !x
  return %y : !x
}

// Inlined, the sum would be read twice for each of 25 taps.
// CHECK-LABEL: func.func @sum_before_a_large_window
// CHECK-COUNT-2: kb.kernel
func.func @sum_before_a_large_window(%x: !x, %r: !x, %w: tensor<32x1x5x5xf16>) -> !x {
  %a = kb.op "onnx.Add"(%x, %r) : (!x, !x) -> !x
  %y = kb.op "onnx.Conv"(%a, %w) {group = 32, pads = [2, 2, 2, 2]} : (!x, tensor<32x1x5x5xf16>) -> !x
  return %y : !x
}

!small = tensor<64x256x7x7xbf16, #kb.layout<[12544, 1, 1792, 256], offset 0>>
!dense = tensor<64x256x7x7xbf16>
!channels = tensor<256xbf16>

// CHECK-LABEL: func.func @clusters_hold_short_columns
// CHECK:         kb.kernel
// CHECK-NOT:     kb.kernel
// CHECK:         return
func.func @clusters_hold_short_columns(%x: !small, %w: !channels, %b: !channels) -> !dense {
  %y = kb.op "aten.native_batch_norm"(%x, %w, %b) {training = 1, momentum = 0.1, eps = 1.0e-5} : (!small, !channels, !channels) -> !dense
  return %y : !dense
}

// A thread that walks down a column would load each pixel for each of 25 taps.
// CHECK-LABEL: func.func @window_after_columns
// CHECK:         kb.reduce add, add
// CHECK-NOT:     math.fma
// CHECK:         kb.kernel
func.func @window_after_columns(%x: !small, %w: !channels, %b: !channels, %f: tensor<256x1x5x5xbf16>) -> !dense {
  %n = kb.op "aten.native_batch_norm"(%x, %w, %b) {training = 1, momentum = 0.1, eps = 1.0e-5} : (!small, !channels, !channels) -> !dense
  %y = kb.op "onnx.Conv"(%n, %f) {group = 256, pads = [2, 2, 2, 2]} : (!dense, tensor<256x1x5x5xbf16>) -> !dense
  return %y : !dense
}
