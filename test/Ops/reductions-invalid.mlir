// Each refusal of the reductions, softmax and the operators that rank.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @sum_of_bools(%a: tensor<2xi1>) {
  // expected-error @below {{'data' is bool, must be a number}}
  kb.op "onnx.ReduceSum"(%a)
      : (tensor<2xi1>) -> tensor<1xf32>
  return
}

// -----

func.func @axis_out_of_range(%a: tensor<2x3xf32>) {
  // expected-error @below {{'axes'}}
  kb.op "onnx.ReduceMax"(%a) {axes = [2]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @axis_twice(%a: tensor<2x3xf32>) {
  // expected-error @below {{'dim'}}
  kb.op "aten.sum"(%a) {dim = [1, -1]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @mean_of_integers(%a: tensor<2xi32>) {
  // expected-error @below {{'self' is int32, must be a float}}
  kb.op "aten.mean"(%a)
      : (tensor<2xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @max_of_nothing(%a: tensor<0xf32>) {
  // expected-error @below {{'self' has the shape [0], must not be empty along 'dim'}}
  kb.op "aten.max"(%a)
      : (tensor<0xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @global_pool_of_vector(%a: tensor<2xf32>) {
  // expected-error @below {{'X' has the shape [2], must have rank 2 or more}}
  kb.op "onnx.GlobalMaxPool"(%a)
      : (tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @global_pool_power(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'p' is 0, must be positive}}
  kb.op "onnx.GlobalLpPool"(%a) {p = 0}
      : (tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @argmax_of_nothing(%a: tensor<0x2xf32>) {
  // expected-error @below {{'data' has the shape [0, 2], must not be empty along the axis}}
  kb.op "onnx.ArgMax"(%a)
      : (tensor<0x2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @more_than_there_are(%a: tensor<2x3xf32>) {
  // expected-error @below {{'K' is 4, must be at most the 3 elements along the axis}}
  kb.op "onnx.TopK"(%a) {K = [4]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @none_of_a_scalar(%a: tensor<f32>) {
  // expected-error @below {{'k' is 0, must be 1 for a scalar}}
  kb.op "aten.topk"(%a) {k = 0}
      : (tensor<f32>) -> tensor<1xf32>
  return
}

// -----

func.func @softmax_axis(%a: tensor<2x3xf32>) {
  // expected-error @below {{'axis' is 2, must be in [-2, 2)}}
  kb.op "onnx.Softmax"(%a) {axis = 2}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @softmax_gradient_shape(%a: tensor<2xf32>, %b: tensor<2x3xf32>) {
  // expected-error @below {{'grad_output' has the shape [2]}}
  kb.op "aten._softmax_backward_data"(%a, %b) {dim = 1}
      : (tensor<2xf32>, tensor<2x3xf32>) -> tensor<1xf32>
  return
}
