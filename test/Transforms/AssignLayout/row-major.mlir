// What stays row-major.
// RUN: kb-opt %s --kb-fuse --kb-assign-layout | FileCheck %s

// CHECK-LABEL: func.func @result_of_the_graph
// CHECK: kb.kernel({{.+}}) -> tensor<8x64xf32> {
func.func @result_of_the_graph(%x: tensor<8x64xf32, #kb.layout<[1, 8], offset 0>>)
    -> tensor<8x64xf32> {
  %y = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %a = kb.read %x[%i, %j] : tensor<8x64xf32, #kb.layout<[1, 8], offset 0>>
    %b = math.exp %a : f32
    %c = math.sin %b : f32
    %v = math.erf %c : f32
    kb.yield %v : f32
  }
  return %y : tensor<8x64xf32>
}

// CHECK-LABEL: func.func @inputs_that_disagree
// CHECK: kb.kernel({{.+}}) -> tensor<8x64xf32> {
func.func @inputs_that_disagree(%x: tensor<8x64xf32, #kb.layout<[1, 8], offset 0>>, %z: tensor<8x64xf32>)
    -> (tensor<8xf32>, tensor<8xf32>) {
  %m = kb.map [8, 64] -> tensor<8x64xf32> {
  ^bb0(%i: index, %j: index):
    %a = kb.read %x[%i, %j] : tensor<8x64xf32, #kb.layout<[1, 8], offset 0>>
    %b = kb.read %z[%i, %j] : tensor<8x64xf32>
    %c = math.powf %a, %b : f32
    %v = math.erf %c : f32
    kb.yield %v : f32
  }
  %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %m[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  %most = kb.reduce max [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %m[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  return %sums, %most : tensor<8xf32>, tensor<8xf32>
}
