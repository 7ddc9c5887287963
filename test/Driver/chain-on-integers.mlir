// A chain does not round its scores, so the exact run keeps them small enough
// that its operators' roundings change nothing either.
// RUN: kb-run %s --device sim --db none --check-only | FileCheck %s
// CHECK: passed 1 {{.+}}multiply=

func.func @main(%q: tensor<2x24x240xbf16>, %k: tensor<2x240x64xbf16>, %bias: tensor<24x64xbf16>,
                %v: tensor<2x64x32xbf16>) -> tensor<2x24x32xbf16> {
  %s = kb.op "onnx.MatMul"(%q, %k) : (tensor<2x24x240xbf16>, tensor<2x240x64xbf16>) -> tensor<2x24x64xbf16>
  %x = kb.op "onnx.Add"(%s, %bias) : (tensor<2x24x64xbf16>, tensor<24x64xbf16>) -> tensor<2x24x64xbf16>
  %y = kb.op "onnx.MatMul"(%x, %v) : (tensor<2x24x64xbf16>, tensor<2x64x32xbf16>) -> tensor<2x24x32xbf16>
  return %y : tensor<2x24x32xbf16>
}
