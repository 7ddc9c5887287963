// Fast functions stand in only where a rounding to 16 bits hides their errors.
// RUN: kb-opt %s --kbt-to-nvvm | FileCheck %s

// CHECK-LABEL: @rounded(
// CHECK-NOT:   __nv_tanhf
// CHECK:       tanh.approx
func.func @rounded(%x: memref<64xf32>, %y: memref<64xbf16>)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 64>} {
  %t = kbt.thread_id
  %v = kbt.load %x[%t] : memref<64xf32>, f32
  %h = math.tanh %v : f32
  %r = arith.truncf %h : f32 to bf16
  kbt.store %r, %y[%t] : memref<64xbf16>, bf16
  return
}

// CHECK-LABEL: @exact(
// CHECK-NOT:   approx
// CHECK:       __nv_tanhf
func.func @exact(%x: memref<64xf32>, %y: memref<64xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 64>} {
  %t = kbt.thread_id
  %v = kbt.load %x[%t] : memref<64xf32>, f32
  %h = math.tanh %v : f32
  kbt.store %h, %y[%t] : memref<64xf32>, f32
  return
}
