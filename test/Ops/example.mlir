// kb-expand-ops: a matrix product becomes a sum, and a map that rounds it.
// RUN: kb-opt %s --kb-expand-ops | FileCheck %s

// CHECK-LABEL: func.func @example
// CHECK:      %[[SUMS:.+]] = kb.reduce add [8, 4] over [16] -> tensor<8x4xf32>
// CHECK-NEXT: ^bb0(%[[I:.+]]: index, %[[J:.+]]: index, %[[K:.+]]: index)
// CHECK:        kb.read %arg0[%[[I]], %[[K]]]
// CHECK:        kb.read %arg1[%[[K]], %[[J]]]
// CHECK:        arith.mulf {{.+}} : f32
// CHECK:      kb.map [8, 4] -> tensor<8x4xf16> attributes {kb.rounds}
// CHECK:        kb.read %[[SUMS]]
// CHECK:        arith.truncf
func.func @example(%a: tensor<8x16xf16>, %b: tensor<16x4xf16>) -> tensor<8x4xf16> {
  %y = kb.op "aten.mm"(%a, %b)
      : (tensor<8x16xf16>, tensor<16x4xf16>) -> tensor<8x4xf16>
  return %y : tensor<8x4xf16>
}
