// kb-schedule: a kernel becomes a launch, and the program of one thread.
// RUN: kb-opt %s --kb-schedule | FileCheck %s

// CHECK-LABEL: func.func @example
// CHECK-NEXT: kbt.launch @pointwise(%arg0) : (tensor<4096xf32>) -> tensor<4096xf32>
// CHECK:      func.func @pointwise(%[[X:.+]]: memref<4096xf32>, %[[Y:.+]]: memref<4096xf32>)
// CHECK-SAME:   kbt.grid = #kbt.grid<blocks = 4, threads = 256>
// CHECK-NEXT:   %[[BLOCK:.+]] = kbt.block_id
// CHECK-NEXT:   %[[THREAD:.+]] = kbt.thread_id
// CHECK-NEXT:   %[[AT:.+]] = kb.index [%[[BLOCK]] * 1024 + %[[THREAD]] * 4]
// CHECK-NEXT:   kbt.load %[[X]][%[[AT]]] : memref<4096xf32>, vector<4xf32>
// CHECK-COUNT-4: arith.negf
// CHECK:        kbt.store %{{.+}}, %[[Y]][%[[AT]]] : memref<4096xf32>, vector<4xf32>
func.func @example(%in_x: tensor<4096xf32>) -> tensor<4096xf32> {
  %out_y = kb.kernel(%in_x) config "threads=256,vector=4,items=1"
      : (tensor<4096xf32>) -> tensor<4096xf32> {
  ^bb0(%x: tensor<4096xf32>):
    %y = kb.map [4096] -> tensor<4096xf32> {
    ^bb0(%i: index):
      %a = kb.read %x[%i] : tensor<4096xf32>
      %v = arith.negf %a : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<4096xf32>
  }
  return %out_y : tensor<4096xf32>
}
