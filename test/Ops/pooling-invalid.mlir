// Each refusal of the pools and their gradients.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @no_image(%a: tensor<2x3xf32>) {
  // expected-error @below {{'X' has the shape [2, 3], must have rank 3 or more}}
  kb.op "onnx.MaxPool"(%a) {kernel_shape = [1]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @window_past_the_image(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'kernel_shape' gives a window of 5 pixels, must fit in the 4 of the padded image}}
  kb.op "onnx.AveragePool"(%a) {kernel_shape = [3, 3], dilations = [1, 2]}
      : (tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @pads_twice(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'pads' is [1, 0, 0, 0], must not be given with 'auto_pad'}}
  kb.op "onnx.MaxPool"(%a) {kernel_shape = [2, 2], pads = [1, 0, 0, 0], auto_pad = "VALID"}
      : (tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @pool_power(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'p' is -1, must be positive}}
  kb.op "onnx.LpPool"(%a) {kernel_shape = [2, 2], p = -1}
      : (tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @aten_rank(%a: tensor<2x3xf32>) {
  // expected-error @below {{'self' has the shape [2, 3], must have rank 3 or 4}}
  kb.op "aten.avg_pool2d"(%a) {kernel_size = [1]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @no_kernel(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'kernel_size' is empty, must have 1 entry or one for each axis}}
  kb.op "aten.avg_pool2d"(%a) {kernel_size = []}
      : (tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @wide_padding(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'padding' is [2, 2], must be at most half of 'kernel_size'}}
  kb.op "aten.max_pool2d"(%a) {kernel_size = [3], padding = [2]}
      : (tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @zero_divisor(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'divisor_override' must not be 0}}
  kb.op "aten.avg_pool2d"(%a) {kernel_size = [2], divisor_override = 0}
      : (tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @gradient_of_other_windows(%a: tensor<1x2x4x4xf32>, %b: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'grad_output' has the shape [1, 2, 4, 4]}}
  kb.op "aten.avg_pool2d_backward"(%a, %b) {kernel_size = [2]}
      : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}
