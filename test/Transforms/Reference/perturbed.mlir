// With `perturbed`, a seed is the last input and only results are rounded.
// RUN: kb-opt %s --kb-reference=perturbed | FileCheck %s

// CHECK-LABEL: func.func @intermediate_of_16_bits_stays_in_f64
// CHECK-SAME:    %[[SEED:[a-z0-9]+]]: tensor<1xi64>)
// CHECK-NEXT:  kbt.launch {{.+}}%[[SEED]]{{.+}} -> tensor<8xf64>
// CHECK-NEXT:  kbt.launch {{.+}}%[[SEED]]{{.+}} -> tensor<8xf16>
func.func @intermediate_of_16_bits_stays_in_f64(%x: tensor<8xf32>) -> tensor<8xf16> {
  %narrow = kb.map [8] -> tensor<8xf16> attributes {kb.rounds} {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<8xf32>
    %h = arith.truncf %v : f32 to f16
    kb.yield %h : f16
  }
  %y = kb.map [8] -> tensor<8xf16> {
  ^bb0(%i: index):
    %v = kb.read %narrow[%i] : tensor<8xf16>
    %n = arith.negf %v : f16
    kb.yield %n : f16
  }
  return %y : tensor<8xf16>
}
