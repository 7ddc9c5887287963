// Each refusal of the losses.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @scalar_scores(%a: tensor<f32>, %b: tensor<i64>) {
  // expected-error @below {{'input' is a scalar, must have an axis of classes}}
  kb.op "onnx.NegativeLogLikelihoodLoss"(%a, %b)
      : (tensor<f32>, tensor<i64>) -> tensor<1xf32>
  return
}

// -----

func.func @label_for_each_class(%a: tensor<2x3xf32>, %b: tensor<3xi64>) {
  // expected-error @below {{'labels' has the shape [3]}}
  kb.op "onnx.SoftmaxCrossEntropyLoss"(%a, %b)
      : (tensor<2x3xf32>, tensor<3xi64>) -> tensor<1xf32>
  return
}

// -----

func.func @weight_for_each_sample(%a: tensor<2x3xf32>, %b: tensor<2xi64>, %c: tensor<2xf32>) {
  // expected-error @below {{'weight' has the shape [2]}}
  kb.op "onnx.NegativeLogLikelihoodLoss"(%a, %b, %c)
      : (tensor<2x3xf32>, tensor<2xi64>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @unknown_reduction(%a: tensor<2x3xf32>, %b: tensor<2xi64>) {
  // expected-error @below {{'reduction' is 3, must be 0 (none), 1 (mean) or 2 (sum)}}
  kb.op "aten.nll_loss_forward"(%a, %b) {reduction = 3, ignore_index = -100}
      : (tensor<2x3xf32>, tensor<2xi64>) -> tensor<1xf32>
  return
}
