// A concatenation of many parts is several scatters, whose threads follow their result through memory.
// RUN: kb-run %s --db none --config vector=8,items=1 --emit kbt | FileCheck %s --implicit-check-not=kbt.store

// CHECK-COUNT-2: kbt.store {{.*}} vector<8x
!a = tensor<64x16x32x32xf16, #kb.layout<[16384, 1, 512, 16], offset 0>>
!y = tensor<64x256x32x32xf16>
func.func @sixteen(%a: !a) -> (!y {kb.strides = [262144, 1, 8192, 256]}) {
  %y = kb.op "onnx.Concat"(%a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a) {axis = 1}
      : (!a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a) -> !y
  return %y : !y
}
