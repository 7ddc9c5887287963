// RUN: kb-opt %s --kb-fuse --kb-place-results | FileCheck %s

// A transpose in place would overwrite elements that other threads still read.
// CHECK-LABEL: func.func @a_transpose_in_place_goes_through_a_temporary
// CHECK:         %[[TURNED:.+]] = kb.kernel(%arg0)
// CHECK:         %[[COPY:.+]] = kb.kernel(%[[TURNED]])
// CHECK:         return %[[COPY]]
func.func @a_transpose_in_place_goes_through_a_temporary(%x: tensor<4x4xf32>)
    -> (tensor<4x4xf32> {kb.replaces = 0}) {
  %y = kb.map [4, 4] -> tensor<4x4xf32> {
  ^bb0(%i: index, %j: index):
    %v = kb.read %x[%j, %i] : tensor<4x4xf32>
    kb.yield %v : f32
  }
  return %y : tensor<4x4xf32>
}
