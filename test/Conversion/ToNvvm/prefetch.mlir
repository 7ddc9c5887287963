// RUN: kb-opt %s --kb-pipeline -split-input-file | FileCheck %s

// Before the wait, nothing but a hint touches memory.
// CHECK-LABEL: llvm.func @kb_
// CHECK-SAME:    kbt.prefetch = array<i64: 1>
// CHECK-NOT:     llvm.load
// CHECK:         %[[START:.+]] = llvm.getelementptr %arg1[
// CHECK:         nvvm.cp.async.bulk.prefetch %[[START]]
// CHECK-NOT:     llvm.load
// CHECK:         nvvm.griddepcontrol wait
module attributes {kbt.dependent} {
  func.func @few_rows(%x: tensor<1x512xf16>, %w: tensor<512x512xf16>) -> tensor<1x512xf16> {
    %y = kb.op "onnx.Gemm"(%x, %w) {transB = 1} : (tensor<1x512xf16>, tensor<512x512xf16>) -> tensor<1x512xf16>
    return %y : tensor<1x512xf16>
  }
}

// -----

// CHECK-LABEL: llvm.func @kb_
// CHECK-NOT:     bulk.prefetch
// CHECK:         llvm.return
module attributes {kbt.dependent} {
  func.func @many_rows(%x: tensor<512x512xf16>, %w: tensor<512x512xf16>) -> tensor<512x512xf16> {
    %y = kb.op "onnx.MatMul"(%x, %w) : (tensor<512x512xf16>, tensor<512x512xf16>) -> tensor<512x512xf16>
    return %y : tensor<512x512xf16>
  }
}
