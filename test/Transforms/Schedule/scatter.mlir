// A scatter into a tensor works on a copy, whose buffer its result takes over.
// RUN: kb-opt %s --kb-fuse --kb-choose-config --kb-schedule | FileCheck %s
// RUN: kb-opt %s --kb-pipeline | FileCheck %s --check-prefix=LLVM

// CHECK-LABEL: func.func @maximum_of_floats
// CHECK:      %[[COPY:.+]] = kbt.launch @{{.+}}(%arg0)
// CHECK-NEXT: kbt.launch @{{.+}}(%[[COPY]], %arg1) {kbt.into = 0 : i64}
// CHECK:      kbt.atomic max
// LLVM:       llvm.cmpxchg {{.+}} syncscope("device") monotonic monotonic
func.func @maximum_of_floats(%init: tensor<8xf32>, %x: tensor<64xf32>) -> tensor<8xf32> {
  %y = kb.scatter max [64] into %init : tensor<8xf32> -> tensor<8xf32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<64xf32>
    %at = kb.index [%i mod 8]
    %yes = arith.constant true
    kb.yield %yes, %v, %at : i1, f32, index
  }
  return %y : tensor<8xf32>
}
