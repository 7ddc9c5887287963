// The width of indices, and their divisions.
// RUN: kb-opt %s --kbt-to-nvvm | FileCheck %s

// CHECK-LABEL: @large_range_takes_64_bits(
// CHECK: llvm.mul {{.+}} : i64
func.func @large_range_takes_64_bits(%y: memref<?xi32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %t = kbt.thread_id
  %at = kb.index [%t * 40000000]
  %v = arith.constant 7 : i32
  kbt.store %v, %y[%at] : memref<?xi32>, i32
  return
}

// CHECK-LABEL: @large_step_on_the_way_takes_64_bits(
// CHECK: llvm.urem {{.+}} : i64
func.func @large_step_on_the_way_takes_64_bits(%y: memref<?xi32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %t = kbt.thread_id
  %at = kb.index [(%t * 40000001) mod 7]
  %v = arith.constant 7 : i32
  kbt.store %v, %y[%at] : memref<?xi32>, i32
  return
}

// CHECK-LABEL: @wide_kernel_takes_64_bits(
// CHECK: llvm.mul {{.+}} : i64
func.func @wide_kernel_takes_64_bits(%y: memref<?xi32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>, kbt.wide} {
  %t = kbt.thread_id
  %at = kb.index [%t * 3]
  %v = arith.constant 7 : i32
  kbt.store %v, %y[%at] : memref<?xi32>, i32
  return
}

// CHECK-LABEL: @power_of_two_is_a_shift_or_a_mask(
// CHECK-DAG: llvm.lshr {{.+}} : i32
// CHECK-DAG: llvm.and {{.+}} : i32
func.func @power_of_two_is_a_shift_or_a_mask(%y: memref<?xi32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %t = kbt.thread_id
  %at = kb.index [%t floordiv 8 + %t mod 4]
  %v = arith.constant 7 : i32
  kbt.store %v, %y[%at] : memref<?xi32>, i32
  return
}

// CHECK-LABEL: @negative_dividend_is_lifted(
// CHECK-NOT: llvm.sdiv
// CHECK:     llvm.udiv {{.+}} : i32
func.func @negative_dividend_is_lifted(%y: memref<?xi32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %t = kbt.thread_id
  %at = kb.index [(%t - 1) floordiv 3 + 1]
  %v = arith.constant 7 : i32
  kbt.store %v, %y[%at] : memref<?xi32>, i32
  return
}
