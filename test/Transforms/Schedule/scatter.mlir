// A scatter into a tensor works on a copy, whose buffer its result takes over.
// RUN: kb-opt %s --split-input-file --kb-fuse --kb-choose-config --kb-schedule | FileCheck %s
// RUN: kb-opt %s --split-input-file --kb-pipeline | FileCheck %s --check-prefix=LLVM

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

// -----

// CHECK-LABEL: func.func @rows_of_f32_are_added_as_vectors
// CHECK:      kbt.accumulate {{.+}}, vector<4xf32>
// LLVM:       red.global.add.v4.f32
func.func @rows_of_f32_are_added_as_vectors(%init: tensor<1000x512xf32>, %x: tensor<4000x512xf32>) -> tensor<1000x512xf32> {
  %y = kb.scatter add [4000, 512] into %init : tensor<1000x512xf32> -> tensor<1000x512xf32> {
  ^bb0(%i: index, %j: index):
    %v = kb.read %x[%i, %j] : tensor<4000x512xf32>
    %at = kb.index [%i mod 1000]
    %yes = arith.constant true
    kb.yield %yes, %v, %at, %j : i1, f32, index, index
  }
  return %y : tensor<1000x512xf32>
}
