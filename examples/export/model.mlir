// A linear layer whose weights are clipped at zero. That depends on a constant alone, so it is
// done once and not in each run.
func.func @layer(%x: tensor<256x512xf16>, %w: tensor<512x128xf16> {kb.constant})
    -> tensor<256x128xf32> {
  %clipped = kb.op "onnx.Relu"(%w) : (tensor<512x128xf16>) -> tensor<512x128xf16>
  %p = kb.op "onnx.MatMul"(%x, %clipped) : (tensor<256x512xf16>, tensor<512x128xf16>) -> tensor<256x128xf16>
  %y = kb.op "onnx.Cast"(%p) {to = 1} : (tensor<256x128xf16>) -> tensor<256x128xf32>
  return %y : tensor<256x128xf32>
}

// The size of this result depends on data, so it comes with a count.
func.func @keep(%x: tensor<32768xf32>, %wanted: tensor<32768xi1>) -> tensor<?xf32> {
  %y = kb.op "onnx.Compress"(%x, %wanted) : (tensor<32768xf32>, tensor<32768xi1>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
