// kb-nvvm-to-sim: each access first asks the simulator for its host address.
// RUN: kb-opt %s --kbt-to-nvvm --kb-nvvm-to-sim | FileCheck %s

// CHECK-LABEL: @example(
// CHECK-SAME: %[[THREAD:[a-z0-9]+]]: !llvm.ptr, %{{.+}}: !llvm.ptr)
// CHECK-NOT:  kbt.collectives
// CHECK-SAME: "llvm.load at {{[^"]*}}example.mlir:[[#@LINE+9]]:8"
// CHECK:      %[[FROM:.+]] = llvm.call @kb_sim_access(%[[THREAD]],
// CHECK-NEXT: llvm.load %[[FROM]] {alignment = 16 : i64} : !llvm.ptr -> vector<4xf32>
// CHECK:      %[[TO:.+]] = llvm.call @kb_sim_access(%[[THREAD]],
// CHECK-NEXT: llvm.store %{{.+}}, %[[TO]]
func.func @example(%x: memref<1024xf32>, %y: memref<1024xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %thread = kbt.thread_id
  %at = kb.index [%thread * 4]
  %v = kbt.load %x[%at] : memref<1024xf32>, vector<4xf32>
  kbt.store %v, %y[%at] : memref<1024xf32>, vector<4xf32>
  return
}
