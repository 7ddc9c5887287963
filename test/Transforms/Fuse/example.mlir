// kb-fuse: a map is inlined into the reduction that reads it, and the map after
// that is its epilogue.
// RUN: kb-opt %s --kb-fuse | FileCheck %s

// CHECK-LABEL: func.func @example
// CHECK-NEXT: kb.kernel(%arg0) : (tensor<8x64xf32>) -> tensor<8xf32>
// CHECK-NEXT: ^bb0(%[[X:.+]]: tensor<8x64xf32>)
// CHECK-NEXT:   %[[SUMS:.+]] = kb.reduce add
// CHECK:          kb.read %[[X]]
// CHECK-NEXT:     math.exp
// CHECK:        %[[Y:.+]] = kb.map [8]
// CHECK:          kb.read %[[SUMS]]
// CHECK-NEXT:     math.log
// CHECK:        kb.yield %[[Y]] : tensor<8xf32>
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @example(%x: tensor<8x64xf32>) -> tensor<8xf32> {
  %powers = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %v0 = kb.read %x[%i, %j] : tensor<8x64xf32>
    %v1 = math.exp %v0 : f32
    kb.yield %v1 : f32
  }
  %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %powers[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %y = kb.map [8] -> tensor<8xf32> {
  ^bb0(%i: index):
    %v0 = kb.read %sums[%i] : tensor<8xf32>
    %v1 = math.log %v0 : f32
    kb.yield %v1 : f32
  }
  return %y : tensor<8xf32>
}
