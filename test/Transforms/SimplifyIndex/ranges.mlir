// What the ranges of the indices make needless.
// RUN: kb-opt %s --kb-simplify-index | FileCheck %s

// CHECK-LABEL: func.func @quotient_and_remainder_are_the_indices
// CHECK-NEXT: kb.map
// CHECK-NEXT: ^bb0(%[[I:.+]]: index, %[[J:.+]]: index)
// CHECK-NEXT:   kb.read %arg0[%[[J]], %[[I]]]
func.func @quotient_and_remainder_are_the_indices(%x: tensor<4x8xf32>) -> tensor<8x4xf32> {
  %y = kb.map [8, 4] -> tensor<8x4xf32> {
  ^bb0(%i: index, %j: index):
    %row = kb.index [(%j * 8 + %i) floordiv 8]
    %column = kb.index [(%j * 8 + %i) mod 8]
    %v = kb.read %x[%row, %column] : tensor<4x8xf32>
    kb.yield %v : f32
  }
  return %y : tensor<8x4xf32>
}

// CHECK-LABEL: func.func @guard_that_always_holds
// CHECK-NOT: arith.cmpi
// CHECK:     kb.read %arg0[%{{.+}}] :
func.func @guard_that_always_holds(%x: tensor<10xf32>) -> tensor<8xf32> {
  %y = kb.map [8] -> tensor<8xf32> {
  ^bb0(%i: index):
    %p = kb.index [%i + 2]
    %n = arith.constant 10 : index
    %one = arith.constant 1.0 : f32
    %in = arith.cmpi ult, %p, %n : index
    %v = kb.read %x[%p] if %in else %one : tensor<10xf32>
    kb.yield %v : f32
  }
  return %y : tensor<8xf32>
}

// CHECK-LABEL: func.func @guard_that_fails_once_stays
// CHECK: %[[SEVEN:.+]] = arith.constant 7 : index
// CHECK: %[[IN:.+]] = arith.cmpi slt, %{{.+}}, %[[SEVEN]]
// CHECK: kb.read %arg0[%{{.+}}] if %[[IN]]
func.func @guard_that_fails_once_stays(%x: tensor<10xf32>) -> tensor<8xf32> {
  %y = kb.map [8] -> tensor<8xf32> {
  ^bb0(%i: index):
    %p = kb.index [%i + 3]
    %n = arith.constant 10 : index
    %one = arith.constant 1.0 : f32
    %in = arith.cmpi ult, %p, %n : index
    %v = kb.read %x[%p] if %in else %one : tensor<10xf32>
    kb.yield %v : f32
  }
  return %y : tensor<8xf32>
}

// CHECK-LABEL: func.func @guard_that_never_holds
// CHECK:      %[[ONE:.+]] = arith.constant 1.0
// CHECK-NEXT: kb.yield %[[ONE]]
func.func @guard_that_never_holds(%x: tensor<10xf32>) -> tensor<8xf32> {
  %y = kb.map [8] -> tensor<8xf32> {
  ^bb0(%i: index):
    %p = kb.index [%i + 10]
    %n = arith.constant 10 : index
    %one = arith.constant 1.0 : f32
    %in = arith.cmpi ult, %p, %n : index
    %v = kb.read %x[%p] if %in else %one : tensor<10xf32>
    kb.yield %v : f32
  }
  return %y : tensor<8xf32>
}

// CHECK-LABEL: func.func @axes_merge_up_to_a_gap
// CHECK: kb.map [4, 30]
func.func @axes_merge_up_to_a_gap(%x: tensor<4x5x6xf32, #kb.layout<[40, 6, 1], offset 0>>)
    -> tensor<4x5x6xf32> {
  %y = kb.map [4, 5, 6] -> tensor<4x5x6xf32> {
  ^bb0(%i: index, %j: index, %k: index):
    %v = kb.read %x[%i, %j, %k] : tensor<4x5x6xf32, #kb.layout<[40, 6, 1], offset 0>>
    kb.yield %v : f32
  }
  return %y : tensor<4x5x6xf32>
}

// CHECK-LABEL: func.func @small_window_is_unrolled
// CHECK-NEXT:    kb.map [50]
// CHECK-COUNT-2:   arith.addf
// CHECK-NEXT:      kb.yield
func.func @small_window_is_unrolled(%x: tensor<50x3xf32>) -> tensor<50xf32> {
  %y = kb.reduce add [50] over [3] -> tensor<50xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<50x3xf32>
    kb.yield %v : f32
  }
  return %y : tensor<50xf32>
}

// CHECK-LABEL: func.func @run_in_memory_stays_a_reduction
// CHECK-NEXT: kb.reduce add [50] over [32]
func.func @run_in_memory_stays_a_reduction(%x: tensor<50x32xf32>) -> tensor<50xf32> {
  %y = kb.reduce add [50] over [32] -> tensor<50xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<50x32xf32>
    kb.yield %v : f32
  }
  return %y : tensor<50xf32>
}

// CHECK-LABEL: func.func @no_terms_give_the_identity
// CHECK-NEXT: kb.map [50]
// CHECK:        %[[LOWEST:.+]] = arith.constant 0xFF800000
// CHECK-NEXT:   kb.yield %[[LOWEST]]
func.func @no_terms_give_the_identity(%x: tensor<50x0xf32>) -> tensor<50xf32> {
  %y = kb.reduce max [50] over [0] -> tensor<50xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<50x0xf32>
    kb.yield %v : f32
  }
  return %y : tensor<50xf32>
}
