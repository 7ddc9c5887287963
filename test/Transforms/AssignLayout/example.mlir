// kb-assign-layout: a temporary takes its input's axis order, without the gaps
// or the offset.
// RUN: kb-opt %s --kb-fuse --kb-assign-layout | FileCheck %s

// CHECK-LABEL: func.func @example
// CHECK:         %[[M:.+]] = kb.kernel(%arg0) {{.+}} -> tensor<8x64xf32, #kb.layout<[1, 8], offset 0>> {
// CHECK-COUNT-2: kb.kernel(%[[M]]) : (tensor<8x64xf32, #kb.layout<[1, 8], offset 0>>)
func.func @example(%x: tensor<8x64xf32, #kb.layout<[1, 10], offset 3>>)
    -> (tensor<8xf32>, tensor<64xf32>) {
  %m = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %a = kb.read %x[%i, %j] : tensor<8x64xf32, #kb.layout<[1, 10], offset 3>>
    %b = math.exp %a : f32
    %c = math.sin %b : f32
    %v = math.erf %c : f32
    kb.yield %v : f32
  }
  %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %m[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %most = kb.reduce max [64] over [8] -> tensor<64xf32> {
  ^bb0(%k: index, %i: index):
    %v = kb.read %m[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  return %sums, %most : tensor<8xf32>, tensor<64xf32>
}
