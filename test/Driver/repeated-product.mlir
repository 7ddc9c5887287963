// RUN: kb-run %s --tf32 --emit kernel | FileCheck %s --check-prefix=KERNELS
// RUN: kb-run %s --tf32 --max-work 0 --check-only --format jsonl | FileCheck %s

// The second run of a product is checked alone too, with the tolerance of TF32, and the floor
// counts its 2 * 256 * 33 * 2 * 126 * 126 flops once.

// KERNELS: kb.contract tf32 {{.*}} {kb.repeat}
// CHECK: "status":"passed"
// CHECK-SAME: "flops":536481792.0

!x = tensor<2x33x126x126xf32>
!w = tensor<256x33x1x1xf32>
!y = tensor<2x256x126x126xf32>
!c = tensor<256xf32>
!f = tensor<256x1x1xf32>

// The two sums over the weights make the graph deep, and so each launch is checked alone.
func.func @main(%x: !x, %raw: !w, %c: !c, %f: !f) -> !y {
  %v = kb.op "onnx.Softmax"(%raw) {axis = 0} : (!w) -> !w
  %w = kb.op "onnx.Softmax"(%v) {axis = 1} : (!w) -> !w
  %a = kb.op "onnx.Conv"(%x, %w) : (!x, !w) -> !y
  %b = kb.op "onnx.BatchNormalization"(%a, %c, %c, %c, %c) {training_mode = 1} : (!y, !c, !c, !c, !c) -> !y
  %y = kb.op "onnx.Mul"(%b, %f) : (!y, !f) -> !y
  return %y : !y
}
