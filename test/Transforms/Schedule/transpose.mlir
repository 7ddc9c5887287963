// A transposed read goes through a padded tile, with vectors on both sides.
// RUN: kb-opt %s --kb-fuse --kb-choose-config=pins=threads=256,vector=4,items=1,tile=32 --kb-schedule | FileCheck %s

// CHECK: %[[TILE:.+]] = kbt.shared at 0 : memref<1056xf32, 3>
// CHECK: kbt.load %arg0[{{.+}}] : memref<8192xf32>, vector<4xf32>
// CHECK: kbt.barrier
// CHECK: kbt.load %[[TILE]]
// CHECK: kbt.store %{{.+}}, %arg1[{{.+}}] : memref<8192xf32>, vector<4xf32>
func.func @main(%x: tensor<64x128xf32>) -> tensor<128x64xf32> {
  %y = kb.map [128, 64] -> tensor<128x64xf32> {
  ^bb0(%i: index, %j: index):
    %v = kb.read %x[%j, %i] : tensor<64x128xf32>
    kb.yield %v : f32
  }
  return %y : tensor<128x64xf32>
}
