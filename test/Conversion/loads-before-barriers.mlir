// A load that a schedule starts before a barrier must not be free to sink past it.
// RUN: kb-opt %s --kbt-to-nvvm | FileCheck %s

// CHECK:     llvm.load
// CHECK-NOT: invariant
// CHECK:     nvvm.barrier0
// CHECK:     llvm.load {{.+}} invariant
func.func @only_the_later_load_is_invariant(%x: memref<64xf32>, %y: memref<32xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  %thread = kbt.thread_id
  %early = kbt.load %x[%thread] : memref<64xf32>, f32
  kbt.barrier
  %late = kbt.load %x[%thread + 32] : memref<64xf32>, f32
  %sum = arith.addf %early, %late : f32
  kbt.store %sum, %y[%thread] : memref<32xf32>, f32
  return
}
