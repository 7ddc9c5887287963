// Each refusal of the norms and their gradients.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @no_channels(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{'input' has the shape [2], must have rank 2 or more}}
  kb.op "onnx.InstanceNormalization"(%a, %b, %c)
      : (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @scale_of_other_channels(%a: tensor<2x3xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{'scale' has the shape [2]}}
  kb.op "onnx.InstanceNormalization"(%a, %b, %c)
      : (tensor<2x3xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @scale_does_not_broadcast(%a: tensor<2x3xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{'Scale' has the shape [2], must broadcast to [2, 3]}}
  kb.op "onnx.LayerNormalization"(%a, %b)
      : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @integer_statistics(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{'stash_type' is int32, must be a float}}
  kb.op "onnx.LayerNormalization"(%a, %b) {stash_type = 6}
      : (tensor<2xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @normalized_shape_too_long(%a: tensor<2x3xf32>) {
  // expected-error @below {{'normalized_shape' is [1, 2, 3], must be the end of the shape [2, 3] of 'input'}}
  kb.op "aten.native_layer_norm"(%a) {normalized_shape = [1, 2, 3], eps = 0.1}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @uneven_groups(%a: tensor<1x2x4x4xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{'num_groups' is 3, must divide the 2 channels of 'X'}}
  kb.op "onnx.GroupNormalization"(%a, %b, %c) {num_groups = 3}
      : (tensor<1x2x4x4xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @group_sizes_disagree(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'N', 'C' and 'HxW' are [1, 2, 4], must be the [1, 2, 16] of 'input'}}
  kb.op "aten.native_group_norm"(%a) {N = 1, C = 2, HxW = 4, group = 1, eps = 0.1}
      : (tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @inference_without_statistics(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'running_mean' is missing}}
  kb.op "aten.native_batch_norm"(%a) {training = 0, momentum = 0.1, eps = 0.1}
      : (tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @statistics_by_pixel(%a: tensor<1x2x4x4xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>, %d: tensor<2xf32>, %e: tensor<2xf32>) {
  // expected-error @below {{'spatial' is 0}}
  kb.op "onnx.BatchNormalization"(%a, %b, %c, %d, %e) {spatial = 0}
      : (tensor<1x2x4x4xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @default_axes(%a: tensor<2x3xf32>) {
  // expected-error @below {{'X' has the shape [2, 3], must have the axes 0, 2 and 3}}
  kb.op "onnx.MeanVarianceNormalization"(%a)
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @third_norm(%a: tensor<2x3xf32>) {
  // expected-error @below {{'p' is 3, must be 1 or 2}}
  kb.op "onnx.LpNormalization"(%a) {p = 3}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @gradient_without_statistics(%a: tensor<1x2x4x4xf32>, %b: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'save_mean' is missing}}
  kb.op "aten.native_batch_norm_backward"(%a, %b) {train = 1, eps = 0.1, output_mask = [1, 1, 1]}
      : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @too_few_means(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>, %c: tensor<1xf32>, %d: tensor<2xf32>) {
  // expected-error @below {{'mean' has the shape [1], must have 2 elements}}
  kb.op "aten.native_layer_norm_backward"(%a, %b, %c, %d) {normalized_shape = [3], output_mask = [1, 0, 0]}
      : (tensor<2x3xf32>, tensor<2x3xf32>, tensor<1xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}
