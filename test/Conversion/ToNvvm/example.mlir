// kbt-to-nvvm: indices become 32-bit integers, and a vector one aligned access.
// RUN: kb-opt %s --kbt-to-nvvm | FileCheck %s

// CHECK-LABEL: @example(
// CHECK-SAME: !llvm.ptr<1>, %{{.+}}: !llvm.ptr<1>)
// CHECK-SAME: nvvm.kernel, nvvm.maxntid = array<i32: 64>
// CHECK:      %[[THREAD:.+]] = nvvm.read.ptx.sreg.tid.x
// CHECK:      llvm.mul %[[THREAD]], %{{.+}} : i32
// CHECK:      %[[V:.+]] = llvm.load %{{.+}} invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
// CHECK:      llvm.store %[[V]], %{{.+}} {alignment = 16 : i64}
func.func @example(%x: memref<1024xf32>, %y: memref<1024xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %thread = kbt.thread_id
  %at = kb.index [%thread * 4]
  %v = kbt.load %x[%at] : memref<1024xf32>, vector<4xf32>
  kbt.store %v, %y[%at] : memref<1024xf32>, vector<4xf32>
  return
}
