// Each refusal of onnx.Compress.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @condition_of_rank_2(%a: tensor<4xf32>, %b: tensor<2x2xi1>) {
  // expected-error @below {{'condition' has the shape [2, 2], must have rank 1}}
  kb.op "onnx.Compress"(%a, %b)
      : (tensor<4xf32>, tensor<2x2xi1>) -> tensor<1xf32>
  return
}

// -----

func.func @condition_of_integers(%a: tensor<4xf32>, %b: tensor<4xi32>) {
  // expected-error @below {{'condition' is int32, must be bool}}
  kb.op "onnx.Compress"(%a, %b)
      : (tensor<4xf32>, tensor<4xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @axis_equals_rank(%a: tensor<4x4xf32>, %b: tensor<4xi1>) {
  // expected-error @below {{'axis' is 2, must be in [-2, 2)}}
  kb.op "onnx.Compress"(%a, %b) {axis = 2}
      : (tensor<4x4xf32>, tensor<4xi1>) -> tensor<1xf32>
  return
}
