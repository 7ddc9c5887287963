// Layer norm as separate operators, with a twin for the simulator.

func.func @layer_norm(%x: tensor<8192x1024xf16>, %weight: tensor<1024xf16>, %bias: tensor<1024xf16>) -> (tensor<8192x1024xf16> {kb.name = "y"}) {
  %eps32 = kb.op "onnx.Constant"() {value_float = 1.0e-5} : () -> tensor<f32>
  %eps = kb.op "onnx.Cast"(%eps32) {to = 10} : (tensor<f32>) -> tensor<f16>
  %mean = kb.op "onnx.ReduceMean"(%x) {axes = [1]} : (tensor<8192x1024xf16>) -> tensor<8192x1xf16>
  %centred = kb.op "onnx.Sub"(%x, %mean) : (tensor<8192x1024xf16>, tensor<8192x1xf16>) -> tensor<8192x1024xf16>
  %squares = kb.op "onnx.Mul"(%centred, %centred) : (tensor<8192x1024xf16>, tensor<8192x1024xf16>) -> tensor<8192x1024xf16>
  %variance = kb.op "onnx.ReduceMean"(%squares) {axes = [1]} : (tensor<8192x1024xf16>) -> tensor<8192x1xf16>
  %padded = kb.op "onnx.Add"(%variance, %eps) : (tensor<8192x1xf16>, tensor<f16>) -> tensor<8192x1xf16>
  %deviation = kb.op "onnx.Sqrt"(%padded) : (tensor<8192x1xf16>) -> tensor<8192x1xf16>
  %normal = kb.op "onnx.Div"(%centred, %deviation) : (tensor<8192x1024xf16>, tensor<8192x1xf16>) -> tensor<8192x1024xf16>
  %scaled = kb.op "onnx.Mul"(%normal, %weight) : (tensor<8192x1024xf16>, tensor<1024xf16>) -> tensor<8192x1024xf16>
  %y = kb.op "onnx.Add"(%scaled, %bias) : (tensor<8192x1024xf16>, tensor<1024xf16>) -> tensor<8192x1024xf16>
  return %y : tensor<8192x1024xf16>
}

func.func @layer_norm_small(%x: tensor<12x200xf16>, %weight: tensor<200xf16>, %bias: tensor<200xf16>) -> (tensor<12x200xf16> {kb.name = "y"}) {
  %eps32 = kb.op "onnx.Constant"() {value_float = 1.0e-5} : () -> tensor<f32>
  %eps = kb.op "onnx.Cast"(%eps32) {to = 10} : (tensor<f32>) -> tensor<f16>
  %mean = kb.op "onnx.ReduceMean"(%x) {axes = [1]} : (tensor<12x200xf16>) -> tensor<12x1xf16>
  %centred = kb.op "onnx.Sub"(%x, %mean) : (tensor<12x200xf16>, tensor<12x1xf16>) -> tensor<12x200xf16>
  %squares = kb.op "onnx.Mul"(%centred, %centred) : (tensor<12x200xf16>, tensor<12x200xf16>) -> tensor<12x200xf16>
  %variance = kb.op "onnx.ReduceMean"(%squares) {axes = [1]} : (tensor<12x200xf16>) -> tensor<12x1xf16>
  %padded = kb.op "onnx.Add"(%variance, %eps) : (tensor<12x1xf16>, tensor<f16>) -> tensor<12x1xf16>
  %deviation = kb.op "onnx.Sqrt"(%padded) : (tensor<12x1xf16>) -> tensor<12x1xf16>
  %normal = kb.op "onnx.Div"(%centred, %deviation) : (tensor<12x200xf16>, tensor<12x1xf16>) -> tensor<12x200xf16>
  %scaled = kb.op "onnx.Mul"(%normal, %weight) : (tensor<12x200xf16>, tensor<200xf16>) -> tensor<12x200xf16>
  %y = kb.op "onnx.Add"(%scaled, %bias) : (tensor<12x200xf16>, tensor<200xf16>) -> tensor<12x200xf16>
  return %y : tensor<12x200xf16>
}
