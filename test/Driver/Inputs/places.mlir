!m = tensor<40x40xf32>

func.func @swap(%a: !m, %b: !m) -> (!m {kb.replaces = 0}, !m {kb.replaces = 1}) {
  return %b, %a : !m, !m
}

func.func @unchanged(%a: !m) -> (!m {kb.replaces = 0}, !m {kb.strides = [1, 40]}) {
  return %a, %a : !m, !m
}

func.func @cache(%cache: !m, %row: tensor<1x1xi64> {kb.range = [0, 40]}, %new: tensor<1x40xf32>)
    -> (!m {kb.replaces = 0}) {
  %y = kb.op "onnx.ScatterND"(%cache, %row, %new) : (!m, tensor<1x1xi64>, tensor<1x40xf32>) -> !m
  return %y : !m
}

func.func @histogram(%bins: tensor<9000xi32>, %at: tensor<9000xi64>, %n: tensor<9000xi32>)
    -> (tensor<9000xi32> {kb.replaces = 0}) {
  %y = kb.op "onnx.ScatterElements"(%bins, %at, %n) {reduction = "add"}
      : (tensor<9000xi32>, tensor<9000xi64>, tensor<9000xi32>) -> tensor<9000xi32>
  return %y : tensor<9000xi32>
}

func.func @weights(%x: !m, %w: !m {kb.constant}) -> (!m {kb.strides = [1, 40]}) {
  %p = kb.op "onnx.Softmax"(%w) : (!m) -> !m
  %y = kb.op "onnx.MatMul"(%x, %p) : (!m, !m) -> !m
  return %y : !m
}

func.func @valued(%x: !m {kb.constant = false}) -> !m {
  return %x : !m
}
