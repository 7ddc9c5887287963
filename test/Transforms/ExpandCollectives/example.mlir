// kbt-expand-collectives: shuffles within each warp, then shared memory between
// the two.
// RUN: kb-opt %s --kbt-expand-collectives | FileCheck %s

// CHECK-LABEL: @example(
// CHECK:         %[[PARTS:.+]] = kbt.shared : memref<2xi32, 3>
// CHECK-COUNT-5: kbt.shuffle butterfly
// CHECK:         kbt.store %{{.+}}, %[[PARTS]][%{{.+}}] if
// CHECK-NEXT:    kbt.barrier
// CHECK-COUNT-2: kbt.load %[[PARTS]]
// CHECK-NOT:     kbt.block_reduce
func.func @example(%out: memref<1024xf32>, %v: f32)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 64>} {
  %at = kbt.block_id
  %r = kbt.block_reduce add(%v) lanes 64 stride 1 : (f32) -> f32
  kbt.store %r, %out[%at] : memref<1024xf32>, f32
  return
}
