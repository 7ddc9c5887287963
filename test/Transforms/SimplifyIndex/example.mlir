// kb-simplify-index: Col2Im with a block of 1 x 1 is a flat copy, which a
// schedule then moves 16 bytes at a time.
// RUN: kb-opt %s --kb-expand-ops --kb-simplify-index | FileCheck %s
// RUN: kb-opt %s --kb-expand-ops --kb-simplify-index --kb-fuse \
// RUN:   --kb-choose-config=pins=threads=256,vector=4,items=1 --kb-schedule \
// RUN:   | FileCheck %s --check-prefix=WIDE

// CHECK-LABEL: func.func @example
// CHECK-NEXT: kb.map [8192] -> tensor<2x4x32x32xf32>
// CHECK-NEXT: ^bb0(%[[I:.+]]: index):
// CHECK-NEXT:   %[[V:.+]] = kb.read %arg0[%[[I]]] :
// CHECK-NEXT:   kb.yield %[[V]]

// WIDE:      func.func @kb_col2im_8192
// WIDE-NOT:  {{floordiv|mod|cmpi}}
// WIDE:      kbt.load %arg0[%[[AT:.+]]] : memref<8192xf32>, vector<4xf32>
// WIDE-NOT:  {{kbt\.|arith\.}}
// WIDE:      kbt.store %{{.+}}, %arg1[%[[AT]]] : memref<8192xf32>, vector<4xf32>
// WIDE-NEXT: return
func.func @example(%x: tensor<2x4x1024xf32>) -> tensor<2x4x32x32xf32> {
  %y = kb.op "onnx.Col2Im"(%x) {image_shape = [32, 32], block_shape = [1, 1]}
      : (tensor<2x4x1024xf32>) -> tensor<2x4x32x32xf32>
  return %y : tensor<2x4x32x32xf32>
}
