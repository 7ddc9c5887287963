// Where the reference rounds, and what it leaves as it was written.
// RUN: kb-opt %s --kb-reference --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @intermediate_is_kept_in_f64
// CHECK-NEXT: kbt.launch {{.+}} -> tensor<8xf64>
// CHECK-NEXT: kbt.launch
func.func @intermediate_is_kept_in_f64(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {
  %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %y = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %a = kb.read %x[%i, %j] : tensor<8x64xf32>
    %b = kb.read %sums[%i] : tensor<8xf32>
    %v = arith.subf %a, %b : f32
    kb.yield %v : f32
  }
  return %y : tensor<8x64xf32>
}

// -----

// CHECK-LABEL: func.func @result_of_an_operator_is_rounded
// CHECK-NEXT: kbt.launch {{.+}} -> tensor<8xf32>
// CHECK-NEXT: kbt.launch
func.func @result_of_an_operator_is_rounded(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {
  %sums = kb.reduce add [8] over [64] -> tensor<8xf32> attributes {kb.rounds} {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %y = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %a = kb.read %x[%i, %j] : tensor<8x64xf32>
    %b = kb.read %sums[%i] : tensor<8xf32>
    %v = arith.subf %a, %b : f32
    kb.yield %v : f32
  }
  return %y : tensor<8x64xf32>
}

// -----

// CHECK-LABEL: func.func @what_is_read_once_needs_no_buffer
// CHECK-NEXT: kbt.launch
// CHECK-NEXT: return
func.func @what_is_read_once_needs_no_buffer(%x: tensor<8x64xf32>) -> tensor<8xf32> {
  %powers = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %v0 = kb.read %x[%i, %j] : tensor<8x64xf32>
    %v1 = math.exp %v0 : f32
    kb.yield %v1 : f32
  }
  %y = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %powers[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  return %y : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @needless_guard_stays
// CHECK:      %[[IN:.+]] = arith.cmpi ult
// CHECK-NEXT: scf.if %[[IN]]
// CHECK:        kbt.load
func.func @needless_guard_stays(%x: tensor<10xf32>) -> tensor<8xf32> {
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
