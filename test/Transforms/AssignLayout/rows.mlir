// The product would like the first axis innermost, since rows of 66 are not aligned.
// RUN: kb-run %s --db none --emit kernel --case map | FileCheck %s --check-prefix=MAP
// RUN: kb-run %s --db none --emit kernel --case softmax | FileCheck %s --implicit-check-not=kb.layout

// MAP: tensor<32x66xf16, #kb.layout<[1, 32], offset 0>>
func.func @map(%x: tensor<32x66xf16>, %b: tensor<32x66xf16>, %w: tensor<32x40xf16>) -> tensor<66x40xf16> {
  %y = kb.op "onnx.Add"(%x, %b) : (tensor<32x66xf16>, tensor<32x66xf16>) -> tensor<32x66xf16>
  %z = kb.op "onnx.Gemm"(%y, %w) {transA = 1} : (tensor<32x66xf16>, tensor<32x40xf16>) -> tensor<66x40xf16>
  return %z : tensor<66x40xf16>
}

// A softmax would then store its rows element by element.
// CHECK-COUNT-2: kb.kernel
func.func @softmax(%x: tensor<32x66xf16>, %w: tensor<32x40xf16>) -> tensor<66x40xf16> {
  %y = kb.op "onnx.Softmax"(%x) : (tensor<32x66xf16>) -> tensor<32x66xf16>
  %z = kb.op "onnx.Gemm"(%y, %w) {transA = 1} : (tensor<32x66xf16>, tensor<32x40xf16>) -> tensor<66x40xf16>
  return %z : tensor<66x40xf16>
}
