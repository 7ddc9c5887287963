// The example of docs/dialects.md.
// RUN: kb-opt %s --kb-fuse \
// RUN:   --kb-choose-config=pins=along=rows,threads=64,lanes=16,vector=4,items=1,split=1 --kb-schedule \
// RUN:   | FileCheck %s

// CHECK:         func.func @reduction(%[[X:.+]]: memref<512xf32>, %[[Y:.+]]: memref<8xf32>)
// CHECK:           %[[BLOCK:.+]] = kbt.block_id
// CHECK:           %[[THREAD:.+]] = kbt.thread_id
// CHECK:           %[[AT:.+]] = kb.index [%[[BLOCK]] * 256 + %[[THREAD]] * 4]
// CHECK:           kbt.load %[[X]][%[[AT]]] : memref<512xf32>, vector<4xf32>
// CHECK-COUNT-4:   arith.mulf
// CHECK:           %[[SUM:.+]] = kbt.block_reduce add(%{{.+}}) lanes 16 stride 1
// CHECK:           scf.if
// CHECK:             kbt.store %[[SUM]], %[[Y]]
func.func @main(%x: tensor<8x64xf32>) -> tensor<8xf32> {
  %squares = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %v = kb.read %x[%i, %j] : tensor<8x64xf32>
    %square = arith.mulf %v, %v : f32
    kb.yield %square : f32
  }
  %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %term = kb.read %squares[%i, %k] : tensor<8x64xf32>
    kb.yield %term : f32
  }
  return %sums : tensor<8xf32>
}
