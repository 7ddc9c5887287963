// Softmax over rows as separate operators, with a twin for the simulator.

func.func @softmax(%x: tensor<16384x1024xf16>) -> (tensor<16384x1024xf16> {kb.name = "y"}) {
  %top = kb.op "onnx.ReduceMax"(%x) {axes = [1]} : (tensor<16384x1024xf16>) -> tensor<16384x1xf16>
  %shifted = kb.op "onnx.Sub"(%x, %top) : (tensor<16384x1024xf16>, tensor<16384x1xf16>) -> tensor<16384x1024xf16>
  %e = kb.op "onnx.Exp"(%shifted) : (tensor<16384x1024xf16>) -> tensor<16384x1024xf16>
  %total = kb.op "onnx.ReduceSum"(%e) {axes = [1]} : (tensor<16384x1024xf16>) -> tensor<16384x1xf16>
  %y = kb.op "onnx.Div"(%e, %total) : (tensor<16384x1024xf16>, tensor<16384x1xf16>) -> tensor<16384x1024xf16>
  return %y : tensor<16384x1024xf16>
}

func.func @softmax_small(%x: tensor<12x200xf16>) -> (tensor<12x200xf16> {kb.name = "y"}) {
  %top = kb.op "onnx.ReduceMax"(%x) {axes = [1]} : (tensor<12x200xf16>) -> tensor<12x1xf16>
  %shifted = kb.op "onnx.Sub"(%x, %top) : (tensor<12x200xf16>, tensor<12x1xf16>) -> tensor<12x200xf16>
  %e = kb.op "onnx.Exp"(%shifted) : (tensor<12x200xf16>) -> tensor<12x200xf16>
  %total = kb.op "onnx.ReduceSum"(%e) {axes = [1]} : (tensor<12x200xf16>) -> tensor<12x1xf16>
  %y = kb.op "onnx.Div"(%e, %total) : (tensor<12x200xf16>, tensor<12x1xf16>) -> tensor<12x200xf16>
  return %y : tensor<12x200xf16>
}
