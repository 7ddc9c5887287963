// kb-find-contractions: each factor of a sum of products gets a body.
// RUN: kb-opt %s --kb-find-contractions | FileCheck %s

// CHECK-LABEL: func.func @example
// CHECK:      kb.contract [16, 16] over [16] -> tensor<16x16xf32> {
// CHECK-NEXT: ^bb0(%[[I:.+]]: index, %{{.+}}: index, %[[K:.+]]: index)
// CHECK-NEXT:   kb.read %arg0[%[[I]], %[[K]]]
// CHECK-NEXT:   kb.yield
// CHECK-NEXT: } times {
// CHECK-NEXT: ^bb0(%{{.+}}: index, %[[J:.+]]: index, %[[K:.+]]: index)
// CHECK-NEXT:   kb.read %arg1[%[[K]], %[[J]]]
func.func @example(%a: tensor<16x16xf32>, %b: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %y = kb.reduce add [16, 16] over [16] -> tensor<16x16xf32> {
  ^bb0(%i: index, %j: index, %k: index):
    %l = kb.read %a[%i, %k] : tensor<16x16xf32>
    %r = kb.read %b[%k, %j] : tensor<16x16xf32>
    %p = arith.mulf %l, %r : f32
    kb.yield %p : f32
  }
  return %y : tensor<16x16xf32>
}
