// kb-split-sorts: 9 runs of 1024 become 3 runs, and then one.
// RUN: kb-opt %s --kb-split-sorts | FileCheck %s

// CHECK-LABEL: func.func @example
// CHECK:         kb.sort unsigned [2, 9, 1024] axis 2
// CHECK-COUNT-2: kb.scatter [2, 9000]
// CHECK-NOT:     kb.scatter
func.func @example(%x: tensor<2x9000xf32>) -> tensor<2x9000xi64> {
  %y = kb.sort [2, 9000] axis 1 -> tensor<2x9000xi64> {
  ^bb0(%i: index, %j: index):
    %key = kb.read %x[%i, %j] : tensor<2x9000xf32>
    kb.yield %key : f32
  }
  return %y : tensor<2x9000xi64>
}
