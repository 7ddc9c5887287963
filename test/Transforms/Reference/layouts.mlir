// What the reference computes where it is read has a layout that it ignores.

// RUN: kb-run %s

!turned = tensor<3x5xf32, #kb.layout<[1, 3], offset 0>>
func.func @main(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %y = kb.map [3, 5] -> !turned {
  ^bb0(%i: index, %j: index):
    %0 = kb.read %x[%i, %j] : tensor<3x5xf32>
    kb.yield %0 : f32
  }
  %z = kb.map [3, 5] -> tensor<3x5xf32> {
  ^bb0(%i: index, %j: index):
    %0 = kb.read %y[%i, %j] : !turned
    kb.yield %0 : f32
  }
  return %z : tensor<3x5xf32>
}
