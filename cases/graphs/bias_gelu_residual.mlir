// A bias, GELU and a residual as separate operators, with a twin for the simulator.

func.func @bias_gelu_residual(%x: tensor<4096x4096xf16>, %bias: tensor<4096xf16>, %residual: tensor<4096x4096xf16>) -> (tensor<4096x4096xf16> {kb.name = "y"}) {
  %biased = kb.op "onnx.Add"(%x, %bias) : (tensor<4096x4096xf16>, tensor<4096xf16>) -> tensor<4096x4096xf16>
  %active = kb.op "onnx.Gelu"(%biased) : (tensor<4096x4096xf16>) -> tensor<4096x4096xf16>
  %y = kb.op "onnx.Add"(%active, %residual) : (tensor<4096x4096xf16>, tensor<4096x4096xf16>) -> tensor<4096x4096xf16>
  return %y : tensor<4096x4096xf16>
}

func.func @bias_gelu_residual_small(%x: tensor<12x200xf16>, %bias: tensor<200xf16>, %residual: tensor<12x200xf16>) -> (tensor<12x200xf16> {kb.name = "y"}) {
  %biased = kb.op "onnx.Add"(%x, %bias) : (tensor<12x200xf16>, tensor<200xf16>) -> tensor<12x200xf16>
  %active = kb.op "onnx.Gelu"(%biased) : (tensor<12x200xf16>) -> tensor<12x200xf16>
  %y = kb.op "onnx.Add"(%active, %residual) : (tensor<12x200xf16>, tensor<12x200xf16>) -> tensor<12x200xf16>
  return %y : tensor<12x200xf16>
}
