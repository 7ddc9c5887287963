// Where fusion goes on, and where it stops.
// RUN: kb-opt %s --kb-expand-ops --kb-fuse | FileCheck %s

// CHECK-LABEL: func.func @passes_over_one_row_share_a_kernel
// CHECK:         kb.kernel
// CHECK-NOT:     kb.kernel
func.func @passes_over_one_row_share_a_kernel(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {
  %most = kb.reduce max [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %shifted = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %a = kb.read %x[%i, %j] : tensor<8x64xf32>
    %b = kb.read %most[%i] : tensor<8xf32>
    %v = arith.subf %a, %b : f32
    kb.yield %v : f32
  }
  %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %shifted[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %y = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %a = kb.read %shifted[%i, %j] : tensor<8x64xf32>
    %b = kb.read %sums[%i] : tensor<8xf32>
    %v = arith.subf %a, %b : f32
    kb.yield %v : f32
  }
  return %y : tensor<8x64xf32>
}

// CHECK-LABEL: func.func @few_long_rows_are_not_walked_twice
// CHECK-COUNT-2: kb.kernel
// CHECK-NOT:     kb.kernel
func.func @few_long_rows_are_not_walked_twice(%x: tensor<2x99999xf32>) -> tensor<2x99999xf32> {
  %sums = kb.reduce add [2] over [99999] -> tensor<2xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<2x99999xf32>
    kb.yield %v : f32
  }
  %y = kb.map [2, 99999] -> tensor<2x99999xf32> {
  ^bb0(%i: index, %j: index):
    %a = kb.read %x[%i, %j] : tensor<2x99999xf32>
    %b = kb.read %sums[%i] : tensor<2xf32>
    %v = arith.subf %a, %b : f32
    kb.yield %v : f32
  }
  return %y : tensor<2x99999xf32>
}

// CHECK-LABEL: func.func @cheap_map_is_recomputed
// CHECK-COUNT-2: kb.kernel
// CHECK-NOT:     kb.kernel
func.func @cheap_map_is_recomputed(%x: tensor<8x64xf32>) -> (tensor<8xf32>, tensor<64xf32>) {
  %m = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %v0 = kb.read %x[%i, %j] : tensor<8x64xf32>
    %v1 = arith.negf %v0 : f32
    kb.yield %v1 : f32
  }
  %a = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %m[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %b = kb.reduce max [64] over [8] -> tensor<64xf32> {
  ^bb0(%k: index, %i: index):
    %v = kb.read %m[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  return %a, %b : tensor<8xf32>, tensor<64xf32>
}

// CHECK-LABEL: func.func @costly_map_with_two_readers_is_stored
// CHECK-COUNT-3: kb.kernel
// CHECK-NOT:     kb.kernel
func.func @costly_map_with_two_readers_is_stored(%x: tensor<8x64xf32>)
    -> (tensor<8xf32>, tensor<64xf32>) {
  %m = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %v0 = kb.read %x[%i, %j] : tensor<8x64xf32>
    %v1 = math.exp %v0 : f32
    %v2 = math.sin %v1 : f32
    %v3 = math.erf %v2 : f32
    kb.yield %v3 : f32
  }
  %a = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %m[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %b = kb.reduce max [64] over [8] -> tensor<64xf32> {
  ^bb0(%k: index, %i: index):
    %v = kb.read %m[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  return %a, %b : tensor<8xf32>, tensor<64xf32>
}


// CHECK-LABEL: func.func @reductions_of_one_row_share_its_loads
// CHECK:         kb.kernel
// CHECK-NOT:     kb.kernel
func.func @reductions_of_one_row_share_its_loads(%x: tensor<8x64xf32>)
    -> (tensor<8xf32>, tensor<8xf32>) {
  %a = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %b = kb.reduce max [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  return %a, %b : tensor<8xf32>, tensor<8xf32>
}
// CHECK-LABEL: func.func @reader_of_two_rows_is_no_epilogue
// CHECK-COUNT-2: kb.kernel
// CHECK-NOT:     kb.kernel
func.func @reader_of_two_rows_is_no_epilogue(%x: tensor<8x64xf32>) -> tensor<4xf32> {
  %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %y = kb.map [4] -> tensor<4xf32> {
  ^bb0(%i: index):
    %j = kb.index [%i + 4]
    %a = kb.read %sums[%i] : tensor<8xf32>
    %b = kb.read %sums[%j] : tensor<8xf32>
    %v = arith.addf %a, %b : f32
    kb.yield %v : f32
  }
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func.func @anchor_that_is_also_returned_is_stored
// CHECK: %[[BOTH:.+]]:2 = kb.kernel
// CHECK: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @anchor_that_is_also_returned_is_stored(%x: tensor<8x64xf32>)
    -> (tensor<8xf32>, tensor<8xf32>) {
  %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %y = kb.map [8] -> tensor<8xf32> {
  ^bb0(%i: index):
    %v0 = kb.read %sums[%i] : tensor<8xf32>
    %v1 = math.log %v0 : f32
    kb.yield %v1 : f32
  }
  return %sums, %y : tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: func.func @unused_primitives_are_dropped
// CHECK-NOT: kb.reduce
// CHECK:     return
func.func @unused_primitives_are_dropped(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {
  %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %y = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %v0 = kb.read %x[%i, %j] : tensor<8x64xf32>
    %v1 = math.log %v0 : f32
    kb.yield %v1 : f32
  }
  return %y : tensor<8x64xf32>
}

// CHECK-LABEL: func.func @scatter_and_count_join_their_scan
// CHECK-NEXT: kb.kernel
// CHECK:        kb.scan
// CHECK-NOT:  kb.kernel
// CHECK:      kb.trim
func.func @scatter_and_count_join_their_scan(%x: tensor<100xf32>, %keep: tensor<100xi1>)
    -> tensor<?xf32> {
  %y = kb.op "onnx.Compress"(%x, %keep)
      : (tensor<100xf32>, tensor<100xi1>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
