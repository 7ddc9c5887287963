// With channels last, a concatenation of channels loads whole vectors of each part.
// RUN: kb-run %s --db none --config vector=8,items=1 --emit kbt | FileCheck %s --implicit-check-not=kbt.load
// RUN: kb-run %s --db none --max-configs 6

// CHECK-COUNT-3: kbt.load {{.*}} vector<8x
!a = tensor<2x16x5x5xf16, #kb.layout<[400, 1, 80, 16], offset 0>>
!y = tensor<2x48x5x5xf16>
func.func @three(%a: !a, %b: !a, %c: !a) -> (!y {kb.strides = [1200, 1, 240, 48]}) {
  %y = kb.op "onnx.Concat"(%a, %b, %c) {axis = 1} : (!a, !a, !a) -> !y
  return %y : !y
}
