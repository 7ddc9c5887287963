// Each asynchronous copy and tensor-core operation is one instruction, and one
// call of a model in the simulator.
// RUN: kb-opt %s --kbt-to-nvvm | FileCheck %s
// RUN: kb-opt %s --kbt-to-nvvm --kb-nvvm-to-sim \
// RUN:   | FileCheck %s --check-prefix=SIM --implicit-check-not='{{ (nvvm\.|llvm\.inline_asm)}}'

// CHECK-LABEL: @async_copies(
// CHECK: nvvm.cp.async.shared.global {{.+}}, 8, cache = ca
// CHECK: "cp.async.cg.shared.global.L2::256B
// CHECK: nvvm.cp.async.shared.global {{.+}}, 16, cache = ca
// CHECK: nvvm.cp.async.commit.group
// CHECK: nvvm.cp.async.wait.group 2
// SIM-LABEL: @async_copies(
// SIM-COUNT-5: llvm.call @kb_sim_instruction
// SIM-NOT: llvm.call @kb_sim_instruction
func.func @async_copies(%x: memref<512xf16>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %i = arith.constant 0 : index
  %s = kbt.shared : memref<512xf16, 3>
  kbt.copy_async %x[%i] to %s[%i] bytes 8 : memref<512xf16>, memref<512xf16, 3>
  kbt.copy_async prefetch %x[%i] to %s[%i] bytes 16 : memref<512xf16>, memref<512xf16, 3>
  kbt.copy_async reused %x[%i] to %s[%i] bytes 16 : memref<512xf16>, memref<512xf16, 3>
  kbt.sync copy_commit
  kbt.sync copy_wait pending 2
  return
}

// CHECK-LABEL: @mbarriers(
// CHECK: mbarrier.init.shared::cta
// CHECK: mbarrier.arrive.shared::cta
// CHECK: mbarrier.arrive.expect_tx
// CHECK: mapa.shared::cluster
// CHECK: mbarrier.arrive.shared::cluster
// CHECK: mbarrier.try_wait.parity.shared::cta
// CHECK: mbarrier.try_wait.parity.acquire.cluster
// SIM-LABEL: @mbarriers(
// SIM-COUNT-7: llvm.call @kb_sim_instruction
// SIM-NOT: llvm.call @kb_sim_instruction
func.func @mbarriers(%x: memref<512xf16>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %i = arith.constant 0 : index
  %s = kbt.shared : memref<512xf16, 3>
  %w = kbt.shared : memref<2xi64, 3>
  kbt.mbarrier init %w[%i], %i : memref<2xi64, 3>
  kbt.mbarrier arrive %w[%i], %i : memref<2xi64, 3>
  kbt.mbarrier expect %w[%i], %i : memref<2xi64, 3>
  kbt.mbarrier arrive_at %w[%i], %i : memref<2xi64, 3>
  kbt.mbarrier wait %w[%i], %i : memref<2xi64, 3>
  kbt.mbarrier wait_cluster %w[%i], %i : memref<2xi64, 3>
  return
}

// CHECK-LABEL: @bulk_copies(
// CHECK: cp.async.bulk.shared::cluster.global
// CHECK: cp.async.bulk.global.shared::cta
// CHECK: nvvm.cp.async.bulk.commit.group
// CHECK: nvvm.cp.async.bulk.wait_group 0
// SIM-LABEL: @bulk_copies(
// SIM-COUNT-4: llvm.call @kb_sim_instruction
// SIM-NOT: llvm.call @kb_sim_instruction
func.func @bulk_copies(%x: memref<512xf16>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %i = arith.constant 0 : index
  %s = kbt.shared : memref<512xf16, 3>
  %w = kbt.shared : memref<2xi64, 3>
  kbt.bulk_load %x[%i] to %s[%i] bytes %i signal %w[%i] : memref<512xf16>, memref<512xf16, 3>, memref<2xi64, 3>
  kbt.bulk_store %s[%i] to %x[%i] bytes %i : memref<512xf16, 3>, memref<512xf16>
  kbt.sync bulk_commit
  kbt.sync bulk_wait
  return
}

// CHECK-LABEL: @tensor_map_is_passed_by_value(
// CHECK-SAME: llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant
// CHECK-SAME: strides = array<i64: 128>, swizzle = 128
// CHECK:      cp.async.bulk.tensor.2d{{.+}}.multicast::cluster
// SIM-LABEL: @tensor_map_is_passed_by_value(
// SIM-COUNT-1: llvm.call @kb_sim_instruction
// SIM-NOT: llvm.call @kb_sim_instruction
func.func @tensor_map_is_passed_by_value(%x: memref<512xf16>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %i = arith.constant 0 : index
  %s = kbt.shared : memref<512xf16, 3>
  %w = kbt.shared : memref<2xi64, 3>
  %map = kbt.tensor_map %x offset 0 sizes [64, 8] strides [64] box [64, 8] : memref<512xf16>
  kbt.tensor_load %map[%i, %i] to %s[%i] signal %w[%i] multicast 3 : memref<512xf16, 3>, memref<2xi64, 3>
  return
}

// CHECK-LABEL: @store_to_another_block(
// CHECK: nvvm.cluster.arrive.relaxed
// CHECK: nvvm.cluster.wait
// CHECK: st.async.shared::cluster
// SIM-LABEL: @store_to_another_block(
// SIM-COUNT-5: llvm.call @kb_sim_instruction
// SIM-NOT: llvm.call @kb_sim_instruction
func.func @store_to_another_block(%x: memref<512xf16>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %i = arith.constant 0 : index
  %s = kbt.shared : memref<512xf16, 3>
  %w = kbt.shared : memref<2xi64, 3>
  %v = arith.constant dense<0> : vector<4xi32>
  kbt.sync cluster_arrive
  kbt.sync cluster_wait
  kbt.store_async %v, %s[%i] signal %w[%i] rank %i : memref<512xf16, 3>, memref<2xi64, 3>, vector<4xi32>
  return
}

// CHECK-LABEL: @mma(
// CHECK: nvvm.ldmatrix {{.+}}#nvvm.mma_layout<col>, num = 4
// CHECK: nvvm.mma.sync {{.+}}<bf16>{{.+}}<m = 16, n = 8, k = 16>
// SIM-LABEL: @mma(
// SIM-COUNT-2: llvm.call @kb_sim_instruction
// SIM-NOT: llvm.call @kb_sim_instruction
func.func @mma(%x: memref<512xf16>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %i = arith.constant 0 : index
  %s = kbt.shared : memref<512xf16, 3>
  %f = arith.constant 0.0 : f32
  %m:4 = kbt.load_matrix transposed %s[%i] : memref<512xf16, 3> -> i32, i32, i32, i32
  %d:4 = kbt.mma bfloat [%m#0, %m#1, %m#2, %m#3], [%m#0, %m#1], [%f, %f, %f, %f] : f32, f32, f32, f32
  return
}

// CHECK-LABEL: @wgmma_sums_pass_through_the_wait(
// CHECK: nvvm.wgmma.fence.aligned
// CHECK: wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
// CHECK: nvvm.wgmma.commit.group
// CHECK: "wgmma.wait_group.sync.aligned $4;", "=f,=f,=f,=f,n,0,1,2,3,~{memory}"
// SIM-LABEL: @wgmma_sums_pass_through_the_wait(
// SIM-COUNT-4: llvm.call @kb_sim_instruction
// SIM-NOT: llvm.call @kb_sim_instruction
func.func @wgmma_sums_pass_through_the_wait(%x: memref<512xf16>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %i = arith.constant 0 : index
  %s = kbt.shared : memref<512xf16, 3>
  %f = arith.constant 0.0 : f32
  %a = kbt.descriptor %s[%i] panel 1024 : memref<512xf16, 3>
  kbt.sync wgmma_fence
  %d:4 = kbt.wgmma half %a, %a, [%f, %f, %f, %f] : f32, f32, f32, f32
  kbt.sync wgmma_commit
  %e:4 = kbt.wgmma_done [%d#0, %d#1, %d#2, %d#3] : f32, f32, f32, f32
  return
}

// CHECK-LABEL: @only_a_tf32_map_rounds(
// CHECK-SAME: strides = array<i64: 128>, swizzle = 128{{[^,]*}}, tf32
// CHECK-SAME: strides = array<i64: 128>, swizzle = 128{{[^,]*}}}
// CHECK:      cp.async.bulk.tensor.2d.shared
// CHECK:      cp.async.bulk.tensor.2d.global
// SIM-LABEL: @only_a_tf32_map_rounds(
// SIM-COUNT-2: llvm.call @kb_sim_instruction
// SIM-NOT: llvm.call @kb_sim_instruction
func.func @only_a_tf32_map_rounds(%x: memref<256xf32>, %y: memref<256xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %i = arith.constant 0 : index
  %s = kbt.shared : memref<256xf32, 3>
  %w = kbt.shared : memref<2xi64, 3>
  %from = kbt.tensor_map tf32 %x offset 0 sizes [32, 8] strides [32] box [32, 8] : memref<256xf32>
  %to = kbt.tensor_map %y offset 0 sizes [32, 8] strides [32] box [32, 8] : memref<256xf32>
  kbt.tensor_load %from[%i, %i] to %s[%i] signal %w[%i] : memref<256xf32, 3>, memref<2xi64, 3>
  kbt.tensor_store %s[%i] to %to[%i, %i] : memref<256xf32, 3>
  return
}
