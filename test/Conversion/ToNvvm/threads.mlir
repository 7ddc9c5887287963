// Resources, accesses and the operations of a warp.
// RUN: kb-opt %s --kbt-to-nvvm | FileCheck %s

// CHECK-LABEL: @tiles_follow_those_that_are_placed(
// CHECK-SAME: kbt.shared_bytes = 144
func.func @tiles_follow_those_that_are_placed()
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %own = kbt.shared : memref<3xf32, 3>
  %placed = kbt.shared at 64 : memref<16xf32, 3>
  return
}

// CHECK-LABEL: @scratch_and_error_word_are_parameters(
// CHECK-SAME: kbt.checks = ["too late"]
// CHECK-SAME: kbt.params = [{kind = "buffer"}, {bytes = 32 : i64, kind = "scratch"}, {kind = "error_word"}]
// CHECK:      llvm.store %{{.+}}, %arg2
func.func @scratch_and_error_word_are_parameters(%x: memref<1024xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %kept = kbt.scratch : memref<4xi64>
  %no = arith.constant false
  kb.check %no, "too late"
  return
}

// CHECK-LABEL: @written_buffer_is_not_invariant(
// CHECK: llvm.load %{{[0-9]+}} {alignment = 4
func.func @written_buffer_is_not_invariant(%x: memref<1024xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %t = kbt.thread_id
  %v = kbt.load %x[%t] : memref<1024xf32>, f32
  kbt.store %v, %x[%t + 64] : memref<1024xf32>, f32
  return
}

// CHECK-LABEL: @guarded_coherent_load(
// CHECK: llvm.cond_br
// CHECK: llvm.load volatile
// CHECK: llvm.mlir.zero : f32
// CHECK: llvm.atomicrmw fadd {{.+}} syncscope("device") monotonic
func.func @guarded_coherent_load(%x: memref<1024xf32>, %y: memref<1024xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %t = kbt.thread_id
  %b = kbt.block_id
  %in = arith.cmpi slt, %t, %b : index
  %v = kbt.load coherent %x[%t] if %in : memref<1024xf32>, f32
  %old = kbt.atomic add %v, %y[%b] : memref<1024xf32>, f32
  return
}

// CHECK-LABEL: @warps_and_barriers(
// CHECK: nvvm.shfl.sync up
// CHECK: nvvm.vote.sync ballot
// CHECK: nvvm.redux.sync add
// CHECK: elect.sync
// CHECK: nvvm.barrier0
// CHECK: nvvm.barrier id =
// CHECK: llvm.fence syncscope("device") acq_rel
func.func @warps_and_barriers()
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %v = arith.constant 3 : i32
  %yes = arith.constant true
  %a = kbt.shuffle up %v, 1
  %b = kbt.ballot %yes
  %c = kbt.warp_sum %v
  %d = kbt.elect
  kbt.barrier
  kbt.barrier of 32
  kbt.sync device_fence
  return
}

// CHECK-LABEL: @math_on_halves_goes_through_f32(
// CHECK:      llvm.fpext {{.+}} : f16 to f32
// CHECK-NEXT: llvm.call @__nv_expf(
// CHECK-NEXT: llvm.fptrunc {{.+}} : f32 to f16
func.func @math_on_halves_goes_through_f32(%x: memref<64xf16>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %t = kbt.thread_id
  %v = kbt.load %x[%t] : memref<64xf16>, f16
  %e = math.exp %v : f16
  kbt.store %e, %x[%t] : memref<64xf16>, f16
  return
}

// CHECK-LABEL: @math_calls_libdevice(
// CHECK: llvm.call @__nv_erff(
func.func @math_calls_libdevice(%x: memref<1024xf32>, %y: memref<1024xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %t = kbt.thread_id
  %v = kbt.load %x[%t] : memref<1024xf32>, f32
  %e = math.erf %v : f32
  kbt.store %e, %y[%t] : memref<1024xf32>, f32
  return
}

// CHECK-LABEL: @bf16_widens_in_its_word(
// CHECK-NOT: llvm.fpext
// CHECK:     llvm.shl
// CHECK:     llvm.and
// CHECK-NOT: llvm.fpext
// CHECK:     llvm.return
func.func @bf16_widens_in_its_word(%x: memref<64xbf16>, %y: memref<64xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  %at = arith.constant 0 : index
  %pair = kbt.load %x[%at] : memref<64xbf16>, vector<2xbf16>
  %low = vector.extract %pair[0] : bf16 from vector<2xbf16>
  %high = vector.extract %pair[1] : bf16 from vector<2xbf16>
  %a = arith.extf %low : bf16 to f32
  %b = arith.extf %high : bf16 to f32
  %sum = arith.addf %a, %b : f32
  kbt.store %sum, %y[%at] : memref<64xf32>, f32
  return
}
