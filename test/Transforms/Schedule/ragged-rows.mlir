// Rows of 49 keep their vectors: a vector reads the scale only at its two ends.
// RUN: kb-opt %s --kb-fuse --kb-choose-config=pins=threads=64,vector=4,items=1 --kb-schedule | FileCheck %s

// CHECK-COUNT-2: kbt.load %arg1
// CHECK-NOT: kbt.load %arg1
// CHECK: kbt.load %arg0[{{.+}}] : memref<1470xf32>, vector<4xf32>
// CHECK: kbt.store %{{.+}}, %arg2[{{.+}}] : memref<1470xf32>, vector<4xf32>
func.func @main(%x: tensor<3x10x7x7xf32>, %scale: tensor<10xf32>) -> tensor<3x10x7x7xf32> {
  %y = kb.map [3, 10, 7, 7] -> tensor<3x10x7x7xf32> {
  ^bb0(%n: index, %c: index, %h: index, %w: index):
    %v = kb.read %x[%n, %c, %h, %w] : tensor<3x10x7x7xf32>
    %s = kb.read %scale[%c] : tensor<10xf32>
    %p = arith.mulf %v, %s : f32
    kb.yield %p : f32
  }
  return %y : tensor<3x10x7x7xf32>
}
