// RUN: kb-opt %s --kb-unfuse | FileCheck %s

// CHECK:      func.func @main(%[[X:.+]]: tensor<8xf32>)
// CHECK-NEXT:   %[[Y:.+]] = kb.scan add
// CHECK:          kb.read %[[X]]
// CHECK-NOT:    kb.kernel
// CHECK:        return %[[Y]]
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = kb.kernel(%x) : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%in: tensor<8xf32>):
    %sums = kb.scan add [8] axis 0 -> tensor<8xf32> {
    ^bb0(%i: index):
      %v = kb.read %in[%i] : tensor<8xf32>
      kb.yield %v : f32
    }
    kb.yield %sums : tensor<8xf32>
  }
  return %y : tensor<8xf32>
}
