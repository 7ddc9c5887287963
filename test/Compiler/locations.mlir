// A kernel's location names its operators, also a view that left no operation behind.
// RUN: kb-opt %s --kb-expand-ops --kb-fuse --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// CHECK:      kb.yield {{.*}} : tensor<8x4xf32>
// CHECK-NEXT: } loc(fused["onnx.Relu#2"("model.py":7:0), "onnx.Transpose#1"("turn"), "onnx.Exp#0"("{{.*}}locations.mlir":[[#@LINE+2]]:8)])
func.func @main(%x: tensor<4x8xf32>) -> tensor<8x4xf32> {
  %0 = kb.op "onnx.Exp"(%x) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %1 = kb.op "onnx.Transpose"(%0) : (tensor<4x8xf32>) -> tensor<8x4xf32> loc("turn")
  %2 = kb.op "onnx.Relu"(%1) : (tensor<8x4xf32>) -> tensor<8x4xf32> loc("model.py":7:0)
  return %2 : tensor<8x4xf32>
}
