// What else changes on the way to the host.
// RUN: kb-opt %s --kbt-to-nvvm --kb-nvvm-to-sim | FileCheck %s

// CHECK-LABEL: @barrier_needs_fibers(
// CHECK-SAME: kbt.collectives
// CHECK:      llvm.call @kb_sim_instruction
func.func @barrier_needs_fibers()
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  kbt.barrier
  return
}

// CHECK-LABEL: @polling_needs_fibers(
// CHECK-SAME: kbt.collectives
func.func @polling_needs_fibers(%x: memref<1024xf32>, %y: memref<1024xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %t = kbt.thread_id
  %v = kbt.load coherent %x[%t] : memref<1024xf32>, f32
  kbt.store %v, %y[%t] : memref<1024xf32>, f32
  return
}

// CHECK-LABEL: @loop_checks_the_step_limit(
// CHECK: llvm.icmp "ugt"
// CHECK: llvm.call @kb_sim_instruction
func.func @loop_checks_the_step_limit(%x: memref<1024xf32>, %y: memref<1024xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %t = kbt.thread_id
  %one = arith.constant 1 : index
  %v = arith.constant 1.0 : f32
  scf.for %i = %one to %t step %one {
    kbt.store %v, %y[%i] : memref<1024xf32>, f32
  }
  return
}

// CHECK-LABEL: @libdevice_becomes_libm(
// CHECK: llvm.call @erff(
func.func @libdevice_becomes_libm(%x: memref<1024xf32>, %y: memref<1024xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %t = kbt.thread_id
  %v = kbt.load %x[%t] : memref<1024xf32>, f32
  %e = math.erf %v : f32
  kbt.store %e, %y[%t] : memref<1024xf32>, f32
  return
}
