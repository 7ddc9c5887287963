// A product that a map of its own makes is never stored.
// RUN: kb-opt %s --kb-find-contractions --kb-fuse | FileCheck %s --implicit-check-not=kb.map

// CHECK: kb.contract [16, 16] over [16]
func.func @main(%a: tensor<16x16xf32>, %b: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %products = kb.map [16, 16, 16] -> tensor<16x16x16xf32> {
  ^bb0(%i: index, %k: index, %j: index):
    %l = kb.read %a[%i, %k] : tensor<16x16xf32>
    %r = kb.read %b[%k, %j] : tensor<16x16xf32>
    %p = arith.mulf %l, %r : f32
    kb.yield %p : f32
  }
  %y = kb.reduce add [16, 16] over [16] -> tensor<16x16xf32> {
  ^bb0(%i: index, %j: index, %k: index):
    %p = kb.read %products[%i, %k, %j] : tensor<16x16x16xf32>
    kb.yield %p : f32
  }
  return %y : tensor<16x16xf32>
}
