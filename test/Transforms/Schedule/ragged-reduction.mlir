// Rows of 1001 start anywhere in memory, and are still read as vectors.
// RUN: kb-opt %s --kb-fuse --kb-choose-config=pins=along=rows,threads=256,lanes=256,vector=4,items=1,split=1 --kb-schedule | FileCheck %s

// CHECK: kbt.load %arg0[{{.+}} : memref<8008xf32>, vector<4xf32>
// CHECK: kbt.load %arg0[{{.+}} : memref<8008xf32>, f32
// CHECK-NOT: kbt.load
func.func @main(%x: tensor<8x1001xf32>) -> tensor<8xf32> {
  %y = kb.reduce add [8] over [1001] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<8x1001xf32>
    kb.yield %v : f32
  }
  return %y : tensor<8xf32>
}
