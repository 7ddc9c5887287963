// Every operation prints as it was written, also by way of the generic form.
// RUN: kb-opt %s | kb-opt | FileCheck %s
// RUN: kb-opt %s --mlir-print-op-generic | kb-opt | FileCheck %s

// CHECK-LABEL: func.func @launch(
func.func @launch(%x: tensor<4xf32>) {
  // CHECK-NEXT: kbt.launch @resources(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  %y = kbt.launch @resources(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// CHECK-LABEL: func.func @resources(
// CHECK-SAME: #kbt.grid<blocks = 4, threads = 64, cluster = 2, resident = 3, ordered = true>
func.func @resources(%x: memref<4xf32>, %y: memref<4xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64, cluster = 2, resident = 3, ordered = true>} {
  // CHECK-NEXT: kbt.thread_id
  %t = kbt.thread_id
  // CHECK-NEXT: kbt.block_id
  %b = kbt.block_id
  // CHECK-NEXT: kbt.shared : memref<8xf32, 3>
  %own = kbt.shared : memref<8xf32, 3>
  // CHECK-NEXT: kbt.shared at 32 : memref<8xf16, 3>
  %placed = kbt.shared at 32 : memref<8xf16, 3>
  // CHECK-NEXT: kbt.scratch : memref<2xi64>
  %kept = kbt.scratch : memref<2xi64>
  return
}

// CHECK-LABEL: func.func @accesses(
func.func @accesses(%x: memref<64xf32>, %i: index, %guard: i1, %v: f32)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // CHECK-NEXT: kbt.load %arg0[%arg1] : memref<64xf32>, f32
  %a = kbt.load %x[%i] : memref<64xf32>, f32
  // CHECK-NEXT: kbt.load coherent %arg0[%arg1 + 4] if %arg2 : memref<64xf32>, vector<4xf32>
  %b = kbt.load coherent %x[%i + 4] if %guard : memref<64xf32>, vector<4xf32>
  // CHECK-NEXT: kbt.store %arg3, %arg0[%arg1 + -1] : memref<64xf32>, f32
  kbt.store %v, %x[%i + -1] : memref<64xf32>, f32
  // CHECK-NEXT: kbt.store coherent %arg3, %arg0[%arg1] if %arg2 : memref<64xf32>, f32
  kbt.store coherent %v, %x[%i] if %guard : memref<64xf32>, f32
  // CHECK-NEXT: kbt.atomic add %arg3, %arg0[%arg1] : memref<64xf32>, f32
  %c = kbt.atomic add %v, %x[%i] : memref<64xf32>, f32
  return
}

// CHECK-LABEL: func.func @warps(
func.func @warps(%v: i32, %holds: i1)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // CHECK-NEXT: kbt.barrier
  kbt.barrier
  // CHECK-NEXT: kbt.barrier of 32
  kbt.barrier of 32
  // CHECK-NEXT: kbt.sync device_fence
  kbt.sync device_fence
  // CHECK-NEXT: kbt.sync copy_wait pending 2
  kbt.sync copy_wait pending 2
  // CHECK-NEXT: kbt.shuffle butterfly %arg0, 16
  %a = kbt.shuffle butterfly %v, 16
  // CHECK-NEXT: kbt.ballot %arg1
  %b = kbt.ballot %holds
  // CHECK-NEXT: kbt.warp_sum %arg0
  %c = kbt.warp_sum %v
  // CHECK-NEXT: kbt.elect
  %d = kbt.elect
  return
}

// CHECK-LABEL: func.func @collectives(
func.func @collectives(%f: f32, %n: i32, %i: index)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // CHECK-NEXT: kbt.block_reduce max, arg(%arg0, %arg1) lanes 16 stride 4 : (f32, i32) -> (f32, i32)
  %a:2 = kbt.block_reduce max, arg(%f, %n) lanes 16 stride 4 : (f32, i32) -> (f32, i32)
  // CHECK-NEXT: kbt.block_scan add %arg1 at_most 4 : i32
  %b:2 = kbt.block_scan add %n at_most 4 : i32
  // CHECK-NEXT: kbt.arrive releases %arg2 of 2
  %c = kbt.arrive releases %i of 2
  // CHECK-NEXT: kbt.look_back add %arg0 at %arg2 tiles 2 : f32
  %d = kbt.look_back add %f at %i tiles 2 : f32
  return
}

// CHECK-LABEL: func.func @copies(
func.func @copies(%x: memref<512xf16>, %s: memref<512xf16, 3>, %w: memref<2xi64, 3>, %i: index, %v: vector<4xi32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // CHECK-NEXT: kbt.copy_async prefetch %arg0[%arg3 + 8] to %arg1[%arg3 + 16] bytes 16 : memref<512xf16>, memref<512xf16, 3>
  kbt.copy_async prefetch %x[%i + 8] to %s[%i + 16] bytes 16 : memref<512xf16>, memref<512xf16, 3>
  // CHECK-NEXT: kbt.mbarrier expect %arg2[%arg3], %arg3 : memref<2xi64, 3>
  kbt.mbarrier expect %w[%i], %i : memref<2xi64, 3>
  // CHECK-NEXT: kbt.bulk_load %arg0[%arg3] to %arg1[%arg3] bytes %arg3 signal %arg2[%arg3] : memref<512xf16>, memref<512xf16, 3>, memref<2xi64, 3>
  kbt.bulk_load %x[%i] to %s[%i] bytes %i signal %w[%i] : memref<512xf16>, memref<512xf16, 3>, memref<2xi64, 3>
  // CHECK-NEXT: kbt.bulk_store %arg1[%arg3] to %arg0[%arg3] bytes %arg3 : memref<512xf16, 3>, memref<512xf16>
  kbt.bulk_store %s[%i] to %x[%i] bytes %i : memref<512xf16, 3>, memref<512xf16>
  // CHECK-NEXT: kbt.tensor_map %arg0 offset 0 sizes [64, 8] strides [64] box [64, 8] : memref<512xf16>
  %map = kbt.tensor_map %x offset 0 sizes [64, 8] strides [64] box [64, 8] : memref<512xf16>
  // CHECK-NEXT: kbt.tensor_load %{{.+}}[%arg3, %arg3] to %arg1[%arg3] signal %arg2[%arg3] multicast 3 : memref<512xf16, 3>, memref<2xi64, 3>
  kbt.tensor_load %map[%i, %i] to %s[%i] signal %w[%i] multicast 3 : memref<512xf16, 3>, memref<2xi64, 3>
  // CHECK-NEXT: kbt.store_async %arg4, %arg1[%arg3] signal %arg2[%arg3] rank %arg3 : memref<512xf16, 3>, memref<2xi64, 3>, vector<4xi32>
  kbt.store_async %v, %s[%i] signal %w[%i] rank %i : memref<512xf16, 3>, memref<2xi64, 3>, vector<4xi32>
  return
}

// CHECK-LABEL: func.func @tensor_cores(
func.func @tensor_cores(%s: memref<512xf16, 3>, %i: index, %r: i32, %f: f32, %d: i64)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // CHECK-NEXT: kbt.load_matrix transposed %arg0[%arg1 + 8] : memref<512xf16, 3> -> i32, i32
  %a:2 = kbt.load_matrix transposed %s[%i + 8] : memref<512xf16, 3> -> i32, i32
  // CHECK-NEXT: kbt.mma bfloat[%arg2, %arg2, %arg2, %arg2], [%arg2, %arg2], [%arg3, %arg3, %arg3, %arg3] : f32, f32, f32, f32
  %b:4 = kbt.mma bfloat[%r, %r, %r, %r], [%r, %r], [%f, %f, %f, %f] : f32, f32, f32, f32
  // CHECK-NEXT: kbt.descriptor %arg0[%arg1 + 16] panel 1024 : memref<512xf16, 3>
  %c = kbt.descriptor %s[%i + 16] panel 1024 : memref<512xf16, 3>
  // CHECK-NEXT: kbt.wgmma half %arg4, %arg4 transposed, [%arg3, %arg3, %arg3, %arg3] : f32, f32, f32, f32
  %e:4 = kbt.wgmma half %d, %d transposed, [%f, %f, %f, %f] : f32, f32, f32, f32
  // CHECK-NEXT: kbt.wgmma_done[%arg3, %arg3, %arg3, %arg3] : f32, f32, f32, f32
  %g:4 = kbt.wgmma_done[%f, %f, %f, %f] : f32, f32, f32, f32
  return
}
