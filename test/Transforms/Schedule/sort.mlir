// A row of 4 takes three stages, and a thread with 4 entries needs two trips.
// RUN: kb-opt %s --kb-fuse --kb-choose-config=pins=threads=32,items=4 --kb-schedule | FileCheck %s

// CHECK-LABEL: func.func @sort(
// CHECK-SAME:    blocks = 2, threads = 32
// CHECK:         kbt.shared : memref<128xi64, 3>
// CHECK-COUNT-3: kbt.barrier
// CHECK-NOT:     kbt.barrier
func.func @main(%x: tensor<64x4xf32>) -> tensor<64x4xi64> {
  %y = kb.sort descending [64, 4] axis 1 -> tensor<64x4xi64> {
  ^bb0(%i: index, %j: index):
    %key = kb.read %x[%i, %j] : tensor<64x4xf32>
    kb.yield %key : f32
  }
  return %y : tensor<64x4xi64>
}
