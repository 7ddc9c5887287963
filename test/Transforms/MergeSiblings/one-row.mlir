// A gated layer of FP8 with one row has no config as a pair, so it stays apart.
// RUN: kb-run %s --device sim --db none --check-only | FileCheck %s
// CHECK: passed 2

!x = tensor<1x256xf8E4M3FN>
!w = tensor<256x128xf8E4M3FN, #kb.layout<[1, 256], offset 0>>
!y = tensor<1x128xbf16>
func.func @fp8(%x: !x, %a: !w, %b: !w, %s: tensor<f32>) -> !y {
  %g = kb.op "aten._scaled_mm"(%x, %a, %s, %s) {out_dtype = "bfloat16"} : (!x, !w, tensor<f32>, tensor<f32>) -> !y
  %h = kb.op "aten.silu"(%g) : (!y) -> !y
  %u = kb.op "aten._scaled_mm"(%x, %b, %s, %s) {out_dtype = "bfloat16"} : (!x, !w, tensor<f32>, tensor<f32>) -> !y
  %y = kb.op "aten.mul"(%h, %u) : (!y, !y) -> !y
  return %y : !y
}
